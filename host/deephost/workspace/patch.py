"""Changes as a patch in git's format. Writing one needs no git."""

import base64
import hashlib
import os
import re
import stat
import string
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, cast

from deephost.types.patch import FileStatus, Patch
from deephost.workspace.diff import hunks, merge
from deephost.workspace.files import TooLarge, printable
from deephost.workspace.record import stored
from deephost.workspace.record.changes import IGNORED, UNKNOWN, Change, Changes, Version, is_same
from deephost.workspace.record.masks import has_mask
from deephost.workspace.record.stored import Records

_NEEDS_ESCAPE = re.compile(rb'[\x00-\x1f"\\\x7f-\xff]')
# A line of a binary patch starts with a letter for how many bytes it holds.
_LENGTHS = (string.ascii_uppercase + string.ascii_lowercase).encode()
_LINE = len(_LENGTHS) * 5 // 4
_BLOCK = len(_LENGTHS) * 256


class _File(NamedTuple):
    """A file as git sees it."""

    mode: int
    content: bytes


class _LeftOut(Exception):
    """Says why a change cannot be in the patch."""


def patch_of(turn_folders: Sequence[Path]) -> Patch:
    """The net patch of these stored turns, given the oldest first."""
    if len(turn_folders) == 1 and stored.has_only_patch(turn_folders[0]):
        lines = (turn_folders[0] / stored.STATUS).read_text(encoding="utf-8").splitlines()
        statuses = {line[2:]: cast(FileStatus, line[0]) for line in lines}
        return Patch((turn_folders[0] / stored.PATCH).read_bytes(), statuses, {})
    records = Records()
    return make_patch(Changes(step for folder in turn_folders for step in records.steps(folder)), records)


def make_patch(changes: Changes, records: Records) -> Patch:
    left_out = dict(changes.left_out)
    shown = {}
    for path, parts in sorted(changes.files.items()):
        is_unchanged = len(parts) == 1 and is_same(*parts[0])
        if is_unchanged or path.rpartition("/")[2] == ".git" or path in left_out:
            continue
        if path in changes.ignored:
            left_out[changes.ignored[path]] = IGNORED
        else:
            shown[path] = parts
    texts, files = [], dict[str, FileStatus]()
    for source, target in _find_renames(shown, changes, records):
        texts.append(_rename_patch(changes.prefix + source, changes.prefix + target))
        files |= {changes.prefix + source: "D", changes.prefix + target: "A"}
        del shown[source], shown[target]
    for path, parts in shown.items():
        try:
            old, new = _agents_change(parts, records, changes.lost.get(path))
            if old != new:
                text, status = _change_patch(changes.prefix + path, old, new)
                texts.append(text)
                files[changes.prefix + path] = status
        except _LeftOut as reason:
            left_out[path] = str(reason)
    return Patch(
        b"".join(texts),
        {printable(path): files[path] for path in sorted(files)},
        {printable(path): left_out[path] for path in sorted(left_out)},
    )


def _find_renames(
    shown: dict[str, list[Change]], changes: Changes, records: Records
) -> list[tuple[str, str]]:
    """The moves of files whose content was not stored."""
    whole = {path: parts[0] for path, parts in shown.items() if len(parts) == 1}
    deleted: dict[tuple[int, str], list[str]] = {}
    for path, (before, after) in whole.items():
        if before and not after and stat.S_ISREG(before.mode) and before.key != UNKNOWN:
            deleted.setdefault((before.mode, min(changes.aliases(before.key))), []).append(path)
    renames = []
    for path, (before, after) in whole.items():
        if after and not before and (after.is_large or not records.has(after.key)):
            sources = deleted.get((after.mode, min(changes.aliases(after.key))))
            if sources:
                renames.append((sources.pop(0), path))
    return renames


