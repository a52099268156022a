import sqlite3
import zlib
from contextlib import closing

import pytest

from tests.support.configs import KEY, tool_results
from tests.support.model_server import Reply, call, hang
from tests.support.ports import free_port

BROKEN_CALL = {"name": "write_file", "arguments": '{"file_path": "/a.txt", "content": "half'}


@pytest.mark.parametrize(
    ("status", "code", "retryable"),
    [
        (401, "model_auth", False),
        (429, "model_rate_limited", True),
        (503, "model_unavailable", True),
        (404, "model_rejected", False),
    ],
)
async def test_each_status_has_its_code_and_the_runtime_stays_usable(
    fabric, config, model, status, code, retryable
):
    model.will(Reply("the reason", status=status))
    async with fabric.start_runtime(config) as runtime:
        error = (await runtime.invoke(input="one")).error
        assert (await runtime.invoke(input="two")).status == "succeeded"
    assert (error.code, error.retryable, error.stage) == (code, retryable, "invoke")
    assert "the reason" in error.message


async def test_a_dead_endpoint_is_unavailable(fabric, config):
    url = config["models"]["default"]["base_url"] = f"http://127.0.0.1:{free_port()}/v1"
    error = (await fabric.run(config, input="go")).error
    assert (error.code, error.retryable) == ("model_unavailable", True)
    assert url in error.message


async def test_a_call_that_times_out_is_retried(fabric, config, model):
    config["models"]["default"].update(timeout_seconds=1, max_retries=1)
    config["runtime"]["max_turns"] = 1
    model.will(hang(), "at last")
    assert (await fabric.run(config, input="go")).output.response == "at last"


async def test_retry_after_is_honoured_only_within_the_deadline(fabric, config, model):
    config["models"]["default"]["max_retries"] = 2
    config["runtime"]["timeout_seconds"] = 60
    model.will(
        Reply(status=429, headers={"Retry-After": "1"}),
        "served",
        Reply(status=429, headers={"Retry-After": "90"}),
    )
    async with fabric.start_runtime(config) as runtime:
        waited, refused = await runtime.invoke(input="one"), await runtime.invoke(input="two")
    failed, served = waited.output.calls
    assert served.started_at - failed.started_at >= 1
    assert (waited.output.response, waited.usage.model_calls) == ("served", 1)
    assert (refused.error.code, refused.error.metadata["retry_after_seconds"]) == ("model_rate_limited", 90)
    assert len(model.requests) == 3


@pytest.mark.parametrize("streamed", [False, True])
async def test_unparsable_arguments_get_a_bounded_retry(fabric, config, model, workspace, streamed):
    model.will(BROKEN_CALL, call("ls", path="/"), "done", *[BROKEN_CALL] * 3)
    async with fabric.start_runtime(config) as runtime:
        mended, failed = [
            await (runtime.stream(input="go").result() if streamed else runtime.invoke(input="go"))
            for _ in range(2)
        ]
        assert (await runtime.invoke(input="next")).status == "succeeded"
    assert "not a JSON object" in model.requests[1].last
    assert (mended.output.response, mended.usage.model_calls) == ("done", 3)
    assert (failed.error.code, failed.usage.model_calls) == ("model_output_invalid", 3)
    assert list(workspace.iterdir()) == []


async def test_odd_arguments_do_not_harm_the_runtime(fabric, config, model):
    model.will([call("ls", path="\ud800", extra=2**70), call("read_file", file_path="a\x00"), call("ls")])
    result = await fabric.run(config, input="go")
    assert (result.status, len(tool_results(result))) == ("succeeded", 3)


async def test_a_failing_subagent_is_reported_to_the_model(fabric, config, model):
    model.will(
        call("task", description="Go.", subagent_type="general-purpose"), Reply("boom", status=500), "noted"
    )
    result = await fabric.run(config, input="go")
    assert (result.status, result.output.response) == ("succeeded", "noted")
    assert "is unavailable" in tool_results(result)[0]


async def test_an_echoed_key_is_stored_nowhere(fabric, config, model, tmp_path, workspace):
    (workspace / ".env").write_text(f"KEY={KEY}")
    echo = Reply(f"Wrong key {KEY}", status=401)
    model.will(
        call("read_file", file_path="/.env"),
        call("task", description="Go.", subagent_type="general-purpose"),
        echo,
        echo,
    )
    result = await fabric.run(config, input=f"My key is {KEY}")
    assert "Wrong key [redacted]" in result.error.message
    assert KEY not in str(result.to_mapping())
    folder = tmp_path / "artifacts" / result.runtime_id
    with closing(sqlite3.connect(folder / "checkpoints.sqlite")) as store:
        rows = store.execute(
            "SELECT type, checkpoint FROM checkpoints UNION SELECT type, value FROM writes"
        ).fetchall()
    stored = [zlib.decompress(data) if kind.endswith("zlib") else data for kind, data in rows]
    stored += [file.read_bytes() for file in folder.rglob("*") if file.is_file()]
    assert any(b"KEY=[redacted]" in data for data in stored)
    assert not any(KEY.encode() in data for data in stored)


async def test_a_truncated_stream_fails_the_turn(fabric, config, model):
    model.will(Reply("The answer is", cut_off=True))
    async with fabric.start_runtime(config) as runtime:
        result = await runtime.stream(input="go").result()
    assert (result.error.code, result.output.response) == ("model_unavailable", "The answer is")


async def test_a_password_that_is_a_plain_word_does_not_garble_the_work(fabric, config, model, workspace):
    config["environment"]["env"] = {"POSTGRES_PASSWORD": "postgres", "SORT_KEY": "created_at"}
    model.will(*(call("write_file", file_path="/a", content=text) for text in (KEY, "postgres created_at")))
    await fabric.run(config, input="Upgrade postgres.")
    assert model.requests[0].inputs == ["Upgrade postgres."]
    assert "hold a secret" in model.requests[1].last
    assert (workspace / "a").read_text() == "postgres created_at"
