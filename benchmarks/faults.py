"""python -m benchmarks.faults [--turns 1000] [--seed 1]: a run full of faults that must lose nothing.

It needs Linux and bubblewrap. For every ten turns it then plays one round of `file_faults`.
The seed fixes which turn gets which fault, and after how long. Where in a turn that lands is up to the scheduler.
"""

import argparse
import asyncio
import ctypes
import json
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

from deephost import Fabric
from tests.support.configs import stdio_server
from tests.support.model_server import ModelServer, Reply, call, hang

RUNTIMES = 4
FAULT_SHARES = {
    "kill host": 0.05,
    "kill caller": 0.01,
    "kill mcp": 0.03,
    "cancel": 0.08,
    "timeout": 0.02,
    "429": 0.06,
}
MOMENTS = [None, None, "usage", "tool_start", "tool_end"]
SMALL_DISK_BYTES = 16 << 20
TOOLS = ["record", "record_on_loop", "record_in_thread"]  # The MCP server's, and two functions in the caller.
PR_SET_CHILD_SUBREAPER = 36


def make_plan(runtime_ids, turns, seed):
    rng = random.Random(seed)
    faults = [fault for fault, share in FAULT_SHARES.items() for _ in range(max(1, round(share * turns)))]
    faults += [None] * (turns - len(faults))
    rng.shuffle(faults)
    planned = [
        {
            "id": f"t{index}",
            "fault": fault,
            "after": rng.uniform(0, 0.15),
            "after_event": rng.choice(MOMENTS),
            "tool": TOOLS[index % len(TOOLS)],
        }
        for index, fault in enumerate(faults)
    ]
    return {runtime_id: planned[offset::RUNTIMES] for offset, runtime_id in enumerate(runtime_ids)}


def model_behaviour(folder):
    """One tool call for each input, so an id that is recorded twice is a call that ran twice."""

    def answer(request):
        turn = json.loads(request.inputs[-1])
        if request.messages[-1]["role"] == "user":
            return call(turn["tool"], path=str(folder / "tool runs"), line=turn["id"])
        if turn["fault"] == "429":
            return Reply("Slow down.", status=429, headers={"Retry-After": "0"})
        return hang() if turn["fault"] == "timeout" else f"done {turn['id']}"

    return answer


async def find_losses(config, runtime_id, planned, results):
    async with Fabric().start_runtime(config, resume=runtime_id) as runtime:
        messages = runtime.messages  # From the checkpoints; the turns below are from the journal.
    turns = (await Fabric().read_runtime(config, runtime_id)).turns
    inputs = [json.loads(message["content"])["id"] for message in messages if message["role"] == "human"]
    answers = {message["content"] for message in messages if message["role"] == "ai"}
    if inputs != [turn["id"] for turn in planned if turn["id"] in inputs]:
        yield f"{runtime_id}: inputs are repeated or out of order"
    if messages != [message for turn in turns for message in turn.messages]:
        yield f"{runtime_id}: the journal and the checkpoints differ"
    for result in filter(None, (results.get(turn["id"]) for turn in planned)):
        if result["number"] and turns[result["number"] - 1].status != result["status"]:
            yield f"{result['id']}: stored with another status"
        if result["status"] == "succeeded" and not (
            result["id"] in inputs and f"done {result['id']}" in answers
        ):
            yield f"{result['id']}: succeeded, but is not in the conversation"
        if result["outcome"] not in (
            "succeeded",
            "cancelled",
            "timeout",
            "host_crashed",
            "model_rate_limited",
        ):
            yield f"{result['id']}: ended with {result['outcome']}"


async def run(folder, model, turns, seed):
    config = folder / "agent.json"
    role = {
        "provider": "openai-compatible",
        "model": "m",
        "base_url": model.url,
        "auth": "none",
        "max_retries": 1,
    }
    settings = {"models": {"default": role}, "runtime": {"timeout_seconds": 3}}
    config.write_text(json.dumps({**settings, "mcp": {"servers": {"log": stdio_server()}}}))
    runtime_ids = []
    for _ in range(RUNTIMES):
        async with Fabric().start_runtime(settings, base_dir=folder) as runtime:
            runtime_ids.append(runtime.runtime_id)
    (folder / "plan").write_text(json.dumps(plan := make_plan(runtime_ids, turns, seed)))
    (folder / "begun").touch()
    template = set(psutil.Process().children())

    caller = [sys.executable, "-m", "benchmarks.fault_caller", folder]
    left_over, status = 0, -signal.SIGKILL
    while status == -signal.SIGKILL:
        status = subprocess.run(caller, check=False).returncode
        spare = {process for parent in template for process in parent.children(recursive=True)}
        orphans = set(psutil.Process().children(recursive=True)) - template - spare
        left_over += len(psutil.wait_procs(orphans, timeout=2)[1])

    results = {row["id"]: row for row in map(json.loads, (folder / "results").read_text().splitlines())}
    tool_runs = Counter((folder / "tool runs").read_text().split())
    problems = [loss for name in plan async for loss in find_losses(config, name, plan[name], results)]
    succeeded = [
        row["id"] for row in results.values() if row["status"] == "succeeded" and row["tool"] != "record"
    ]
    problems += [
        f"{name}: succeeded, but its function never ran" for name in succeeded if name not in tool_runs
    ]
    problems += [f"{name}: its tool ran {count} times" for name, count in tool_runs.items() if count > 1]
    problems += [f"{left_over} processes were left"] * bool(left_over) + [
        f"the caller exited with {status}"
    ] * bool(status)
    print("Faults brought on by the caller:", dict(Counter((folder / "faults").read_text().splitlines())))
    print(
        f"{len(results)} of {turns} turns returned a result:",
        dict(Counter(row["outcome"] for row in results.values())),
    )
    in_caller = sum(
        tool_runs[turn["id"]] for each in plan.values() for turn in each if turn["tool"] != "record"
    )
    print(
        f"{tool_runs.total()} tool runs, {in_caller} of them in the caller, {len(problems)} problems",
        *problems,
        sep="\n",
    )
    return problems


def run_with_files(folder, rounds, seed):
    """bubblewrap gives that half a small disk, which it can fill without harm to this machine."""
    (folder / "workspace").mkdir()
    disk = ["--dev-bind", "/", "/", "--size", str(SMALL_DISK_BYTES), "--tmpfs", folder / "workspace"]
    half = [sys.executable, "-m", "benchmarks.file_faults", folder, str(rounds), str(seed)]
    sys.stdout.flush()
    return subprocess.run(["bwrap", "--die-with-parent", *disk, *half], check=False).returncode


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    ctypes.CDLL(None).prctl(
        PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0
    )  # So that whatever a killed caller leaves is seen.
    began = time.monotonic()
    with tempfile.TemporaryDirectory() as folder, ModelServer() as model:
        model.otherwise = model_behaviour(Path(folder))
        problems = asyncio.run(run(Path(folder), model, arguments.turns, arguments.seed))
        files_failed = run_with_files(Path(folder), arguments.turns // 10, arguments.seed)
    print(f"{time.monotonic() - began:.0f} s")
    sys.exit(1 if problems or files_failed else 0)


main()
