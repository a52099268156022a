"""What an OTLP receiver gets from a real host."""

import asyncio
import json

import pytest
from opentelemetry.sdk.trace import TracerProvider

from deephost import Fabric
from tests.telemetry.configs import agent, calls, collector, needs_relay, task, team, traced
from tests.telemetry.receiver import tree

TEAM_TREE = [
    "invoke_agent reviewer",
    "  chat scripted",
    "  chat scripted",
    "  execute_tool ls",
    "  execute_tool task",
    "    invoke_agent finder",
    "      chat scripted",
    "      chat scripted",
    "      execute_tool glob",
    "  execute_tool task",
    "    invoke_agent reader",
    "      chat scripted",
    "      chat scripted",
    "      execute_tool read_file",
]


def total(spans, key):
    return sum(span.attributes.get(key, 0) for span in spans)


def with_status(span):
    return f"{span.name}: {span.attributes['deephost.status']}"


async def test_a_turn_is_one_tree_in_each_convention(receiver, tmp_path):
    config = traced(team(), collector(receiver.url), collector(receiver.url, type="openinference"))
    result = await Fabric().run(config, base_dir=tmp_path, input="A private question")
    gen_ai, openinference = receiver.trace(result, 0), receiver.trace(result, 1)

    assert (result.status, result.warnings) == ("succeeded", [])
    assert tree(gen_ai) == tree(openinference) == TEAM_TREE
    assert len(receiver.spans) == 2 * len(TEAM_TREE)

    assert all(span.attributes["gen_ai.operation.name"] == span.name.split()[0] for span in gen_ai)
    assert {span.attributes["gen_ai.conversation.id"] for span in gen_ai} == {result.output.thread_id}
    assert total(gen_ai, "gen_ai.usage.input_tokens") == result.usage.input_tokens > 0
    assert total(gen_ai, "gen_ai.usage.output_tokens") == result.usage.output_tokens > 0
    assert [span.name for span in gen_ai if span.failed] == ["execute_tool read_file"]
    assert {span.resource["service.name"] for span in gen_ai} == {"reviewer"}

    kinds = {(span.name.split()[0], span.attributes["openinference.span.kind"]) for span in openinference}
    assert kinds == {("invoke_agent", "AGENT"), ("chat", "LLM"), ("execute_tool", "TOOL")}
    assert {span.attributes["session.id"] for span in openinference} == {result.output.thread_id}
    assert total(openinference, "llm.token_count.total") == result.usage.total_tokens

    for content in (b"A private question", b"Work for", b"absent.txt", b"Found."):
        assert content not in receiver.raw


async def test_content_is_recorded_when_asked_for(receiver, tmp_path):
    # Enough messages for OpenInference to pass the SDK's default of 128 attributes.
    listings = calls(*[("ls", {"path": f"/{number}"}) for number in range(30)])
    steps = [calls(("write_file", {"file_path": "/a.txt", "content": "hello"})), listings, "Done."]
    both = collector(receiver.url), collector(receiver.url, type="openinference")
    result = await Fabric().run(
        traced(agent(steps), *both, capture_content=True), base_dir=tmp_path, input="Go"
    )
    gen_ai, openinference = (
        {s.name: s.attributes for s in receiver.trace(result, index)} for index in (0, 1)
    )

    root, tool = gen_ai["invoke_agent reviewer"], gen_ai["execute_tool write_file"]
    assert json.loads(root["gen_ai.input.messages"])[0]["parts"] == [{"type": "text", "content": "Go"}]
    assert json.loads(root["gen_ai.output.messages"])[0]["parts"] == [{"type": "text", "content": "Done."}]
    assert json.loads(tool["gen_ai.tool.call.arguments"]) == {"file_path": "/a.txt", "content": "hello"}
    assert "/a.txt" in tool["gen_ai.tool.call.result"]
    assert json.loads(gen_ai["chat scripted"]["gen_ai.input.messages"])[-1]["role"] == "tool"

    last_call = openinference["chat scripted"]
    assert len(last_call) > 128
    assert last_call["openinference.span.kind"] == "LLM"
    assert last_call["llm.output_messages.0.message.content"] == "Done."


