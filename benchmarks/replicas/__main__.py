"""Play turns through three replicas on Postgres, under faults that must lose nothing.

It needs Linux, PostgreSQL and HAProxy. The seed fixes the order of the faults and each thread's kinds of
turn. Where in the turns a fault lands is mostly up to the scheduler.
"""

import argparse
import asyncio
import ctypes
import itertools
import shutil
import sys
import tempfile
import time
import warnings
from collections import Counter
from dataclasses import replace
from pathlib import Path
from pprint import pformat

from benchmarks.cluster import find_programs
from benchmarks.replicas import checks, fleet, forgeries, tenant_checks
from benchmarks.replicas.playing import play

PR_SET_CHILD_SUBREAPER = 36


def listed(values):
    return ", ".join(f"{count} {value}" for value, count in Counter(values).most_common())


def summary(evidence):
    accepted, thread_of = evidence.accepted(), {turn.id: turn.thread for turn in evidence.turns}
    runs = [run for turn in accepted for run in turn.runs.values() if run]
    visits = sorted(evidence.model_calls, key=lambda visit: thread_of[visit.turn])
    moves = sum(
        one.replica != other.replica and thread_of[one.turn] == thread_of[other.turn]
        for one, other in itertools.pairwise(visits)
    )
    accounts = evidence.accounts.values()
    slowest = {}
    for fault in evidence.faults:
        slowest[fault.name] = max(slowest.get(fault.name, 0), checks.takeover_seconds(evidence, fault))
    return {
        "Faults": listed(fault.name for fault in evidence.faults),
        "Turns accepted": f"{len(accepted)}: {listed(turn.kind for turn in accepted)}",
        "Requests for a turn that were refused or got no answer": len(evidence.turns) - len(accepted),
        "Runs": listed(run["error"]["error"] if run["error"] else run["status"] for run in runs),
        "Turns acknowledged, each with a file": len(evidence.acknowledged()),
        "Calls to the MCP server": f"{len(evidence.tool_calls)}: "
        + listed(f"by {call.replica}" for call in evidence.tool_calls),
        "Times that a thread changed replica": moves,
        "Runs of crons": listed(run["status"] for account in accounts for run in account.cron_runs()),
        "Delayed runs": sum(len(account.delayed) for account in accounts),
        "Webhooks delivered": sum(len(account.webhooks) for account in accounts),
        "Store items acknowledged": sum(len(account.items_put) for account in accounts),
        "Summaries": evidence.summaries,
        "Longest wait for a new turn": ", ".join(
            f"{name} {seconds:.1f} s" for name, seconds in slowest.items()
        ),
        "Most connections at once": evidence.most_connections,
    }


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.replicas", description=__doc__)
    parser.add_argument("--turns", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if not (find_programs() and fleet.find_haproxy()):
        sys.exit("This needs PostgreSQL and HAProxy: apt-get install postgresql haproxy")
    ctypes.CDLL(None).prctl(
        PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0
    )  # So that what a killed server leaves is seen.
    warnings.filterwarnings("ignore", "Request failed, attempting reconnect|Reconnecting without")
    began, folder = time.monotonic(), Path(tempfile.mkdtemp(prefix="deephost-replicas-"))
    print(f"The logs are in {folder}, which is kept if the run fails.", file=sys.stderr)
    evidence = asyncio.run(play(folder, options.turns, options.seed))

    found = {title: list(check(evidence)) for check, title in (checks.CHECKS | tenant_checks.CHECKS).items()}
    rows = summary(evidence) | {title: len(problems) for title, problems in found.items()}
    print(f"| With seed {options.seed}, in {time.monotonic() - began:.0f} s | |\n|-|-|")
    print(*(f"| {title} | {value} |" for title, value in rows.items()), sep="\n")
    if problems := list(itertools.chain(*found.values())) or list(forgeries.unnoticed(evidence)):
        (folder / "evidence.txt").write_text(pformat(replace(evidence, written={}), width=200))
        sys.exit("\n".join(problems))
    print(f"The checks noticed all {len(forgeries.FORGERIES)} forgeries of this evidence.")
    shutil.rmtree(folder)


main()
