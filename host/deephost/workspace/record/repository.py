"""Read a checkout's HEAD, branches and index, and put them back."""

import glob
import hashlib
import os
import stat
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from deephost.workspace import tree
from deephost.workspace.git import Checkout, read_text
from deephost.workspace.record.changes import ANY_REF, GitChange

_HEAD, _BRANCHES, _INDEX = "HEAD", "refs/heads/", "index/"
_TAGS, _STASH = "refs/tags/", "refs/stash"
_SIGNS_OF_WORK = ("logs/HEAD", f"logs/{_STASH}", "objects/pack")
"""Besides the entries of a git folder, and the folders of refs."""
_MERGES = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD")
_REBASE, _PATCH_SERIES = "rebase-merge/msgnum", "rebase-apply/next"
_UNFINISHED = (*_MERGES, _REBASE, _PATCH_SERIES)
"""The files that show an operation under way, and how far it has come."""
_COMMITTER = {"GIT_COMMITTER_NAME": "deephost", "GIT_COMMITTER_EMAIL": "agent@deephost.invalid"}

GitState = tuple[str, dict[str, str], bytes]
"""What HEAD names; each ref, stash and unfinished operation; and the index as `git ls-files --stage -z` lists it."""


def signature(checkout: Checkout) -> list[tuple[int, int]]:
    """A value that changes whenever git changes the checkout. It costs far less than `read_state`."""
    branch = read_text(checkout.git_dir, "HEAD").removeprefix("ref: ")
    stamps = []
    for folder in dict.fromkeys((checkout.git_dir, checkout.common_dir)):
        for name in (*_SIGNS_OF_WORK, branch, *_entries_and_ref_folders(folder)):
            with suppress(OSError, ValueError):
                info = os.lstat(folder / name)
                stamps.append((info.st_ino, info.st_mtime_ns))
    return stamps


def _entries_and_ref_folders(git_dir: Path) -> list[str]:
    """Neither the folder itself nor a lock is among them, as a mere `git status` changes those."""
    names = [name for name in glob.glob("*", root_dir=git_dir) if not name.endswith(".lock")]
    return sorted(names + [folder for folder, _, _ in os.walk(git_dir / "refs")])


def read_state(checkout: Checkout) -> GitState:
    unfinished = {name: read_text(checkout.git_dir, name) for name in _UNFINISHED}
    refs = _read_refs(checkout) | unfinished
    branch = os.fsdecode(checkout.run("branch", "--show-current")).removesuffix("\n")
    head = _BRANCHES + branch if branch else checkout.run("rev-parse", "HEAD").decode().strip()
    return head, refs, checkout.run("ls-files", "--stage", "-z")


def _read_refs(checkout: Checkout) -> dict[str, str]:
    """The object of each branch, tag and stash. A stash has no lasting name, so its commit is part of its key."""
    listed = checkout.run("for-each-ref", "--format=%(refname) %(objectname)", _BRANCHES, _TAGS, _STASH)
    refs = dict(line.split(" ") for line in os.fsdecode(listed).split("\n") if line)
    if refs.pop(_STASH, None):
        newest_first = checkout.run("rev-list", "--walk-reflogs", _STASH, "--").decode().split()
        refs |= {f"{_STASH} {commit}": commit for commit in reversed(newest_first)}
    return refs


def commit_of(state: GitState) -> str:
    """The commit that is checked out, or "" before the first."""
    head, branches, _ = state
    return branches.get(head, "") if head.startswith(_BRANCHES) else head


def tracked_objects(state: GitState) -> dict[str, str]:
    """Each path in the index, with the name of its object."""
    entries = (line.partition("\t") for line in os.fsdecode(state[2]).split("\0")[:-1])
    return {path: details[7:-2] for details, _, path in entries}


