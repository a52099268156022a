"""Seeded sequences of commands, user edits, cancels, kills, rewinds and redos, with the limits turned low.

`python -m tests.workspace.test_random_rewinds 10000` plays many more, and counts what they held.
"""

import asyncio
import os
import random
import shutil
import sys
import tarfile
import tempfile
from collections import Counter
from contextlib import suppress
from functools import cache
from pathlib import Path

import pytest

from deephost import FabricError
from deephost.workspace import files
from deephost.workspace.patch import patch_of
from deephost.workspace.record import baseline, originals, snapshot, steps
from deephost.workspace.record.tracker import settle
from tests.environments.support import write
from tests.support.programs import git
from tests.workspace.support import Project, tree

NAMES = ["a", "b", "data", "x.log"]
MINE = "mine"
"""The user's own folder, which the agent leaves alone."""


class Crash(BaseException):
    pass


@cache
def small_repository():
    folder = tempfile.TemporaryDirectory()
    write(Path(folder.name), {"a": "nested\n"})
    git(folder.name, "init", "--template=")
    git(folder.name, "add", ".")
    git(folder.name, "commit", "-m", "first")
    return folder


def turn_limits_low(patch, rng):
    patch.setattr(files, "MAX_FILE_BYTES", 2000)
    patch.setattr(originals, "MAX_COPIED_BYTES", rng.choice([0, 3000, 1 << 20, 1 << 20]))
    patch.setattr(steps, "MAX_PATCH_BYTES", rng.choice([500, 1 << 20]))
    patch.setattr(baseline, "MAX_HASHED_FILES", rng.choice([4, 100]))
    patch.setattr(snapshot, "MIN_WATCHED_FILES", rng.choice([1, 100]))
    patch.setattr(steps, "_MAX_RENAMED_BYTES", 100)


def contents_in(*folders):
    """Every file's bytes and link's target. Of a `.git` only the objects count, as a rewind moves its HEAD."""
    found = set()
    for folder in folders:
        for parent, names, others in os.walk(folder):
            for path in (os.path.join(parent, name) for name in (*names, *others)):
                if os.path.islink(path):
                    found.add(os.readlink(path))
                elif os.path.isfile(path) and ("/.git/" not in path or "/objects/" in path):
                    found.add(Path(path).read_bytes())
    return found


