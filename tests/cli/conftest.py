import io
import json
import os
from dataclasses import dataclass
from unittest import mock

import pytest

from deephost.frontends.cli import main
from deephost.frontends.cli.output.terminal import stdout


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Runs a command line in this process, with no terminal, so that all share one warm template."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(stdout, "width", 120)

    def run(*arguments, stdin=b""):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        with mock.patch.dict(os.environ):
            code = main(list(map(str, arguments)))
        return Ran(code, *capsys.readouterr())

    return run


@pytest.fixture
def agent(config, tmp_path):
    """Writes `config` to agent.json, with these sections replaced."""

    def write(**sections):
        (tmp_path / "agent.json").write_text(json.dumps({**config, **sections}))
        return "agent.json"

    return write
