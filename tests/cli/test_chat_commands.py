"""`chat`'s first message, Esc, and its commands for conversations, skills and changes, on a pseudo-terminal."""

import re

import pytest

from tests.cli.support import ASK_FIRST, terminal
from tests.cli.test_chat import ENTER, ask
from tests.support.configs import stdio_server, write_skill
from tests.support.model_server import call, hang

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]

ESCAPE, UP = "\x1b", "\x1b[A"


def test_first_message_escape_resume_reload_and_skills(agent, model, tmp_path):
    skill = write_skill(tmp_path / "skills/code-review") / "SKILL.md"
    skill.write_text(skill.read_text() + "Look at $ARGUMENTS.\n")
    write_skill(tmp_path / "skills/diff")
    model.will("One.", hang("Thinking"), "Two.", "Three.", "Four.")
    agent()
    with terminal(tmp_path / "skills", "chat", "fix the bug in agent.json") as chat:
        assert "One." in chat.answer("")
        assert "no earlier conversation" in ask(chat, "/resume")
        chat.child.send("slow" + ENTER)
        chat.wait_for("Thinking")
        chat.child.send(UP + "x")
        chat.wait_for("Enter steers")
        chat.child.send("\x15" + ESCAPE)
        assert "Cancelled." in chat.answer("")

        ask(chat, "/new")
        ask(chat, "other")
        assert re.search(r"1  \w{8} .* 2 turns +fix the bug", ask(chat, "/resume"))
        ask(chat, "7")
        assert "Resumed" in ask(chat, "1")

        assert "There is no /code-review" in ask(chat, "/code-review")
        (tmp_path / "agent.json").write_text("{")
        assert "agent.json" in ask(chat, "/reload")
        agent(skills={"paths": ["skills"]}, instructions={"system": "RELOADED"})
        assert "Reloaded" in ask(chat, "/reload")
        assert re.search(r"/code-review +Does a thing.*/skill:diff", ask(chat, "/help"), re.DOTALL)
        ask(chat, "/code-r\t a.py")
        request = model.requests[-1]
        assert request.inputs[0] == "fix the bug in agent.json" and "other" not in request.inputs
        assert "/code-review a.py" in request.last and "Look at a.py." in request.last
        assert "RELOADED" in str(request.body["messages"][0])


def test_escape_cancels_at_an_approval(agent, model, workspace, tmp_path):
    model.will(call("write_file", file_path="/a.txt", content="x"))
    with terminal(tmp_path, "chat", agent(harness=ASK_FIRST), "go") as chat:
        assert "write_file" in chat.answer(ESCAPE)
        assert "Cancelled." in chat.answer("")
    assert not (workspace / "a.txt").exists()


def test_context_and_mcp(agent, config, model, tmp_path):
    config["models"]["default"]["context_window"] = 50_000
    model.will("word " * 800)
    servers = {"docs": stdio_server(), "gone": {"command": "absent-server", "optional": True}}
    with terminal(tmp_path, "chat", agent(mcp={"servers": servers})) as chat:
        chat.answer("")
        drawn = ask(chat, "/mcp")
        assert re.search(r"docs  connected\s+\d+ tools: ", drawn) and "gone  failed" in drawn
        assert "Send a message first" in ask(chat, "/context")
        ask(chat, "go")
        drawn = ask(chat, "/context")
        parts = {
            name: int(size.replace(",", "")) for name, size in re.findall(r"  (\w.*?) +([\d,]+) +\d+%", drawn)
        }
        assert "of 50,000 tokens" in drawn and sum(parts.values()) == 50_000
        assert parts["Messages"] == 1000 and parts["Tools"] > 0


def test_diff_has_a_summary_and_pages(agent, model, workspace, tmp_path):
    caches = "mkdir .pytest_cache __pycache__; touch .pytest_cache/a __pycache__/a.pyc"
    model.will(call("execute", command=f"seq 3 > short; {caches}"), "Done.")
    model.will(call("execute", command="seq 1000 1200 > long"), "Done.")
    config = agent(environment={"provider": "shell", "workspace": str(workspace)})
    with terminal(tmp_path, "chat", config, "go", PAGER="sed s/^/paged:/") as chat:
        drawn = chat.answer("") + ask(chat, "/diff")
        assert re.search(r"1 file changed  \+3 -0\s+A short  \+3 -0\s+short", drawn)
        assert "paged:" not in drawn and "warning" not in drawn and "Left out" not in drawn
        ask(chat, "more")
        drawn = ask(chat, "/diff")
        assert "paged:2 files changed  +204 -0" in drawn and "paged:+1200" in drawn
        assert "warning" not in ask(chat, "/undo") + ask(chat, "/undo")
