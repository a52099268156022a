"""Moves the bytecode that hosts run onto few memory pages.

A call writes to its code object, so a host copies each page that holds one. As imported, a megabyte of such
code is spread over seven, between functions that never run.
"""

import gc
import sys
import threading
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType, FrameType, FunctionType
from typing import Any

from deephost.process.templates.rehearsal import Rehearse, Report, observe

_functions: list[FunctionType] = []
_originals: list[object] = []
"""Kept, since new objects would fill the gaps that freeing them leaves all over the heap."""


def note_functions() -> None:
    """List the functions made since the last `gc.freeze`. After a fork, the search would copy every page."""
    _functions.extend([each for each in gc.get_objects() if type(each) is FunctionType])


def pack_hot_code(rehearse: Rehearse) -> None:
    """Give each function that `rehearse` calls a copy of its code. The copies lie side by side."""
    copies: dict[int, Any] = {}

    def copy(value: Any) -> Any:
        if id(value) not in copies:
            if type(value) is CodeType:
                copies[id(value)] = value.replace(co_consts=copy(value.co_consts))
            elif type(value) is tuple:
                copies[id(value)] = tuple(map(copy, value))
            else:
                return value
        return copies[id(value)]

    for index in observe(rehearse, _reporting_calls):
        function = _functions[index]
        _originals.append(function.__code__)
        function.__code__ = copy(function.__code__)


@contextmanager
def _reporting_calls(report: Report) -> Iterator[None]:
    """Report where in `_functions` those are that the block calls."""
    called: set[int] = set()

    def note(frame: FrameType, event: str, argument: object) -> None:
        called.add(id(frame.f_code))

    threading.settrace(note)
    sys.settrace(note)
    yield
    sys.settrace(None)
    report(array("Q", (index for index, each in enumerate(_functions) if id(each.__code__) in called)))
