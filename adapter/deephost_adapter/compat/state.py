"""Reads and updates the parts of a thread's state that belong to Deep Agents and LangGraph."""

import posixpath
import uuid
from collections.abc import Mapping
from typing import Any, get_args, get_type_hints

from deepagents import DeepAgentState
from deepagents.middleware.summarization import SUMMARIZATION_EVENT_KEY, SUMMARIZATION_SESSION_ID_KEY
from langchain.agents.middleware import ToolCallRequest
from langgraph.types import Interrupt


def messages_reducer() -> Any:
    """Return Deep Agents' reducer for messages, which is reachable only through its state's annotation."""
    annotated = get_args(get_type_hints(DeepAgentState, include_extras=True)["messages"])[0]
    return get_args(annotated)[1].reducer


def summarized_count(state: Mapping[str, Any]) -> int:
    """Return how many of the state's first messages its summary replaces."""
    event = state.get(SUMMARIZATION_EVENT_KEY)
    return min(event["cutoff_index"], len(state["messages"])) if event else 0


def summary_without(state: Mapping[str, Any], count: int) -> dict[str, Any]:
    """Return the update that keeps the summary in place when the first `count` messages are removed."""
    event = state[SUMMARIZATION_EVENT_KEY]
    moved = {key: event[key] - count for key in ("cutoff_index", "created_at_index") if key in event}
    return {SUMMARIZATION_EVENT_KEY: {**event, **moved}}


def without_summary() -> dict[str, Any]:
    """Return the update that drops the summary."""
    return {SUMMARIZATION_EVENT_KEY: None}


def archive_of(state: Mapping[str, Any]) -> str | None:
    """Return the path of the file in which the last summary archived its messages."""
    path: str | None = state[SUMMARIZATION_EVENT_KEY]["file_path"]
    return path


def new_archive_beside(path: str) -> tuple[str, dict[str, Any]]:
    """Return the path of a new archive in the same folder, and the update that makes later summaries use it."""
    session = f"session_{uuid.uuid4().hex}"
    return f"{posixpath.dirname(path)}/{session}.md", {SUMMARIZATION_SESSION_ID_KEY: session}


def interrupt_id(request: ToolCallRequest) -> str:
    """Return the id that this call's first `interrupt` will get. LangGraph reveals it only after the pause."""
    return Interrupt.from_ns(None, request.runtime.config["configurable"]["checkpoint_ns"]).id
