import json

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from deephost import FabricConfig, FabricConfigError, ModelConfig, ToolsConfig
from deephost_config.schema import config_schema
from examples.code_review_agent import BASE_DIR, PROVIDERS
from tests.support.configs import deepagents, subagent

MODELS = {"default": {"provider": "openai", "model": "gpt"}}


def faults(**sections):
    with pytest.raises(FabricConfigError) as caught:
        FabricConfig.from_mapping({"models": MODELS, **sections})
    assert caught.value.code == "config_invalid"
    return str(caught.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_a_file_loads_however_it_was_saved(tmp_path, encoding):
    text = json.dumps(
        {"$schema": "x", "models": MODELS, "metadata": {"name": "Zoë"}}, indent=2, ensure_ascii=False
    )
    (tmp_path / "a.json").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    config = FabricConfig.from_file(tmp_path / "a.json")
    assert (config.metadata.name, config.folder) == ("Zoë", tmp_path)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{\n  # why\n  "a": 1}', "line 2, column 3: a comment in JSON starts with //"),
        ("models:\n  default: {}", "end the file's name in .yaml"),
        ('{/* a\nb */ "a": 1,,}', "line 2, column 14: expecting property name"),
        ("{\n“a”: 1}", "line 2, column 1: curly quotes"),
        ('{"a": "b”\n}', "replace curly quotes"),
        ("{'a': 1}", "single quotes"),
        ('{"a": True}', "a Python constant"),
        ('{"a": "C:\\work"}', "a lone backslash"),
        ('{"a":\u00a01}', "U+00A0"),
        ('{"a": 1', "ends too early"),
        ("", "it is empty"),
        ("```json\n{}\n```", "a Markdown code fence"),
        ("[]", "must be a mapping"),
        ('{"models": {"a": {"model": "x", "model": "y"}}}', "models.a.model: duplicate key"),
        ("[" * 5000 + "]" * 5000, "64 levels"),
        ('{"a": ' * 65 + "1" + "}" * 65, "64 levels"),
        ('{"a": "' + "x" * 2**20 + '"}', "1 MiB"),
    ],
    ids=lambda text: text[:20],
)
def test_bad_json_is_explained(tmp_path, text, expected):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(FabricConfigError) as caught:
        FabricConfig.from_file(tmp_path / "a.json")
    assert expected in str(caught.value)


def test_all_faults_come_in_one_message():
    message = faults(
        models={"default": {"provider": "nvidia", "model": "m", "temprature": 1}},
        enviroment={},
        runtime={"max_turns": True},
        mcp={"servers": {"a": "npx", "b": {"url": " "}, "c": {"transport": "pigeon", "url": "x"}}},
    )
    for expected in [
        "models.default.temprature: unknown key; did you mean 'temperature'?",
        "models.default.base_url: is required",
        "models.default.api_key_env: is required",
        "enviroment: unknown key; did you mean 'environment'?",
        "runtime.max_turns: must be a number",
        "mcp.servers.a: must be a mapping",
        "mcp.servers.b.url: is empty",
        "mcp.servers.c.transport: unknown transport 'pigeon'",
    ]:
        assert expected in message


@pytest.mark.parametrize(
    "key", ["model", "tools", "backend", "skills", "system_prompt", "middleware", "checkpointer"]
)
def test_arguments_that_the_host_owns_are_refused_by_name(key):
    assert f"deepagents.{key}: is set by the host" in faults(harness=deepagents(**{key: []}))


@pytest.mark.parametrize(
    ("sections", "expected"),
    [
        ({"workflow": {}}, "workflow: workflows are not supported"),
        ({"harness": {"adapter_id": "nvidia.fabric.hermes"}}, "not 'nvidia.fabric.hermes'"),
        ({"harness": deepagents(debug=True)}, "deepagents.debug: unknown key"),
        ({"harness": deepagents(subagents=[subagent("a", runnable=1)])}, "precompiled"),
        ({"harness": deepagents(subagents=[subagent("a", model="fast")])}, "'fast' is no role"),
        ({"harness": deepagents(subagents=[subagent("a"), subagent("a")])}, "2 are named 'a'"),
        ({"harness": deepagents(response_format={"type": "thing"})}, "is not a JSON Schema"),
        ({"tools": {"definitions": {"a": {}}}}, "tools.definitions: are not supported"),
        ({"instructions": {"system": {"content": "x", "mode": "append"}}}, "not 'append'"),
        ({"models": {"a": MODELS["default"], "b": MODELS["default"]}}, "they are a, b"),
        ({"models": {"a": {"provider": "ｏｐｅｎａｉ", "model": "m"}}}, "did you mean 'openai'"),
        ({"instructions": {"system": "a\ud800"}}, "half a character"),
        ({"instructions": "Be brief."}, "with keys such as system"),
        ({"interrupt_on": {}}, "did you mean harness.settings.deepagents.interrupt_on"),
        ({"harness": deepagents(response_format={"$schema": 5})}, "is not a JSON Schema"),
        (
            {"harness": deepagents(response_format={"properties": {"a": {"$ref": "#/gone"}}})},
            "$ref to '#/gone'",
        ),
        ({"metadata": {"name": ""}}, "metadata.name: must not be empty"),
        ({"models": {"a": {"provider": "antropic", "model": "m"}}}, "did you mean 'anthropic'"),
        (
            {
                "tools": {"blocked": ["ls"]},
                "harness": deepagents(
                    subagents=[{"name": "far", "description": "d", "graph_id": "g", "url": "u"}]
                ),
            },
            "remote subagent 'far' cannot be held",
        ),
    ],
)
def test_what_cannot_be_honoured_is_refused(sections, expected):
    assert expected in faults(**sections)


