"""What an allow list's proxy adds to a download of 100 MB: `python -m benchmarks.network`.

curl fetches one file from a server on loopback into the workspace, in a sandbox with `network: true` and in one
with an allow list, by turns. No real network is as fast, so this is the proxy's worst case.
"""

import argparse
import asyncio
import os
import statistics
import tempfile
from pathlib import Path

from deephost import Fabric, Runtime
from tests.support.web import make_certificates, web_server

SIZE = 100_000_000
TARGET = 1.3


def config_for(folder: Path, network: object) -> dict:
    return {
        "models": {"default": {"provider": "scripted", "model": "none", "settings": {"script": ["ok"]}}},
        "environment": {
            "provider": "bubblewrap",
            "settings": {"network": network, "read_only_paths": [str(folder / "ca.pem")]},
        },
        "runtime": {"artifacts": str(folder / "state")},
    }


async def download(runtime: Runtime, folder: Path, url: str) -> float:
    """Seconds, by curl's own clock."""
    report = "%{size_download} %{time_total}"
    done = await runtime.execute(f"curl -sSf --cacert {folder}/ca.pem -o file -w '{report}' {url} && rm file")
    size, seconds = done.output.split()
    assert int(size) == SIZE
    return float(seconds)


async def measure(folder: Path, scheme: str, rounds: int) -> None:
    fabric = Fabric()
    with web_server(folder, certificates=folder if scheme == "https" else None) as web:
        url = f"{scheme}://{web.place}/large"
        async with (
            fabric.start_runtime(config_for(folder, True)) as direct,
            fabric.start_runtime(config_for(folder, {"allow": [web.place]})) as proxied,
        ):
            times = [[await download(each, folder, url) for each in (direct, proxied)] for _ in range(rounds)]
    without, through = map(statistics.median, zip(*times, strict=True))
    print(
        f"{scheme}: {without * 1000:.0f} ms without the proxy, {through * 1000:.0f} ms through it: "
        f"{through / without:.2f} times as long (medians of {rounds}; the target is {TARGET})"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=21)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as name:
        folder = make_certificates(Path(name))
        (folder / "large").write_bytes(os.urandom(SIZE))
        for scheme in ("http", "https"):
            asyncio.run(measure(folder, scheme, rounds))


if __name__ == "__main__":
    main()
