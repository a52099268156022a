"""Moves a folder's files in and out of a sandbox. The host imports the functions too.

`unpack FOLDER JOB`, `scan FOLDER JOB` and `pack FOLDER JOB` read and write files in the folder JOB.
"""

from __future__ import annotations

import gzip
import json
import os
import shutil
import stat
import sys
import tarfile
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import IO

PART_BYTES = 32 << 20
FOLDER = "folder"


def signature(path: str) -> str | None:
    """Return a string that changes whenever the file does, or None if there is nothing that could be copied."""
    try:
        info = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    if stat.S_ISREG(info.st_mode) or stat.S_ISLNK(info.st_mode):
        return f"{info.st_size}:{info.st_mode}:{info.st_ino}:{info.st_mtime_ns}:{info.st_ctime_ns}:{info.st_nlink}"
    return FOLDER if stat.S_ISDIR(info.st_mode) else None


def scan(root: str, skip: Callable[[str], bool], unreadable: list[str]) -> dict[str, str]:
    """Return the signature of each path under `root`. Folders that cannot be listed are added to `unreadable`."""
    found = {}
    folders = [""]
    for folder in folders:
        try:
            for name in os.listdir(os.path.join(root, folder)):
                path = folder + name
                current = None if skip(path) else signature(os.path.join(root, path))
                if current:
                    found[path] = current
                    if current == FOLDER:
                        folders.append(path + "/")
        except OSError:
            unreadable.append(folder)
    return found


def in_git(path: str) -> bool:
    return ".git" in path.casefold().split("/")


def pack(root: str, paths: Iterable[str], stream: IO[bytes]) -> None:
    """Write the paths to `stream` as a tar archive, skipping those that cannot be opened.

    Hard links become copies, so that each member can be extracted alone.
    """
    with tarfile.open(fileobj=stream, mode="w:gz", compresslevel=1) as archive:
        for path in sorted(paths):
            full = os.path.join(root, path)
            member = tarfile.TarInfo(path)
            with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                info = os.lstat(full)
                member.mode = info.st_mode & 0o777
                member.mtime = info.st_mtime
                if stat.S_ISREG(info.st_mode):
                    member.size = info.st_size
                    with open(full, "rb") as file:
                        archive.addfile(member, file)
                    continue
                if stat.S_ISLNK(info.st_mode):
                    member.type = tarfile.SYMTYPE
                    member.linkname = os.readlink(full)
                else:
                    member.type = tarfile.DIRTYPE
                archive.addfile(member)


def parts(stream: IO[bytes]) -> Iterator[bytes]:
    """Split the stream into pieces that are small enough for one transfer."""
    stream.seek(0)
    return iter(lambda: stream.read(PART_BYTES), b"")


def safe_join(root: str, path: str) -> str:
    """Join `path` to `root`. Raises `PermissionError` if it passes a symlink or leaves `root`."""
    full = os.path.join(root, path)
    parent = os.path.dirname(full)
    if "\0" in path or {"", ".", ".."} & set(path.split("/")) or os.path.realpath(parent) != parent:
        raise PermissionError("its path passes a symlink or leaves the workspace")
    return full


def extract_member(archive: tarfile.TarFile, member: tarfile.TarInfo, full: str) -> None:
    """Extract one member to `full` atomically. A symlink there is replaced, never followed."""
    if member.isdir():
        if signature(full) not in (FOLDER, None):
            os.unlink(full)
        os.makedirs(full, exist_ok=True)
        return
    os.makedirs(os.path.dirname(full), exist_ok=True)
    partial = os.path.join(os.path.dirname(full), f".incoming-{os.urandom(8).hex()}")
    content = archive.extractfile(member) if member.isreg() else None
    try:
        if member.issym():
            os.symlink(member.linkname, partial)
        elif content:
            with open(partial, "xb") as file:
                shutil.copyfileobj(content, file)
            os.chmod(partial, member.mode & 0o777)
        else:
            raise PermissionError("it is not a file, a folder or a symlink")
        if signature(full) == FOLDER:
            os.rmdir(full)
        os.replace(partial, full)
    finally:
        with suppress(OSError):
            os.unlink(partial)


def unpack(root: str, job: str, count: int, deleted: list[str], owner: str) -> dict[str, str | None]:
    """Delete the `deleted` paths, extract the uploaded archive, and return the new files' signatures.

    The user's files replace whatever the sandbox has in their place.
    """
    os.makedirs(root, exist_ok=True)
    placed: dict[str, str | None] = {}
    for path in sorted(deleted, reverse=True):
        with suppress(OSError):
            full = safe_join(root, path)
            if signature(full) == FOLDER:
                os.rmdir(full)
            else:
                os.unlink(full)
    with tempfile.TemporaryFile(dir=job) as stream:
        for index in range(count):
            with open(f"{job}/{index}", "rb") as part:
                shutil.copyfileobj(part, stream)
        stream.seek(0)
        with tarfile.open(fileobj=stream) as archive:
            for member in archive:
                with suppress(PermissionError):
                    full = safe_join(root, member.name)
                    if not member.isdir() and signature(full) == FOLDER:
                        shutil.rmtree(full)
                    extract_member(archive, member, full)
                    set_owner(full, owner)
                    placed[member.name] = signature(full)
    set_owner(root, owner)
    return placed


def set_owner(path: str, owner: str) -> None:
    if owner != "root":
        import pwd

        user = pwd.getpwnam(owner)
        os.lchown(path, user.pw_uid, user.pw_gid)


def main(action: str, root: str, job: str) -> None:
    os.makedirs(job, exist_ok=True)
    root = os.path.realpath(root)
    result: dict[str, object] = {}
    if action == "scan":
        unreadable: list[str] = []
        result = {"files": scan(root, in_git, unreadable), "unreadable": unreadable}
    else:
        with open(f"{job}/request", "rb") as file:
            request = json.load(file)
    if action == "unpack":
        result = {"files": unpack(root, job, **request)}
    elif action == "pack":
        with tempfile.TemporaryFile(dir=job) as stream:
            pack(root, request["paths"], stream)
            for index, data in enumerate(parts(stream)):
                with open(f"{job}/{index}", "wb") as part:
                    part.write(data)
                result = {"count": index + 1}
    with gzip.open(f"{job}/result", "wt", compresslevel=1) as out:
        json.dump(result, out)


if __name__ == "__main__":
    main(*sys.argv[1:])
