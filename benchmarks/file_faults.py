"""The fault run's second half: edits, full disks, kills and rewinds that must damage no file.

`benchmarks.faults` starts it with a small disk of its own at FOLDER/workspace.
"""

import asyncio
import json
import os
import random
import signal
import sys
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

from deephost import Fabric, FabricError
from tests.support.model_server import ModelServer, call

LINES, EDITORS = 2000, 8
NAMES = ["a.txt", "b.txt", "sub/c.txt"]
SHARES = {"edits": 8, "full disk": 3, "kill host": 2, "rewind": 4, "conflict": 2, "kill rewind": 1}
# A caller that dies in a rewind, once it has put so many files in place.
DYING_REWIND = """
import asyncio, os, sys
from deephost import Fabric

config, runtime_id, to_turn, survives = sys.argv[1:3] + list(map(int, sys.argv[3:]))
renames = []

def die(event, arguments):
    if event == "os.rename" and arguments[2] != -1:  # Only the workspace's files are renamed by descriptor.
        renames.append(event)
        if len(renames) > survives:
            os.kill(os.getpid(), 9)

async def main():
    async with Fabric().start_runtime(config, resume=runtime_id) as runtime:
        sys.addaudithook(die)
        await runtime.rewind(to_turn=to_turn)

asyncio.run(main())
"""


def answer(request):
    """A list of edits goes to as many subagents at once, and each makes its one."""
    if not request.tools:  # A long run fills the window, and is summarized.
        return "Edits were made."
    if request.messages[-1]["role"] != "user":
        return request.last
    asked = json.loads(request.last)
    if isinstance(asked, dict):
        return call("edit_file", **asked)
    return [call("task", subagent_type="general-purpose", description=json.dumps(edit)) for edit in asked]


