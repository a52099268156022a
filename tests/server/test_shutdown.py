"""SIGTERM, SIGKILL, idle hosts and traces. Each test starts servers of its own."""

import asyncio
from contextlib import closing

import psutil
import pytest

from deephost import FabricConfig
from tests.server.support import Server, agent_on, new_thread, says, scripted, texts
from tests.server.test_access import HOOK
from tests.support.configs import deepagents
from tests.support.model_server import call, hang
from tests.support.waiting import is_running, until
from tests.telemetry.configs import collector, traced
from tests.telemetry.receiver import Receiver

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]


async def start_run(client, model, thread, text, *replies):
    """Returns once the model has been asked for the last of `replies`."""
    model.will(*replies)
    asked = len(model.requests) + len(replies)
    run = await client.runs.create(thread, "agent", input=says(text))
    await until(lambda: len(model.requests) >= asked, 120)
    return run["run_id"]


async def test_sigterm_lets_turns_end_within_a_bound_and_keeps_the_queue(tmp_path, model):
    with Server(tmp_path, [agent_on(model)], "--drain-seconds", "8") as server:
        async with server.client() as client, server.http() as http:
            quick, stuck = await new_thread(client), await new_thread(client)
            ending = await start_run(client, model, quick, "quick", reply := hang("In time."))
            never = await start_run(client, model, stuck, "stuck", hang())
            queued = (await client.runs.create(quick, "agent", input=says("queued")))["run_id"]
            children = psutil.Process(server.process.pid).children(recursive=True)
            server.process.terminate()
            while (await http.get("/ok")).status_code == 200:
                await asyncio.sleep(0.01)
            assert (await http.get("/ready")).status_code == 503
            refused = await http.post("/runs", json={"assistant_id": "agent", "input": says("late")})
            assert (refused.status_code, refused.json()["code"]) == (503, "server_stopping")
            waiting = asyncio.gather(client.runs.join(quick, ending), client.runs.join(stuck, never))
            reply.gate.set()
            ended, cut = await waiting
        assert (texts(ended), cut["__error__"]["error"]) == (["quick", "In time."], "server_stopping")
        assert await asyncio.to_thread(server.process.wait, 60) == 0
        await until(lambda: not any(is_running(child.pid) for child in children))
    assert len(model.requests) == 2
    with Server(tmp_path, [agent_on(model)]) as server:
        async with server.client() as client:
            assert texts(await client.runs.join(quick, queued))[-1] == "echo: queued"
            replayed = [part async for part in client.runs.join_stream(quick, ending, last_event_id="-1")]
            assert [(part.event, part.data) for part in replayed] == [("values", ended), ("end", None)]


async def test_after_sigkill_no_run_is_lost_and_no_tool_runs_twice(tmp_path, model, workspace):
    (tmp_path / "hook.py").write_text(HOOK)
    environment = {"provider": "shell", "workspace": "workspace"}
    agent = agent_on(model, environment=environment, harness=deepagents(interrupt_on={"write_file": True}))
    flags = ("--shared-workspace", "--allow-unconfined-shell", "--auth", "hook:who")
    with Server(tmp_path, [agent], *flags) as server:
        async with server.client(**{"x-user": "ada"}) as client:
            paused, busy = await new_thread(client), await new_thread(client)
            model.will(call("write_file", file_path=str(workspace / "approved.txt"), content="yes"))
            interrupts = (await client.runs.wait(paused, "agent", input=says("Write.")))["__interrupt__"]
            killed = await start_run(
                client, model, busy, "Count.", call("execute", command="echo ran >> log"), hang()
            )
            queued = [(await client.runs.create(busy, "agent", input=says(text)))["run_id"] for text in "ab"]
        with pytest.raises(AssertionError, match="Another server is using"):
            Server(tmp_path, [agent], *flags)
        server.process.kill()

    with Server(tmp_path, [agent], *flags) as server:
        await until(lambda: killed in server.log.read_text())
        assert len(model.requests) == 3  # The queued runs wait for Ada's key.
        async with server.client(**{"x-user": "ada"}) as client:
            values = await client.runs.join(busy, queued[-1])
            assert [texts(values)[0], *texts(values)[-4:]] == ["Count.", "a", "echo: a", "b", "echo: b"]
            assert "sk-of-ada" in str(model.requests[-1].headers)
            lost = await client.runs.get(busy, killed)
            assert (lost["status"], lost["error"]["error"]) == ("error", "host_crashed")
            assert (await client.threads.get_state(paused))["interrupts"] == interrupts
            await client.runs.wait(paused, "agent", command={"resume": {"decisions": [{"type": "approve"}]}})
    assert (workspace / "log").read_text() == "ran\n"
    assert (workspace / "approved.txt").read_text() == "yes"


async def test_an_idle_thread_has_no_process(tmp_path, fabric):
    with Server(tmp_path, [scripted("echo", runtime={"idle_seconds": 0.2})]) as server:
        async with server.client() as client:
            thread = await new_thread(client)
            for count in (2, 4):
                assert len(texts(await client.runs.wait(thread, "echo", input=says("Hi.")))) == count
                # The template, and the keeper and host that it holds spare.
                await until(lambda: len(psutil.Process(server.process.pid).children(recursive=True)) == 3)
                while (await fabric.list_runtimes(server.configs[0]))[0].state != "stopped":
                    await asyncio.sleep(0.01)


async def test_a_run_joins_its_requests_trace(tmp_path):
    trace, span = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
    with closing(Receiver()) as receiver:
        agent = traced(FabricConfig.from_mapping(scripted("echo")), collector(receiver.url)).to_mapping()
        with Server(tmp_path, [agent]) as server:
            async with server.client(traceparent=f"00-{trace}-{span}-01") as client:
                await client.runs.wait(None, "echo", input=says("Hi."))
        assert {each.trace_id for each in receiver.spans} == {trace}
        assert span in {each.parent_id for each in receiver.spans}


CANCELS_EACH_TURN = """
import asyncio
from deephost import Runtime

def stream(self, *arguments, stream=Runtime.stream, **options):
    asyncio.get_running_loop().call_later(0.5, lambda: asyncio.create_task(self.cancel()))
    return stream(self, *arguments, **options)

Runtime.stream = stream

def who(request):
    return "ann"
"""


async def test_a_turn_that_another_cut_short_is_no_success(tmp_path, model):
    """A replica that has lost a thread cancels its turn, and the next gets that result for its idempotency key."""
    (tmp_path / "hook.py").write_text(CANCELS_EACH_TURN)
    model.will(hang())
    with Server(tmp_path, [agent_on(model)], "--auth", "hook:who") as server:
        async with server.client() as client:
            thread = await new_thread(client)
            values = await client.runs.wait(thread, "agent", input=says("Hi."), raise_error=False)
    assert values["__error__"]["error"] == "host_crashed"
