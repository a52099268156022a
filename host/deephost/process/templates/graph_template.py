"""A graph's template: a fork of the template that has imported the libraries of a user's graph.

A library may read variables as it is imported, so this template has a runtime's own. It serves only runtimes
whose variables are all the same. It never imports the user's code. A config's agent gets one too, if the common
template may not load its model client.
"""

import gc
import json
import os
import signal
import socket
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn

import psutil

from deephost.process.child import Preload
from deephost.process.host import load_adapter
from deephost.process.keeper import die_with_parent, run_and_exit, set_variables
from deephost.process.templates.forker import REQUEST_SIZE, Forker, wait_until_readable
from deephost.process.templates.freshness import LoadedCode
from deephost.process.templates.pages import HostPages
from deephost.resolve.extensions.rewritable import OWN_PACKAGES, is_library, locations_of

_IMPORT_SECONDS = 90
_STALE = 75
_UNSHAREABLE = 76


def run_graph_template(control_fd: int, preload_fd: int, pages: HostPages) -> NoReturn:
    """Serve the caller from a child that has the libraries, and from a new one whenever they have changed.

    If they cannot be shared, serve it from this process, whose hosts each import them. It runs no
    rehearsal of its own to learn `pages`, as a library that traces LangChain would report the dummy turns.
    """
    die_with_parent()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    gc.disable()
    control = socket.socket(fileno=control_fd)
    control.set_inheritable(False)
    status = _STALE
    while status == _STALE:
        child = os.fork()
        if child == 0:
            run_and_exit(lambda: _serve_with_libraries(control, preload_fd, pages))
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    os.close(preload_fd)
    forker = Forker(None, control.close, pages)
    forker.settle()
    while True:
        _serve_one(control, forker)


def _serve_one(control: socket.socket, forker: Forker) -> None:
    request, sockets, _, _ = socket.recv_fds(control, REQUEST_SIZE, 2)
    if not request:
        os._exit(0)
    forker.fork(sockets, control)


def _serve_with_libraries(control: socket.socket, preload_fd: int, pages: HostPages) -> NoReturn:
    die_with_parent()
    with open(preload_fd, "rb") as file:
        file.seek(0)
        preload = Preload(*json.load(file))
    code = _import(preload)
    forker = Forker(None, control.close, pages, has_variables=True)
    forker.settle()
    while True:
        _serve_one(control, forker)
        wait_until_readable(control)
        if code.is_stale():
            os._exit(_STALE)


def _import(preload: Preload) -> LoadedCode:
    """Import the libraries as a host would. Exits if that leaves anything that forks cannot share."""
    with open(os.devnull, "wb") as nothing:  # What they print has passed no redactor.
        os.dup2(nothing.fileno(), 1)
        os.dup2(nothing.fileno(), 2)
    set_variables(dict(preload.environ))
    os.chdir(preload.folder)
    process = psutil.Process()
    descriptors, mappings = process.num_fds(), _shared_mappings()
    code = LoadedCode(None)
    signal.alarm(_IMPORT_SECONDS)
    try:
        with code.loading() as files, _recording(files), _only_libraries(), ThreadPoolExecutor(1) as thread:
            thread.submit(load_adapter().import_libraries, preload.names).result()
            files.update(_dotenv_files())
        if process.children() or process.num_fds() > descriptors or _has_threads():
            _give_up()
        if _shared_mappings() > mappings:
            _give_up()
    except BaseException:
        _give_up()
    signal.alarm(0)
    os.chdir("/")
    return code


def _give_up() -> NoReturn:
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            child.kill()
    os._exit(_UNSHAREABLE)


def _dotenv_files() -> list[bytes]:
    """List where `load_dotenv()` looks. It opens no file that is missing, so none would be recorded."""
    folder = Path.cwd()
    return [os.fsencode(each / ".env") for each in (folder, *folder.parents)]


def _shared_mappings() -> int:
    """Count the memory in which one fork would see what another writes."""
    return Path("/proc/self/maps").read_bytes().count(b" rw-s ")


def _has_threads() -> bool:
    """Whether threads run that a fork would lose. Pools that know of forks, as NumPy's does, stop at one."""
    child = os.fork()
    if child == 0:
        os._exit(0)
    os.waitpid(child, 0)
    for _ in range(20):  # A thread that has been joined is listed until the kernel has ended it.
        with suppress(OSError):
            names = [file.read_text() for file in Path("/proc/self/task").glob("*/comm")]
            if sum(not name.startswith("jemalloc") for name in names) == 1:
                return False
        time.sleep(0.01)
    return True


@contextmanager
def _recording(files: set[bytes]) -> Iterator[None]:
    """Add the files that libraries open outside their own folders, such as a `.env`.

    Gives up if they keep a temporary file or folder, which each host must have to itself.
    """
    is_on = True

    def record(event: str, arguments: tuple[object, ...]) -> None:
        if is_on and event == "open" and isinstance(arguments[0], str | bytes | os.PathLike):
            path = os.fsdecode(os.path.abspath(arguments[0]))
            if not path.endswith(".pyc") and not path.startswith(("/proc/", "/sys/", "/dev/")):
                opened.add(path)
        elif is_on and event in ("tempfile.mkstemp", "tempfile.mkdtemp"):
            temporary.add(str(arguments[0]))

    opened: set[str] = set()
    temporary: set[str] = set()
    sys.addaudithook(record)
    yield
    is_on = False
    if any(map(os.path.exists, temporary)):
        _give_up()
    files.update(os.fsencode(path) for path in opened if not is_library(path))


@contextmanager
def _only_libraries() -> Iterator[None]:
    """Give up before any other code runs. Only a host checks that the agent cannot rewrite such code."""

    class Finder:
        def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> None:
            if path is None and name not in OWN_PACKAGES:
                others = (finder for finder in sys.meta_path if finder is not self)
                spec = next(filter(None, (finder.find_spec(name, None) for finder in others)), None)
                if spec and not all(map(is_library, locations_of(spec))):
                    _give_up()

    finder = Finder()
    sys.meta_path.insert(0, finder)
    yield
    sys.meta_path.remove(finder)
