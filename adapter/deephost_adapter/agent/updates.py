"""Applies a caller's `StateUpdate` to a thread."""

from collections.abc import Iterable, Sequence
from typing import Any, cast

from langchain_core.messages import AIMessage, AnyMessage, RemoveMessage, ToolMessage, convert_to_messages
from langgraph.constants import END, START
from langgraph.errors import InvalidUpdateError
from langgraph.graph import add_messages
from langgraph.types import Command, Overwrite, Send

from deephost.types.results import Message
from deephost.types.updates import ALL_MESSAGES, REMOVE, StateUpdate
from deephost_adapter.agent.failures import TurnFailure
from deephost_adapter.agent.history import open_calls, since_last_reply
from deephost_adapter.agent.interrupts import is_question
from deephost_adapter.agent.pruning import PRUNED_KEY, PrunedHistory, pruned_history
from deephost_adapter.agent.thread import Thread
from deephost_adapter.compat.state import summarized_count, without_summary


def to_messages(messages: Iterable[Message]) -> list[AnyMessage]:
    return cast(
        list[AnyMessage],
        convert_to_messages(
            RemoveMessage(each["id"]) if each["role"] == REMOVE else each for each in messages
        ),
    )


def _input_keys(thread: Thread) -> set[str]:
    builder = thread.graph.builder
    return {*builder.schemas[builder.input_schema]}


def known_values(thread: Thread, update: StateUpdate) -> dict[str, Any]:
    """Return the values that a caller may set: the graph's input, and between runs its output too."""
    keys = _input_keys(thread)
    if update.then != "start":
        keys.update(thread.graph.output_channels)
    return {key: value for key, value in update.state.items() if key in keys - {"messages"}}


async def apply_edits(thread: Thread, update: StateUpdate) -> list[AnyMessage]:
    """Store the edits and the results of open calls, which cannot wait. Returns the other messages."""
    results, others = _split(thread, update)
    if update.edits or results:
        await _write(thread, update.edits, results, {}, START)
    return others


async def resume_command(
    thread: Thread, update: StateUpdate, files: dict[str, Any], resume: Any
) -> Command[Any] | None:
    """Return the graph's input that goes on with the step that is paused, and with the nodes in `goto`."""
    values = known_values(thread, update)
    if files:
        values["files"] = {**files, **(values.get("files") or {})}
    if update.edits or update.messages:
        values |= await _message_values(thread, [], update.edits, to_messages(update.messages))
    if not (values or update.goto) and resume is None:
        return None
    goto = [target if isinstance(target, str) else Send(target.node, target.input) for target in update.goto]
    for target in goto:
        _check_node(thread, target if isinstance(target, str) else target.node, END)
    return Command(resume=resume, update=values or None, goto=goto)


def _check_node(thread: Thread, name: str | None, *also_known: str | None) -> None:
    nodes = [node for node in thread.graph.nodes if node != START]
    if name not in (*nodes, *also_known):
        raise TurnFailure(
            "config_invalid", f"The graph has no node {name!r:.80}. It has: {', '.join(nodes)}."
        )


def removes_waiting_calls(thread: Thread, update: StateUpdate) -> bool:
    """Whether the update removes the reply whose calls wait, so that no decision can make them run."""
    reply, _ = since_last_reply(thread.history.messages)
    removed = {edit["id"] for edit in update.edits if edit["role"] == REMOVE}
    return not thread.is_users and bool(removed & {ALL_MESSAGES, reply.id if reply else None})


async def keeps_interrupts(thread: Thread, update: StateUpdate) -> bool:
    """Whether the update leaves an interrupted step valid. That step then runs again, and asks again."""
    changes_calls = (update.edits or update.messages) and open_calls(thread.history.messages)
    if update.as_node or changes_calls or removes_waiting_calls(thread, update):
        return False
    waiting = await thread.interrupts()
    if update.then == "stop" and thread.is_users and any(map(is_question, waiting)):
        return False  # With other values its node might not ask, and the graph would run on.
    return bool(waiting)


