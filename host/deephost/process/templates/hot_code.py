"""Moves the bytecode that hosts run onto few memory pages.

A call writes to its code object, so a host copies each page that holds one. As imported, a megabyte of such
code is spread over seven, between functions that never run.
"""

import builtins
import gc
import sys
import threading
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from types import CodeType, FrameType, FunctionType
from typing import Any

from deephost.process.templates.rehearsal import Rehearse, Report, observe

_originals: list[object] = []
"""Kept, since new objects would fill the gaps that freeing them leaves all over the heap."""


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

    functions = _all_functions()
    for index in observe(rehearse, partial(_reporting_calls, functions)):
        function = functions[index]
        _originals.append(function.__code__)
        function.__code__ = copy(function.__code__)


def _all_functions() -> list[FunctionType]:
    """Find the functions by their link to the builtins. Listing all objects would write to every page."""
    gc.unfreeze()
    found = gc.get_referrers(vars(builtins))
    gc.freeze()
    return [each for each in found if type(each) is FunctionType]


@contextmanager
def _reporting_calls(functions: list[FunctionType], report: Report) -> Iterator[None]:
    """Report where in `functions` those are that the block calls."""
    called: set[int] = set()

    def note(frame: FrameType, event: str, argument: object) -> None:
        called.add(id(frame.f_code))

    threading.settrace(note)
    sys.settrace(note)
    yield
    sys.settrace(None)
    report(array("Q", (index for index, each in enumerate(functions) if id(each.__code__) in called)))
