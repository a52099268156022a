"""Find a checkout's git folders, and run git. Nothing else in deephost does either."""

import os
import shutil
import stat
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from deephost.workspace import files

_TIMEOUT_SECONDS = 120
# A repository's config may name commands, and an agent may have written it.
_RUN_NOTHING = (
    *("-c", "core.fsmonitor=false"),
    *("-c", f"core.hooksPath={os.devnull}"),
    *("-c", "protocol.allow=never"),
)


class GitError(OSError):
    """Git is missing, or failed. The message has what it said."""


@dataclass(frozen=True)
class Checkout:
    """A work tree, and the folders in which git keeps its state."""

    top: Path
    git_dir: Path
    """Holds HEAD and the index."""
    common_dir: Path
    """Holds the objects, refs, config and hooks. It differs from `git_dir` in a linked work tree."""

    @classmethod
    def at(cls, top: Path) -> Self | None:
        """The checkout whose `.git` lies in `top`. That may be a file, which names the real folder."""
        if not os.path.exists(top / ".git"):
            return None
        git_dir = top / (read_pointer(top) or ".git")
        common_dir = git_dir / read_text(git_dir, "commondir")
        return cls(top, Path(os.path.realpath(git_dir)), Path(os.path.realpath(common_dir)))

    @classmethod
    def around(cls, folder: Path, ceiling: Path | None = None) -> Self | None:
        """The checkout that holds `folder`. The search ends below `ceiling`."""
        ceilings = os.environ.get("GIT_CEILING_DIRECTORIES", "").split(os.pathsep)
        for top in (folder, *folder.parents):
            if top == ceiling or (top != folder and str(top) in ceilings):
                break
            checkout = cls.at(top)
            if checkout:
                return checkout
        return None

    def run(self, *arguments: str, input: bytes = b"", variables: Mapping[str, str] | None = None) -> bytes:
        """Run git in this checkout. Use only commands that apply no filter, as those come from its config."""
        place = {"GIT_DIR": str(self.git_dir), "GIT_WORK_TREE": str(self.top)}
        return run_git(*arguments, cwd=self.top, input=input, variables={**place, **(variables or {})})


def run_git(
    *arguments: str, cwd: Path, input: bytes = b"", variables: Mapping[str, str] | None = None
) -> bytes:
    """Run git with no hooks, no network and none of the user's settings, and return its output."""
    program = shutil.which("git")
    if program is None:
        raise GitError("git is not on PATH")
    environ = {"GIT_CONFIG_NOSYSTEM": "1", "GIT_OPTIONAL_LOCKS": "0", "GIT_NO_LAZY_FETCH": "1"}
    try:
        done = subprocess.run(
            [os.path.abspath(program), *_RUN_NOTHING, *arguments],
            input=input,
            cwd=cwd,
            env={**environ, **(variables or {})},
            capture_output=True,
            timeout=_TIMEOUT_SECONDS,
            start_new_session=True,  # Ctrl-C is the caller's to handle.
        )
    except subprocess.TimeoutExpired:
        raise GitError(f"git {arguments[0]} took over {_TIMEOUT_SECONDS} seconds") from None
    if done.returncode:
        said = " ".join(done.stderr.decode(errors="replace").split())
        raise GitError(f"git {arguments[0]} failed: {said}")
    return done.stdout


def read_pointer(top: Path) -> str:
    """The path that a `.git` file in `top` names, as it is written, or "" if there is no such file."""
    text = read_text(top, ".git")
    if not text.startswith("gitdir:") or "\0" in text:
        return ""
    return text.removeprefix("gitdir:").strip()


def read_text(folder: Path, path: str) -> str:
    """The text of one of git's small files, or "" if there is no such regular file."""
    with suppress(OSError):
        return os.fsdecode(files.read(os.path.realpath(folder), path, stat.S_IFREG)).strip()
    return ""
