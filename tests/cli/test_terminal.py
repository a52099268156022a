"""Real processes. Each costs seconds of imports, so each test covers much."""

import os
import re
import signal
import subprocess
import threading
from importlib.metadata import version

from tests.cli.support import ASK_FIRST, COMMAND, HOSTILE, SHOWN, terminal
from tests.support.configs import KEY, deepagents
from tests.support.model_server import Reply, call, hang

ENTER, ALT_ENTER, UP, LEFT, CTRL_C, CTRL_D, CTRL_U = (
    "\r",
    "\x1b\r",
    "\x1b[A",
    "\x1b[D",
    "\x03",
    "\x04",
    "\x15",
)


def test_a_chat_streams_edits_cancels_and_resumes(cli, agent, model, workspace, tmp_path):
    model.will(
        f"**Bold** {HOSTILE}",
        hang("First block.\n\nunfinished"),
        Reply("overloaded", status=500),
        call("write_file", file_path="/dropped", content="x"),
        call("write_file", file_path="/later", content="x"),
        "Written.",
    )
    with terminal(tmp_path, "chat", agent(harness=ASK_FIRST)) as chat:
        chat.answer(f"helo{LEFT}l{ENTER}")
        drawn = chat.answer(f"two{ALT_ENTER}lines{ENTER}")
        assert f"Bold {SHOWN}" in drawn and "15 tokens" in drawn
        chat.wait_for("unfinished")  # The reply has not ended, so this was streamed.
        chat.child.sendintr()
        assert "Cancelled." in chat.answer(f"half a line{CTRL_C}")
        chat.answer("")
        chat.wait_for(">")
        chat.child.send(UP * 3 + ENTER)
        assert "model_unavailable" in chat.answer(f"write{ENTER}")
        assert "/dropped" in chat.answer(CTRL_C)
        assert "Cancelled." in chat.answer(f"again{ENTER}")
        assert "/later" in chat.answer(CTRL_D)
        code, drawn = chat.finish()
    assert code == 0 and "\x1b]0;owned" not in chat.raw
    assert model.requests[-1].inputs == ["hello", "two\nlines", "hello", "write", "again"]
    [info] = cli("list", ".", "--json").json
    assert info["state"] == "awaiting_approval"
    assert f"deephost chat agent.json --resume {info['runtime_id'][8:16]}" in drawn
    assert (tmp_path / "artifacts" / info["runtime_id"] / "chat-history").stat().st_mode & 0o077 == 0

    with terminal(tmp_path, "chat", ".", "--continue") as chat:
        drawn = chat.answer(f"y{ENTER}")
        assert "> again" in drawn and "/later" in drawn
        assert "Written." in chat.answer("")
        chat.wait_for(">")
        chat.child.send(UP)
        chat.wait_for("again")
        chat.child.send(CTRL_U + CTRL_D)
        assert chat.finish()[0] == 0
    assert [path.name for path in workspace.iterdir()] == ["later"]


