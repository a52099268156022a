"""Set up the three sides, and run a scenario on one of them."""

import json
import os
import subprocess
import sys
import sysconfig
import tempfile
import venv
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PACKAGES = {"NeMo Fabric": "nemo_fabric", "deephost": "deephost", "floor": "benchmarks.floor"}
NEMO_VENV = ROOT / ".venv-nemo"


def install_nemo():
    """The same pins on both sides, so that the hosts are compared and not their libraries."""
    if not (NEMO_VENV / "installed").exists():
        venv.create(NEMO_VENV, with_pip=True)
        lines = (ROOT / "constraints.txt").read_text().splitlines()
        pins = NEMO_VENV / "constraints.txt"
        # NeMo Fabric needs an older MCP adapter, which no scenario uses.
        pins.write_text("\n".join(line for line in lines if not line.startswith("langchain-mcp-adapters")))
        install = [NEMO_VENV / "bin/pip", "install", "-q", "-c", pins, "nemo-fabric[deepagents]==0.5.0"]
        subprocess.run(install, check=True)
        (NEMO_VENV / "installed").touch()


def compile_bytecode():
    folders = [
        NEMO_VENV / "lib",
        sysconfig.get_path("purelib"),
        *(ROOT / name for name in ("config", "host", "adapter")),
    ]
    subprocess.run([sys.executable, "-m", "compileall", "-qq", "-j0", *folders], check=False)


@contextmanager
def model_server():
    command = [sys.executable, "-m", "benchmarks.model_server"]
    with subprocess.Popen(
        command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as server:
        yield f"http://127.0.0.1:{server.stdout.readline().strip()}/v1"


@contextmanager
def resident():
    """The variables with which processes share a resident template, apart from any that the user has."""
    with tempfile.TemporaryDirectory() as folder:
        variables = {"DEEPHOST_START_METHOD": "resident", "XDG_RUNTIME_DIR": folder}
        try:
            yield variables
        finally:
            stop = [sys.executable, "-m", "deephost", "resident", "--stop"]
            subprocess.run(stop, env={**os.environ, **variables}, check=True, stdout=sys.stderr)


def measure(side, url, scenario, *numbers, variables=None):
    print(f"{side}: {scenario}", *numbers, file=sys.stderr)
    python = str(NEMO_VENV / "bin/python") if side == "NeMo Fabric" else sys.executable
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "workspace").mkdir()
        Path(folder, "workspace/input.txt").write_text("A small input.\n")
        command = [
            python,
            "-m",
            "benchmarks.scenarios",
            PACKAGES[side],
            url,
            folder,
            scenario,
            *map(str, numbers),
        ]
        environ = {**os.environ, "ADAPTER_PYTHON": python, "OPENAI_API_KEY": "a-key-for-loopback"}
        return json.loads(subprocess.check_output(command, cwd=ROOT, env=environ | (variables or {})))
