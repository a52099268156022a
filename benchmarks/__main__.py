"""python -m benchmarks [compare] [graph] [batch] [scale] [cycles] [long] [cli] [postgres]

With none named, it runs all but postgres, which needs the extras `postgres` and `serve`. Needs Linux.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

from benchmarks import chart
from benchmarks.sides import PACKAGES, ROOT, compile_bytecode, install_nemo, measure, model_server, resident

ROUNDS = 3
FIRST_RUN_ROUNDS = 7  # A process gives only one sample of its first run.
MEASURES = {
    "run": ("Fabric.run, after the process's first", "ms"),
    "first": ("New process: import and first run", "ms"),
    "resident": ("The same, with a resident template", "ms"),
    "turn 10": ("Turn 10 of a conversation", "ms"),
    "turn 300": ("Turn 300", "ms"),
    "memory": ("Private memory of an idle host", "MB"),
    "with keeper": ("The same, with deephost's keeper", "MB"),
    "disk": ("Disk after 300 turns", "MB"),
}


def compare(url):
    """The sides take turns, so that a slow spell of the machine falls on all of them."""
    samples = {name: defaultdict(list) for name in MEASURES}
    with resident() as variables:
        measure("deephost", url, "runs", 0, variables=variables)  # This one starts the template.
        for _ in range(FIRST_RUN_ROUNDS):
            for side in PACKAGES:
                samples["first"][side].append(measure(side, url, "runs", 0)["first"] * 1000)
            served = measure("deephost", url, "runs", 0, variables=variables)
            samples["resident"]["deephost"].append(served["first"] * 1000)
    samples["resident"] = {**samples["first"], **samples["resident"]}
    for _ in range(ROUNDS):
        for side in PACKAGES:
            runs = measure(side, url, "runs", 2 if side == "NeMo Fabric" else 20)
            samples["run"][side] += [seconds * 1000 for seconds in runs["later"]]
            talk = measure(side, url, "conversation", 302)
            for turn in (10, 300):
                samples[f"turn {turn}"][side] += [
                    seconds * 1000 for seconds in talk["seconds"][turn - 3 : turn + 2]
                ]
            samples["disk"][side].append(talk["disk_mb"]["300"])
    for side in ("NeMo Fabric", "deephost"):
        opened = measure(side, url, "open_at_once", 8)
        samples["memory"][side], samples["with keeper"][side] = opened["host_mb"], opened["with_keeper_mb"]
    rows = [
        (*MEASURES[name], {side: median(values) for side, values in sides.items()})
        for name, sides in samples.items()
    ]
    (ROOT / "docs/images/benchmark.svg").write_text(chart.draw(rows))
    print("| Measure | NeMo Fabric | deephost | Floor | NeMo Fabric / deephost |\n|-|-|-|-|-|")
    for title, unit, values in rows:
        cells = [f"{chart.figure(values[side])} {unit}" if side in values else "" for side in PACKAGES]
        print(f"| {title} | {' | '.join(cells)} | {values['NeMo Fabric'] / values['deephost']:.2f} |")


def graph(url):
    turns = measure("deephost", url, "graph_turns", 10)
    against("A turn of a user's graph, against the same graph in one process", turns["bare"], turns["hosted"])
    configs, graphs = [], []
    for _ in range(5):
        configs.append(measure("deephost", url, "starts", 0, 7))
        graphs.append(measure("deephost", url, "starts", 1, 7))
    for title, index in (("first", 0), ("second", 1), ("third", 2), ("seventh", 6)):
        base, other = ([seconds[index] for seconds in side] for side in (configs, graphs))
        against(f"The start of its {title} runtime, against that of a config's agent", base, other)


def batch(url):
    theirs = {
        slots: measure("NeMo Fabric", url, "batch_by_hand", 8, slots)["tasks_per_second"]
        for slots in (1, 2, 4, 8)
    }
    ours = measure("deephost", url, "batch", 1000, 8)
    report("NeMo Fabric, tasks a second by concurrency", theirs)
    report("deephost, 1,000 tasks", {**ours, "times faster": ours["tasks_per_second"] / max(theirs.values())})


def scale(url):
    opened = measure("deephost", url, "open_at_once", 200)
    report(
        "200 runtimes at once",
        {name: median(value) if isinstance(value, list) else value for name, value in opened.items()},
    )


def cycles(url):
    report("2,000 start-stop cycles", measure("deephost", url, "cycles", 2000))


def long(url):
    talk = measure("deephost", url, "long_conversation", 3000)
    against("Turn 3,000 against turn 100", talk["seconds"]["young"], talk["seconds"]["old"])
    new, resumed = (list(zip(*talk["starts"][name], strict=True)) for name in ("new", "resumed"))
    against("Resuming it against a new start", new[0], resumed[0])
    against("The same, each with its first turn", new[1], resumed[1])
    report("MB", {"host at 3,000 and 100": list(talk["host_mb"].values()), "disk": talk["disk_mb"]})


def cli(url):
    def seconds(arguments, variables=None):
        began = time.perf_counter()
        command = [Path(sys.executable).with_name("deephost"), *arguments]
        environ = {**os.environ, "OPENAI_API_KEY": "unused", **(variables or {})}
        subprocess.run(command, check=True, capture_output=True, env=environ)
        return time.perf_counter() - began

    with tempfile.TemporaryDirectory() as folder:
        real = Path(folder, "agent.json")
        real.write_text(
            json.dumps({"models": {"default": {"provider": "openai", "model": "gpt-5", "base_url": url}}})
        )
        commands = {
            "--help": ["--help"],
            "doctor, scripted model": ["doctor", ROOT / "examples/code_review_agent/agent.json"],
            "doctor, real model": ["doctor", real],
        }
        medians = {name: median(seconds(command) for _ in range(9)) for name, command in commands.items()}
        with resident() as variables:
            _, *served = (seconds(["doctor", real], variables) for _ in range(10))  # The first starts it.
        report("Seconds", {**medians, "doctor, real model, resident template": median(served)})


def postgres(url):
    from benchmarks import stores  # Only this part needs the extras `postgres` and `serve`.

    stores.compare(url)


def against(title, base, other):
    base, other = median(base) * 1000, median(other) * 1000
    report(title, {"ms": [other, base], "times": other / base})


def report(title, figures):
    print(f"{title}: {json.loads(json.dumps(figures), parse_float=lambda text: round(float(text), 2))}")


def main():
    parts = {part.__name__: part for part in (compare, graph, batch, scale, cycles, long, cli, postgres)}
    chosen = sys.argv[1:] or [name for name in parts if name != "postgres"]
    if not parts.keys() >= set(chosen):
        sys.exit(__doc__)
    if {"compare", "batch"} & set(chosen):
        install_nemo()
    compile_bytecode()
    with model_server() as url:
        for name in chosen:
            parts[name](url)


main()
