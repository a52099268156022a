"""What each endpoint is sent, against servers that refuse what the real ones refuse."""

import json

import pytest

from deephost import FabricConfigError, ModelConfig
from deephost_config.providers import provider_named, request_format_for
from tests.support.configs import deepagents, stdio_server
from tests.support.content_server import PDF, PNG, encoded
from tests.support.endpoints import aim, resumed_turn
from tests.support.model_server import ModelServer, Reply, call

SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
THINKS_AND_CALLS = Reply(reasoning="Let me look.", calls=[call("ls", path="/")])


def sent(request):
    return json.dumps(request.body)


@pytest.mark.parametrize(
    ("endpoint", "opaque"),
    [
        ("deepseek", '"reasoning_content": "Let me look."'),
        ("openrouter", '"reasoning_details"'),
        ("gemini", '"thought_signature"'),
        ("responses", '"encrypted_content"'),
        ("newest_claude", '"signature"'),
    ],
)
async def test_opaque_data_goes_back_to_its_endpoint_and_to_no_other(fabric, config, model, endpoint, opaque):
    aim(config, model, endpoint)
    model.will(THINKS_AND_CALLS, "one", THINKS_AND_CALLS, "two")
    async with fabric.start_runtime(config) as runtime:
        results = [await runtime.invoke(input="a"), await runtime.stream(input="b").result()]
    assert [(result.output.response, result.warnings) for result in results] == [("one", []), ("two", [])]
    assert [sent(request).count(opaque) for request in model.requests] == [0, 1, 1, 2]
    with ModelServer() as other:
        aim(config, other, endpoint)
        other.quirks = set()
        assert (await resumed_turn(fabric, config, results[0].runtime_id, "c")).error is None
    assert (model.refusals, other.refusals) == ([], [])
    assert opaque not in sent(other.requests[0])


async def test_openai_itself_is_called_through_responses_and_results_keep_their_shape(fabric, config, model):
    role = {"provider": "openai", "model": "gpt-5.4", "settings": {"reasoning_effort": "high"}}
    env = {"OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "the-openai-key"}
    results = []
    for fields in ({}, {"api": "chat"}):
        model.will(THINKS_AND_CALLS, "done")
        results.append(await fabric.run({**config, "models": {"a": {**role, **fields}}}, input="go", env=env))
    assert ["input" in request.body for request in model.requests] == [True, True, False, False]
    assert (model.requests[0].body["store"], model.requests[0].body["reasoning"]) == (
        False,
        {"effort": "high"},
    )
    through_responses, through_chat = (
        [
            (m["role"], m["content"], m.get("reasoning"), len(m.get("tool_calls", ())))
            for m in result.output.messages
        ]
        for result in results
    )
    assert through_responses == through_chat
    assert results[0].usage.total_tokens == 30


def test_api_is_for_providers_of_the_openai_kind():
    with pytest.raises(FabricConfigError, match="api: applies only to the providers openai"):
        ModelConfig.from_mapping({"provider": "ollama", "model": "m", "auth": "none", "api": "chat"})


@pytest.mark.parametrize("endpoint", ["mistral", "responses", "claude"])
async def test_nothing_empty_is_sent_and_no_needless_field(fabric, config, model, endpoint):
    aim(config, model, endpoint)
    model.will(Reply(" ", reasoning="Hm."), call("no such.tool"), "fine")
    async with fabric.start_runtime(config) as runtime:
        await runtime.invoke(input="a")
        assert (await runtime.invoke(input="b")).output.response == "fine"
    assert model.refusals == []
    assert "assistant" not in {message["role"] for message in model.requests[1].messages}


@pytest.mark.parametrize(("endpoint", "role"), [("chat", "user"), ("responses", "tool"), ("claude", "tool")])
async def test_media_goes_where_the_api_can_see_it(fabric, config, model, workspace, endpoint, role):
    aim(config, model, endpoint)
    files = {"a.png": PNG, "b.pdf": PDF, "c.heic": b"\0\xff"}
    for name, data in files.items():
        (workspace / name).write_bytes(data)
    model.will([call("read_file", file_path=f"/{name}") for name in files], "seen")
    async with fabric.start_runtime(config) as runtime:
        result, later = await runtime.invoke(input="Look."), await runtime.invoke(input="Thanks.")
    assert (result.output.response, model.refusals, later.warnings) == ("seen", [], [])
    for data in (PNG, PDF):
        assert [m["role"] for m in model.requests[1].messages if encoded(data) in json.dumps(m)] == [role]
    assert "Not shown, as this model cannot take it: /c.heic" in sent(model.requests[1])
    (warning,) = result.warnings
    assert "cannot take /c.heic (image/heic)" in warning


@pytest.mark.parametrize(("endpoint", "refusals"), [("newest_claude", 0), ("deepseek", 1)])
async def test_a_typed_answer_is_asked_for_without_force_and_checked(
    fabric, config, model, endpoint, refusals
):
    aim(config, model, endpoint)
    config["harness"] = deepagents(response_format=SCHEMA)
    model.will("It is four.", call("final_answer", n=4))
    result = await fabric.run(config, input="2 + 2?")
    assert (json.loads(result.output.response), len(model.refusals)) == ({"n": 4}, refusals)
    assert "calling the tool final_answer" in model.requests[-1].system


async def test_claude_fits_a_window_that_its_longest_reply_would_fill(fabric, config, model):
    aim(config, model, "claude", context_window=128_000)
    async with fabric.start_runtime(config) as runtime:
        assert (await runtime.invoke(input="hi")).error is None
        model.otherwise = "Noted."
        calls = [(await runtime.invoke(input="word " * 16_800)).usage.model_calls for _ in range(6)]
    # Each input is 21,000 tokens. With the tools, five of them are just short of 85%.
    assert calls[:4] == [1] * 4
    assert max(calls) == 2
    assert model.requests[0].body["max_tokens"] == 12_800


async def test_more_tools_than_an_endpoint_takes_are_warned_of(fabric, config, model):
    names = " ".join(f"tool_{number}" for number in range(135))
    config["mcp"] = {"servers": {"many": stdio_server(env={"EXTRA_TOOLS": names})}}
    result = await fabric.run(config, input="go")
    assert any("offered 146 tools" in warning and "at most 128" in warning for warning in result.warnings)
    config["tools"] = {"blocked": ["tool_12*"]}
    checks = {check.name: check for check in (await fabric.doctor(config, live=True)).checks}
    assert "offered 135 tools" in checks["models.default.tools"].message


@pytest.mark.parametrize(
    ("url", "name", "field", "value"),
    [
        (None, "gpt-4o", "max_tokens_field", "max_completion_tokens"),
        ("https://api.mistral.ai/v1", "any", "max_tokens_field", "max_tokens"),
        ("http://localhost/v1", "mistralai/Devstral-Small", "strict_order", True),
        ("https://api.deepseek.com", "any", "reply_needs", {"reasoning_content": " "}),
        ("https://openrouter.ai/api/v1", "anthropic/claude-opus-5.5", "forced_choice", False),
        ("https://openrouter.ai/api/v1", "anthropic/claude-haiku-4.5", "forced_choice", True),
    ],
)
def test_a_known_endpoint_gets_its_form_without_a_refusal(url, name, field, value):
    assert getattr(request_format_for(provider_named("openai"), url, name, "chat"), field) == value
