import json
import os
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from deephost_adapter.models.profiles import plugins_installed
from tests.lifecycle.test_processes import forked, template_of
from tests.support.waiting import is_running, until

pytestmark = forked

CALLER = """
import json, sys
from deephost import Fabric
for _ in range(2):
    Fabric().run_sync(json.loads(sys.argv[1]), input="hi")
print(flush=True)
sys.stdin.read()
"""
PACKING = """
from functools import partial
from deephost.process.host import Host, load_adapter
from deephost.process.templates.hot_code import pack_hot_code

adapter = load_adapter()
adapter.warm_up(["langchain_openai"])
from deephost_adapter.compat.openai_replies import ReplyParserMixin

functions = Host.serve, ReplyParserMixin._astream, Host._steer
before = [function.__code__ for function in functions]
pack_hot_code(partial(adapter.rehearse, is_thorough=True))
assert [function.__code__ for function in functions] == before
assert [function.__code__ is code for function, code in zip(functions, before)] == [False, False, True]
"""


async def spare_of(template):
    """Wait for the template's own spare, and not one of a graph's template that an earlier test left."""

    def waiting():
        with suppress(ProcessLookupError, psutil.NoSuchProcess):
            grandchildren = [each for child in template.children() for each in child.children()]
            hosts = [each for each in grandchildren if os.getsid(each.pid) == each.pid]
            return hosts[0] if len(hosts) == 1 and is_running(hosts[0].pid) else None

    return await until(waiting)


async def spare_after_two_starts(fabric, config, **options):
    await fabric.run(config, input="one", **options)
    async with fabric.start_runtime(config, **options) as runtime:
        template = template_of(await runtime.invoke(input="two"))
    return await spare_of(template)


def memory_holds(pid, text):
    with open(f"/proc/{pid}/maps") as maps, open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for addresses, permissions, *_ in map(str.split, maps):
            start, end = (int(address, 16) for address in addresses.split("-"))
            if permissions == "rw-p" and text.encode() in os.pread(memory.fileno(), end - start, start):
                return True
    return False


async def test_the_next_runtime_gets_the_spare_which_has_nothing_of_earlier_ones(fabric, config, model):
    spare = await spare_after_two_starts(fabric, config, env={"TEST_MODEL_KEY": "the-key-of-alice"})
    async with fabric.start_runtime(config, env={"TEST_MODEL_KEY": "the-key-of-bob"}) as runtime:
        assert (await runtime.invoke(input="hi")).metadata["host_pid"] == spare.pid
        assert memory_holds(spare.pid, "the-key-of-bob")
        assert not memory_holds(spare.pid, "the-key-of-alice")
    assert model.requests[-1].headers["authorization"] == "Bearer the-key-of-bob"


@pytest.mark.parametrize("victim", ["host", "keeper"])
async def test_a_spare_that_has_died_is_passed_over(fabric, config, victim):
    host = await spare_after_two_starts(fabric, config)
    keeper = host.parent()
    (host if victim == "host" else keeper).kill()
    await until(lambda: not is_running(host.pid))
    assert (await fabric.run(config, input="hi")).status == "succeeded"
    await until(lambda: not is_running(keeper.pid))


async def test_a_spare_dies_with_its_caller(tmp_path):
    config = {"models": {"default": {"provider": "scripted", "model": "m", "settings": {"script": ["ok"]}}}}
    command = [sys.executable, "-c", CALLER, json.dumps(config)]
    with subprocess.Popen(command, cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as caller:
        caller.stdout.readline()
        (template,) = psutil.Process(caller.pid).children()
        spare = await spare_of(template)
        family = [template, spare.parent(), spare]
        caller.kill()
    await until(lambda: not any(is_running(process.pid) for process in family))


@pytest.mark.skipif(plugins_installed(), reason="a template runs no rehearsal beside a profile plugin")
def test_a_rehearsal_moves_the_code_that_it_runs_and_changes_none():
    subprocess.run([sys.executable, "-c", PACKING], check=True)
