"""Seed a stored runtime's workspace, and read its files without a host. All of this blocks."""

import errno
import os
import shutil
import stat
from collections.abc import Generator, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from deephost.resolve.redaction.sources import redactor_for
from deephost.store.errors import storage_errors
from deephost.store.protocol import Store
from deephost.types.content import MAX_TRANSFER_BYTES
from deephost.types.errors import error_for
from deephost.types.layout import WORKSPACE_FOLDER
from deephost.types.reports import RunPlan
from deephost.workspace import files
from deephost.workspace.copies import list_folder, write_folder
from deephost.workspace.hidden import Hidden


def check_seed(plan: RunPlan, seed: Path) -> None:
    if plan.workspace:
        raise error_for("config_invalid", "seed_workspace= is for a config without environment.workspace.")
    if not seed.is_dir():
        raise error_for("config_invalid", f"seed_workspace={str(seed)!r} is not a folder.")


def seed_workspace(plan: RunPlan, folder: Path, seed: Path, exclude: Iterable[Path]) -> None:
    """Copy `seed` to be the runtime's own workspace, atomically, unless it has one already."""
    if not (folder / WORKSPACE_FOLDER).exists():
        draft = folder / "tmp-workspace"
        shutil.rmtree(draft, ignore_errors=True)
        with storage_errors(f"{seed} cannot be copied"):
            write_folder(list_folder(seed, {str(plan.artifacts), *map(str, exclude)}), draft)
            draft.rename(folder / WORKSPACE_FOLDER)


@contextmanager
def _open_workspace(
    plan: RunPlan, view: AbstractContextManager[Path], path: str
) -> Iterator[tuple[str, Hidden]]:
    """Yield the workspace's root and hidden paths after checking `path`, and translate file errors."""
    hidden = Hidden.within(plan.workspace, plan) if plan.workspace else Hidden()
    try:
        if path and ({"", ".", ".."}.intersection(path.split("/")) or "\0" in path or hidden.covers(path)):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
        with view as folder:
            yield str(plan.workspace or folder / WORKSPACE_FOLDER), hidden
    except UnicodeEncodeError:
        raise error_for("file_not_found", f"{path!r:.200} is no file's name.", stage="read") from None
    except OSError as error:
        message = f"{path!r:.200} cannot be read in the workspace: {files.reason_of(error)}."
        raise error_for("file_not_found", message, stage="read") from None


def list_files(plan: RunPlan, path: str, store: Store, runtime_id: str) -> list[str]:
    path = path.removesuffix("/")
    view = store.view(
        runtime_id, [f"{WORKSPACE_FOLDER}/{path}/" if path else f"{WORKSPACE_FOLDER}/"], max_bytes=0
    )
    with _open_workspace(plan, view, path) as (root, hidden):
        return sorted(
            files.printable(name) + ("/" if stat.S_ISDIR(mode) else "")
            for name, (mode, *_) in files.list_folder(root, path).items()
            if (stat.S_ISDIR(mode) or stat.S_ISREG(mode)) and not hidden.covers(f"{path}/{name}".lstrip("/"))
        )


def view_of_file(store: Store, runtime_id: str, path: str) -> AbstractContextManager[Path]:
    return store.view(runtime_id, [f"{WORKSPACE_FOLDER}/{path}".rstrip("/")], max_bytes=MAX_TRANSFER_BYTES)


def read_file(plan: RunPlan, path: str, store: Store, runtime_id: str) -> bytes:
    return b"".join(stream_file(plan, path, view_of_file(store, runtime_id, path)))


def stream_file(plan: RunPlan, path: str, view: AbstractContextManager[Path]) -> Generator[bytes, None, None]:
    """Yield a workspace file in pieces, without secrets. `view` provides the runtime's folder."""
    with _open_workspace(plan, view, path) as (root, _), files.open_file(root, path) as (file, size):
        if size > MAX_TRANSFER_BYTES:
            message = f"{path!r:.200} cannot be read: it is over {MAX_TRANSFER_BYTES >> 30} GiB."
            raise error_for("input_too_large", message, stage="read")
        redactor = redactor_for(plan, Path(root)).refresh()
        held = b""
        while chunk := file.read(min(files.CHUNK_BYTES, size - file.tell())):
            data = held + chunk
            if b"\0" not in data:  # Text may show a secret of an env file that is not known yet.
                redactor.refresh(data.decode(errors="replace"))
            redacted, held = redactor.conversation.split_data(data)
            yield redacted
        yield redactor.conversation.data(held)
