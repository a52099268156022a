"""Finds the memory pages that a host copies from its template, so that a spare can copy them ahead of time.

Python writes a reference count whenever it uses an object. So a new host takes thousands of page faults, which
are about half of the time to its first answer.
"""

import ctypes
import mmap
import os
import signal
from array import array
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import groupby

from deephost.process.keeper import run_and_exit

_MADV_POPULATE_WRITE = 23  # Before Linux 5.14 it fails, and pages are copied at first use.
_EXCLUSIVE = 1 << 56  # In /proc/PID/pagemap: no other process maps the page.
_ENTRY_SIZE = 8


class HostPages:
    """The pages that a rehearsal wrote to. There are none if it failed."""

    def __init__(self, rehearse: Callable[[AbstractContextManager[None]], None]) -> None:
        """Run `rehearse` in a forked child with no variables. Only what it does inside its argument counts."""
        self._madvise = ctypes.CDLL(None).madvise
        self._madvise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
        mappings = list(_writable_mappings())
        reading, writing = os.pipe()

        def in_child() -> None:
            os.environ.clear()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            rehearse(_watching(mappings, writing))

        with open(reading, "rb") as pipe:
            try:
                if os.fork() == 0:
                    run_and_exit(in_child)
            finally:
                os.close(writing)
            self._starts_and_lengths = array("Q", pipe.read())

    def copy(self) -> None:
        """Make this process's own copies of the pages. Their content does not change."""
        numbers = iter(self._starts_and_lengths)
        for start, length in zip(numbers, numbers, strict=False):
            self._madvise(start, length, _MADV_POPULATE_WRITE)


def _writable_mappings() -> Iterator[range]:
    """Yield the page numbers of each private, writable mapping."""
    with open("/proc/self/maps", "rb") as maps:
        for line in maps:
            addresses, permissions = line.split()[:2]
            if permissions == b"rw-p":
                yield range(*(int(address, 16) // mmap.PAGESIZE for address in addresses.split(b"-")))


@contextmanager
def _watching(mappings: list[range], descriptor: int) -> Iterator[None]:
    """Report the pages that the block writes to. They are those that an idle fork no longer shares."""
    reading, writing = os.pipe()
    idle = os.fork()
    if idle == 0:
        os.close(writing)
        os.read(reading, 1)
        os._exit(0)
    try:
        yield
        _report_private_pages(mappings, descriptor)
    finally:
        os.close(writing)
        os.waitpid(idle, 0)


def _report_private_pages(mappings: list[range], descriptor: int) -> None:
    pagemap = os.open("/proc/self/pagemap", os.O_RDONLY)
    tables = [os.pread(pagemap, len(pages) * _ENTRY_SIZE, pages.start * _ENTRY_SIZE) for pages in mappings]
    found = array("Q")
    for pages, table in zip(mappings, tables, strict=True):
        start = pages.start * mmap.PAGESIZE
        for is_private, run in groupby(array("Q", table), lambda entry: entry & _EXCLUSIVE):
            length = len(list(run)) * mmap.PAGESIZE
            if is_private:
                found.extend((start, length))
            start += length
    with open(descriptor, "wb", closefd=False) as pipe:
        pipe.write(found)
