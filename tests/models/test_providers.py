"""Each provider's real client, against a server on loopback."""

import json

import pytest

from deephost import FabricError
from tests.support.configs import KEY, deepagents, subagent
from tests.support.model_server import call
from tests.support.provider_servers import ARGUMENTS, Anthropic, Ollama, ProviderServer

DIALECTS = {"anthropic": Anthropic, "ollama": Ollama}


@pytest.mark.parametrize("provider", DIALECTS)
async def test_a_langchain_provider_sends_its_key_and_calls_a_tool(
    fabric, config, workspace, monkeypatch, provider
):
    with ProviderServer(DIALECTS[provider]) as server:
        config["models"]["default"].update(
            provider=provider, base_url=server.origin, context_window=50_000, max_tokens=99
        )
        result = await fabric.run(config, input="go")
        assert (result.error, result.output.response, result.usage.total_tokens) == (None, "written", 30)
        assert (workspace / "proof.txt").read_text() == "called"
        if provider == "ollama":
            assert server.bodies[0]["options"] == {"num_ctx": 50_000, "num_predict": 99}

        # With no key of its own, a role does not borrow the provider's usual variable.
        monkeypatch.setenv(f"{provider.upper()}_API_KEY", KEY)
        config["models"]["default"].update(auth="none", api_key_env=None)
        assert (await fabric.run(config, input="go")).error.code == "model_auth"
    assert (await fabric.run(config, input="go")).error.code == "model_unavailable"


@pytest.mark.parametrize(("settings", "window"), [({}, 32_768), ({"num_ctx": 20_000}, 20_000)])
async def test_ollama_is_sent_the_window_that_summaries_go_by(fabric, config, settings, window):
    with ProviderServer(Ollama) as server:
        role = config["models"]["default"]
        role.pop("context_window", None)
        role.update(provider="ollama", base_url=server.origin, settings=settings)
        await fabric.run(config, input="go")
        assert server.bodies[0]["options"]["num_ctx"] == window
    messages = [check.message for check in (await fabric.doctor(config)).checks]
    assert f"The context window is {window:,} tokens." in messages


@pytest.mark.parametrize("provider", ["openai", "nvidia", "b3os"])
async def test_an_openai_style_provider_sends_its_key_and_calls_a_tool(
    fabric, config, model, workspace, provider
):
    config["models"]["default"].update(
        provider=provider, model="openai/m", temperature=0, settings={"seed": 7}
    )
    model.will(call("write_file", **ARGUMENTS))
    await fabric.run(config, input="go")
    body = model.requests[0].body
    assert model.requests[0].headers["authorization"] == f"Bearer {KEY}"
    assert (body["model"], body["temperature"], body["seed"]) == (
        "m" if provider == "openai" else "openai/m",
        0,
        7,
    )
    assert (workspace / "proof.txt").read_text() == "called"


async def test_only_openai_uses_the_openai_key_by_default(fabric, config, model, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "the-openai-key")
    role = config["models"]["default"]
    del role["api_key_env"]
    with pytest.raises(FabricError, match="api_key_env: is required"):
        await fabric.run(config, input="go")
    await fabric.run({**config, "models": {"a": {**role, "auth": "none"}}}, input="go")
    await fabric.run({**config, "models": {"a": {**role, "provider": "openai"}}}, input="go")
    assert [request.headers.get("authorization") for request in model.requests] == [
        None,
        "Bearer the-openai-key",
    ]


@pytest.mark.parametrize(
    ("provider", "code", "expected"),
    [
        ("groq", "dependency_missing", "pip install langchain-groq"),
        ("zzz", "config_invalid", "Unsupported provider"),
    ],
)
async def test_a_provider_that_is_not_there_is_named(fabric, config, provider, code, expected):
    config["models"]["default"]["provider"] = provider
    with pytest.raises(FabricError, match=expected) as caught:
        await fabric.start_runtime(config)
    assert caught.value.code == code


async def test_doctor_knows_a_window_from_langchain_and_a_built_in_profile(fabric, config):
    config["models"]["default"].update(provider="anthropic", model="claude-haiku-4-5")
    checks = {check.name: check.message for check in (await fabric.doctor(config)).checks}
    assert "200,000" in checks["models.default.context_window"]
    assert "'anthropic:claude-haiku-4-5' applies" in checks["models.default.profile"]


async def test_the_scripted_model_replays_its_script_and_says_when_it_ends(fabric, config):
    task = {"name": "task", "args": {"description": "{input}!", "subagent_type": "helper"}}
    script = {"steps": [{"tool_calls": [task]}, "Got {tool_result}"], "subagents": {"helper": ["<{input}>"]}}
    config["models"] = {"a": {"provider": "scripted", "model": "demo", "settings": {"script": script}}}
    async with fabric.start_runtime(
        {**config, "harness": deepagents(subagents=[subagent("helper")])}
    ) as runtime:
        first, second = await runtime.stream(input="hi").result(), await runtime.invoke(input="more")
    assert (first.output.response, first.output.model) == ("Got <hi!>", "scripted:demo")
    assert "all are used" in second.error.message


async def test_a_key_may_be_given_in_the_configs_environment_as_in_nemo_fabric(
    fabric, config, model, monkeypatch
):
    monkeypatch.delenv("TEST_MODEL_KEY")
    config["environment"].update(env={"TEST_MODEL_KEY": KEY}, env_names=["TEST_MODEL_KEY"])
    result = await fabric.run(config, input="go")
    assert model.requests[0].headers["authorization"] == f"Bearer {KEY}"
    assert KEY not in json.dumps(dict(result.output))
