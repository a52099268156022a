"""Read a checkout's HEAD, branches and index, and put them back."""

import hashlib
import os
from collections.abc import Iterable
from contextlib import suppress

from deephost.workspace.changes import GitChange
from deephost.workspace.git import Checkout, read_text

_HEAD, _BRANCHES, _INDEX = "HEAD", "refs/heads/", "index/"
_SIGNS_OF_WORK = ("HEAD", "index", "logs/HEAD", "FETCH_HEAD", "packed-refs", "reftable/tables.list", ".")
_UNFINISHED = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply")

GitState = tuple[str, dict[str, str], bytes]
"""What HEAD names, each branch's commit, and the index as `git ls-files --stage -z` lists it."""


def signature(checkout: Checkout) -> list[tuple[int, int]]:
    """A value that changes whenever git changes the checkout. It costs far less than `read_state`."""
    branch = read_text(checkout.git_dir, "HEAD").removeprefix("ref: ")
    stamps = []
    for folder in dict.fromkeys((checkout.git_dir, checkout.common_dir)):
        for name in (*_SIGNS_OF_WORK, branch):
            with suppress(OSError, ValueError):
                info = os.lstat(folder / name)
                stamps.append((info.st_ino, info.st_mtime_ns))
    return stamps


def read_state(checkout: Checkout) -> GitState:
    listed = os.fsdecode(checkout.run("for-each-ref", "--format=%(refname) %(objectname)", _BRANCHES))
    branches = dict(line.split(" ") for line in listed.split("\n") if line)
    branch = os.fsdecode(checkout.run("branch", "--show-current")).removesuffix("\n")
    head = _BRANCHES + branch if branch else checkout.run("rev-parse", "HEAD").decode().strip()
    return head, branches, checkout.run("ls-files", "--stage", "-z")


def commit_of(state: GitState) -> str:
    """The commit that is checked out, or "" before the first."""
    head, branches, _ = state
    return branches.get(head, "") if head.startswith(_BRANCHES) else head


def tracked_objects(state: GitState) -> dict[str, str]:
    """Each path in the index, with the name of its object."""
    entries = (line.partition("\t") for line in os.fsdecode(state[2]).split("\0")[:-1])
    return {path: details[7:-2] for details, _, path in entries}


def object_name(content: bytes, like: str) -> str:
    """The name that git gives to these bytes, in the object format of the name `like`."""
    algorithm = hashlib.sha1 if len(like) == 40 else hashlib.sha256
    return algorithm(b"blob %d\0%b" % (len(content), content), usedforsecurity=False).hexdigest()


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
            if object_name(content, name) == name:
                contents[name] = content
    return contents


def has_commit(checkout: Checkout, commit: str) -> bool:
    return b"missing" not in checkout.run("cat-file", "--batch-check", input=commit.encode())


def compare(before: GitState, after: GitState) -> GitChange:
    """What differs. HEAD and its branches are always named, so that a later commit of the user's shows."""
    change = {_HEAD: (before[0], after[0])}
    for head in {before[0], after[0]}:
        if head.startswith(_BRANCHES):
            change[head] = before[1].get(head, ""), after[1].get(head, "")
    if before[2] != after[2]:
        old, new = _index_entries(before[2]), _index_entries(after[2])
        for item, _ in old.items() ^ new.items():
            change[item] = old.get(item, ""), new.get(item, "")
    return change


def find_obstacle(checkout: Checkout, change: GitChange) -> str | None:
    """Why `change` must not be made, if someone else has moved what it names."""
    now = _items(read_state(checkout))
    if any(now.get(item, "") not in values for item, values in change.items()):
        return "someone else has moved them since"
    is_needed = any(now.get(item, "") != wanted for item, (_, wanted) in change.items())
    if is_needed and any((checkout.git_dir / name).exists() for name in _UNFINISHED):
        return "a merge or a rebase is under way"
    return None


def apply_change(checkout: Checkout, change: GitChange) -> None:
    """Give each item its second value. The reflog keeps the commits that this leaves behind."""
    now = _items(read_state(checkout))
    wanted = {item: value for item, (_, value) in change.items() if now.get(item, "") != value}
    log = {"GIT_COMMITTER_NAME": "deephost", "GIT_COMMITTER_EMAIL": "agent@deephost.invalid"}
    _update_index(checkout, {item: value for item, value in wanted.items() if item.startswith(_INDEX)}, now)
    branches = {item: value for item, value in wanted.items() if item.startswith(_BRANCHES)}
    for branch in filter(branches.get, branches):
        checkout.run(
            "update-ref", "-m", "rewind", branch, branches[branch], now.get(branch, ""), variables=log
        )
    if wanted.get(_HEAD, "").startswith(_BRANCHES):
        checkout.run("symbolic-ref", "-m", "rewind", _HEAD, wanted[_HEAD], variables=log)
    elif _HEAD in wanted:
        checkout.run("update-ref", "-m", "rewind", "--no-deref", _HEAD, wanted[_HEAD], variables=log)
    for branch, commit in branches.items():
        if not commit:
            checkout.run("update-ref", "-m", "rewind", "-d", branch, now[branch], variables=log)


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
