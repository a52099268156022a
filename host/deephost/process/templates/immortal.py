"""Makes a template's objects immortal (PEP 683), so that hosts can use them without copying their pages.

Python never changes an immortal object's reference count. It has no public call for this, so the count is
written directly, and only on the builds where that has been tried.
"""

import ctypes
import gc
import sys
from types import CodeType
from typing import Any

IS_SUPPORTED = (
    sys.implementation.name == "cpython"
    and sys.version_info[:2] in ((3, 12), (3, 13))
    and (sys.byteorder, sys.maxsize) == ("little", 2**63 - 1)
    and not sys.abiflags  # Debug and free-threaded builds count references differently.
)
_IMMORTAL = 0xFFFFFFFF  # In the first four bytes of an object.
_HIGHEST_MORTAL = 2**31 - 1
_ADDRESS_SPACE = 2**57


def make_objects_immortal() -> None:
    """Make all that exists now immortal. None of it is ever freed after that. It takes half a second."""
    if not IS_SUPPORTED:
        return
    words = memoryview((ctypes.c_char * _ADDRESS_SPACE).from_address(0)).cast("B").cast("I")
    gc.unfreeze()
    waiting = gc.get_objects()
    gc.freeze()
    while waiting:
        marked = []
        for each in waiting:
            if sys.getrefcount(each) < _HIGHEST_MORTAL:
                words[id(each) >> 2] = _IMMORTAL
                marked.append(each)
        waiting = _referents(marked)


def _referents(objects: list[Any]) -> list[Any]:
    """List what the objects refer to, including what the garbage collector has no need to know."""
    found = gc.get_referents(*objects)
    for each in objects:
        if type(each) is CodeType:
            found += (each.co_consts, each.co_names, each.co_name, each.co_qualname, each.co_filename)
        elif type(each) is dict:
            found += each.keys()
    return found