async def test_each_turn_is_a_trace_under_the_callers_span(receiver, tmp_path):
    async with Fabric().start_runtime(traced(agent(), collector(receiver.url)), base_dir=tmp_path) as runtime:
        with TracerProvider().get_tracer("caller").start_as_current_span("request") as span:
            inside = await runtime.invoke(input="One")
        outside = await runtime.invoke(input="Two")

    caller = span.get_span_context()
    assert inside.telemetry[0].trace_id == f"{caller.trace_id:032x}" != outside.telemetry[0].trace_id
    roots = [receiver.trace(result)[-1] for result in (inside, outside)]
    assert [root.parent_id for root in roots] == [f"{caller.span_id:016x}", ""]
    assert [root.attributes["deephost.turn"] for root in roots] == [1, 2]


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
async def test_the_standard_variables_are_enough(protocol, receiver, monkeypatch, tmp_path):
    monkeypatch.setenv(
        "OTEL_EXPORTER_OTLP_ENDPOINT", receiver.serve_grpc() if protocol == "grpc" else receiver.url
    )
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-team=reviews")
    monkeypatch.setenv("OTEL_SERVICE_NAME", "from-variable")
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")
    result = await Fabric().run(
        agent(telemetry={"providers": {"native": {}}}), base_dir=tmp_path, input="Hello"
    )

    assert tree(receiver.trace(result)) == ["invoke_agent reviewer", "  chat scripted"]
    assert receiver.spans[0].resource["service.name"] == "from-variable"
    assert receiver.headers[0]["x-team"] == "reviews"
    assert b"Hello" in receiver.raw


@pytest.mark.parametrize("transport", ["http_binary", "grpc"])
async def test_an_endpoint_gets_its_own_settings_and_no_other_key(transport, receiver, monkeypatch, tmp_path):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-key=for-another-collector")
    monkeypatch.setenv("COLLECTOR_AUTH", "Bearer collector-key")
    endpoint = collector(
        receiver.serve_grpc() if transport == "grpc" else receiver.url,
        transport=transport,
        header_env={"Authorization": "COLLECTOR_AUTH"},
        service_name="reviews",
        service_version="2",
        resource_attributes={"region": "north"},
        instrumentation_scope="agents",
    )
    await Fabric().run(traced(agent(), endpoint), base_dir=tmp_path, input="Hello")

    assert receiver.headers[0]["authorization"] == "Bearer collector-key"
    assert "x-key" not in receiver.headers[0]
    span = receiver.spans[0]
    assert (
        span.resource.items()
        >= {"service.name": "reviews", "service.version": "2", "region": "north"}.items()
    )
    assert span.scope == "agents"


async def test_waiting_for_approval_is_not_an_error(receiver, tmp_path):
    write = calls(("write_file", {"file_path": "/a.txt", "content": ""}))
    config = agent([calls(task("writer")), "Done."], {"writer": [write, "Written."]}, {"write_file": True})
    async with Fabric().start_runtime(traced(config, collector(receiver.url)), base_dir=tmp_path) as runtime:
        paused = await runtime.invoke(input="Write")
        resumed = await runtime.decide({paused.approvals[0].id: {"type": "approve"}})

    assert tree(receiver.trace(paused), with_status) == [
        "invoke_agent reviewer: awaiting_approval",
        "  chat scripted: succeeded",
        "  execute_tool task: awaiting_approval",
        "    invoke_agent writer: awaiting_approval",
        "      chat scripted: succeeded",
    ]
    assert "      execute_tool write_file: succeeded" in tree(receiver.trace(resumed), with_status)
    assert not any(span.failed for span in receiver.spans)


async def test_a_deadline_closes_every_span(receiver, tmp_path):
    slow = {"slow": [{"text": "Late.", "delay_seconds": 60}]}
    config = agent([calls(task("slow"))], slow, runtime={"timeout_seconds": 1})
    result = await Fabric().run(traced(config, collector(receiver.url)), base_dir=tmp_path, input="Go")

    assert tree(receiver.trace(result), with_status) == [
        "invoke_agent reviewer: failed",
        "  chat scripted: succeeded",
        "  execute_tool task: cancelled",
        "    invoke_agent slow: cancelled",
        "      chat scripted: cancelled",
    ]
    assert [span.attributes["error.type"] for span in receiver.spans if span.failed] == ["timeout"]


@needs_relay
async def test_forked_hosts_never_repeat_an_id(receiver, tmp_path):
    config = traced(agent(), collector(receiver.url)).enable_relay()
    results = await asyncio.gather(*(Fabric().run(config, base_dir=tmp_path, input="Hi") for _ in range(3)))

    assert len({found.trace_id for result in results for found in result.telemetry}) == 6
    assert len({span.id for span in receiver.spans}) == 6
    assert len({span.resource["service.instance.id"] for span in receiver.spans}) == 3


async def test_nothing_is_sent_with_telemetry_off(receiver, monkeypatch, tmp_path):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url)
    result = await Fabric().run(agent(), base_dir=tmp_path, input="Hello")
    assert (result.status, result.telemetry, receiver.requests) == ("succeeded", [], 0)
