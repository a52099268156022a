"""What NeMo Relay writes and sends from a real host."""

import json
import uuid
from pathlib import Path

import pytest
from opentelemetry.sdk.trace import TracerProvider

from deephost import Fabric, FabricConfigError, RunRequest
from examples.code_review_agent import BASE_DIR, deepagents_config, with_relay_openinference, with_relay_otel
from tests.telemetry.configs import agent, calls, collector, needs_relay, opentelemetry, task, team
from tests.telemetry.receiver import tree
from tests.telemetry.records import events, files, scopes, trajectories

pytestmark = needs_relay


async def test_a_run_writes_atof_and_atif(tmp_path):
    result = await Fabric().run(agent().enable_relay(project="reviews"), base_dir=tmp_path, input="Hello")

    assert (result.status, result.warnings) == ("succeeded", [])
    assert tree(scopes(result)) == ["agent deepagents-request", "  agent main", "    llm scripted"]
    first = events(result)[0]
    assert (first["data"], first["metadata"]["project"]) == ("Hello", "reviews")
    assert first["metadata"]["nemo_fabric_request_id"] == result.request_id

    [trajectory] = trajectories(result)
    [main] = trajectory["subagent_trajectories"]
    assert trajectory["agent"]["model_name"] == "demo"
    assert [(step["source"], step["message"]) for step in main["steps"]] == [
        ("user", "Hello"),
        ("agent", "Done."),
    ]
    assert main["final_metrics"]["total_prompt_tokens"] == result.usage.input_tokens > 0

    manifest = {artifact.name: artifact.path for artifact in result.artifacts.artifacts}
    assert [manifest["relay_atof"], manifest["relay_atif"]] == files(result, "atof") + files(result, "atif")
    assert manifest["relay_atof"].is_relative_to(tmp_path / ".deephost" / result.runtime_id)
    assert json.loads(manifest["relay_config"].read_text())["components"][0]["kind"] == "observability"


async def test_later_turns_and_hosts_erase_nothing(tmp_path):
    sink = {"type": "file", "filename": "all.jsonl", "mode": "overwrite"}
    recording = {"atof": {"enabled": True, "sinks": [sink]}, "atif": {"enabled": True}}
    config = agent().enable_relay(output_dir="records", observability=recording)
    session = str(uuid.uuid4())
    async with Fabric().start_runtime(config, base_dir=tmp_path) as runtime:
        for text in ("One", "Two"):
            await runtime.invoke(request=RunRequest(input=text, relay_session_root=session))
    async with Fabric().start_runtime(config, base_dir=tmp_path, resume=runtime.runtime_id) as resumed:
        result = await resumed.invoke(input="Three")

    assert files(result, "atof") == [tmp_path / "records" / runtime.runtime_id / "all.jsonl"]
    requests = [event["data"] for event in events(result) if event["name"] == "deepagents-request"]
    assert requests == ["One", "Done.", "Two", "Done.", "Three", "Done."]
    assert [found["session_id"] == session for found in trajectories(result)] == [True, True, False]


async def test_parallel_subagents_keep_their_own_calls(tmp_path):
    result = await Fabric().run(team().enable_relay(), base_dir=tmp_path, input="Go")

    assert tree(scopes(result)) == [
        "agent deepagents-request",
        "  agent main",
        "    llm scripted",
        "    llm scripted",
        "    tool ls",
        "    tool task",
        "      function delegation",
        "        agent finder",
        "          llm scripted",
        "          llm scripted",
        "          tool glob",
        "    tool task",
        "      function delegation",
        "        agent reader",
        "          llm scripted",
        "          llm scripted",
        "          tool read_file",
    ]
    [trajectory] = trajectories(result)
    helpers = trajectory["subagent_trajectories"][0]["subagent_trajectories"]
    exchanges = {(helper["steps"][0]["message"], helper["steps"][-1]["message"]) for helper in helpers}
    assert exchanges == {("Work for reader", "Read."), ("Work for finder", "Found.")}


