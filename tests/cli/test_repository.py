"""`init` in a git repository."""

import json
import subprocess

import pytest

from tests.cli.support import terminal
from tests.support.configs import deepagents, subagent, write_skill


def git(*arguments):
    return subprocess.run(["git", *arguments], check=True, capture_output=True, text=True).stdout


@pytest.fixture
def written(cli, tmp_path):
    git("init", "-q")
    return lambda: json.loads((tmp_path / "agent.json").read_text())


def test_the_agent_works_on_the_repository(cli, written, tmp_path):
    (tmp_path / "AGENTS.md").write_text("Use tabs.")
    servers = {"docs": {"command": "absent-server", "args": ["--all"], "optional": True}}
    (tmp_path / ".mcp.json").write_text(json.dumps({"mcpServers": servers}))
    made = cli("init")
    assert made.code == 0 and "absent-server --all" in made.err
    config = written()
    assert config["environment"] == {
        "provider": "bubblewrap",
        "workspace": ".",
        "settings": {"real_path": True, "network": {"allow": []}},
    }
    assert "mcp" not in config and "They are off" in made.err and (tmp_path / config["$schema"]).is_file()
    assert config["harness"]["settings"]["deepagents"]["memory"] == ["AGENTS.md"]
    ran = cli("run", "-i", "Hello.")
    assert ran.code == 0 and "--model" in ran.out and "deephost trust" not in ran.err
    assert git("status", "--short").split() == ["??", ".mcp.json", "??", "AGENTS.md", "??", "agent.json"]
    assert cli("init").code == 2


@pytest.mark.slow
def test_on_a_terminal_the_user_can_say_yes_to_the_servers(written, tmp_path):
    (tmp_path / ".mcp.json").write_text(json.dumps({"mcpServers": {"docs": {"command": "absent-server"}}}))
    with terminal(tmp_path, "init") as run:
        assert "absent-server" in run.wait_for("[y/N]")
        run.child.sendline("y")
        assert run.finish()[0] == 0
    assert written()["mcp"] == {"files": [".mcp.json"]}


def test_what_does_not_work_is_left_out_and_named(cli, written, tmp_path, monkeypatch):
    (tmp_path / ".mcp.json").write_text("{")
    monkeypatch.setenv("PATH", str(tmp_path))
    made = cli("init", ".", "--model", "openai:gpt-5.4-mini")
    assert made.code == 0 and "bwrap" in made.err and ".mcp.json is left out" in made.err
    assert written()["environment"]["provider"] == "local" and "mcp" not in written()


def test_the_unconfined_shell_asks_and_a_new_folder_gets_the_example(cli, written, tmp_path):
    assert cli("init", "--sandbox", "shell").code == cli("init", "demo").code == 0
    assert written()["harness"]["settings"]["deepagents"] == {
        "current_date": True,
        "todos": True,
        "interrupt_on": {"execute": True},
    }
    assert (tmp_path / "demo/workspace").is_dir()


def test_init_takes_up_the_files_of_other_agents(cli, written, tmp_path, tmp_path_factory):
    private = tmp_path_factory.mktemp("outside") / "private.md"
    private.write_text("---\ndescription: Private.\n---\nPrivate.")
    (tmp_path / "CLAUDE.md").write_text("Use tabs.")
    write_skill(tmp_path / ".claude/skills/release")
    write_skill(tmp_path / ".agents/skills/triage")
    (tmp_path / ".claude/CLAUDE.md").symlink_to("../CLAUDE.md")
    (tmp_path / "AGENTS.md").symlink_to(private)
    agents = tmp_path / ".claude/agents"
    agents.mkdir()
    (agents / "linked.md").symlink_to(private)
    (agents / "broken.md").write_text("No front matter.")
    (agents / "reviewer.md").write_bytes(
        b"\xef\xbb\xbf---\r\ndescription: Use for: reviews\r\nmodel: sonnet\r\n"
        b"tools: Read, Grep, Bash(git diff:*), WebFetch, mcp__docs__search\r\n---\r\nYou review.\r\n"
    )
    said = cli("init", "--sandbox", "local").err
    assert all(
        text in said for text in ("CLAUDE.md", "skills: release", "skills: triage", "subagent reviewer")
    )
    assert "model, Bash(git diff:*), WebFetch" in said and "broken.md" in said
    settings = written()["harness"]["settings"]["deepagents"]
    assert settings["memory"] == ["CLAUDE.md"] and settings["current_date"]
    (reviewer,) = settings["subagents"]
    assert reviewer["description"] == "Use for: reviews"
    assert reviewer["system_prompt"] == {"file": ".claude/agents/reviewer.md"}
    assert reviewer["tools"] == {"enabled": ["read_file", "grep", "mcp__docs__search?"]}
    assert cli("doctor").code == cli("run", "-i", "Hello.").code == 0


def test_a_subagent_that_may_not_write_may_not_delete(cli, written, tmp_path):
    file = tmp_path / ".claude/agents/reader.md"
    file.parent.mkdir(parents=True)
    file.write_text("---\ndescription: Reads.\ndisallowedTools: Write, Edit\n---\nYou read.")
    assert cli("init", "--sandbox", "local").code == cli("doctor").code == 0
    (reader,) = written()["harness"]["settings"]["deepagents"]["subagents"]
    assert reader["tools"] == {"blocked": ["write_file", "edit_file", "delete"]}


@pytest.mark.parametrize(
    ("tools", "is_warned"),
    [
        ({"enabled": ["execute"]}, True),
        ({"enabled": ["execute", "read_*"]}, False),
        ({"enabled": ["execute"], "blocked": ["read_file"]}, False),
        ({"enabled": []}, False),
    ],
)
def test_doctor_points_out_a_subagent_without_file_tools(cli, agent, tools, is_warned):
    report = cli("doctor", agent(harness=deepagents(subagents=[subagent("runner", tools=tools)])), "--json")
    assert ("has no file tools" in report.out) == is_warned
