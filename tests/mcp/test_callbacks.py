"""Elicitation, roots and prompts."""

import asyncio
import json

import pytest

from deephost import FabricError
from deephost.frontends.cli.errors import CommandError
from deephost.frontends.cli.mcp.elicitation import _hint, as_typed, parse_answer
from deephost.frontends.cli.mcp.prompts import load_prompt_commands
from tests.cli.support import terminal
from tests.mcp.support import ASKING_SERVER, raw_server, use
from tests.support.model_server import call


@pytest.mark.slow
async def test_a_question_gets_defaults_and_is_not_timed(fabric, config, model):
    config["mcp"] = {"servers": {"a": {**ASKING_SERVER, "timeout_seconds": 8}}}
    questions = []

    async def ask(question):
        questions.append(question)
        if len(questions) > 1:
            return None
        await asyncio.sleep(9)
        return {"name": "Ann"}

    async with fabric.start_runtime(config, on_elicitation=ask) as runtime:
        assert await use(runtime, model, "book") == "accept [('name', 'Ann'), ('seats', 2)]"
        assert await use(runtime, model, "book") == "decline []"
    assert (questions[0].server, questions[0].message) == ("a", "Who is coming?")
    assert questions[0].requested_schema["required"] == ["name"]


async def test_a_cancelled_turn_withdraws_its_question(fabric, config, model, workspace):
    config["mcp"] = {"servers": {"a": ASKING_SERVER}}
    asked = asyncio.Event()

    async def ask(question):
        asked.set()
        await asyncio.Event().wait()

    async with fabric.start_runtime(config, on_elicitation=ask) as runtime:
        model.will(call("book"))
        turn = asyncio.create_task(runtime.invoke(input="go"))
        await asked.wait()
        await runtime.cancel()
        assert (await turn).status == "cancelled"
        assert await use(runtime, model, "roots") == workspace.as_uri()


@pytest.mark.slow
async def test_log_messages_go_to_the_hosts_log(fabric, config, model, tmp_path, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "open-sesame-0123456789")
    config["mcp"] = {"servers": {"a": {**ASKING_SERVER, "env": {"API_TOKEN": "$API_TOKEN"}}}}
    async with fabric.start_runtime(config) as runtime:
        await use(runtime, model, "roots")
    [log] = (tmp_path / "artifacts").rglob("host.log")
    assert r"a (info): 'Asking for roots\nwith [redacted]'" in log.read_text()


async def test_capabilities_that_are_not_offered_and_prompts(fabric, config, model, tmp_path):
    limited = {**ASKING_SERVER, "args": [*ASKING_SERVER["args"], str(tmp_path)]}
    config["mcp"] = {"servers": {"a": limited, "b": {"command": "absent", "optional": True}}}
    async with fabric.start_runtime(config) as runtime:
        assert await use(runtime, model, "book") == "cannot ask"
        assert await use(runtime, model, "roots") == "no roots"
        states = [(state.name, state.status, state.tools) for state in await runtime.mcp_servers()]
        assert states == [("a", "connected", ["book", "roots"]), ("b", "failed", [])]
        [review] = await load_prompt_commands(runtime)
        text = await review.fetch(runtime, 'tone=dry "my file.py"')
        assert text == "Review my file.py in a dry tone."
        with pytest.raises(CommandError, match=r"/a:review path \[tone\]"):
            await review.fetch(runtime, "")
        with pytest.raises(FabricError, match="Unknown prompt"):
            await runtime.mcp_prompt("a", "nothing")


@pytest.mark.slow
async def test_prompts_are_paged_and_may_be_odd_or_hold_more_than_text(fabric, config):
    config["mcp"] = {"servers": {"a": raw_server(args=["prompts"])}}
    messages = [
        {"role": "user", "content": {"type": "resource", "resource": {"uri": "a://b", "text": "Hi"}}},
        {"role": "assistant", "content": {"type": "audio", "data": "AA==", "mimeType": "audio/wav"}},
    ]
    async with fabric.start_runtime(config) as runtime:
        [state] = await runtime.mcp_servers()
        text = await runtime.mcp_prompt("a", "say", {"a": json.dumps(messages)})
    argument = {"name": "a", "description": None, "required": None}
    assert [prompt.to_mapping() for prompt in state.prompts] == [
        {"name": "bare", "description": None, "arguments": []},
        {"name": "say", "description": None, "arguments": [argument]},
    ]
    assert text == "[Resource a://b]\nHi\n\nAssistant: [Left out: audio]"


@pytest.mark.parametrize(("value", "kind"), [(["a", "b"], "array"), (False, "boolean"), (2.5, "number")])
def test_a_default_is_shown_as_it_would_be_typed(value, kind):
    assert parse_answer(as_typed(value), {"type": kind}) == value


@pytest.mark.parametrize(
    "choices",
    [{"enum": ["a", "b"], "enumNames": ["Ant"]}, {"oneOf": [{"const": "a", "title": "Ant"}, {"const": "b"}]}],
)
def test_choices_are_shown_with_their_titles(choices):
    assert _hint({"description": "Your pet", **choices}) == "Your pet\nOne of: a (Ant), b"


def test_typed_answers_follow_the_schema():
    assert parse_answer("3", {"type": "integer"}) == 3
    assert parse_answer("No", {"type": "boolean"}) is False
    assert parse_answer("a, b", {"type": "array", "items": {"enum": ["a", "b"]}}) == ["a", "b"]
    for typed, field in [
        ("NaN", {"type": "number"}),
        ("9", {"type": "integer", "maximum": 5}),
        ("c", {"enum": ["a"]}),
    ]:
        with pytest.raises(ValueError):
            parse_answer(typed, field)


@pytest.mark.slow
def test_chat_sends_a_prompt_and_shows_a_form(config, model, tmp_path):
    config["mcp"] = {"servers": {"a": ASKING_SERVER}}
    (tmp_path / "agent.json").write_text(json.dumps(config))
    model.will(call("book"), "Booked.")
    with terminal(tmp_path, "chat") as chat:
        chat.answer("/a:review x.py\r")
        assert "Who is coming?" in chat.answer("Ann\r")
        chat.answer("many\r")
        assert "not a number" in chat.answer("\r")
        chat.wait_for("Booked.")
        chat.answer("\x04")
        chat.finish()
    sent = json.dumps(model.requests[-1].messages)
    assert "Review x.py in a kind tone." in sent
    assert "accept [('name', 'Ann'), ('seats', 2)]" in sent