async def test_approval_and_cancel_leave_no_scope_open(tmp_path):
    steps = [
        calls(("write_file", {"file_path": "/a.txt", "content": ""})),
        {"text": "Late.", "delay_seconds": 60},
    ]
    config = agent([calls(task("writer"))], {"writer": steps}, {"write_file": True}).enable_relay()
    async with Fabric().start_runtime(config, base_dir=tmp_path) as runtime:
        paused = await runtime.invoke(input="Write")
        stream = runtime.stream(decisions={paused.approvals[0].id: {"type": "approve"}})
        async for event in stream:
            if event.type == "tool_end":
                await runtime.cancel()
        cancelled = await stream.result()

    assert (paused.warnings, cancelled.warnings) == ([], [])
    turns = [scope for scope in scopes(cancelled) if scope.name == "agent deepagents-request"]
    assert [turn.end["metadata"]["deephost_status"] for turn in turns] == ["awaiting_approval", "cancelled"]
    assert all(scope.end for scope in scopes(cancelled))


async def test_a_budget_spent_in_a_subagent_keeps_its_code(tmp_path):
    config = agent([calls(task("helper")), "Done."], {"helper": ["Helped."]}, runtime={"max_turns": 1})
    result = await Fabric().run(config.enable_relay(), base_dir=tmp_path, input="Go")
    assert result.error.code == "max_turns_reached"
    assert scopes(result)[0].end["metadata"]["error.type"] == "max_turns_reached"


async def test_relay_continues_the_callers_trace(receiver, tmp_path):
    config = agent().enable_relay(observability=opentelemetry(collector(receiver.url, type="full")))
    with TracerProvider().get_tracer("caller").start_as_current_span("request") as span:
        result = await Fabric().run(config, base_dir=tmp_path, input="Hello")

    caller = span.get_span_context()
    [root] = [found for found in receiver.trace(result) if found.name == "deepagents-request"]
    assert (root.trace_id, root.parent_id) == (f"{caller.trace_id:032x}", f"{caller.span_id:016x}")


async def test_events_and_trajectories_can_go_to_a_server(receiver, tmp_path):
    atof = {"enabled": True, "sinks": [{"type": "stream", "url": f"{receiver.url}/events"}]}
    atif = {"enabled": True, "storage": [{"type": "http", "endpoint": f"{receiver.url}/trajectories"}]}
    config = agent().enable_relay(observability={"atof": atof, "atif": atif})
    result = await Fabric().run(config, base_dir=tmp_path, input="Hello")

    assert (result.warnings, result.output["relay_artifacts"]) == ([], [])
    assert set(receiver.paths) == {"/events", "/trajectories"}


async def test_a_users_own_plugins_file_is_not_read(monkeypatch, tmp_path):
    (tmp_path / "nemo-relay").mkdir()
    (tmp_path / "nemo-relay" / "plugins.toml").write_text("not TOML")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    result = await Fabric().run(agent().enable_relay(), base_dir=tmp_path, input="Hello")
    assert (result.warnings, len(trajectories(result))) == ([], 1)


async def test_relay_checks_other_components_by_the_policy(tmp_path):
    config = agent().enable_relay(components=[{"kind": "unheard_of"}])
    result = await Fabric().run(config, base_dir=tmp_path, input="Hello")
    assert (["unheard_of" in warning for warning in result.warnings], len(trajectories(result))) == (
        [True],
        1,
    )
    with pytest.raises(FabricConfigError, match="unheard_of"):
        await Fabric().start_runtime(
            config.enable_relay(policy={"unknown_component": "error"}), base_dir=tmp_path
        )


@pytest.mark.parametrize(
    ("variant", "tokens"),
    [(with_relay_otel, "gen_ai.usage.input_tokens"), (with_relay_openinference, "llm.token_count.prompt")],
)
async def test_the_code_review_example(variant, tokens, receiver, tmp_path):
    plain = deepagents_config()
    plain.runtime.artifacts = tmp_path
    result = await Fabric().run(
        variant(plain, f"{receiver.url}/v1/traces"), base_dir=BASE_DIR, input="Review."
    )

    assert (result.status, plain.relay) == ("succeeded", None)
    assert (
        sum(span.attributes.get(tokens, 0) for span in receiver.trace(result))
        == result.usage.input_tokens
        > 0
    )
    assert all(Path(artifact["path"]).stat().st_size for artifact in result.output["relay_artifacts"])


async def test_a_guardrail_that_cannot_load_stops_the_start(tmp_path):
    rails = {"mode": "local", "config_path": str(tmp_path / "absent"), "codec": "openai_chat"}
    config = agent().enable_relay(components=[{"kind": "nemo_guardrails", "config": rails}])
    with pytest.raises(FabricConfigError, match="would not apply"):
        await Fabric().start_runtime(config, base_dir=tmp_path)
