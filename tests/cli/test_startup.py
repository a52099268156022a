"""Ctrl-C in the first moments, and a current folder that the user may not enter."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli.support import COMMAND

# Root may enter any folder, until it gives up that right.
PLAIN_USER = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.getuid() == 0 else []
SDK = "import sys, json, deephost; print(deephost.Fabric().run_sync({}, input='go').status)"


@pytest.mark.parametrize(
    "command", [COMMAND, [Path(sys.executable).with_name("deephost")]], ids=["module", "script"]
)
def test_ctrl_c_during_the_imports_is_quiet(command):
    environ = {**os.environ, "PYTHONPROFILEIMPORTTIME": "1"}
    with subprocess.Popen([*command, "schema"], env=environ, stderr=subprocess.PIPE, text=True) as starting:
        next(line for line in starting.stderr if "pydantic" in line)
        starting.send_signal(signal.SIGINT)
        assert "Traceback" not in starting.stderr.read()
    assert starting.returncode == 130


@pytest.mark.slow
@pytest.mark.timeout(300)
def test_an_unreadable_current_folder_works_or_is_named(agent, tmp_path):
    config = tmp_path / agent()
    (closed := tmp_path / "closed").mkdir()

    def run(*command):
        closed.chmod(0o700)
        shut = ["sh", "-c", 'chmod 0 . && exec "$@"', "sh"]
        return subprocess.run([*shut, *PLAIN_USER, *command], cwd=closed, capture_output=True, text=True)

    ran = run(*COMMAND, "run", config, "-i", "go")
    assert (ran.returncode, ran.stderr) == (0, "")
    ran = run(*COMMAND, "run", "-i", "go")
    assert ran.returncode == 2 and "may not enter the current folder" in ran.stderr
    assert run(sys.executable, "-c", SDK.format("sys.argv[1]"), config).stdout == "succeeded\n"
    ran = run(sys.executable, "-c", SDK.format("json.load(open(sys.argv[1]))"), config)
    assert "FabricConfigError" in ran.stderr and "may not enter the current folder" in ran.stderr
    closed.chmod(0o700)


def test_a_command_loads_no_other_and_help_loads_none():
    def loaded(*arguments):
        program = "import sys; from deephost.frontends.cli import main; main(); print(*sys.modules)"
        return set(subprocess.check_output([sys.executable, "-c", program, *arguments], text=True).split())

    doctor, run = "deephost.frontends.cli.commands.doctor", "deephost.frontends.cli.commands.run"
    assert not {doctor, run, "rich.console"} & loaded("--help")
    assert {doctor, run} & loaded("doctor", "--help") == {doctor}
