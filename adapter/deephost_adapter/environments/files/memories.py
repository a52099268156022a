"""`/memories/`: files that are items of the user's store, whichever provider has the workspace."""

import posixpath
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from deepagents.backends import CompositeBackend
from deepagents.backends.protocol import BackendProtocol

from deephost.types.errors import StorageError
from deephost.types.items import (
    MEMORY_FOLDER,
    MEMORY_NAMESPACE,
    NO_ITEM,
    Found,
    Get,
    Item,
    Operation,
    Put,
    Search,
    WriteConflict,
)
from deephost_adapter.environments.files.backend import answer_on_host
from deephost_adapter.environments.files.tools import FileTools, Message
from deephost_adapter.environments.guest.files.mounts import Mount, tidy, within
from deephost_adapter.environments.guest.files.tools import failure

MAX_FILE_BYTES = 256 << 10
_TRIES = 20
_UNREAD = "it exists and was not read, so what it holds would be lost. Read it first, or use edit_file."


class MemoryFolder:
    """Runs the usual file tools on a temporary copy of the files, and stores what they changed.

    A change is stored only if the file is still as it was copied. Otherwise the tool runs again.
    """

    path = MEMORY_FOLDER

    def __init__(self, execute: Callable[[Sequence[Operation]], list[Found]], staging: Path) -> None:
        self._execute = execute
        self._staging = staging

    def mount(self, backend: BackendProtocol) -> None:
        """Make the folder appear to an environment's file tools."""
        assert isinstance(backend, CompositeBackend) and isinstance(backend.default, FileTools)
        backend.default.virtual_folder = self

    def holds(self, path: str) -> bool:
        return within(posixpath.normpath(tidy(path)), MEMORY_FOLDER)

    def read_text(self, path: str) -> str:
        """Return a file's text, which is empty if there is no such file."""
        files = self._fetch(Get(namespace=MEMORY_NAMESPACE, key=path.removeprefix(MEMORY_FOLDER)))
        return "".join(item.value["content"] for item in files.values())

    def answer(self, request: Message) -> Message:
        """Answer a request of `FileTools`. It blocks."""
        request = {**request, "path": posixpath.normpath(tidy(request["path"]))}
        try:
            for _ in range(_TRIES):
                with suppress(WriteConflict):
                    return self._try(request)
        except (StorageError, OSError, ValueError) as error:
            return failure(request, str(error))
        return failure(request, "other conversations keep changing it. Try again.")

    def _try(self, request: Message) -> Message:
        tool = request["tool"]
        key = request["path"].removeprefix(MEMORY_FOLDER)
        files = self._fetch(Get(namespace=MEMORY_NAMESPACE, key=key))
        files = files or self._fetch(Search(prefix=MEMORY_NAMESPACE))
        is_unread = key in files and "seen" in request and request["path"] not in request["seen"]
        if tool == "write" and is_unread:
            return failure(request, _UNREAD)

        self._staging.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._staging) as name:
            folder = Path(name).resolve()
            copied = _copy_into(folder, files)
            answer = answer_on_host({**request, "mounts": [Mount(MEMORY_FOLDER, str(folder))]})
            if "error" in answer:
                return answer
            if tool in ("write", "edit"):
                self._execute([_put(key, _text_of(folder / key[1:]), files)])
            elif tool == "delete":
                self._execute([_put(each, None, files) for each in copied if within(each, key)])
        if tool == "edit" and is_unread:
            answer["seen"] = {}  # An edit shows the agent nothing of the rest.
        return answer

    def _fetch(self, operation: Get | Search) -> dict[str, Item]:
        """Return the files that an operation finds. Any code can put items here, and not all are files."""
        [found] = self._execute([operation])
        return {item.key: item for item in found.items if _is_file(item)}


def _is_file(item: Item) -> bool:
    is_plain_path = item.key == posixpath.normpath(tidy(item.key))
    return item.namespace == MEMORY_NAMESPACE and is_plain_path and isinstance(item.value.get("content"), str)


def _copy_into(folder: Path, files: dict[str, Item]) -> list[str]:
    """Write the files into a folder, and return the keys of those that a file system takes."""
    copied = []
    for key, item in files.items():
        path = folder / key[1:]
        # Two runtimes may have made a file and a folder of one name.
        with suppress(FileExistsError, IsADirectoryError, NotADirectoryError, ValueError):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(item.value["content"].encode())
            copied.append(key)
    return copied


def _text_of(path: Path) -> str:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"a file in {MEMORY_FOLDER}/ may have at most {MAX_FILE_BYTES >> 10} KiB.")
    return path.read_bytes().decode()


def _put(key: str, text: str | None, files: dict[str, Item]) -> Put:
    value = None if text is None else {"content": text, "encoding": "utf-8"}
    expected = files[key].version if key in files else NO_ITEM
    return Put(namespace=MEMORY_NAMESPACE, key=key, value=value, expected=expected)
