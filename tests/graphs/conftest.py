from textwrap import dedent

import pytest

from tests.support.configs import KEY

_PRELUDE = """\
import asyncio, os, time
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain.tools import ToolRuntime, tool
from langchain_core.messages import AIMessage
from langchain_openai import ChatOpenAI
from langgraph.config import get_stream_writer
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt

chat = ChatOpenAI(
    model="test-model",
    base_url=os.environ["TEST_MODEL_URL"],
    api_key=os.environ["TEST_MODEL_KEY"],
    max_retries=0,
    stream_usage=True,
)

@tool
def note(text: str) -> str:
    '''Append a line to notes.txt.'''
    with open("notes.txt", "a") as file:
        file.write(text + "\\n")
    return "noted"

def one_node(node, state=MessagesState, **options):
    return StateGraph(state, **options).add_node("only", node).add_edge(START, "only")
"""


@pytest.fixture
def project(model, workspace, tmp_path, monkeypatch):
    """Writes `agent.py` into the workspace, and returns the arguments that run its `agent`."""
    monkeypatch.setenv("TEST_MODEL_KEY", KEY)
    monkeypatch.setenv("TEST_MODEL_URL", model.url)

    def write(code, runtime=None, environment=None, **keys):
        (workspace / "agent.py").write_text(_PRELUDE + dedent(code))
        config = {
            "extensions": {"graph": "./agent.py:agent", **keys.pop("extensions", {})},
            "environment": {"workspace": ".", **(environment or {})},
            "runtime": {"artifacts": str(tmp_path / "artifacts"), **(runtime or {})},
            **keys,
        }
        return {"config": config, "base_dir": workspace}

    return write