class Sequence:
    def __init__(self, base, seed):
        self.rng, self.project, self.counts = random.Random(seed), Project(base), Counter()
        self.root, self.outside = self.project.path, base / "outside"
        self.parents, self.at = {}, 0
        self.is_exact = True
        """Until the user edits a file of the agent's, or a rewind has to leave one, each state is known."""
        self.may_lack = False
        write(self.root, {".gitignore": "data/\n*.log\n", f"{MINE}/notes": "first\n"})
        for _ in range(6):
            self.command(["write", "write", "write", "symlink", "hard link", "clone"])
        if self.rng.random() < 0.25:
            is_nested = any(self.root.rglob(".git"))  # Git refuses to mix formats.
            self.project.commit("--template=", f"--object-format={'sha1' if is_nested else 'sha256'}")
        self.states = {0: self.agents_files()}

    def agents_files(self):
        """Less dependencies, which are exempt, and with a mark for each repository."""
        found = {path: entry for path, entry in tree(self.root).items() if not path.startswith(MINE)}
        exempt = [
            path for path, (_, content) in found.items() if path.endswith("node_modules") and content is None
        ]
        found |= {str(path.relative_to(self.root)): None for path in self.root.rglob(".git")}
        return {path: entry for path, entry in found.items() if not path.startswith(tuple(exempt))}

    def content(self):
        size = self.rng.choice([10, 10, 300, 1500, 5000])
        return self.rng.choice([b"same\n", *[self.rng.randbytes(size // 2).hex().encode() + b"\n"] * 5])

    def free_path(self):
        path = self.root
        for name in self.rng.choices(NAMES, k=self.rng.randint(1, 3)):
            if path.is_symlink() or path.is_file():
                path.unlink()
            path.mkdir(exist_ok=True)
            path /= name
        return path

    def existing_paths(self):
        paths = []
        for folder, names, others in os.walk(self.root):
            names[:] = [name for name in names if name not in (".git", "node_modules", MINE)]
            paths += [os.path.join(folder, name) for name in (*names, *others) if name != ".gitignore"]
        return map(Path, self.rng.choices(sorted(paths), k=2)) if paths else (None, None)

    def command(self, actions=None):
        every = [
            "write",
            "overwrite",
            "remove",
            "move",
            "move",
            "swap",
            "copy",
            "archive",
            "chmod",
            "symlink",
        ]
        action = self.rng.choice(actions or [*every, *every, "hard link", "clone", "install", "commit"])
        target = (
            self.free_path() if action not in ("overwrite", "remove", "swap", "chmod", "commit") else None
        )
        source, other = self.existing_paths()
        is_file = source and source.is_file() and not source.is_symlink()
        is_nested = target and source and (target.is_relative_to(source) or source.is_relative_to(target))
        if is_nested and action in ("move", "copy", "archive", "hard link"):
            return
        if target:
            remove(target)
        if action == "write":
            target.write_bytes(self.content())
        elif action == "symlink":
            target.symlink_to(f"nowhere-{self.rng.random()}")
        elif action == "clone" and self.rng.random() < 0.5:
            shutil.copytree(small_repository().name, target)
        elif action == "install":
            write(target, {"node_modules/left-pad/index.js": self.content()})
        elif action == "commit" and (self.root / ".git").exists():
            git(self.root, "commit", "--allow-empty", "-m", "more")
        elif source is None:
            return
        elif action == "overwrite" and is_file:
            source.write_bytes(self.content())
        elif action == "remove":
            remove(source)
        elif action == "move":
            source.rename(target)
        elif action == "swap" and not (source.is_relative_to(other) or other.is_relative_to(source)):
            source.rename(self.root / "spare")
            other.rename(source)
            (self.root / "spare").rename(other)
        elif action == "copy" and is_file:
            shutil.copy(source, target)
        elif action == "archive":
            with tarfile.open(target, "w:gz") as archive:
                archive.add(source, "all")
            remove(source)
        elif action == "chmod" and is_file:
            source.chmod(self.rng.choice([0o600, 0o755]))
        elif action == "hard link" and is_file:
            os.link(source, target)

    def user_edit(self):
        if self.rng.random() < 0.93:
            write(self.root, {f"{MINE}/{self.rng.choice(NAMES)}": b"user " + self.content()})
        else:
            self.command(["write", "overwrite", "remove"])
            self.is_exact = False
        self.counts["user edits"] += 1

    async def turn(self):
        project, recorder = self.project, self.project.recorder
        project.begin()
        end = self.rng.choice(["done", "done", "done", "cancels", "kills"])
        for left in reversed(range(self.rng.randint(1, 3))):
            if self.rng.random() < 0.3:
                self.user_edit()
            named = self.rng.choice(["a", "x.log", "new/b"]) if self.rng.random() < 0.2 else None
            scope = await recorder.begin_tool(named)
            if scope:
                with suppress(OSError):
                    write(self.root, {"draft": self.content()})
                    (self.root / named).parent.mkdir(exist_ok=True)
                    (self.root / "draft").replace(self.root / named)
            for _ in range(0 if scope else self.rng.randint(1, 3)):
                self.command()
            self.counts["tool calls"] += 1
            if left or end == "done":
                await recorder.end_tool(scope)
        if end == "kills":
            project.kill()
            settle(project.spec.scratch, lambda changed: project.secrets, just_ended=self.rng.random() < 0.5)
        else:
            warnings = (await recorder.end_turn()).warnings
            assert not any("may not undo" in warning for warning in warnings), warnings
            self.may_lack |= any("cannot bring back" in warning for warning in warnings)
        self.may_lack |= end == "kills"
        self.counts[end] += 1
        number = len(project.folders)
        self.parents[number], self.at = self.at, number
        self.states[number] = self.agents_files()
        assert not any(path.startswith(MINE) for path in patch_of(project.folders[-1:]).files)

    def line_to(self, number):
        return [*self.line_to(self.parents[number]), number] if number else []

    def rewind(self):
        target = self.rng.choice(sorted(self.states))
        here, there = self.line_to(self.at), self.line_to(target)
        undone, redone = [n for n in here if n not in there], [n for n in there if n not in here]
        before, contents, mine = tree(self.root), contents_in(self.root), tree(self.root / MINE)
        try:
            outcome = self.travel_through_crash(undone, redone)
        except FabricError as error:
            assert (error.code, self.is_exact, tree(self.root)) == ("workspace_conflict", False, before), (
                error
            )
            self.counts["refused"] += 1
            return
        self.counts["redos" if redone else "rewinds"] += 1
        assert contents <= contents_in(self.root, *filter(None, [outcome.kept_in]))
        assert tree(self.root / MINE) == mine
        assert not list(self.root.glob(".deephost-*"))
        if outcome.not_restored:
            assert self.may_lack or not self.is_exact, outcome.not_restored
            self.counts["left something, and said so"] += 1
            self.is_exact = False
        if self.is_exact:
            assert self.agents_files() == self.states[target]
            self.counts["compared byte for byte"] += 1
        self.at = target

    def travel_through_crash(self, undone, redone):
        name, countdown = f"rewind-{self.counts.total()}", [self.rng.choice([-1, self.rng.randrange(12)])]
        real = os.rename

        def rename(*arguments, **options):
            countdown[0] -= 1
            if countdown[0] == -1:
                raise Crash
            real(*arguments, **options)

        with suppress(Crash), pytest.MonkeyPatch.context() as patch:
            patch.setattr(os, "rename", rename)
            return self.project.travel(undone, redone, name)
        self.counts["rewinds cut short"] += 1
        return self.project.travel(undone, redone, name, skip_conflicts=True)

    async def play(self):
        await self.turn()
        for _ in range(self.rng.randint(2, 6)):
            action = self.rng.choice([self.turn, self.turn, self.rewind, self.rewind, self.user_edit])
            if action == self.turn:
                await action()
            else:
                action()
        self.rewind()


def remove(path):
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


async def play(base, seed):
    with pytest.MonkeyPatch.context() as patch:
        turn_limits_low(patch, random.Random(-seed))
        sequence = Sequence(base, seed)
        try:
            await sequence.play()
        finally:
            sequence.project.recorder.close()
    return sequence.counts


@pytest.mark.parametrize("seed", [*range(24), 357, 1261, 1880, 2046, 5808, 6782])
async def test_no_content_is_lost_and_no_edit_of_the_users_is_undone(tmp_path, seed):
    counts = await play(tmp_path, seed)
    assert counts["rewinds"] + counts["redos"] + counts["refused"] > 0


async def main(count, first=0):
    counts, failed = Counter(), []
    for seed in range(first, first + count):
        with tempfile.TemporaryDirectory() as folder:
            try:
                counts += await play(Path(folder), seed)
            except Exception as error:
                failed.append(seed)
                print(f"seed {seed}: {error!r:.300}", flush=True)
    print(f"{count} sequences, {len(failed)} failed", dict(counts))
    return bool(failed)


if __name__ == "__main__":
    sys.exit(asyncio.run(main(*map(int, sys.argv[1:]))))
