"""Opt in with DEEPHOST_TEST_BASE_URL and DEEPHOST_TEST_MODEL, and DEEPHOST_TEST_API_KEY if it needs one."""

import os

import pytest


@pytest.mark.skipif("DEEPHOST_TEST_BASE_URL" not in os.environ, reason="needs DEEPHOST_TEST_BASE_URL")
@pytest.mark.timeout(600)
async def test_a_real_model_remembers_42_over_two_turns(fabric, tmp_path):
    credential = (
        {"api_key_env": "DEEPHOST_TEST_API_KEY"}
        if "DEEPHOST_TEST_API_KEY" in os.environ
        else {"auth": "none"}
    )
    role = {
        "provider": "openai-compatible",
        "base_url": os.environ["DEEPHOST_TEST_BASE_URL"],
        "model": os.environ["DEEPHOST_TEST_MODEL"],
        "temperature": 0,
        "max_tokens": 48,
        **credential,
    }
    config = {
        "models": {"default": role},
        "instructions": {"system": "You are a helpful assistant."},
        "tools": {"enabled": []},
    }
    async with fabric.start_runtime(config, base_dir=tmp_path) as runtime:
        first = await runtime.invoke(input="Remember the number 42.")
        second = await runtime.stream(input="What number did I ask you to remember?").result()
    assert (first.error, second.error, second.output.resumed) == (None, None, True)
    assert "42" in second.output.response