@pytest.mark.parametrize(
    "place", [{"api_key": "sk-SECRET"}, {"api_key_env": "sk-SECRET"}, {"settings": {"api_key": "sk-SECRET"}}]
)
def test_a_key_in_the_config_is_refused_and_not_echoed(place):
    message = faults(models={"default": {**MODELS["default"], **place}})
    assert "variable" in message
    assert "SECRET" not in message


def test_a_schema_that_passed_is_checked_again_once_it_is_edited(fabric):
    config = FabricConfig.from_mapping(
        {"models": MODELS, "harness": deepagents(response_format={"required": ["a"]})}
    )
    fabric.plan(config)
    config.harness.settings["deepagents"]["response_format"]["required"].append(1)
    with pytest.raises(FabricConfigError, match="is not a JSON Schema"):
        fabric.plan(config)


def test_a_mapping_that_holds_itself_is_refused():
    loop = {}
    loop["again"] = loop
    assert "64 levels" in faults(metadata=loop)


def test_an_editors_mcp_entry_is_understood():
    servers = {
        "a": {"command": "npx", "args": ["x"]},
        "b": {"type": "http", "url": "http://h/", "headers": {"A": "b"}},
    }
    loaded = FabricConfig.from_mapping({"models": MODELS, "mcp": {"servers": servers}}).mcp.servers
    assert (loaded["a"].transport, loaded["a"].url) == ("stdio", "npx")
    assert (loaded["b"].transport, loaded["b"].custom_headers) == ("streamable-http", {"A": "b"})


def test_a_config_is_built_and_edited_as_in_nemo_fabric(fabric, tmp_path):
    config = FabricConfig(models={"only": ModelConfig(provider="openai", model="gpt")}, tools=None)
    same = config.block_tools("ls", "ls").add_skill_path(tmp_path).add_skill_path("b").remove_skill_path("b")
    config.add_mcp_server("a", transport="stdio", url="x").add_mcp_server("b", url="y").remove_mcp_server("b")
    config.harness.settings["deepagents"] = {"interrupt_on": {"ls": True}}
    assert same is config
    assert config.tools == ToolsConfig(blocked=["ls"])
    assert (config.skills.paths, list(config.mcp.servers)) == ([str(tmp_path)], ["a"])
    assert FabricConfig.from_mapping(config.to_mapping()) == config
    config.mcp = config.runtime.timeout_seconds = None
    assert (config.mcp.add_server("c", url="z").servers.keys(), config.runtime.timeout_seconds) == (
        {"c"},
        3600,
    )
    with pytest.raises(ValidationError):
        config.runtime.max_turns = 0
    config.harness.settings["deepagents"]["oops"] = 1
    with pytest.raises(FabricConfigError, match="oops"):
        fabric.plan(config)


@pytest.mark.parametrize("path", [BASE_DIR / "agent.json", *PROVIDERS.values()], ids=lambda path: path.stem)
def test_the_example_configs_load_and_match_the_schema(path):
    jsonschema.validate(json.loads(path.read_text()), config_schema())
    assert FabricConfig.from_file(path).main_role == "default"


KEYS = st.sampled_from(
    [*FabricConfig.model_fields, "default", "servers", "settings", "deepagents", "subagents", "url", "type"]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=8,
)


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.dictionaries(KEYS, VALUES, max_size=3))
def test_any_json_loads_or_is_refused_with_a_config_error(sections):
    try:
        config = FabricConfig.from_mapping({"models": MODELS, **sections})
    except FabricConfigError as error:
        assert error.details["faults"]
    else:
        assert config.models
