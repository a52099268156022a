"""How the file tools and the record of changes cope with large workspaces: `python -m benchmarks.files`."""

import argparse
import asyncio
import os
import shutil
import statistics
import subprocess
import tempfile
import time
import tracemalloc
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

from deephost import Fabric, Runtime
from deephost_adapter.environments.files.backend import FolderBackend
from deephost_adapter.environments.guest.files.mounts import Mount

ROUNDS = 9
HOSTS = 5
TURNS_PER_HOST = 3


def fill(root: Path) -> None:
    """200 source files beside 50,000 ignored ones, ten to a folder."""
    (root / ".gitignore").write_text("node_modules/\n")
    for top, folders, suffix in (("src", 20, "py"), ("node_modules", 5000, "js")):
        for number in range(folders):
            folder = root / top / f"package{number // 10}" / f"part{number}"
            folder.mkdir(parents=True)
            for index in range(10):
                (folder / f"file{index}.{suffix}").write_text("some text\n")


def cpu_seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def measure_tools() -> None:
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder).resolve()
        fill(root)
        files = FolderBackend([Mount("/", str(root), hidden=[".deephost"])])
        jobs: dict[str, Callable[[], object]] = {
            "os.walk": lambda: sum(len(names) for _, _, names in os.walk(root)),
            "glob *.py": lambda: files.glob("*.py"),
            "glob **/*.py": lambda: files.glob("**/*.py"),
            "glob src/**/*.py": lambda: files.glob("src/**/*.py"),
            "grep of every file": lambda: files.grep("absent"),
        }
        rounds = [[cpu_seconds(work) for work in jobs.values()] for _ in range(ROUNDS)]
        medians = [statistics.median(times) for times in zip(*rounds, strict=True)]
        for name, seconds in zip(jobs, medians, strict=True):
            print(f"{name}: {seconds * 1000:.0f} ms of CPU, {seconds / medians[0]:.2f} times os.walk")

        (root / "log").write_text(f"{'x' * 99}\n" * 1_000_000)
        tracemalloc.start()
        files.read("/log", limit=5)
        print(f"5 lines of a 100 MB log: {tracemalloc.get_traced_memory()[1] / 1e6:.1f} MB at the peak")


def git(root: Path, *arguments: str) -> float:
    """Runs it without the user's settings, which may speed it up, and returns the seconds."""
    variables = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    start = time.perf_counter()
    subprocess.run(["git", *arguments], cwd=root, env=variables, check=True, capture_output=True)
    return time.perf_counter() - start


def make_repository(root: Path, count: int) -> None:
    """Committed and packed, as after a clone, with 30 files to a folder."""
    # git reads a file anew each time while it is as young as the index.
    earlier = time.time() - 60
    for number in range(count):
        file = root / f"package{number // 900}" / f"part{number // 30}" / f"file{number}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"value = {number}\n")
        os.utime(file, (earlier, earlier))
    git(root, "init")
    git(root, "-c", "core.bigFileThreshold=1", "add", ".")
    git(
        root,
        "-c",
        "gc.auto=0",
        "-c",
        "user.name=b",
        "-c",
        "user.email=b@example.com",
        "commit",
        "-qm",
        "Fill",
    )


def config_for(root: Path, provider: str, tool: str, arguments: dict[str, str]) -> dict[str, Any]:
    script = {"steps": [{"tool_calls": [{"name": tool, "args": arguments}]}, "Done."], "repeat": True}
    return {
        "models": {"default": {"provider": "scripted", "model": "inline", "settings": {"script": script}}},
        "environment": {
            "provider": provider,
            "workspace": str(root),
            "artifacts": str(root.parent / "state"),
        },
    }


async def turn_seconds(runtime: Runtime) -> float:
    start = time.perf_counter()
    result = await runtime.invoke(input=str(time.time_ns()))
    seconds = time.perf_counter() - start
    if not any(artifact.name == "workspace_patch" for artifact in result.artifacts.artifacts):
        raise SystemExit(f"The turn recorded no change: {result.error or result.output}")
    return seconds


async def measure_turns(root: Path) -> None:
    """Whole turns that write one file. A `git status` follows each, so that both meet the same load."""
    cases = {
        "write_file on local": ("local", "write_file", {"file_path": "/new", "content": "{input}"}),
        "write_file on bubblewrap": (
            "bubblewrap",
            "write_file",
            {"file_path": "/workspace/new", "content": "{input}"},
        ),
        "a command on bubblewrap": ("bubblewrap", "execute", {"command": "echo {input} > new"}),
    }
    times: dict[str, list[float]] = defaultdict(list)
    for _ in range(HOSTS):
        for name, case in cases.items():
            async with Fabric().start_runtime(config_for(root, *case)) as runtime:
                for label in (f"{name}, a host's first", *[name] * TURNS_PER_HOST):
                    times[label].append(await turn_seconds(runtime))
                    times["git status"].append(git(root, "status"))
    medians = {name: statistics.median(seconds) for name, seconds in sorted(times.items())}
    for name, seconds in medians.items():
        print(f"{name}: {seconds * 1000:.0f} ms, {seconds / medians['git status']:.1f} times git status")


async def measure_huge_ignored_folder(root: Path) -> None:
    """What the first turn beside 10 GB of ignored files takes of time and of the disk."""
    (root / "data").mkdir(parents=True)
    (root / ".gitignore").write_text("data/\n")
    git(root, "init")
    for number in range(1000):
        with (root / "data" / str(number)).open("wb") as file:
            file.truncate(10_000_000)  # Sparse, but a copy would not be.
    config = config_for(root, "bubblewrap", "execute", {"command": "echo {input} > new"})
    async with Fabric().start_runtime(config) as runtime:
        free = shutil.disk_usage(root).free
        seconds = await turn_seconds(runtime)
        megabytes = (free - shutil.disk_usage(root).free) / 1e6
    print(f"a first turn beside 10 GB of ignored files: {seconds * 1000:.0f} ms, {megabytes:.0f} MB of disk")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["tools", "turns"])
    parser.add_argument("--files", type=int, default=30_000, help="in the repository for the turns")
    options = parser.parse_args()
    if options.only != "turns":
        measure_tools()
    if options.only != "tools":
        with tempfile.TemporaryDirectory() as folder:
            root = Path(folder).resolve() / "repository"
            make_repository(root, options.files)
            asyncio.run(measure_turns(root))
            asyncio.run(measure_huge_ignored_folder(root.with_name("beside")))


if __name__ == "__main__":
    main()