async def update_between_steps(thread: Thread, update: StateUpdate, was_paused: bool) -> list[str]:
    """Store an update. Returns the nodes that are to run now or, if it says to stop, to stay paused."""
    thread.is_closed = False
    only_continues = update == StateUpdate(then="continue")
    if not (only_continues and (thread.is_users or was_paused)):
        await _apply_update(thread, update, unapproved=was_paused)
    is_midway = thread.is_users and update.as_node != START and update.as_node in thread.graph.nodes
    if update.then == "continue" or was_paused or is_midway or open_calls(thread.history.messages):
        return await thread.next_nodes()
    return []


async def _apply_update(thread: Thread, update: StateUpdate, unapproved: bool) -> None:
    """Store the whole update. Open calls stay open, unless it adds a message after them."""
    _check_node(thread, update.as_node, None, START, END, "__input__", "__copy__")
    results, others = _split(thread, update)
    edits = update.edits
    if others and open_calls(thread.history.messages):
        await apply_edits(thread, update)
        await thread.close_open_calls(unapproved=unapproved)
        edits, results = [], []
    await _write(thread, edits, [*results, *others], known_values(thread, update), update.as_node)


def _split(thread: Thread, update: StateUpdate) -> tuple[list[AnyMessage], list[AnyMessage]]:
    """Split the new messages into the results of open calls and the others."""
    waiting = {call["id"] for call in open_calls(thread.history.messages)}
    results: list[AnyMessage] = []
    others: list[AnyMessage] = []
    for message in to_messages(update.messages):
        is_result = isinstance(message, ToolMessage) and message.tool_call_id in waiting
        (results if is_result else others).append(message)
    return results, others


async def _write(
    thread: Thread, edits: list[Message], added: list[AnyMessage], values: dict[str, Any], node: str | None
) -> None:
    uncommitted = await thread.uncommitted_messages()
    messages = [*uncommitted, *to_messages(edits), *added]
    if messages or not thread.is_users:
        values = {**values, **await _message_values(thread, uncommitted, edits, added)}
    if node is None and not thread.is_users:
        merge: Any = add_messages  # Its annotations take no list of one kind of message.
        merged = merge(thread.history.messages, messages)
        node = thread.model_node if _ends_in_reply(merged) else START
    try:
        if node == START and values.keys() - _input_keys(thread):  # The start writes no other key.
            writer = None if thread.is_users else thread.model_node
            await thread.graph.aupdate_state(thread.config, values, as_node=writer)
            values = {"messages": []}
        await thread.graph.aupdate_state(thread.config, values or None, as_node=node)
    except InvalidUpdateError as error:
        raise TurnFailure("config_invalid", f"The graph refused the update: {error}") from None
    await thread.load()


async def _message_values(
    thread: Thread, uncommitted: list[AnyMessage], edits: list[Message], added: list[AnyMessage]
) -> dict[str, Any]:
    """Return the values that edit and add these messages, and keep the summary true."""
    summary = await _summary_update(thread, edits) if edits else {}
    if edits and edits[0]["id"] == ALL_MESSAGES:
        # Unlike the marker, this makes the checkpoint hold the list. Writes with `PRUNED_KEY` are not stored.
        return {**summary, "messages": Overwrite(added)}
    return {**summary, "messages": [*uncommitted, *to_messages(edits), *added]}


def _ends_in_reply(messages: Sequence[AnyMessage]) -> bool:
    """Whether the model has had its say, so that tools or nothing come next."""
    if open_calls(messages):
        return True
    last = messages[-1] if messages else None
    return isinstance(last, AIMessage) and last.response_metadata.get("finish_reason") != "interrupted"


async def _summary_update(thread: Thread, edits: list[Message]) -> dict[str, Any]:
    """Drop the summary with the last message, and refuse an edit that the model would never see."""
    state = await thread.state()
    pruned = pruned_history(state)
    count = summarized_count(state)
    if edits[0]["id"] == ALL_MESSAGES:
        if pruned["count"]:
            empty = PrunedHistory(count=0, hid_a_secret=pruned["hid_a_secret"])
            return {**without_summary(), PRUNED_KEY: empty}
        return without_summary() if count else {}
    editable = {message.id for message in thread.history.messages[count:]}
    for edit in edits:
        if edit["id"] not in editable:
            raise TurnFailure(
                "config_invalid",
                f"The message {edit['id']!r:.80} has been summarized, so it cannot be changed. "
                "Go back to a turn before the summary, or remove all messages.",
            )
    return {}