class Run:
    def __init__(self, folder, config, seed):
        self.workspace, self.config, self.rng = folder / "workspace", config, random.Random(seed)
        self.problems, self.counts, self.serial = [], Counter(), 0
        for name in NAMES:
            (self.workspace / name).parent.mkdir(exist_ok=True)
            (self.workspace / name).write_text("".join(f"<{line}:0>\n" for line in range(LINES)))
        self.states = {0: self.files()}
        """The files after each turn that a rewind can go back to."""

    def files(self):
        return {name: (self.workspace / name).read_text().splitlines() for name in NAMES}

    def expect(self, holds, problem):
        if not holds:
            self.problems.append(problem)

    @contextmanager
    def disk_filled(self):
        with suppress(OSError), (self.workspace / "filler").open("wb", buffering=0) as file:
            while True:
                file.write(bytes(4096))
        try:
            yield
        finally:
            (self.workspace / "filler").unlink()

    async def edit(self, must_land=True, kill_after=None):
        """With `kill_after`, the host dies once so many starts and ends of edits have been seen."""
        before, edits = self.files(), {}
        self.serial += 1
        for line in self.rng.sample(range(LINES), EDITORS):
            name = self.rng.choice(NAMES)
            new = f"<{line}:{self.serial}{'+' * self.rng.choice([0, 5000])}>"
            edits[name, line] = {"file_path": f"/{name}", "old_string": before[name][line], "new_string": new}
        host = (await self.runtime.invoke(input="[]")).metadata["host_pid"] if kill_after else None
        stream, seen = self.runtime.stream(input=json.dumps(list(edits.values()))), 0
        async for event in stream:
            if event.type in ("tool_start", "tool_end") and event.tool == "edit_file":
                seen += 1
                if seen == kill_after:
                    os.kill(host, signal.SIGKILL)
        result, after = await stream.result(), self.files()
        said_done = {made.args["old_string"][:9] for made in result.output.calls if _is_good_edit(made)}
        for name in NAMES:
            self.expect(
                len(after[name]) == LINES, f"turn {result.metadata['turn']}: {name} lost or gained lines"
            )
            for line, (old, new) in enumerate(zip(before[name], after[name], strict=False)):
                edit = edits.get((name, line))
                allowed = [edit["new_string"]] if edit else [old]
                if edit and not must_land and old[:9] not in said_done:
                    allowed.append(old)
                self.expect(new in allowed, f"turn {result.metadata['turn']}: line {line} of {name} is wrong")
                self.counts["edits made" if new != old else "edits not made"] += bool(edit)
        if number := result.metadata["turn"]:
            self.states[number] = after

    def target(self):
        return self.rng.choice(sorted(self.states)[-4:])

    def rewound(self, to_turn):
        self.expect(self.files() == self.states[to_turn], f"the rewind to {to_turn} left other files")
        self.states = {number: state for number, state in self.states.items() if number <= to_turn}

    async def rewind(self, to_turn, refusal=None):
        before = self.files()
        try:
            result = await self.runtime.rewind(to_turn=to_turn)
        except FabricError as error:
            self.counts[f"rewinds refused with {error.code}"] += 1
            self.expect(error.code == refusal, f"the rewind to {to_turn} failed: {error}")
            self.expect(self.files() == before, f"the refused rewind to {to_turn} changed a file")
        else:
            self.counts["rewinds made"] += 1
            self.expect(refusal is None, f"the rewind to {to_turn} was not refused with {refusal}")
            self.expect(not result.not_restored, f"the rewind to {to_turn} left {result.not_restored}")
            self.rewound(to_turn)

    async def play(self, fault):
        self.counts[fault] += 1
        last = max(self.states)
        if fault == "rewind":
            await self.rewind(self.target())
        elif fault == "kill host":
            await self.edit(must_land=False, kill_after=self.rng.randint(EDITORS, 2 * EDITORS))
        else:
            await self.edit()
        if fault == "full disk":
            with self.disk_filled():
                await self.edit(must_land=False)
                await self.rewind(last, refusal="storage_failed")
            await self.rewind(last)
        elif fault == "conflict":
            file = self.workspace / next(
                name for name in NAMES if self.files()[name] != self.states[last][name]
            )
            agents = file.read_text()
            file.write_text(f"{agents}the user's\n")
            await self.rewind(last, refusal="workspace_conflict")
            file.write_text(agents)
        elif fault == "kill rewind":
            await self.runtime.stop()
            arguments = (self.config, self.runtime.runtime_id, last, self.rng.randint(0, 1))
            caller = await asyncio.create_subprocess_exec(
                sys.executable, "-c", DYING_REWIND, *map(str, arguments)
            )
            self.counts["rewinds killed halfway"] += await caller.wait() == -signal.SIGKILL
            self.runtime = await Fabric().start_runtime(self.config, resume=self.runtime.runtime_id)
            self.rewound(last)

    async def play_all(self, rounds):
        faults = [fault for fault, share in SHARES.items() for _ in range(max(1, share * rounds // 20))]
        self.rng.shuffle(faults)
        self.runtime = await Fabric().start_runtime(self.config)
        try:
            for fault in faults:
                await self.play(fault)
        finally:
            await self.runtime.stop()
        strays = [path.name for path in self.workspace.rglob("*") if path.is_file()]
        self.counts["temporary files left by kills"] = len(strays) - len(NAMES)


def _is_good_edit(made):
    return made.name == "edit_file" and made.status == "succeeded"


def main(folder, rounds, seed):
    with ModelServer() as model:
        model.otherwise = lambda request: answer(request) or "Nothing to do."
        role = {"provider": "openai-compatible", "model": "m", "base_url": model.url, "auth": "none"}
        config = folder / "editor.json"
        config.write_text(
            json.dumps({"models": {"default": role}, "environment": {"workspace": "workspace"}})
        )
        run = Run(folder, config, seed)
        asyncio.run(run.play_all(rounds))
    print("With files:", dict(sorted(run.counts.items())))
    print(f"{len(run.problems)} problems with files", *run.problems, sep="\n")
    return bool(run.problems)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])))
