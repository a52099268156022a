"""Detects when the code that a template has loaded changes on disk."""

import os
import ssl
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain

_IMPORTABLE = (".py", ".pyc", ".so", ".pth", ".dist-info", ".egg-info", ".egg-link")
_CLOCK_TICK_NS = 20_000_000  # File times come from a clock that lags by up to a tick.

_Stamp = tuple[int, int, int] | None


class LoadedCode:
    """Tracks the loaded files and the installed packages of this process."""

    def __init__(self, started_ns: int | None) -> None:
        """`started_ns` is a time before this process read its first module. With None, those so far are left out."""
        self._left_out = _files_in_use() if started_ns is None else set()
        self._packages = _packages()
        self._stamps: dict[bytes, _Stamp] = {}
        self._changed_while_loading = False
        if started_ns is not None:
            self._record_files(_files_in_use(), started_ns)

    @contextmanager
    def loading(self) -> Iterator[set[bytes]]:
        """Record the files that the block imports, and those that it adds to the set."""
        started_ns = time.time_ns()
        others: set[bytes] = set()
        yield others
        self._record_files((_files_in_use() - self._left_out) | others, started_ns)

    def is_stale(self) -> bool:
        return (
            self._changed_while_loading
            or self._packages != _packages()
            or any(file_stamp(path) != stamp for path, stamp in self._stamps.items())
        )

    def _record_files(self, files: set[bytes], started_ns: int) -> None:
        for path in files - self._stamps.keys():
            stamp = file_stamp(path)
            self._stamps[path] = stamp
            # A file that changed during loading may have been read before or after the change.
            if stamp and started_ns - _CLOCK_TICK_NS <= stamp[0] <= time.time_ns():
                self._changed_while_loading = True


def _files_in_use() -> set[bytes]:
    # Not `module.__file__`, which would trigger a lazy import.
    paths = [getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())]
    paths += [sys.executable, ssl.get_default_verify_paths().cafile, *filter(os.path.isfile, sys.path)]
    files = [path for path in paths if isinstance(path, str)]
    packages = [os.path.dirname(path) for path in files if path.endswith("/__init__.py")]
    return set(map(os.fsencode, chain(files, *map(_data_files, packages))))


def _data_files(package: str) -> Iterator[str]:
    """Yield a package's data files, such as certifi's certificates, which it may read on import."""
    with suppress(OSError), os.scandir(package) as entries:
        for entry in entries:
            if entry.is_file() and not entry.name.endswith((".py", ".pyi", "py.typed")):
                yield entry.path


def file_stamp(path: str | bytes) -> _Stamp:
    """Identify a file's version. It uses ctime, which unlike mtime cannot be set back."""
    try:
        stat = os.stat(path)
    except OSError:
        return None
    return stat.st_ctime_ns, stat.st_ino, stat.st_size


def _packages() -> set[tuple[str, str]]:
    """List what is importable. A new package matters, since libraries look for plugins only once."""
    return {
        (folder, name)
        for folder in sys.path
        if os.access(folder, os.R_OK) and os.path.isdir(folder)
        for name in os.listdir(folder)
        if name.endswith(_IMPORTABLE) or (name.isidentifier() and name != "__pycache__")
    }
