"""Snapshots of a workspace, in a git repository of our own.

The agent can write to the real `.git`, so git never runs on it: its config and hooks go unread,
and its objects, index and exclude list are used only as data.
"""

import os
import re
import shutil
import stat
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from deephost_adapter.environments.hidden import DEFAULT_ARTIFACTS, Hidden

GIT_SECONDS = 120
# These outrank every .gitattributes, so that files are compared byte for byte.
_ATTRIBUTES = "* -text -filter -ident !eol !working-tree-encoding !diff\n"


class Snapshots:
    def __init__(self, git: str, store: Path, top: Path, workspace: Path, hidden: Hidden) -> None:
        self._git_program, self._store, self._top, self._hidden = git, store, top, hidden
        self._prefix = "" if workspace == top else f"{workspace.relative_to(top).as_posix()}/"
        self._indexed: set[str] = set()
        own, shared = _git_folders(top)
        shutil.rmtree(store, ignore_errors=True)
        for folder in ("objects/info", "refs", "info"):
            (store / folder).mkdir(parents=True)
        (store / "HEAD").write_text("ref: refs/heads/main\n")
        (store / "info/attributes").write_text(_ATTRIBUTES)
        (store / "info/exclude").symlink_to(shared / "info/exclude")
        # Borrowing the repository's objects saves storing a second copy of every committed file.
        (store / "objects/info/alternates").write_bytes(os.fsencode(shared / "objects") + b"\n")
        # Tracked files count even where an ignore rule matches them.
        self._tracked: set[str] = set()
        with suppress(subprocess.CalledProcessError):
            self._tracked = set(self._list(top, own / "index", "--cached", "--", self._prefix or "."))

    def take(self) -> str:
        """Record the workspace as it is now, and return the snapshot's name."""
        candidates = {*self._unignored(self._top, self._prefix), *self._tracked, *self._indexed}
        present = set(self._recordable(candidates))
        if gone := self._indexed - present:
            self._git("update-index", "--force-remove", "-z", "--stdin", paths=gone)
        self._git("update-index", "--add", "--remove", "--replace", "-z", "--stdin", paths=present)
        self._indexed = present
        return self._git("write-tree").decode().strip()

    def write_difference(self, before: str, after: str, file: Path, *options: str) -> None:
        self._git("diff-tree", "-r", *options, f"--output={file}", before, after)

    def _unignored(self, top: Path, prefix: str) -> Iterator[str]:
        skipped = [f"--exclude={DEFAULT_ARTIFACTS}"]
        if self._hidden.artifacts and top == self._top:
            skipped.append("--exclude=/" + re.sub(r"([^\w/])", r"\\\1", prefix + self._hidden.artifacts))
        options = ("--others", "--exclude-standard", *skipped, "--", prefix or ".")
        for path in self._list(top, self._store / "no-index", *options):
            if path.endswith("/"):  # A repository inside this one, which git does not enter.
                yield from (path + inner for inner in self._unignored(top / path, ""))
            else:
                yield path

    def _recordable(self, paths: set[str]) -> Iterator[str]:
        is_real = cache(lambda folder: os.path.realpath(folder) == folder)
        for path in paths:
            full = os.path.join(self._top, path)
            if self._hidden.covers(path.removeprefix(self._prefix)) or not is_real(os.path.dirname(full)):
                continue
            with suppress(OSError):
                mode = os.lstat(full).st_mode
                if stat.S_ISLNK(mode) or (stat.S_ISREG(mode) and os.access(full, os.R_OK)):
                    yield path

    def _list(self, top: Path, index: Path, *options: str) -> list[str]:
        listed = self._git("ls-files", "-z", *options, top=top, index=index)
        return os.fsdecode(listed).split("\0")[:-1]

    def _git(
        self,
        *arguments: str,
        paths: set[str] | None = None,
        top: Path | None = None,
        index: Path | None = None,
    ) -> bytes:
        variables = {
            "GIT_DIR": str(self._store),
            "GIT_WORK_TREE": str(top or self._top),
            "GIT_INDEX_FILE": str(index or self._store / "index"),
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_LITERAL_PATHSPECS": "1",
        }
        return subprocess.run(
            [self._git_program, *arguments],
            input=b"".join(os.fsencode(path) + b"\0" for path in sorted(paths or ())),
            cwd=top or self._top,
            env=variables,
            capture_output=True,
            check=True,
            timeout=GIT_SECONDS,
        ).stdout


def _git_folders(top: Path) -> tuple[Path, Path]:
    """Where a checkout keeps its index, and where its objects. They differ for a linked work tree."""
    own = top / ".git"
    if own.is_file():
        own = top / _first_line(own).removeprefix("gitdir: ")
    return own, own / _first_line(own / "commondir") if (own / "commondir").is_file() else own


def _first_line(file: Path) -> str:
    with file.open("rb") as stream:
        return os.fsdecode(stream.readline(4096)).strip()
