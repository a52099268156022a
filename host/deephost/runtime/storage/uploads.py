"""Check the files that a caller gives, and write them into a workspace. All of this blocks."""

import io
import os
import secrets
import stat
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, cast

from deephost.types.content import MAX_TRANSFER_BYTES
from deephost.types.errors import StorageError, error_for
from deephost.types.reports import RunPlan
from deephost.workspace import files, tree
from deephost.workspace.files import MODE
from deephost.workspace.hidden import Hidden
from deephost.workspace.protection.finder import find_protection, refusal
from deephost_config.errors import FabricError

Files = Mapping[str, bytes | str | os.PathLike[str] | IO[bytes] | None]
"""By its path in the workspace, each file's bytes, a path or an open file to copy, or None to delete it."""
Upload = bytes | Path | IO[bytes] | None
Uploads = Mapping[str, Upload]

_MAX_PATH_BYTES = 1024
_MAX_NAME_BYTES = 255
_MAX_DEPTH = 100


def check_files(given: Files | None) -> Uploads:
    """Check the `files=` argument, as far as that needs no workspace."""
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise _invalid("files= must map each path in the workspace to bytes, or to a file's path.")
    for path in given:
        check_upload_path(path)
        if any(str(folder) in given for folder in PurePosixPath(path).parents):
            raise _invalid(f"{path!r:.200} lies in a folder that files= gives as a file.")
    return {path: _checked_source(path, source) for path, source in given.items()}


def check_upload_path(path: object) -> None:
    """Raise unless `path` is a plain relative path that any store can hold."""
    if not isinstance(path, str) or "\0" in path or {"", ".", ".."}.intersection(path.split("/")):
        raise _invalid(f"{path!r:.200} is not a path from the workspace's top, such as 'in/sales.xlsx'.")
    try:
        encoded = path.encode()
    except UnicodeEncodeError:
        raise _invalid(f"The path {path!r:.200} is not valid Unicode.") from None
    names = encoded.split(b"/")
    if len(encoded) > _MAX_PATH_BYTES or len(names) > _MAX_DEPTH or max(map(len, names)) > _MAX_NAME_BYTES:
        raise _invalid(f"The path {path!r:.200} is too long.")


def _checked_source(path: str, source: object) -> Upload:
    if source is None:
        return None
    if isinstance(source, bytes | bytearray | memoryview):
        _check_size(path, memoryview(source).nbytes)
        return bytes(source)
    if isinstance(source, io.BufferedIOBase) and not source.closed and source.seekable():
        _check_size(path, source.seek(0, os.SEEK_END))
        return cast(IO[bytes], source)
    if not isinstance(source, str | os.PathLike):
        raise _invalid(f"files[{path!r:.200}] must be bytes, a file's path or a seekable binary file.")
    file = os.path.abspath(os.path.expanduser(source))
    if not (os.path.isfile(file) and os.access(file, os.R_OK)):
        # The value is not quoted, as it may be the content that was meant.
        raise _invalid(f"files[{path!r:.200}] is not the path of a readable file. Give content as bytes.")
    _check_size(path, os.path.getsize(file))
    return Path(file)


def _check_size(path: str, size: int) -> None:
    if size > MAX_TRANSFER_BYTES:
        message = f"{path!r:.200} is over the limit of {MAX_TRANSFER_BYTES >> 30} GiB."
        raise error_for("input_too_large", message, stage="invoke")


def write_uploads(plan: RunPlan, workspace: Path, uploads: Uploads) -> None:
    """Write and delete files. Nothing changes until all are checked, and their content is on disk.

    Each file is renamed into place, so no reader sees half of it, and other hard links keep the old content.
    """
    root = os.path.realpath(workspace)
    with _file_errors("The workspace"):
        workspace.mkdir(exist_ok=True)
        modes = _check_targets(plan, root, uploads)
    with ExitStack() as clean_up:
        drafts: dict[str, str] = {}
        for path, source in uploads.items():
            if source is not None:
                drafts[path] = f".upload-{secrets.token_hex(8)}"
                clean_up.callback(Path(root, drafts[path]).unlink, missing_ok=True)
                with _file_errors(repr(path)):
                    tree.write_entry(root, drafts[path], modes[path], _chunks(path, source), sync=True)
        for path in uploads:
            with _file_errors(repr(path)):
                _put_in_place(root, path, drafts.get(path))


def _check_targets(plan: RunPlan, root: str, uploads: Uploads) -> dict[str, int]:
    """Raise if a path may not be changed. Returns the mode that each file is to have."""
    hidden = Hidden.within(Path(root), plan)
    protection = find_protection(plan, [root])
    modes = {}
    for path, source in uploads.items():
        if hidden.covers(path):
            raise _invalid(f"{path!r:.200} cannot be changed, because runtimes' state is kept there.")
        for folder in reversed(PurePosixPath(path).parents[:-1]):
            found = files.stamp_of(root, str(folder))
            if found and not stat.S_ISDIR(found[MODE]):
                raise _invalid(f"{path!r:.200} cannot be reached, as '{folder}' is a symlink or a file.")
        found = files.stamp_of(root, path)
        if found and not stat.S_ISREG(found[MODE]):
            raise _invalid(f"{path!r:.200} is a folder, a symlink or a special file.")
        reason = refusal(protection, f"{root}/{path}", "replace")
        if reason:
            raise _invalid(f"{path!r:.200} is protected, because {reason}.")
        if found is None and source is None:
            raise error_for("file_not_found", f"{path!r:.200} is not in the workspace.", stage="invoke")
        modes[path] = found[MODE] & ~tree.SPECIAL_BITS if found else stat.S_IFREG | 0o644
    return modes


def _chunks(path: str, source: bytes | Path | IO[bytes]) -> Iterator[bytes]:
    if isinstance(source, bytes):
        yield source
        return
    with ExitStack() as stack:
        file = stack.enter_context(source.open("rb")) if isinstance(source, Path) else source
        file.seek(0)
        while chunk := file.read(files.CHUNK_BYTES):
            _check_size(path, file.tell())  # It may have grown since it was checked.
            yield chunk


def _put_in_place(root: str, path: str, draft: str | None) -> None:
    """Rename `draft` to `path`, or without a draft delete `path`."""
    tree.make_folders(root, path.rpartition("/")[0])
    with files.open_parent(root, path) as (folder, name):
        if draft:
            os.rename(f"{root}/{draft}", name, dst_dir_fd=folder)
        else:
            os.unlink(name, dir_fd=folder)
        os.fsync(folder)


@contextmanager
def _file_errors(subject: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(f"{subject:.200} cannot be written: {files.reason_of(error)}.") from None


def _invalid(message: str) -> FabricError:
    return error_for("config_invalid", message, stage="invoke")
