"""A model that caches only what is marked gets its marks, behind a gateway too."""

import pytest

from deephost_config.providers import PROVIDERS, request_format_for
from tests.support.endpoints import aim
from tests.support.model_server import Reply, call

CLAUDE = "anthropic/claude-sonnet-4.6"


def marked_roles(request):
    return [message["role"] for message in request.body["messages"] if "cache_control" in str(message)]


@pytest.mark.parametrize(
    ("url", "name", "wanted"),
    [
        ("https://openrouter.ai/api/v1", CLAUDE, True),
        ("http://localhost:4000", "team-sonnet", True),
        ("https://openrouter.ai/api/v1", "qwen/qwen3-coder-plus", True),
        ("http://localhost:8000/v1", "qwen/qwen3-32b", False),
        ("https://openrouter.ai/api/v1", "openai/gpt-5.6", False),
    ],
)
def test_which_models_need_cache_markers(url, name, wanted):
    assert request_format_for(PROVIDERS["openai-compatible"], url, name, "chat").cache_marks == wanted


async def test_cache_markers_move_with_the_conversation(fabric, config, model):
    aim(config, model, "openrouter", model=CLAUDE, price={"input": 1e6, "output": 0, "cache_write": 2e6})
    config["instructions"] = {"system": "Be brief."}
    model.will(call("ls", path="/"), call("glob", pattern="*"))
    model.will(Reply("Done.", usage={"cache_creation_input_tokens": 4}))
    async with fabric.start_runtime(config) as runtime:
        result = await runtime.invoke(input="go")
        await runtime.compact()
    assert list(map(marked_roles, model.requests)) == [
        ["system", "user"],
        ["system", "user", "tool"],
        ["system", "tool", "tool"],
        [],
    ]
    assert (model.refusals, result.usage.cost_usd) == ([], 34)
    assert "cache_control" not in str(result.output.messages)


async def test_the_responses_api_gets_one_cache_marker(fabric, config, model):
    aim(config, model, "openrouter", model=CLAUDE, api="responses")
    await fabric.run(config, input="go")
    assert [request.body["cache_control"] for request in model.requests] == [{"type": "ephemeral"}]


@pytest.mark.parametrize("forbidden", [[], ["cache_control"]], ids=["by name", "without a reason"])
async def test_a_gateway_that_refuses_cache_markers_gets_no_more(fabric, config, model, forbidden):
    aim(config, model, "openrouter" if forbidden else "chat", model=CLAUDE)
    model.forbidden = forbidden
    async with fabric.start_runtime(config) as runtime:
        assert (await runtime.invoke(input="one")).output.response == "echo: one"
        refused = len(model.refusals)
        assert (await runtime.invoke(input="two")).output.response == "echo: two"
    assert 0 < refused == len(model.refusals)
