"""Close sockets and lock files in forked children.

A child that the caller forks (as `multiprocessing` does) would inherit them, and keep a dead caller's hosts
running and its runtimes locked. So the child closes its copies.
"""

import os
import weakref
from functools import cache
from typing import Protocol, TypeVar


class _Closable(Protocol):
    def close(self) -> None: ...


C = TypeVar("C", bound=_Closable)


def close_after_fork(resource: C) -> C:
    """Register a resource for closing in any forked child, and return it."""
    _owned().add(resource)
    return resource


@cache
def _owned() -> weakref.WeakSet[_Closable]:
    resources = weakref.WeakSet[_Closable]()

    def close_all() -> None:
        for resource in list(resources):
            resource.close()

    os.register_at_fork(after_in_child=close_all)
    return resources
