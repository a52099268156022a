"""A thread's turns as a tree. A run from an older checkpoint starts a branch, and the old one stays."""

from collections.abc import Mapping, Sequence

from deephost import RewindResult, StoredTurn, Transcript
from deephost.frontends.server.agents import Agent
from deephost.frontends.server.state.records import Checkpoint, Thread
from deephost.frontends.server.views import Json
from deephost.types.results import Approval
from deephost.types.stored import join_messages

Turns = Mapping[int, StoredTurn]

_MAX_REPORTED_PATHS = 1000


def turns_of(transcript: Transcript | None, thread: Thread) -> Turns:
    """Return the turns of all branches that a client can go to, by number, the oldest first."""
    if transcript is None:
        return {}
    turns = {turn.number: turn for turn in transcript.turns}
    hidden = {*thread.rolled_back, *transcript.lost}
    for turn in transcript.undone:
        if turn.number not in hidden and (turn.previous == 0 or turn.previous in turns):
            turns[turn.number] = turn
    return dict(sorted(turns.items()))


def messages_of(transcript: Transcript) -> list[Json]:
    """Return the messages of the current branch."""
    return join_messages(transcript.history, transcript.turns)


def messages_at(transcript: Transcript, turns: Turns, number: int) -> list[Json]:
    """Return the messages at the end of a turn of any branch."""
    branch = []
    while number:
        branch.append(turns[number])
        number = turns[number].previous
    return join_messages(transcript.history, reversed(branch))


def input_position(turn: StoredTurn, messages: Sequence[Json] | None = None) -> int | None:
    """Find the input among a turn's messages, or among `messages` that stand for them."""
    messages = turn.messages if messages is None else messages
    if turn.update:
        ids = [message["id"] for message in messages]
        return ids.index(turn.update.input_id) if turn.update.input_id in ids else None
    if turn.input is None:
        return None
    # Tool results may precede it.
    for position, message in enumerate(messages):
        role = message.get("role") or message["type"]
        if role != "tool":
            return position if role == "human" else None
    return None


def pending_approvals_at(turns: Turns, number: int) -> Sequence[Approval]:
    """Return the approvals at the end of a branch.

    Those that a later turn answered do not count, or their calls would run twice.
    """
    if number not in turns or any(turn.previous == number for turn in turns.values()):
        return ()
    return turns[number].approvals


def describe_rewind(agent: Agent, from_turn: int, result: RewindResult, files: bool) -> Json:
    """Build the event for a run that moves its thread to another checkpoint."""
    limit = 0 if agent.hides_files else _MAX_REPORTED_PATHS
    return {
        "type": "rewind",
        "from_checkpoint_id": Checkpoint(from_turn).id,
        "to_checkpoint_id": Checkpoint(result.to_turn).id,
        "undone_turns": result.undone_turns,
        "redone_turns": result.redone_turns,
        "files": files,
        "restored": result.restored[:limit],
        "restored_count": len(result.restored),
        "not_restored": dict(list(result.not_restored.items())[:limit]),
        "not_restored_count": len(result.not_restored),
    }
