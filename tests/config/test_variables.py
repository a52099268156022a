"""`${NAME}` means the same wherever a value may hold a secret."""

import asyncio

import pytest

from deephost_config.variables import expand_variables, variable_fault
from tests.support.model_server import call

TOKEN = "tok-5f3a9c1e7b2d"


def in_env(config, text):
    config["environment"]["env"] = {"VALUE": text}


def in_mcp_header(config, text):
    config["mcp"] = {"servers": {"a": {"url": "http://127.0.0.1:9/mcp", "headers": {"X-Value": text}}}}


def in_model_header(config, text):
    config["models"]["default"]["settings"] = {"default_headers": {"X-Value": text}}


def in_subagent_header(config, text):
    remote = {
        "name": "far",
        "description": "Far.",
        "graph_id": "far",
        "url": "http://far.invalid",
        "headers": {"X-Value": text},
    }
    config["harness"] = {"settings": {"deepagents": {"subagents": [remote]}}}


def in_relay_header(config, text):
    sink = {"type": "stream", "url": "http://127.0.0.1:9", "headers": {"X-Value": text}}
    config["telemetry"] = {"providers": {"relay": {}}}
    config["relay"] = {"observability": {"atof": {"enabled": True, "sinks": [sink]}}}


@pytest.mark.parametrize(
    ("text", "expanded"),
    [
        ("${A} ${env:A} $A ${B:-b} ${B:-${A}}", "a a a b a"),
        ("$${A} $$A $${process.env.A}", "${A} $A ${process.env.A}"),
        ("pa$$word pa$$A a$A $5 $2b$12$Abc", "pa$$word pa$$A a$A $5 $2b$12$Abc"),
    ],
)
def test_each_variable_syntax_is_expanded(text, expanded):
    assert (expand_variables(text, {"A": "a"}), variable_fault(text, {"A": "a"})) == (expanded, None)


def test_windows_variable_syntax_is_distinguished_from_other_percent_signs():
    for text in ("Bearer %TOKEN%", r"%APPDATA%\npm", "--home=%USERPROFILE%/notes"):
        assert "not understood" in variable_fault(text, {}, in_script=True)
    for text in ("%E4%B8%AD", "?q=%CAFE%20", "name LIKE '%ERROR%'", "date +%Y%m%d", "pa%WORD%"):
        assert variable_fault(text, {}) is None


def test_a_script_keeps_its_own_syntax():
    for script in ("echo $$ $UNSET ${name} ${name%.*} ${#name} ${1}", "console.log(`${process.env.A}`)"):
        assert variable_fault(script, {}, in_script=True) is None
        assert expand_variables(script, {}, bare=False) == script
    assert "not understood" in variable_fault("Bearer ${process.env.A}", {}, in_script=True)


@pytest.mark.parametrize(
    "place", [in_env, in_mcp_header, in_model_header, in_subagent_header, in_relay_header]
)
def test_what_cannot_be_expanded_is_named(fabric, config, place):
    causes = {
        "${NOT_SET}": "NOT_SET is not set",
        "${OTHER:-${NOT_SET}}": "NOT_SET is not set",
        "${process.env.HOME}": "${process.env.HOME} is not understood",
        "${{ secrets.KEY }}": "${{ secrets.KEY }} is not understood",
        "{env:HOME}": "{env:HOME} is not understood",
        "%MY_TOKEN%": "%MY_TOKEN% is not understood",
        "${HOME-hunter2}": "${HOME is not understood",
    }
    for text, cause in causes.items():
        place(config, f"Bearer {text}")
        (failure,) = [check for check in fabric.preflight(config).checks if check.status == "fail"]
        assert cause in failure.message


def test_commands_cannot_be_given_the_models_key(fabric, config):
    config["environment"] |= {"provider": "shell", "env": {"OTHER": "${TEST_MODEL_KEY}"}}
    (failure,) = [check for check in fabric.preflight(config).checks if check.status == "fail"]
    assert "which commands never get" in failure.message


@pytest.fixture
async def remote():
    """The address of a server that refuses every request, and the heads of those that it got."""
    heads = []

    async def refuse(reader, writer):
        heads.append((await reader.readuntil(b"\r\n\r\n")).decode())
        writer.write(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(refuse, "127.0.0.1", 0) as server:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", heads


async def test_values_arrive_expanded_and_are_never_stored(
    fabric, config, model, remote, monkeypatch, tmp_path
):
    address, heads = remote
    monkeypatch.setenv("FAR", address)
    monkeypatch.setenv("MY_TOKEN", TOKEN)
    monkeypatch.setenv("GROWS", "a")
    monkeypatch.setenv("GATEWAY", model.url)
    env = {"GH": "${MY_TOKEN}", "GROWS": "${GROWS}b", "LATER": "${GROWS}$${c}", "PATH": "$PATH:/more"}
    config["environment"] |= {"provider": "shell", "env": env}
    config["models"]["default"]["base_url"] = "${GATEWAY}"
    in_model_header(config, "Bearer ${MY_TOKEN}")
    in_subagent_header(config, "${MY_TOKEN}")
    config["harness"]["settings"]["deepagents"]["subagents"][0]["url"] = "${FAR}"
    model.will(
        call("execute", command='echo "$GH ${#GH} $GROWS $LATER ${PATH##*:}"'),
        call("start_async_task", description="Go.", subagent_type="far"),
        "Done.",
    )
    await fabric.run(config, input="Go.")

    assert model.requests[1].last.startswith(f"[redacted] {len(TOKEN)} ab ab${{c}} /more")
    assert model.requests[0].headers["x-value"] == f"Bearer {TOKEN}"
    assert f"X-Value: {TOKEN}" in heads[0]
    for path in (tmp_path / "artifacts").rglob("*"):
        assert not path.is_file() or TOKEN.encode() not in path.read_bytes(), path
