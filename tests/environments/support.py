"""Shared by the environment tests: specs, and waiting on processes."""

import atexit
import importlib
import json
import os
import secrets
import sys
import tempfile
from contextlib import contextmanager, suppress
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path

import psutil
import pytest

from deephost.resolve.checks.environment import check_environment
from deephost.types.reports import RunPlan
from deephost_adapter.environments import EnvironmentSpec
from deephost_config.root import FabricConfig
from tests.support.programs import skip_except_in_ci
from tests.support.waiting import until

MODEL = {"provider": "scripted", "model": "inline", "settings": {"script": ["ok"]}}
STATE = "private state"
STANDIN = Path(__file__).with_name("standin")
LIVE = bool(os.environ.get("B3OS_API_KEY") and PathFinder.find_spec("b3os"))
"""With the real SDK and a key, the b3os tests that need no injected fault use the live service."""

# The stand-in is put here and taken out again, as each change of sys.path costs a new template process.
_PACKAGES = tempfile.TemporaryDirectory()
atexit.register(_PACKAGES.cleanup)
sys.path.insert(0, _PACKAGES.name)


def plan_for(base, provider="local", *, artifacts="work/var/state", model=MODEL, **environment):
    config = {
        "models": {"default": model},
        "environment": {"provider": provider, "workspace": "work", **environment},
        "runtime": {"artifacts": artifacts},
    }
    return RunPlan.of(FabricConfig.from_mapping(config), base)


def spec_for(base, provider="local", **options):
    """A workspace that holds the artifacts root, and a skill outside it."""
    plan = plan_for(base, provider, **options)
    runtime = plan.artifacts / "runtime-1"
    workspace = plan.workspace or runtime / "workspace"
    workspace.mkdir(parents=True, exist_ok=True)
    write(runtime, {"record.json": STATE})
    write(base / "greet", {"SKILL.md": "Say hello.\n", "hello.sh": "#!/bin/sh\necho hello from the skill\n"})
    (base / "greet/hello.sh").chmod(0o755)
    return EnvironmentSpec(plan, workspace, runtime / "offload", {"greet": base / "greet"})


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


@cache
def _bubblewrap_fault():
    checks = check_environment(plan_for(STANDIN, "bubblewrap", workspace=None))
    return next((str(check) for check in checks if check.status == "fail"), None)


def need_bubblewrap():
    if fault := _bubblewrap_fault():
        skip_except_in_ci(fault)


class StandIn:
    """The test's side of the stand-in `b3os` package."""

    def __init__(self, folder):
        self.folder = folder
        (folder / "faults").mkdir(parents=True)
        (folder / "calls.jsonl").touch()
        self._faults = 0

    def fail(self, call, code, *, detail="injected", path="", acts=False, times=1):
        """Make the next calls raise `code`. With `acts`, the service still does what was asked."""
        for _ in range(times):
            self._faults += 1
            fault = {"code": code, "detail": detail, "path": path, "acts": acts}
            (self.folder / f"faults/{call}-{self._faults:04}").write_text(json.dumps(fault))

    def calls(self, name=None):
        logged = map(json.loads, (self.folder / "calls.jsonl").read_text().splitlines())
        return [call for call in logged if name in (None, call["call"])]


@contextmanager
def using_standin(folder):
    need_bubblewrap()
    if not os.path.exists("/usr/bin/python3"):
        skip_except_in_ci("The stand-in's sandboxes need /usr/bin/python3.")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("B3OS_STANDIN", str(folder))
        patch.setenv("B3OS_API_KEY", "stand-in-b3os-key")
        patch.setenv("PYTHONPATH", str(STANDIN), prepend=os.pathsep)
        installed = Path(_PACKAGES.name, "b3os")
        installed.symlink_to(STANDIN / "b3os")
        importlib.invalidate_caches()
        patch.delitem(sys.modules, "b3os", raising=False)
        try:
            yield StandIn(folder)
        finally:
            installed.unlink()
            sys.modules.pop("b3os", None)


@contextmanager
def using_provider(provider, folder):
    """Whatever `provider` needs in order to run here."""
    if provider == "b3os" and not LIVE:
        with using_standin(folder / "b3os"):
            yield
        return
    if provider == "bubblewrap":
        need_bubblewrap()
    yield


class Sleeper:
    """A `sleep` whose unique argument lets a test find it from outside any sandbox."""

    def __init__(self):
        self._seconds = f"200.{secrets.randbelow(10**12)}"

    def __str__(self):
        return f"sleep {self._seconds}"

    @property
    def escaping(self):
        """Three of them: in another session, orphaned, and in the foreground."""
        return f"setsid {self} & (setsid {self} &) ; {self}"

    def count(self):
        found = 0
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                found += process.cmdline() == ["sleep", self._seconds]
        return found

    async def reaches(self, count):
        await until(lambda: self.count() == count)
