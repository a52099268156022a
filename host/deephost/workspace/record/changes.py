"""What the agent changed: each path's version before and after, for one tool call or added up over turns."""

import hashlib
import secrets
import stat
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from deephost.workspace.files import INODE, MODIFIED_NS, SIZE, Stamp

IGNORED = "it is ignored"

UNKNOWN = "unknown"
"""The key of content that nobody could read in time."""
REPOSITORY, REBUILDABLE = "repository", "rebuildable"
"""The kinds of folder that are moved and kept as a whole: a `.git`, and dependencies or a cache."""
_LARGE = "large"


class Version(NamedTuple):
    """What lay at a path. Two paths with one key held the same thing, which is how a move shows."""

    mode: int
    size: int = 0
    key: str = ""
    """Names the content. A plain folder has none."""

    @property
    def is_folder(self) -> bool:
        """Whether it is a plain folder, whose entries have versions of their own."""
        return stat.S_ISDIR(self.mode) and not self.key

    @property
    def unit(self) -> str | None:
        """`REPOSITORY` or `REBUILDABLE`, for a folder that counts as a whole."""
        return self.key.partition("-")[0] if stat.S_ISDIR(self.mode) and self.key else None

    @property
    def is_large(self) -> bool:
        return self.key.startswith(_LARGE)

    @property
    def modified_ns(self) -> int | None:
        """When a large file was last written. It is known by that, so a copy must keep it."""
        return int(self.key.split("_")[2]) if self.is_large else None


def content_key(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def large_key(stamp: Stamp) -> str:
    """A key that needs no reading, so that moving a huge file stays quick."""
    return f"{_LARGE}_{stamp[SIZE]}_{stamp[MODIFIED_NS]}_{stamp[INODE]}"


def unit_key(kind: str) -> str:
    return f"{kind}-{secrets.token_hex(8)}"


def is_same(one: Version | None, other: Version | None) -> bool:
    """Whether two versions of one path agree. A copy has another inode, and a unit's content is not compared."""
    if one is None or other is None:
        return one is other
    if one.unit or other.unit:
        return one.unit == other.unit
    if one.is_large:
        return (one.mode, one.size, one.modified_ns) == (other.mode, other.size, other.modified_ns)
    return (one.mode, one.key) == (other.mode, other.key)


class Change(NamedTuple):
    """A path's version before and after a change. None means that it does not exist."""

    before: Version | None
    after: Version | None


GitChange = dict[str, tuple[str, str]]
"""For HEAD, branches and entries of the index: the value before and after, or "" for none."""
ANY_REF = "any/"
"""Begins the item of any branch, tag or stash. Such a one is only ever brought back, so nothing conflicts with it."""


@dataclass
class Step:
    """The changes that were found at one moment of a turn, most often the end of a tool call."""

    files: dict[str, Change] = field(default_factory=dict)
    ignored: dict[str, str] = field(default_factory=dict)
    """Those of `files` that git ignores, each with the topmost ignored path at or above it."""
    lost: dict[str, str] = field(default_factory=dict)
    """Those of `files` whose earlier content could not be kept, with the reason."""
    left_out: dict[str, str] = field(default_factory=dict)
    """What changed in a way that could not be recorded, with the reason."""
    uncertain: list[str] = field(default_factory=list)
    """What changed while a background job was writing, and may be the job's work or the user's."""
    git: dict[str, GitChange] = field(default_factory=dict)
    """By the top of each checkout, as seen from the workspace."""
    prefix: str = ""
    """Where the workspace lies in its repository. A patch's paths start at the repository's top."""

    def __bool__(self) -> bool:
        return bool(self.files or self.left_out or self.uncertain or self.git)

    def reversed(self) -> Self:
        """The step that undoes this one."""
        files = {path: Change(after, before) for path, (before, after) in self.files.items()}
        git = {
            top: {item: (after, before) for item, (before, after) in change.items()}
            for top, change in self.git.items()
        }
        return replace(self, files=files, git=git)


class Changes:
    """What steps add up to."""

    def __init__(self, steps: Iterable[Step]) -> None:
        self.files: dict[str, list[Change]] = {}
        """A path has more than one change if someone else changed it between two steps."""
        self.ignored: dict[str, str] = {}
        self.lost: dict[str, str] = {}
        self.left_out: dict[str, str] = {}
        self.uncertain: set[str] = set()
        self.git: dict[str, GitChange] = {}
        self.git_interrupted: set[str] = set()
        """The checkouts in which someone else moved HEAD or the index between two steps."""
        self.prefix = ""
        self._aliases: dict[str, set[str]] = {}
        for step in steps:
            self._add(step)

    def aliases(self, key: str) -> set[str]:
        """Every key that the steps gave to this content."""
        return self._aliases.get(key, {key})

    def _add(self, step: Step) -> None:
        for path, change in step.files.items():
            self._add_file(path, change)
        for top, items in step.git.items():
            self._add_git(top, items)
        self.ignored |= step.ignored
        self.lost |= step.lost
        self.left_out |= step.left_out
        self.uncertain.update(step.uncertain)
        self.prefix = step.prefix or self.prefix

    def _add_file(self, path: str, change: Change) -> None:
        earlier = self.files.setdefault(path, [])
        left, found = (earlier[-1].after if earlier else None), change.before
        if left and found and is_same(left, found) and left.key != found.key:
            joined = self.aliases(left.key) | self.aliases(found.key)
            self._aliases.update(dict.fromkeys(joined, joined))
        is_unknown = left and found and UNKNOWN in (left.key, found.key)
        if earlier and (is_unknown or is_same(left, found)):
            earlier[-1] = Change(earlier[-1].before, change.after)
        else:
            earlier.append(change)

    def _add_git(self, top: str, items: GitChange) -> None:
        total = self.git.setdefault(top, {})
        for item, (before, after) in items.items():
            first, left = total.get(item, (before, before))
            if left != before and not item.startswith(ANY_REF):
                self.git_interrupted.add(top)
            total[item] = first, after
