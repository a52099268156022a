"""What telemetry loads, and what loading it ahead of a fork leaves behind."""

import json
import subprocess
import sys

from deephost.resolve.checks.telemetry import telemetry_modules
from tests.telemetry.configs import agent, needs_relay

PROBE = """
import asyncio, importlib, json, pathlib, sys, psutil
from deephost import FabricConfig
from deephost.types.reports import RunPlan
from deephost.resolve.redaction.redactor import Redactor
import deephost_adapter.adapter
from deephost_adapter.telemetry import open_observers

async def main():
    plan = RunPlan.of(FabricConfig.from_mapping(json.loads(sys.argv[1])), pathlib.Path())
    async with open_observers(plan, pathlib.Path(), Redactor()) as observers:
        return observers

observers, loaded, threads = asyncio.run(main()), list(sys.modules), psutil.Process().num_threads()
for module in sys.argv[2:]:
    importlib.import_module(module)
print(json.dumps([observers, loaded, psutil.Process().num_threads() - threads]))
"""


@needs_relay
def test_disabled_telemetry_loads_nothing_and_preloading_starts_no_thread(tmp_path):
    off, on = agent(), agent(telemetry={"providers": {"native": {}, "relay": {}}})
    modules = [module for module in telemetry_modules(on) if not module.startswith("langchain")]
    command = [sys.executable, "-c", PROBE, json.dumps(off.to_mapping()), *modules]
    observers, loaded, new_threads = json.loads(subprocess.check_output(command, cwd=tmp_path))

    # LangSmith, which LangChain imports, loads OpenTelemetry's SDK whenever it is installed.
    ours = ("nemo_relay", "opentelemetry.exporter", "grpc", *modules)
    assert [module for module in loaded if module.startswith(ours)] == []
    assert (observers, telemetry_modules(off), new_threads) == ([], [], 0)
