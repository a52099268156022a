"""Finds the memory pages that a host copies from its template, so that a spare can copy them ahead of time.

Python writes a reference count whenever it uses an object. So a new host takes thousands of page faults, which
are about half of the time to its first answer.
"""

import ctypes
import mmap
import os
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import groupby

from deephost.process.templates.rehearsal import Rehearse, Report, observe

_MADV_POPULATE_WRITE = 23  # Before Linux 5.14 it fails, and pages are copied at first use.
_EXCLUSIVE = 1 << 56  # In /proc/PID/pagemap: no other process maps the page.
_ENTRY_SIZE = 8


class HostPages:
    """The pages that a rehearsal wrote to. There are none if it failed."""

    def __init__(self, rehearse: Rehearse) -> None:
        self._madvise = ctypes.CDLL(None).madvise
        self._madvise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
        self._starts_and_lengths = observe(rehearse, partial(_watching, list(_writable_mappings())))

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
def _watching(mappings: list[range], report: Report) -> Iterator[None]:
    """Report the pages that the block writes to. They are those that an idle fork no longer shares."""
    reading, writing = os.pipe()
    idle = os.fork()
    if idle == 0:
        os.close(writing)
        os.read(reading, 1)
        os._exit(0)
    try:
        yield
        report(_private_pages(mappings))
    finally:
        os.close(writing)
        os.waitpid(idle, 0)


def _private_pages(mappings: list[range]) -> "array[int]":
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
    return found
