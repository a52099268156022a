"""`chat` on a pseudo-terminal."""

import re
import threading

import pytest

from tests.cli.support import ASK_FIRST, terminal
from tests.support.configs import deepagents
from tests.support.model_server import Reply, call

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]

ENTER, TAB, BACKSPACE, CTRL_D, CTRL_U = "\r", "\t", "\x7f", "\x04", "\x15"


def ask(chat, line):
    """Types at the prompt that is open. Returns what was drawn until the next."""
    chat.child.send(line + ENTER)
    return chat.answer("")


def test_commands(cli, agent, model, workspace, tmp_path):
    (workspace / "a.txt").write_text("keep\nold\n")
    edit = call("edit_file", file_path="/a.txt", old_string="old", new_string="new")
    model.will("One.", edit, "Two.", "Three.", "A summary.", "Four.", "Five.")
    with terminal(tmp_path, "chat", agent(tools={"blocked": ["delete"]})) as chat:
        chat.answer("")
        assert "Take back" in ask(chat, "/help")
        assert "Did you mean /undo?" in ask(chat, "/undoo")
        assert "nothing to undo" in ask(chat, "/undo")
        assert "nothing to redo" in ask(chat, "/redo")
        assert "no shell" in ask(chat, "!ls")
        listed = set(re.findall(r"^(\w+)  ", ask(chat, f"/too{TAB}"), re.MULTILINE))
        assert not model.requests

        ask(chat, "/etc/hosts is a path")
        assert listed == model.requests[0].tools
        assert re.search(r" keep\s+-old\s+\+new", ask(chat, "edit"))
        assert re.search(r"a\.txt\s+@@.*\s+keep\s+-old\s+\+new", ask(chat, "/diff"))
        assert "restored a.txt" in ask(chat, "/undo")
        ask(chat, "/undo")
        assert "Brought back: /etc/hosts is a path" in ask(chat, "/redo")
        assert "Brought back: edit" in ask(chat, "/redo")
        assert (workspace / "a.txt").read_text() == "keep\nnew\n"
        ask(chat, "/undo")
        assert (workspace / "a.txt").read_text() == "keep\nold\n"
        assert "45 tokens in 3 model calls" in ask(chat, "/cost")

        assert "ABSENT_API_KEY" in ask(chat, "/model absent:model")
        assert "openai-compatible:other" in ask(chat, "/model openai-compatible:other")
        ask(chat, "third")
        assert model.requests[-1].body["model"] == "other"
        assert model.requests[-1].inputs == ["/etc/hosts is a path", "third"]

        assert "Compacted." in ask(chat, "/compact")
        ask(chat, "fourth")
        assert "A summary." in model.requests[-1].inputs[0]
        assert "--model openai-compatible:other --resume" in ask(chat, "/clear")
        ask(chat, "fifth")
        assert model.requests[-1].inputs == ["fifth"]
        ask(chat, "/new")
        chat.child.send("/exit" + ENTER)
        assert chat.finish()[0] == 0
    assert len(cli("list", "--json").json) == 2


def test_file_mentions_shell_commands_and_always_approve(agent, model, workspace, tmp_path):
    (workspace / "src").mkdir()
    (workspace / "src/deep file.py").write_text("MENTIONED")
    (tmp_path / "outside.txt").write_text("ATTACHED")
    (workspace / "b.txt").write_text("before")
    (workspace / "link").symlink_to(tmp_path / "outside.txt")
    write = call("write_file", file_path=str(workspace / "b.txt"), content="x")
    model.will(
        "Read.",
        call("execute", command="date -u"),
        call("execute", command="date"),
        call("execute", command="date; echo first > made"),
        write,
        "Done.",
    )
    config = agent(harness=ASK_FIRST, environment={"provider": "shell", "workspace": str(workspace)})
    with terminal(tmp_path, "chat", config, "--attach", "outside.txt") as chat:
        chat.answer("")
        assert "symlink" in ask(chat, "see @link")
        drawn = ask(chat, f"{CTRL_U}!echo $((6 * 7)); exit 3")
        assert "42" in drawn and "Exit code 3" in drawn
        ask(chat, f"a @property in @deep{TAB}, please")
        assert 'a @property in @"src/deep file.py", please' in model.requests[0].last
        assert all(text in model.requests[0].last for text in ("ATTACHED", "MENTIONED", "42\n"))

        assert "Always allows `date` with any arguments" in ask(chat, "go")
        drawn = ask(chat, "a")
        assert drawn.count("✓ execute date") == 2 and "$ date; echo first" in drawn
        drawn = ask(chat, "y")
        assert re.search(r"made\s+new file.*\s+@@.*\s+\+first", drawn), "A command's change is shown too."
        assert "─ write_file" in drawn
        drawn = ask(chat, "y")
        assert "Done." in drawn and re.search(r"✓ write_file.*\s+@@.*\s+-before\s+\+x", drawn)
        assert model.requests[1].last == "go"

        model.will(call("execute", command="date"))
        ask(chat, "/new")
        assert "─ execute" in ask(chat, "again")


def test_a_turn_shows_its_plan_and_output_and_is_steered(agent, config, model, workspace, tmp_path):
    last_call = threading.Event()
    model.will(
        call("write_todos", todos=[{"content": "Count", "status": "in_progress"}]),
        call("execute", command="echo $((6 * 7))nd; until [ -e go ]; do sleep 0.1; done"),
        Reply("Half a", cut_off=True),
        Reply("Whole.", gate=last_call),
        "Late.",
    )
    config["models"]["default"]["max_retries"] = 1
    shell = {"provider": "shell", "workspace": str(workspace)}
    with terminal(tmp_path, "chat", agent(harness=deepagents(todos=True), environment=shell)) as chat:
        chat.answer("go" + ENTER)
        chat.wait_for("│ 42nd")
        chat.wait_for("▸ Count")
        chat.child.send(f"skip itx{BACKSPACE}")
        chat.wait_for("skip it")
        chat.child.send(f"\x1b[200~\rpasted\x1b[201~{ENTER}")
        chat.wait_for("\npasted")
        (workspace / "go").touch()
        chat.wait_for("starts over")
        assert "Half a" not in chat.wait_for("Whole.")
        assert model.requests[-1].last == "skip it\npasted"
        chat.child.send(f"/cost{ENTER}one more\x1b\rthing{ENTER}unsent")
        chat.wait_for("\nthing")
        last_call.set()
        drawn = chat.answer("")
        assert "Late." in drawn and "model calls: " in drawn and "Half a" not in drawn
        chat.wait_for("unsent")
        chat.child.send(CTRL_U + CTRL_D)
        assert chat.finish()[0] == 0
    assert model.requests[-1].inputs == ["go", "skip it\npasted", "one more\nthing"]
