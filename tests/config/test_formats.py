"""Configs in YAML or in JSON with comments, and files of variables."""

import json

import pytest

from deephost import Fabric, FabricConfig, FabricConfigError
from deephost_config.envfile import parse_env_file

MODEL = "models: {default: {provider: scripted, model: none, settings: {script: [Hello.]}}}\n"
BOMB = "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))
MERGE_BOMB = "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(40))


def load(folder, text, name="agent.yaml"):
    (folder / name).write_text(text)
    return FabricConfig.from_file(folder / name)


def test_yaml_and_commented_json_give_the_same_config(tmp_path):
    in_yaml = """
# Two roles.
models:
  default: &usual {provider: openai, model: big, temperature: 0.50}
  small:
    model: small
    <<: *usual
instructions:
  system: |
    Be brief. // Really,]
"""
    in_json = """{ // Two roles.
      "models": {
        "default": {"provider": "openai", "model": "big", "temperature": 0.5}, /* and */
        "small": {"provider": "openai", "model": "small", "temperature": 0.5,},
      },
      "instructions": {"system": "Be brief. // Really,]\\n"},
    }"""
    config = load(tmp_path, in_yaml).to_mapping()
    assert config == load(tmp_path, in_json, "agent.json").to_mapping()
    assert config["models"]["small"]["model"] == "small"
    assert "Be brief. // Really,]" in json.dumps(config["instructions"])


def test_yaml_changes_no_value_by_guessing(tmp_path):
    words = ["no", "on", "NO", "2026-01-02", "12:30", "010", "0x1F", "1_000", "1.10", "1e3", "8080", "true"]
    text = f"""{MODEL}
mcp: {{servers: {{on: {{command: x, args: [{", ".join(words)}], optional: yes}}}}}}
environment:
  env: {{VERSION: 3.10, DEBUG: true}}
  metadata: {{day: 2026-01-02, share: 0.50, count: 3, none: ~, quoted: "3"}}
"""
    load(tmp_path, text)
    config = Fabric().plan(tmp_path / "agent.yaml").config
    assert (config.mcp.servers["on"].args, config.mcp.servers["on"].optional) == (words, True)
    assert config.environment.env == {"VERSION": "3.10", "DEBUG": "true"}
    metadata = {"day": "2026-01-02", "share": 0.5, "count": 3, "none": None, "quoted": "3"}
    assert config.environment.metadata == metadata


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (MODEL + MODEL, "line 2, column 1: duplicate key 'models'"),
        ("a:\n\tb: 1", "line 2, column 1: a tab"),
        ("a: hunter2: b", "line 1, column 11: mapping values are not allowed"),
        ("a: 'hunter2\nb: 1", "from line 1"),
        ("a: !include hunter2", "tags are not supported"),
        ("a: {{ hunter2 }}", "quote a value that starts with {"),
        ("a: “hunter2”", "curly quotes"),
        ("a: 1\n---\nb: 2", "a single document"),
        ("a:\n  b:\u00a01", "line 2, column 3: an invisible character"),
        ("a: \x1b", "U\\+001B"),
        ("```yaml\na: 1\n```", "a Markdown code fence"),
        ("# nothing", "it is empty"),
        ("a: &a [*a]", "64 levels"),
        ("[" * 3000, "64 levels"),
        (BOMB, "100,000 values"),
        (MERGE_BOMB, "100,000 values"),
    ],
    ids=lambda text: text[:20],
)
def test_bad_yaml_is_explained_but_not_quoted(tmp_path, text, cause):
    with pytest.raises(FabricConfigError, match=cause) as caught:
        load(tmp_path, text)
    assert "hunter2" not in str(caught.value)


def test_an_env_files_values_lose_nothing():
    text = "A='k3y${x}01'\nB=k3y${x}01\nC='${HOST}'\nD=pa$$word$HOST\nE=${HOST}/v1\nF=\"${E}/chat\"\n"
    assert parse_env_file(text, {"HOST": "there"}) == {
        "A": "k3y${x}01",
        "B": "k3y${x}01",
        "C": "${HOST}",
        "D": "pa$$word$HOST",
        "E": "there/v1",
        "F": "there/v1/chat",
    }


@pytest.mark.parametrize(
    ("name", "entry", "seconds"),
    [
        ("cline_mcp_settings.json", {"timeout": 1000}, 1000),
        ("cline_mcp_settings.json", {"timeout": 3000}, 3000),
        (".roo/mcp.json", {"timeout": 2000}, 2000),
        (".gemini/settings.json", {"timeout": 1500}, 1.5),
        (".mcp.json", {"timeout": 3000}, 3),
        ("copied.json", {"timeout": 3000, "autoApprove": []}, 3000),
    ],
)
def test_the_kind_of_file_decides_a_timeouts_unit(fabric, config, tmp_path, name, entry, seconds):
    file = tmp_path / name
    file.parent.mkdir(exist_ok=True)
    file.write_text(json.dumps({"mcpServers": {"one": {"command": "x", **entry}}}))
    config["mcp"] = {"files": [str(file)]}
    assert fabric.plan(config).config.mcp.servers["one"].timeout_seconds == seconds
