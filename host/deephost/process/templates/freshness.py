"""Whether the code that this process has loaded is still what a new process would load."""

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
    def __init__(self, began_ns: int) -> None:
        """`began_ns` is a time before this process read its first module."""
        self._packages = _packages()
        self._stamps: dict[bytes, _Stamp] = {}
        self._changed_meanwhile = False
        self._note_files(began_ns)

    @contextmanager
    def loading(self) -> Iterator[None]:
        began_ns = time.time_ns()
        yield
        self._note_files(began_ns)

    def is_stale(self) -> bool:
        return (
            self._changed_meanwhile
            or self._packages != _packages()
            or any(_stamp(path) != stamp for path, stamp in self._stamps.items())
        )

    def _note_files(self, began_ns: int) -> None:
        for path in _files_in_use() - self._stamps.keys():
            self._stamps[path] = stamp = _stamp(path)
            # There is no telling whether such a file was read before its change or after.
            if stamp and began_ns - _CLOCK_TICK_NS <= stamp[0] <= time.time_ns():
                self._changed_meanwhile = True


def _files_in_use() -> set[bytes]:
    # Not `module.__file__`, which would set off a module that loads lazily.
    paths = [getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())]
    paths += [sys.executable, ssl.get_default_verify_paths().cafile, *filter(os.path.isfile, sys.path)]
    files = [path for path in paths if isinstance(path, str)]
    packages = [os.path.dirname(path) for path in files if path.endswith("/__init__.py")]
    return set(map(os.fsencode, chain(files, *map(_data_files, packages))))


def _data_files(package: str) -> Iterator[str]:
    """Such as certifi's certificates, which a package may have read as it loaded."""
    with suppress(OSError), os.scandir(package) as entries:
        for entry in entries:
            if entry.is_file() and not entry.name.endswith((".py", ".pyi", "py.typed")):
                yield entry.path


def _stamp(path: bytes) -> _Stamp:
    """The change time moves with every write, and unlike the modification time cannot be set back."""
    try:
        stat = os.stat(path)
    except OSError:
        return None
    return stat.st_ctime_ns, stat.st_ino, stat.st_size


def _packages() -> set[tuple[str, str]]:
    """A new package counts too: libraries look once for optional ones and for plugins."""
    return {
        (folder, name)
        for folder in sys.path
        if os.access(folder, os.R_OK) and os.path.isdir(folder)
        for name in os.listdir(folder)
        if name.endswith(_IMPORTABLE) or (name.isidentifier() and name != "__pycache__")
    }