def test_run_shows_progress_and_asks_on_a_narrow_terminal_without_colour(agent, model, workspace, tmp_path):
    (workspace / "a.txt").write_text("keep\nold\n")
    subprocess.run(["git", "init", "-q", workspace], check=True)  # Changes are recorded in a repository.
    schema = {"type": "object", "properties": {"content": {"maxLength": 5}}}
    strict = {"allowed_decisions": ["edit"], "args_schema": schema}
    harness = deepagents(interrupt_on={"execute": True, "edit_file": True, "write_file": strict})
    typed_ahead = threading.Event()
    model.will(
        call("task", subagent_type="general-purpose", description="Look."),
        call("ls", path=str(workspace)),
        "Seen.",
        Reply("Removing.", calls=[call("execute", command="rm a.txt")], gate=typed_ahead),
        call("execute", command="echo one"),
        call("execute", command="date"),
        call("edit_file", file_path=str(workspace / "a.txt"), old_string="old", new_string="new"),
        call("write_file", file_path=str(workspace / "b.txt"), content="x"),
        "All done.",
    )
    config = agent(harness=harness, environment={"provider": "shell", "workspace": str(workspace)})
    with terminal(tmp_path, "run", config, "-i", "go", columns=44, NO_COLOR="1") as run:
        drawn = run.wait_for("Removing.")
        assert "▸ task general-purpose: Look." in drawn and "general-purpose ✓ ls" in drawn
        run.child.send(f"y{ENTER}")  # Typed before the question, so it must not answer it.
        typed_ahead.set()
        assert "$ rm a.txt" in run.answer(ENTER)
        assert "Type a letter" in run.answer(f"n{ENTER}")
        run.answer(f"too risky{ENTER}")
        assert "$ echo one" in run.answer(f"e{ENTER}")
        run.answer(f" two{ENTER}")
        run.answer(f"r{ENTER}")
        run.answer(f"Monday{ENTER}")
        assert re.search(r" keep .*\n.*-old .*\n.*\+new ", run.answer(f"yes{ENTER}"))
        run.answer(f"y{ENTER}")  # Not offered for this tool.
        run.answer(f"e{ENTER}")
        run.answer(f"}}{ENTER}")
        assert "not JSON" in run.answer(f"{LEFT * 3}too long\x05\x7f{ENTER}")
        assert "too long" in run.answer(f"e{ENTER}")
        run.answer(f"{LEFT * 2}yz{ENTER}")
        code, drawn = run.finish()
    assert code == 0
    assert "All done." in drawn and "135 tokens" in drawn and "--resume" in drawn
    assert "2 files changed" in " ".join(drawn.split())
    rejected, edited, answered = (request.last for request in model.requests[4:7])
    assert "too risky" in rejected and "one two\n" in edited and answered == "Monday"
    assert {path.name: path.read_text() for path in workspace.glob("*.txt")} == {
        "a.txt": "keep\nnew\n",
        "b.txt": "xyz",
    }
    assert not re.search(r"\x1b\[(\d+;)*(3\d|9\d)(;\d+)*m", run.raw)


def test_a_narrow_list_keeps_the_ids_whole(cli, agent, tmp_path):
    runtime_id = cli("run", agent(), "-i", "go", "--json").json["runtime_id"]
    with terminal(tmp_path, "list", ".", columns=30) as listing:
        lines = listing.finish()[1].splitlines()
    assert lines[1].startswith(f"{runtime_id[8:16]}  stopped") and max(map(len, lines)) <= 30


def test_ctrl_c_ends_a_piped_run_with_130_and_a_stored_turn(cli, agent, model, tmp_path):
    model.will(hang("Begun"))
    command = [*COMMAND, "run", agent(), "-i", "go", "--events"]
    with subprocess.Popen(
        command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as run:
        assert "Begun" in run.stdout.readline()
        run.send_signal(signal.SIGINT)
        out, err = run.communicate()
    assert run.returncode == 130 and '"cancelled"' in out and "Traceback" not in err
    assert cli("list", ".", "--json").json[0]["state"] == "stopped"


def test_a_closed_pipe_ends_a_command_quietly():
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as closed:
        ran = subprocess.run([*COMMAND, "schema"], stdout=closed, stderr=subprocess.PIPE)
    assert (ran.returncode, ran.stderr) == (1, b"")


def test_version_loads_nothing_slow():
    ran = subprocess.run(
        [COMMAND[0], "-X", "importtime", *COMMAND[1:], "--version"], capture_output=True, text=True
    )
    assert ran.stdout == f"deephost {version('deephost')}\n"
    assert not re.search(r"\| +(langchain\w*|prompt_toolkit|markdown_it|dotenv)$", ran.stderr, re.MULTILINE)


def test_what_was_typed_is_kept_without_secrets_and_goes_with_its_runtime(cli, agent, model, tmp_path):
    def stored():
        return b"".join(path.read_bytes() for path in (tmp_path / "artifacts").rglob("*") if path.is_file())

    only_typed = "ghp_q8Zr2LmX0vB7nT4kWc9Y"
    for keys in (f"zebra {KEY} {only_typed}{ENTER}", UP + ENTER):
        with terminal(tmp_path, "chat", agent()) as chat:
            chat.wait_for(">")
            chat.child.send(keys)
            chat.answer(CTRL_D)
            chat.finish()
    typed, recalled = (request.inputs for request in model.requests)
    assert (typed, recalled) == ([f"zebra [redacted] {only_typed}"], ["zebra [redacted] [redacted]"])
    assert b"+zebra [redacted] [redacted]" in stored() and KEY.encode() not in stored()
    (tmp_path / "artifacts/chat-history").write_text("+zebra, typed in 0.2.0")
    assert cli("rm", ".", "--older-than", "0m").code == 0
    assert b"zebra" not in stored()
