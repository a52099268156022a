"""Measure `deephost serve` against Aegra, which it installs first. Needs Linux and PostgreSQL."""

import argparse
import asyncio
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.server import at_rest, servers, turns
from benchmarks.sides import ROOT, model_server


def table(title, columns):
    rows = next(iter(columns.values()))
    print(f"\n| {title} | {' | '.join(columns)} |\n|{'-|' * (len(columns) + 1)}")
    for row in rows:
        cells = (
            f"{figures[row]:,.{1 if isinstance(figures[row], float) else 0}f}" for figures in columns.values()
        )
        print(f"| {row} | {' | '.join(cells)} |", flush=True)


async def compare(both, options):
    first, later = await turns.one_at_a_time(both, options.threads, options.turns)
    figures = {
        name: {**turns.percentiles(later[name]), "a thread's first turn, p50, ms": median(first[name]) * 1000}
        for name in both
    }
    table("A streamed turn", figures)
    print(
        f"\nAegra's median turn takes {median(later['Aegra']) / median(later['deephost']):.2f} times as long."
    )


async def main(options, folder, url):
    starters = {
        "Aegra": lambda part: servers.aegra(folder / f"aegra-{part}", url, options.venv.resolve()),
        "deephost": lambda part: servers.deephost(folder / f"deephost-{part}", url),
    }
    if "turn" in options.parts:
        with starters["Aegra"]("turn") as theirs, starters["deephost"]("turn") as ours:
            await compare({"Aegra": theirs, "deephost": ours}, options)
    if "busy" in options.parts:
        figures = {}
        for name, start in starters.items():
            with start("busy") as server:
                figures[name] = await turns.all_at_once(server, options.busy, options.turns)
        table(f"{options.busy} busy threads", figures)
    if "rest" in options.parts:
        table("deephost at rest", await at_rest.measure(folder / "rest", url, (20, options.at_rest)))


PARTS = ["turn", "busy", "rest"]
parser = argparse.ArgumentParser(prog="python -m benchmarks.server", description=__doc__)
parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
parser.add_argument("--turns", type=int, default=10, help="of each conversation")
parser.add_argument("--threads", type=int, default=20, help="whose turns are timed one at a time")
parser.add_argument("--busy", type=int, default=50, help="threads that run at once")
parser.add_argument("--at-rest", type=int, default=10_000, help="stored threads, at least 30")
parser.add_argument("--venv", type=Path, default=ROOT / ".venv-aegra")
parser.add_argument("--python", default="python3.12", help="for that venv")
options = parser.parse_args()

servers.install(options.venv, options.python, "aegra-api==0.11.0", "setuptools<80")
servers.leave_the_network()
with tempfile.TemporaryDirectory() as scratch, model_server() as model_url:
    asyncio.run(main(options, Path(scratch), model_url))