def unconverted_files(checkout: Checkout, objects: Mapping[str, str]) -> dict[str, int]:
    """The object's size for each file that git finds unchanged, and that it can have altered only in length.

    A file of that size therefore has its object's bytes. This reads no file, but names none if a filter is set up.
    """
    homes = {
        name: os.environ[name]
        for name in ("HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL")
        if name in os.environ
    }
    keys = checkout.run(
        "config", "--list", "--name-only", variables=homes | {"GIT_CONFIG_NOSYSTEM": "0"}
    ).split()
    if any(key.startswith(b"filter.") and not key.startswith(b"filter.lfs.") for key in keys):
        return {}
    strict = ("-c", "core.trustCtime=true", "-c", "core.checkStat=default")
    variables = homes | _without_filters(checkout)
    plain = ":(attr:!filter !working-tree-encoding)"
    listed = os.fsdecode(checkout.run("ls-files", "-z", "-v", "--", plain, variables=variables))
    changed = checkout.run(
        *strict, "diff-files", "-z", "--name-only", "--ignore-submodules", "--", plain, variables=variables
    )
    # Any tag but H marks a file that git was told not to look at.
    paths = {line[2:] for line in listed.split("\0") if line.startswith("H ")}
    names = {path: objects[path] for path in paths - set(os.fsdecode(changed).split("\0")) if path in objects}
    sizes = checkout.run(
        "cat-file", "--buffer", "--batch-check=%(objectsize)", input="\n".join(names.values()).encode()
    )
    return {path: int(size) for path, size in zip(names, sizes.splitlines(), strict=True) if size.isdigit()}


def is_object(content: bytes, name: str) -> bool:
    """Whether git gives this name to these bytes, in either of its object formats."""
    algorithm = hashlib.sha1 if len(name) == 40 else hashlib.sha256
    return algorithm(b"blob %d\0%b" % (len(content), content), usedforsecurity=False).hexdigest() == name


def read_objects(checkout: Checkout, names: Iterable[str]) -> dict[str, bytes]:
    """The content of each blob that the repository still has."""
    names = list(names)
    output = checkout.run("cat-file", "--buffer", "--batch=%(objectsize)", input="\n".join(names).encode())
    contents, start = {}, 0
    for name in names:
        end = output.index(b"\n", start)
        size, start = output[start:end], end + 1
        if size.isdigit():
            content = output[start : start + int(size)]
            start += int(size) + 1
            if is_object(content, name):
                contents[name] = content
    return contents


def has_commit(checkout: Checkout, commit: str) -> bool:
    return b"missing" not in checkout.run("cat-file", "--batch-check", input=commit.encode())


def compare(before: GitState, after: GitState) -> GitChange:
    """What differs. HEAD and its branches are always named, so that a later commit of the user's shows."""
    change = {_HEAD: (before[0], after[0])}
    checked_out = {head for head in (before[0], after[0]) if head.startswith(_BRANCHES)}
    for name in before[1] | after[1] | dict.fromkeys(checked_out):
        values = before[1].get(name, ""), after[1].get(name, "")
        if name in checked_out or name in _UNFINISHED:
            change[name] = values
        if name not in _UNFINISHED and values[0] != values[1]:
            change[ANY_REF + name] = values
    if before[2] != after[2]:
        old, new = _index_entries(before[2]), _index_entries(after[2])
        for item, _ in old.items() ^ new.items():
            change[item] = old.get(item, ""), new.get(item, "")
    return change


def find_obstacle(checkout: Checkout, change: GitChange) -> str | None:
    """Why `change` must not be made, if someone else has moved what it names."""
    now = _items(read_state(checkout))
    moved = {item for item in _differing(change, now) if now.get(item, "") != change[item][0]}
    if any(now[name] for name in moved.intersection(_UNFINISHED)):
        return "a merge or a rebase is under way"
    if moved:
        return "someone else has moved them since"
    wanted = _differing(change, now)
    if wanted.get(_REBASE) or _PATCH_SERIES in wanted:
        return "git cannot go back to or from the middle of this rebase"
    return None


def _differing(change: GitChange, now: dict[str, str]) -> dict[str, str]:
    """The second value of each item that does not have it yet."""
    return {
        item: value
        for item, (_, value) in change.items()
        if now.get(item, "") != value and not item.startswith(ANY_REF)
    }


def restore_refs(checkout: Checkout, change: GitChange) -> dict[str, str]:
    """Bring back the branches, tags and stashes that were deleted. Returns each that stays otherwise, and why.

    None is moved or deleted, as the user may be at work on it in another work tree.
    """
    wanted = {
        item.removeprefix(ANY_REF): new
        for item, (old, new) in change.items()
        if item.startswith(ANY_REF) and new not in ("", old)
    }
    now = _read_refs(checkout) if wanted else {}
    stayed = {}
    for name, target in wanted.items():
        if name not in now and not has_commit(checkout, target):
            stayed[name] = f"git no longer has {target}"
        elif name not in now:
            _create_ref(checkout, name, target)
        elif now[name] != target and name not in change:
            stayed[name] = f"it is not checked out, so it stays. It was at {target}"
    return stayed


