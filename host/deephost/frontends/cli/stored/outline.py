"""Turns a stored turn into a tree of steps.

Its messages give the full texts, and its calls the times and subagents.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from deephost import StoredTurn, Transcript
from deephost.types.content import Attachment
from deephost.types.results import Call


@dataclass
class Step:
    """An input, a reply or a tool call of a turn."""

    kind: Literal["input", "reply", "tool"]
    text: str
    """For a tool, its result."""
    tool: str = ""
    args: dict[str, Any] = field(default_factory=dict)
    status: str = "succeeded"
    seconds: float | None = None
    children: list["Step"] = field(default_factory=list)
    """What a subagent did."""


def all_turns(transcript: Transcript) -> list[tuple[StoredTurn, bool]]:
    """Return all turns in the order in which they ran, each with whether a rewind has undone it."""
    marked = [*((turn, False) for turn in transcript.turns), *((turn, True) for turn in transcript.undone)]
    return sorted(marked, key=lambda pair: pair[0].number)


def outline(turn: StoredTurn) -> list[Step]:
    """Return a turn's steps in order."""
    calls = sorted(turn.calls, key=lambda call: call.started_at)
    own = [call for call in calls if call.kind == "tool" and call.parent_id is None]
    results = [message for message in turn.messages if message["role"] == "tool"]
    steps = []
    for message in turn.messages:
        text = _text_of(message) if message["role"] in ("human", "ai") else ""
        if text.strip():
            steps.append(Step("input" if message["role"] == "human" else "reply", text))
        for asked in message.get("tool_calls", ()):
            call = _pop_matching(own, "id", asked["id"])
            result = _pop_matching(results, "tool_call_id", asked["id"])
            if call:
                steps.append(_tool_step(call, calls, result, asked["args"]))
            elif result:  # The turn ended before the call could.
                steps.append(Step("tool", _text_of(result), asked["name"], asked["args"], "cancelled"))
    # The remaining calls were requested in an earlier turn, and ran after their approval.
    decided = [_tool_step(call, calls, _pop_matching(results, "tool_call_id", call.id)) for call in own]
    waiting = [Step("tool", "", each.tool, each.args, "awaiting_approval") for each in turn.approvals]
    return [*decided, *steps, *waiting]


def _pop_matching(items: list[Any], key: str, wanted: str) -> Any:
    """Remove and return the first match, or None. Some model servers give many calls the same id."""
    for index, item in enumerate(items):
        if item[key] == wanted:
            return items.pop(index)
    return None


def _tool_step(
    call: Call, calls: list[Call], result: dict[str, Any] | None = None, args: dict[str, Any] | None = None
) -> Step:
    text = _text_of(result) if result else call.output
    inside = [other for other in calls if other.parent_id == call.id and _during(other, call)]
    children = list(_subagent_steps(call, inside, calls))
    return Step("tool", text, call.name, args or call.args or {}, call.status, call.seconds, children)


def _during(inner: Call, outer: Call) -> bool:
    return outer.started_at < inner.started_at <= outer.started_at + outer.seconds


def _subagent_steps(task: Call, inside: Iterable[Call], calls: list[Call]) -> Iterator[Step]:
    for call in inside:
        if call.kind == "tool":
            yield _tool_step(call, calls)
        elif call.output.strip() not in ("", task.output.strip()):  # Its last reply is the task's result.
            yield Step("reply", call.output, status=call.status)


def _text_of(message: dict[str, Any]) -> str:
    content = message["content"]
    if isinstance(content, str):
        return content
    return "".join(map(_text_of_block, content))


def _text_of_block(block: str | dict[str, Any]) -> str:
    if isinstance(block, str):
        return block
    if block.get("type") == "attachment":
        return f"\n[attached: {Attachment(**block)}]"
    if block.get("type") in ("image", "audio", "video", "file"):
        return f"[{block['type']}]"
    text: str = block.get("text", "")
    return text
