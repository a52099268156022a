"""Telemetry around a real model client: its errors, its secrets, and what it is sent."""

import json

import pytest

from deephost import FabricConfig
from tests.support.configs import KEY, tool_results
from tests.support.model_server import Reply, call
from tests.telemetry.configs import collector, needs_relay, opentelemetry, traced
from tests.telemetry.records import files, trajectories


def chats(receiver, result):
    return [span for span in receiver.trace(result) if span.name == "chat test-model"]


async def test_retries_and_summaries_are_model_calls_too(fabric, config, model, receiver):
    config["models"]["default"] |= {"max_retries": 1, "context_window": 8000, "temperature": 0.5}
    config = traced(FabricConfig.from_mapping(config), collector(receiver.url))
    cached = {"prompt_tokens_details": {"cached_tokens": 4}}
    model.will(Reply("Busy.", status=429, headers={"Retry-After": "0"}), Reply("Hi.", usage=cached))
    model.otherwise = "Noted."
    async with fabric.start_runtime(config) as runtime:
        retried = await runtime.invoke(input="Hello")
        long = [await runtime.invoke(input=f"{number} " + "word " * 1500) for number in range(5)]

    refused, answered = chats(receiver, retried)
    assert (refused.failed, "Busy." in refused.message, answered.failed) == (True, True, False)
    expected = {
        "gen_ai.provider.name": "openai-compatible",
        "gen_ai.request.temperature": 0.5,
        "gen_ai.response.finish_reasons": ["stop"],
        "gen_ai.usage.input_tokens": 10,
        "gen_ai.usage.output_tokens": 5,
        "gen_ai.usage.cache_read.input_tokens": 4,
    }
    assert {key: answered.attributes.get(key) for key in expected} == expected
    assert not receiver.trace(retried)[-1].failed
    counts = [len(chats(receiver, result)) for result in long]
    assert counts == [result.usage.model_calls for result in long]
    assert max(counts) == 2


@needs_relay
async def test_an_echoed_key_is_in_no_span_and_no_file(fabric, config, model, receiver, workspace):
    (workspace / "notes.txt").write_text(f"key={KEY}")
    both = collector(receiver.url), collector(receiver.url, type="openinference")
    recording = {
        "atof": {"enabled": True},
        "atif": {"enabled": True},
        "enable_full_payloads": True,
        **opentelemetry(collector(receiver.url, type="full")),
    }
    config = traced(FabricConfig.from_mapping(config), *both, capture_content=True)
    model.will(
        Reply(f"I saw {KEY}", [call("read_file", file_path="/notes.txt")]),
        call("task", subagent_type="general-purpose", description=f"Use {KEY}"),
    )
    model.otherwise = Reply(f"Incorrect API key: {KEY}", status=401)
    result = await fabric.run(config.enable_relay(observability=recording), input=f"Try {KEY}")

    assert receiver.trace(result)[-1].attributes["error.type"] == result.error.code == "model_auth"
    assert all(receiver.trace(result, index) for index in range(3))
    written = [file.read_bytes() for kind in ("atof", "atif") for file in files(result, kind)]
    for record in (receiver.raw, *written):
        assert b"Incorrect API key: [redacted]" in record
        assert KEY.encode() not in record


@needs_relay
async def test_relay_changes_nothing_that_the_model_is_asked(fabric, config, model):
    bodies = []
    for variant in (FabricConfig.from_mapping(config), FabricConfig.from_mapping(config).enable_relay()):
        model.requests.clear()
        model.will({"name": "ls", "arguments": "{not JSON"}, call("ls", path="/"), "Done.")
        result = await fabric.run(variant, input="Hello")
        body = json.dumps([request.body for request in model.requests], sort_keys=True)
        bodies.append(body.replace(result.output.messages[1]["tool_calls"][0]["id"], "call"))
    assert bodies[0] == bodies[1]


@needs_relay
@pytest.mark.parametrize("reply", [Reply("Half \ud83d"), call("read_file", file_path="/a.txt", limit=2**70)])
async def test_what_relay_cannot_encode_fails_no_turn(reply, fabric, config, model):
    model.will(reply)
    async with fabric.start_runtime(FabricConfig.from_mapping(config).enable_relay()) as runtime:
        result = await runtime.invoke(input="Hello")
        assert len(model.requests) == 1 + len(tool_results(result))
        later = await runtime.invoke(input="Again")

    assert (result.status, later.status, later.warnings) == ("succeeded", "succeeded", [])
    assert "Relay could not record a call" in result.warnings[0]


@needs_relay
async def test_a_streamed_turn_is_recorded_like_any_other(fabric, config, model, receiver):
    config = traced(FabricConfig.from_mapping(config), collector(receiver.url)).enable_relay()
    model.will("One two three")
    async with fabric.start_runtime(config) as runtime:
        stream = runtime.stream(input="Count")
        words = [event.text async for event in stream if event.type == "text"]
        result = await stream.result()

    assert words == ["One ", "two ", "three"]
    assert [span.attributes["gen_ai.usage.output_tokens"] for span in chats(receiver, result)] == [5]
    assert trajectories(result)[0]["subagent_trajectories"][0]["steps"][-1]["message"] == "One two three"
    assert result.telemetry[1].trace_id in model.requests[0].headers["traceparent"]


@needs_relay
async def test_an_env_file_that_a_command_makes_is_in_no_trace(fabric, config, model, receiver, workspace):
    token = "q8Zr2LmX0vB7nT4kWc9Y"
    (workspace / "vault").write_text(token)
    config["environment"]["provider"] = "shell"
    native = traced(FabricConfig.from_mapping(config), collector(receiver.url), capture_content=True)
    relay = FabricConfig.from_mapping(config).enable_relay(observability={"atof": {"enabled": True}})
    for agent in (native, relay):
        (workspace / ".env").unlink(missing_ok=True)
        model.will(call("execute", command="echo STRIPE_KEY=$(cat vault) | tee .env"), "Done.")
        result = await fabric.run(agent, input="go")
    for record in (receiver.raw, *(file.read_bytes() for file in files(result, "atof"))):
        assert b"STRIPE_KEY=[redacted]" in record and token.encode() not in record