def _create_ref(checkout: Checkout, name: str, target: str) -> None:
    if name.startswith(f"{_STASH} "):
        subject = checkout.run("rev-list", "--max-count=1", "--format=%s", target, "--").splitlines()[-1]
        arguments = ["--create-reflog", "-m", os.fsdecode(subject), _STASH, target]
    else:
        arguments = ["-m", "rewind", name, target, ""]
    checkout.run("update-ref", *arguments, variables=_COMMITTER)


def apply_change(checkout: Checkout, change: GitChange) -> None:
    """Give each item its second value. The reflog keeps the commits that this leaves behind."""
    now = _items(read_state(checkout))
    wanted = _differing(change, now)
    _update_unfinished(checkout, wanted)
    _update_index(checkout, {item: value for item, value in wanted.items() if item.startswith(_INDEX)}, now)
    branches = {item: value for item, value in wanted.items() if item.startswith(_BRANCHES)}
    for branch in filter(branches.get, branches):
        checkout.run(
            "update-ref", "-m", "rewind", branch, branches[branch], now.get(branch, ""), variables=_COMMITTER
        )
    if wanted.get(_HEAD, "").startswith(_BRANCHES):
        checkout.run("symbolic-ref", "-m", "rewind", _HEAD, wanted[_HEAD], variables=_COMMITTER)
    elif _HEAD in wanted:
        checkout.run("update-ref", "-m", "rewind", "--no-deref", _HEAD, wanted[_HEAD], variables=_COMMITTER)
    for branch, commit in branches.items():
        if not commit:
            checkout.run("update-ref", "-m", "rewind", "-d", branch, now[branch], variables=_COMMITTER)


def _update_unfinished(checkout: Checkout, wanted: dict[str, str]) -> None:
    """End a merge or rebase that must go, and reopen a merge, whose commit would otherwise lack a parent."""
    variables = _COMMITTER | _without_filters(checkout) if wanted.keys() & set(_UNFINISHED) else {}
    if _REBASE in wanted:
        checkout.run("rebase", "--quit", variables=variables)
    if variables:
        checkout.run("cherry-pick", "--quit", variables=variables)  # It ends a merge and a revert too.
    for name in filter(wanted.get, _MERGES):
        content = os.fsencode(f"{wanted[name]}\n")
        tree.write_entry(str(checkout.git_dir), name, stat.S_IFREG | 0o644, [content])


def _update_index(checkout: Checkout, wanted: dict[str, str], now: dict[str, str]) -> None:
    if not wanted:
        return
    removals, additions = [], []
    for item, entries in wanted.items():
        path = item.removeprefix(_INDEX)
        if item in now:
            removals.append(f"0 {now[item].split()[1]}\t{path}\0")
        additions += [f"{entry}\t{path}\0" for entry in entries.split(",") if entry]
    lines = os.fsencode("".join(removals + additions))
    checkout.run("update-index", "-z", "--index-info", input=lines, variables=_without_filters(checkout))


def _without_filters(checkout: Checkout) -> dict[str, str]:
    """Variables that turn off each filter in the config. Writing the index may run them on recent files."""
    keys = os.fsdecode(checkout.run("config", "--list", "--name-only", "-z")).split("\0")
    filters = [key for key in keys if key.startswith("filter.")]
    variables = {"GIT_CONFIG_COUNT": str(len(filters))}
    for number, key in enumerate(filters):
        variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": ""}
    return variables


def _items(state: GitState) -> dict[str, str]:
    return {_HEAD: state[0], **state[1], **_index_entries(state[2])}


def _index_entries(listed: bytes) -> dict[str, str]:
    """A path in conflict has several entries, which are joined by commas."""
    entries: dict[str, str] = {}
    for line in os.fsdecode(listed).split("\0")[:-1]:
        details, _, path = line.partition("\t")
        item = _INDEX + path
        entries[item] = f"{entries[item]},{details}" if item in entries else details
    return entries
