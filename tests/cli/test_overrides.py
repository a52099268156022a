import os
from unittest import mock

import pytest

from deephost.frontends.cli.config.env_file import load_env_file
from deephost.frontends.cli.config.loader import load_config
from deephost.frontends.cli.errors import CommandError
from tests.support.configs import KEY


@pytest.mark.parametrize(
    ("spec", "variable", "endpoint"),
    [
        ("openai:gpt-5-mini", "OPENAI_API_KEY", None),
        ("anthropic:claude", "ANTHROPIC_API_KEY", None),
        ("nvidia:nvidia/nemotron", "NVIDIA_API_KEY", "https://integrate.api.nvidia.com/v1"),
        ("b3os:b3os/qwen", "B3OS_API_KEY", "https://beta-api.b3os.org/v1/infer"),
        ("ollama:qwen3:8b", None, None),
    ],
)
def test_another_provider_gets_its_own_key_and_endpoint(agent, tmp_path, spec, variable, endpoint):
    chosen = load_config(tmp_path / agent(), model=spec).models["default"]
    assert (f"{chosen.provider}:{chosen.model}", chosen.key_variable, chosen.endpoint) == (
        spec,
        variable,
        endpoint,
    )


def test_model_may_name_a_role(agent, config, tmp_path):
    models = {**config["models"], "cheap": {"provider": "ollama", "model": "tiny", "auth": "none"}}
    assert load_config(tmp_path / agent(models=models), model="cheap").models["default"].model == "tiny"


def test_a_self_hosted_server_needs_a_role(agent, tmp_path):
    file = tmp_path / agent(models={"default": {"provider": "openai", "model": "gpt"}})
    with pytest.raises(CommandError, match=r"base_url.*add a role"):
        load_config(file, model="openai-compatible:mine")


def test_the_same_provider_keeps_its_endpoint(cli, agent, model, monkeypatch, tmp_path):
    monkeypatch.delenv("TEST_MODEL_KEY")
    without = cli("run", agent(), "-i", "go")
    assert without.code == 2 and "TEST_MODEL_KEY" in without.err
    (tmp_path / "keys").write_text(f"TEST_MODEL_KEY={KEY}\n")
    assert (
        cli("run", agent(), "-i", "go", "--model", "openai-compatible:other", "--env-file", "keys").code == 0
    )
    assert model.requests[0].body["model"] == "other"
    assert model.requests[0].headers["authorization"] == f"Bearer {KEY}"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_an_env_file_loads_however_it_was_saved(tmp_path, encoding, newline):
    text = 'FIRST=é\n# note\n\nexport QUOTED = "a b" # note\nALREADY=new\n'
    (tmp_path / "keys").write_text(text, encoding, newline=newline)
    with mock.patch.dict(os.environ, ALREADY="old"):
        load_env_file(tmp_path / "keys")
        assert [os.environ[name] for name in ("FIRST", "QUOTED", "ALREADY")] == ["é", "a b", "old"]


@pytest.mark.parametrize(
    "line", [KEY, f"NAME: {KEY}", f'NAME="{KEY}', f"NAME=“{KEY}”", f"$env:NAME={KEY}", f"NAME={KEY}\0"]
)
def test_a_bad_line_is_named_but_not_quoted(tmp_path, line):
    (tmp_path / "keys").write_text(f"GOOD_LINE=1\n\n{line}\n")
    with pytest.raises(CommandError, match="line 3") as caught:
        load_env_file(tmp_path / "keys")
    assert KEY not in str(caught.value) and "GOOD_LINE" not in os.environ