def _agents_change(
    parts: list[Change], records: Records, lost: str | None
) -> tuple[_File | None, _File | None]:
    """A file before the agent's first change, and with all of its changes but nobody else's."""

    def read(version: Version | None) -> _File | None:
        if version is None or stat.S_ISDIR(version.mode):
            return None
        if version.is_large:
            raise _LeftOut(TooLarge())
        if not records.has(version.key):
            raise _LeftOut(lost or "the turn changed too much to keep all of it for a patch")
        if stat.S_ISLNK(version.mode):
            return _File(stat.S_IFLNK, records.read(version.key))
        return _File(0o100755 if version.mode & stat.S_IXUSR else 0o100644, records.read(version.key))

    old, new = map(read, parts[0])
    for part in parts[1:]:
        base, edited = map(read, part)
        if base == new or edited is None or new is None:
            new = edited
            continue
        merged = merge(base.content, new.content, edited.content) if base else edited.content
        if merged is None:
            raise _LeftOut("someone else changed the same lines between the agent's changes")
        new = _File(new.mode if base and base.mode == edited.mode else edited.mode, merged)
    return old, new


def _change_patch(path: str, old: _File | None, new: _File | None) -> tuple[bytes, FileStatus]:
    status: FileStatus = "A" if old is None else "D" if new is None else "M"
    pairs = [(old, new)]
    if old and new and stat.S_IFMT(old.mode) != stat.S_IFMT(new.mode):
        status, pairs = "T", [(old, None), (None, new)]
    text = b"".join(part for pair in pairs for part in _file_patch(path, *pair))
    packed = (side.content for side in (old, new) if side and _is_binary(old, new))
    if has_mask(text) or any(map(has_mask, packed)):
        raise _LeftOut("its patch would show a secret")
    return text, status


def _rename_patch(source: str, target: str) -> bytes:
    names = _quoted(f"a/{source}"), _quoted(f"b/{target}"), _quoted(source), _quoted(target)
    return b"diff --git %b %b\nsimilarity index 100%%\nrename from %b\nrename to %b\n" % names


def status_lines(patch: Patch) -> bytes:
    """As `git diff --name-status` prints them."""
    return b"".join(b"%b\t%b\n" % (status.encode(), _quoted(path)) for path, status in patch.files.items())


def _is_binary(*versions: _File | None) -> bool:
    return any(version and b"\0" in version.content for version in versions)


def _file_patch(path: str, old: _File | None, new: _File | None) -> Iterator[bytes]:
    old_name, new_name, same_mode = _quoted(f"a/{path}"), _quoted(f"b/{path}"), b""
    yield b"diff --git %b %b\n" % (old_name, new_name)
    if old and new and old.mode == new.mode:
        same_mode = b" %o" % old.mode
    elif old and new:
        yield b"old mode %o\nnew mode %o\n" % (old.mode, new.mode)
        if old.content == new.content:
            return
    elif old:
        yield b"deleted file mode %o\n" % old.mode
    elif new:
        yield b"new file mode %o\n" % new.mode
    yield b"index %b..%b%b\n" % (_object_name(old), _object_name(new), same_mode)
    before, after = (version.content if version else b"" for version in (old, new))
    if _is_binary(old, new):
        yield b"GIT binary patch\n"
        yield from _literal(after)
        yield from _literal(before)  # For `git apply --reverse`.
    elif before != after:
        end = b"\t\n" if " " in path else b"\n"
        yield b"--- " + (old_name + end if old else b"/dev/null\n")
        yield b"+++ " + (new_name + end if new else b"/dev/null\n")
        yield from hunks(before, after)


def _object_name(version: _File | None) -> bytes:
    if version is None:
        return b"0" * 40
    header = b"blob %d\0" % len(version.content)
    return hashlib.sha1(header + version.content, usedforsecurity=False).hexdigest().encode()


def _literal(content: bytes) -> Iterator[bytes]:
    yield b"literal %d\n" % len(content)
    packed = zlib.compress(content, 1)
    for start in range(0, len(packed), _BLOCK):
        block = packed[start : start + _BLOCK]
        text, (whole, rest) = base64.b85encode(block, pad=True), divmod(len(block), len(_LENGTHS))
        yield b"".join([b"z%b\n" % text[at : at + _LINE] for at in range(0, whole * _LINE, _LINE)])
        if rest:
            yield b"%c%b\n" % (_LENGTHS[rest - 1], text[whole * _LINE :])
    yield b"\n"


def _quoted(path: str) -> bytes:
    escaped, count = _NEEDS_ESCAPE.subn(lambda found: b"\\%03o" % found[0][0], os.fsencode(path))
    # Unquoted, a folder whose name ends in a space makes git split the two names at the wrong place.
    return b'"%b"' % escaped if count or " /" in path else escaped
