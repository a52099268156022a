"""Works out what a run does to its thread. All that can refuse it comes here, before anything changes."""

from collections.abc import Sequence
from typing import NamedTuple

from deephost import StoredTurn
from deephost.frontends.server.branches import Turns, input_position, messages_at, turns_of
from deephost.frontends.server.errors import not_found
from deephost.frontends.server.inputs import Input, read_input
from deephost.frontends.server.state.records import Checkpoint, RunInput
from deephost.frontends.server.views import Json, serialize_messages
from deephost.frontends.server.workers.conversation import Conversation
from deephost.sdk import langchain_to_openai, read_update
from deephost.types.results import new_id
from deephost.types.updates import BREAKPOINT, REMOVE, StateUpdate


class TurnPlan(NamedTuple):
    """With neither an input nor an update, the run has no turn."""

    to_turn: int
    """The turn to go on from."""
    given: Input | None = None
    update: StateUpdate | None = None
    history: Sequence[Json] = ()
    """What a new conversation starts with."""
    keeps_files: bool = False
    """Whether the files stay as they are when the thread goes to `to_turn`."""


async def plan_turn(conversation: Conversation, run_input: RunInput) -> TurnPlan:
    checkpoint = run_input.checkpoint or Checkpoint(conversation.last_turn)
    is_empty = not (run_input.messages or run_input.state or run_input.as_node or run_input.goto)
    only_goes_on = is_empty and run_input.then == "continue"
    if checkpoint == Checkpoint(conversation.last_turn) and not (only_goes_on or run_input.is_repeat):
        return _plan_input(conversation, run_input, checkpoint.turn, conversation.stored_messages)

    transcript = await conversation.read()
    turns = turns_of(transcript, conversation.thread)
    turn = turns.get(checkpoint.turn)
    if (checkpoint.turn and turn is None) or conversation.thread.has_pruned(checkpoint):
        raise not_found("checkpoint in this thread for turn", checkpoint.turn)
    to_turn = checkpoint.turn
    if turn and checkpoint.at_input and not run_input.dismiss and input_position(turn) is not None:
        if only_goes_on:
            return TurnPlan(turn.previous, await conversation.input_of(turn), turn.update)
        if run_input.then != "start":
            to_turn = turn.previous
            messages = [*await _messages_given_to(conversation, turn), *run_input.messages]
            run_input = run_input.model_copy(update={"messages": messages})
    stored = messages_at(transcript, turns, to_turn) if transcript else []
    if only_goes_on or (run_input.is_repeat and not read_update(run_input.messages, stored).messages):
        goes_on = turn and _is_unfinished(turn) and not run_input.dismiss
        return TurnPlan(to_turn, update=StateUpdate(then="continue") if goes_on else None)
    plan = _plan_input(conversation, run_input, to_turn, stored)
    if run_input.api == "openai":  # Its client chose the turn, and a failed sibling's files are not its own.
        return plan
    return plan._replace(keeps_files=_skips_only_failures(turns, conversation.last_turn, to_turn))


def plan_update(run_input: RunInput, stored: Sequence[Json]) -> StateUpdate:
    """Return all of a run's messages and values as an update to these messages."""
    fields = run_input.model_dump(include={"state", "as_node", "goto", "answer", "then"})
    return StateUpdate.from_mapping({**read_update(run_input.messages, stored), **fields})


def _plan_input(
    conversation: Conversation, run_input: RunInput, to_turn: int, stored: list[Json]
) -> TurnPlan:
    """Make the user's last message the turn's input, and the rest its update."""
    messages = run_input.messages
    last = messages[-1] if messages else {}
    is_known = any(message["id"] == last.get("id") for message in stored) if last.get("id") else False
    given = None
    history: list[Json] = []
    if run_input.then == "start" and last.get("role") == "user" and not is_known:
        given = read_input([{**last, "id": last.get("id") or new_id("message")}])
        messages = _without_placeholders(messages[:-1], stored)
        if not conversation.has_begun and all(message["role"] != REMOVE for message in messages):
            history, messages = messages, []
    update = plan_update(run_input.model_copy(update={"messages": messages}), stored)
    if given and update == StateUpdate():
        return TurnPlan(to_turn, given, None, history)
    if given:
        update = update.model_copy(update={"input_id": given.message_id})
    elif update.messages and update.then == "start":
        update = update.model_copy(update={"input_id": update.messages[-1]["id"]})
    return TurnPlan(to_turn, given, update, history)


def _without_placeholders(messages: list[Json], stored: list[Json]) -> list[Json]:
    """Drop the results that a UI fills in for the thread's own calls. The runtime writes true ones."""
    calls = {call["id"] for message in stored for call in message.get("tool_calls", ())}
    known = {message["id"] for message in stored}
    return [
        message
        for message in messages
        if message.get("id") in known or str(message.get("tool_call_id")) not in calls
    ]


async def _messages_given_to(conversation: Conversation, turn: StoredTurn) -> list[Json]:
    """Return the messages that lead from the turn before this one to the state after its input."""
    removals = [edit for edit in (turn.update.edits if turn.update else ()) if edit["role"] == REMOVE]
    given = turn.messages[: (input_position(turn) or 0) + 1]
    shown = await serialize_messages(conversation.agent, conversation.thread, given)
    return [*removals, *map(langchain_to_openai, shown)]


def _is_unfinished(turn: StoredTurn) -> bool:
    """Whether a step may be due that needs nobody's approval. A node that asked a question asks again."""
    if turn.approvals:
        return all(each.id == BREAKPOINT or each.is_interrupt for each in turn.approvals)
    return turn.status != "succeeded" or bool(turn.update and turn.update.then == "stop")


def _skips_only_failures(turns: Turns, number: int, to_turn: int) -> bool:
    """Whether only failed turns lie between `to_turn` and the turn `number`.

    agent-chat-ui loads no state after a failure, so its next message names the one before. Nobody asked to undo files.
    """
    while number > to_turn and turns[number].status == "failed":
        number = turns[number].previous
    return number == to_turn
