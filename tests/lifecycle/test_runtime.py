import asyncio
import json
import os
import pickle
import stat
import threading

import psutil
import pytest

from deephost import FabricError, FabricStateError, RunRequest, RunResult, RuntimeStatus
from tests.support.configs import stdio_server
from tests.support.model_server import Reply, hang
from tests.support.waiting import is_running, until


async def test_turns_share_one_host_and_one_thread(fabric, config, model, tmp_path):
    async with await fabric.start_runtime(config) as runtime:
        first, second = await runtime.invoke(input="Remember 42."), await runtime.invoke(input="And?")
    assert model.requests[1].inputs == ["Remember 42.", "And?"]
    assert first.metadata["host_pid"] == second.metadata["host_pid"] != os.getpid()
    assert first.output.thread_id == second.output.thread_id
    assert (first.output.resumed, second.output.resumed) == (False, True)
    assert (len(first.output.messages), len(second.output.messages)) == (2, 4)
    assert runtime.messages == second.output.messages
    assert [turn["request_id"] for turn in runtime.invocations] == [first.request_id, second.request_id]
    assert stat.S_IMODE((tmp_path / "artifacts" / runtime.runtime_id).stat().st_mode) == 0o700


async def test_a_result_reads_as_an_object_or_a_mapping_and_is_plain_json(fabric, config):
    result = await fabric.run(
        config, request=RunRequest(input={"b": 1, "a": 2}, request_id="mine", context={"k": 1})
    )
    assert result["output"]["response"] == result.output.response == 'echo: {"a": 2, "b": 1}'
    assert (result.request_id, result.metadata["context"], result.get("error")) == ("mine", {"k": 1}, None)
    assert result.output.usage == {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
    assert {"nodes": ["model"]} in result.output.events
    assert [event.kind for event in result.events] == [
        "runtime_start",
        "invocation_start",
        "invocation_end",
        "runtime_stop",
    ]
    assert RunResult.from_mapping(json.loads(json.dumps(result.to_mapping()))) == result
    assert pickle.loads(pickle.dumps(result)) == result
    assert str(result).startswith("succeeded (15 tokens")
    with pytest.raises(TypeError, match="read-only"):
        result.output.messages[0]["content"] = "changed"


async def test_overlapping_calls_run_in_call_order(fabric, config, model):
    async with fabric.start_runtime(config) as runtime:
        streamed = runtime.stream(input="first")
        results = await asyncio.gather(*(runtime.invoke(input=str(number)) for number in range(8)))
    assert (await streamed.result()).metadata["turn"] == 1
    assert [result.output.response for result in results] == [f"echo: {number}" for number in range(8)]
    assert model.requests[-1].inputs == ["first", *map(str, range(8))]


async def test_runtimes_run_side_by_side(fabric, config, model):
    gate = threading.Event()
    model.otherwise = Reply("done", gate=gate)
    runs = [asyncio.create_task(fabric.run(config, input="go")) for _ in range(3)]
    await until(lambda: len(model.requests) == 3)
    gate.set()
    assert len({result.metadata["host_pid"] for result in await asyncio.gather(*runs)}) == 3


async def test_stop_is_repeatable_and_leaves_nothing(fabric, config, model):
    await fabric.run(config, input="The template stays open.")
    files = {file.fd for file in psutil.Process().open_files()}
    config["mcp"] = {"servers": {"a": stdio_server()}}
    runtime = await fabric.start_runtime(config)
    host = psutil.Process((await runtime.invoke(input="hi")).metadata["host_pid"])
    family = [host, host.parent(), *host.children(recursive=True)]
    await asyncio.gather(runtime.stop(), runtime.stop())
    await runtime.stop()
    assert len(family) == 3
    await until(lambda: not any(is_running(process.pid) for process in family), 1)
    assert {file.fd for file in psutil.Process().open_files()} <= files
    assert runtime.status is RuntimeStatus.STOPPED
    with pytest.raises(FabricStateError) as caught:
        await runtime.invoke(input="again")
    assert caught.value.code == "runtime_stopped"


async def test_a_start_that_fails_halfway_leaves_nothing(fabric, config, tmp_path):
    marker = str(tmp_path / "marker")
    good = stdio_server(env={"LABEL": marker})
    config["mcp"] = {
        "servers": {"good": good, "bad": {"command": "sh", "args": ["-c", "echo broken >&2; exit 3"]}}
    }
    with pytest.raises(FabricError, match=r"(?s)'bad' cannot start.*broken") as caught:
        await fabric.start_runtime(config)
    assert (caught.value.code, caught.value.stage) == ("mcp_start_failed", "start")
    assert not list((tmp_path / "artifacts").glob("runtime-*"))
    assert not [
        process
        for process in psutil.process_iter(["environ"])
        if marker in (process.info["environ"] or {}).values()
    ]


async def test_a_cancelled_start_leaves_nothing(fabric, config, tmp_path):
    pid = tmp_path / "pid"
    config["mcp"] = {
        "servers": {"mute": {"command": "sh", "args": ["-c", f"echo $$ > {pid}; exec sleep 600"]}}
    }
    starting = asyncio.create_task(fabric.start_runtime(config))
    await until(lambda: pid.exists() and pid.read_text())
    starting.cancel()
    await asyncio.wait([starting])
    assert not is_running(int(pid.read_text()))
    assert not list((tmp_path / "artifacts").glob("runtime-*"))


@pytest.mark.parametrize(
    ("text", "arrives_as"),
    [(text, text) for text in ["", "a\nb\r\n\x00\x1b[2J\u2028", '{"type": "stop"}\n', "😀" * 20_000]]
    + [("a\ud800b", "a\ufffdb")],
    ids=["empty", "controls", "protocol", "long", "surrogate"],
)
async def test_any_text_round_trips_through_the_host(fabric, config, model, text, arrives_as):
    model.will(text)
    async with fabric.start_runtime(config) as runtime:
        result = await runtime.invoke(input=text)
        assert (result.status, result.output.response) == ("succeeded", arrives_as)
        assert (await runtime.invoke(input="next")).status == "succeeded"
    assert model.requests[0].inputs == [arrives_as or "(no text)"]  # Providers refuse an empty message.


async def test_limits_are_refused_at_once(fabric, config, model):
    model.will(hang())
    async with fabric.start_runtime(config) as runtime:
        with pytest.raises(FabricError, match="16 MiB") as caught:
            await runtime.invoke(input="é" * (8 * 2**20 + 1))
        assert caught.value.code == "input_too_large"
        streams = [runtime.stream(input="x") for _ in range(1000)]
        with pytest.raises(FabricError, match="1,000 queued turns"):
            runtime.stream(input="x")
    assert {(await stream.result()).status for stream in streams} == {"cancelled"}


async def test_arguments_that_cannot_be_honoured_are_refused(fabric, config):
    with pytest.raises(FabricError, match="overrides="):
        await fabric.start_runtime(config, overrides={"a": 1})
    with pytest.raises(FabricError, match="either input= or request="):
        await fabric.run(config, input="a", request=RunRequest())


def test_a_runtime_outlives_one_event_loop(fabric, config):
    runtime = asyncio.run(fabric.start_runtime(config))
    assert [asyncio.run(runtime.invoke(input="hi")).output.message_count for _ in range(2)] == [2, 4]
    asyncio.run(runtime.stop())


async def test_run_sync_works_where_a_loop_is_running(fabric, config):
    assert fabric.run_sync(config, input="hi").output.response == "echo: hi"
