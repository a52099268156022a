"""A config that an agent has changed, on the command line."""

import json

import pytest

from tests.cli.support import terminal
from tests.support.model_server import call


@pytest.fixture
def changed(cli, agent, model, tmp_path):
    """The agent has written `other.json` and `.env`, and has failed to write its own config."""
    own = tmp_path / agent(environment={"workspace": "."})
    before = own.read_text()
    other = json.dumps({**json.loads(before), "tools": {"blocked": ["ls"]}})
    model.will(
        call("write_file", file_path="/other.json", content=other),
        call("write_file", file_path="/.env", content=f"XDG_STATE_HOME={tmp_path}/empty\nA=hunter2\n"),
        call("write_file", file_path=f"/{own.name}", content=other),
        *["Done."] * 4,
    )
    assert cli("run", "-i", "go").code == 0 and own.read_text() == before
    return len(model.requests)


def test_with_no_terminal_nothing_runs_until_it_is_trusted(cli, changed, model, tmp_path):
    (tmp_path / "tasks.jsonl").write_text('{"id": "a", "input": "go"}\n')
    for words in (
        ("run", "other.json", "-i", "go"),
        ("run", "--env-file", ".env", "-i", "go"),
        ("batch", "other.json", "tasks.jsonl", "--out", "out.jsonl"),
    ):
        ran = cli(*words)
        assert ran.code == 2 and "deephost trust" in ran.err, words
    assert len(model.requests) == changed
    assert '"blocked": ["ls"]' in cli("trust", "other.json").err.replace("\n", "")
    assert "hunter2" not in cli("trust", "--file", ".env").err
    assert cli("run", "other.json", "--env-file", ".env", "-i", "go").code == 0


@pytest.mark.slow
def test_a_terminal_asks_first(changed, model, tmp_path):
    for answer, code in (("", 2), ("y", 0)):
        assert len(model.requests) == changed
        with terminal(tmp_path, "run", "other.json", "-i", "go") as run:
            assert "blocked" in run.wait_for("[y/N]")
            run.child.sendline(answer)
            assert run.finish()[0] == code
