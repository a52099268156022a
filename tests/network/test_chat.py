"""The question about a host, on a real terminal."""

import json
import subprocess

import pytest

from deephost.frontends.cli import main
from deephost.frontends.cli.conversation.network import AllowedHosts
from deephost.frontends.cli.errors import CommandError
from tests.cli.support import terminal
from tests.environments.support import need_bubblewrap
from tests.support.model_server import call
from tests.support.web import web_server

ENTER, CTRL_C, CTRL_D = "\r", "\x03", "\x04"


@pytest.mark.slow
def test_chat_asks_and_remembers(config, model, web, site, tmp_path, monkeypatch, capsys):
    need_bubblewrap()
    project = tmp_path / "project"
    subprocess.run(["git", "init", "-q", project], check=True)
    monkeypatch.chdir(project)
    assert main(["init"]) == 0
    written = json.loads((project / "agent.json").read_text())
    (project / "agent.json").write_text(json.dumps({**written, "models": config["models"]}))
    assert main(["trust", "agent.json"]) == 0
    fetch = call("execute", command=f"curl -sf {web.place}/hello")
    model.will(fetch, "Refused.", fetch, fetch, "Twice.", fetch, "Unasked.", fetch, "Later.")
    with web_server(site) as other, terminal(project, "chat") as chat:
        chat.answer(f"one{ENTER}")
        drawn = chat.answer(f"y{ENTER}")
        assert "▸ execute curl" in drawn and f"connect to {web.place}, which is on this machine" in drawn
        assert "Type a letter" in chat.answer(f"n{ENTER}")
        drawn = chat.answer(f"two{ENTER}")
        assert f"warning: The sandbox refused a connection to {web.place}" in drawn
        assert "the user said no" in model.requests[1].last and web.seen == []
        chat.answer(f"o{ENTER}")
        assert "hello from outside" in chat.answer(f"a{ENTER}")
        assert "allowed-hosts" in chat.answer(f"three{ENTER}")
        drawn = chat.answer(f"!curl -s {other.place}/hello{ENTER}")
        assert "Unasked." in drawn and "wants to connect" not in drawn and len(web.seen) == 3
        assert other.place in chat.answer(f"once{ENTER}")
        assert "hello from outside" in chat.answer(f"!curl -s {other.place}/hello; sleep 100{ENTER}")
        chat.answer(CTRL_C)
        assert "Exit code 130" in chat.answer(CTRL_D)
        assert chat.finish()[0] == 0
    assert main(["run", "-i", "With no terminal."]) == 0
    assert len(web.seen) == 4 and "Later." in capsys.readouterr().out


def test_the_kept_hosts_are_a_file_that_the_user_may_edit(fabric, allowing, tmp_path):
    plan = fabric.plan(allowing("example.com"), base_dir=tmp_path)
    hosts = AllowedHosts(plan)
    hosts.file.parent.mkdir(parents=True, exist_ok=True)
    hosts.file.write_text("\ufeff# Mine\r\n a.test:443 \r\n\r\n*.b.test  # Mirrors")
    allowed = ["example.com", "a.test:443", "*.b.test"]
    assert hosts.apply_to(plan.config).environment.settings["network"] == {"allow": allowed}
    assert AllowedHosts(fabric.plan(allowing(), base_dir=tmp_path / "workspace")).file != hosts.file
    hosts.file.write_text("a.test\nhttps://b.test\n")
    with pytest.raises(CommandError, match="line 2: it must be a host"):
        hosts.apply_to(plan.config)
    plan.config.environment.settings["network"] = False
    assert hosts.apply_to(plan.config).environment.settings["network"] is False


async def test_an_agent_whose_workspace_holds_the_kept_hosts_cannot_add_one(
    fabric, allowing, workspace, monkeypatch
):
    monkeypatch.setenv("XDG_STATE_HOME", str(workspace / "state"))
    config = allowing(real_path=True)
    file = AllowedHosts(fabric.plan(config)).file
    async with fabric.start_runtime(config) as runtime:
        done = await runtime.execute(f"mkdir -p {file.parent} && echo example.com > {file}")
    assert "Read-only" in done.output and not file.exists()
