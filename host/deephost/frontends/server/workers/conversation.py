"""A thread's runtime in the hands of its worker, and what clients are shown of it."""

from collections.abc import Mapping, Sequence
from typing import Any

from deephost import RunResult, Runtime, StoredTurn, Transcript
from deephost.frontends.server.agents import Agent
from deephost.frontends.server.branches import describe_rewind, input_position, messages_of
from deephost.frontends.server.errors import ApiError
from deephost.frontends.server.inputs import Input
from deephost.frontends.server.state.records import Thread
from deephost.frontends.server.users import User
from deephost.frontends.server.views import Json, serialize_messages, serialize_values
from deephost.types.content import attachments_in, text_of
from deephost.types.results import Approval, Todo


class Conversation:
    """The stored runtime is read once. After that, a turn costs only what it changes."""

    def __init__(self, agent: Agent, thread: Thread) -> None:
        self.agent, self.thread = agent, thread
        self.runtime: Runtime | None = None
        self.is_stored = self.is_known = False
        self.is_lost = False
        """The thread is deleted, or in another replica's hands. Nothing here may change it any more."""
        self.turns: list[int] = []
        self.messages: list[Json] = []
        """As clients see them."""
        self.todos: Sequence[Todo] = ()
        self.structured: Json | None = None
        self.approvals: Sequence[Approval] = ()
        self._originals: list[Json] = []
        self._env: Mapping[str, str] = {}

    @property
    def last_turn(self) -> int:
        return self.turns[-1] if self.turns else 0

    @property
    def values(self) -> Json:
        return serialize_values(self.messages, self.todos, self.structured)

    async def read(self) -> Transcript | None:
        """Catch up with the store. None before the thread's first turn."""
        transcript = await self.agent.read(self.thread)
        self.is_known, self.is_stored = True, transcript is not None
        turns = transcript.turns if transcript else []
        self.turns = [turn.number for turn in turns]
        last = turns[-1] if turns else None
        self.todos, self.approvals = (last.todos, last.approvals) if last else ((), ())
        self.structured = last.structured if last else None
        await self._show(messages_of(transcript) if transcript else [])
        return transcript

    async def open(self, user: User, history: Sequence[Mapping[str, Any]] = ()) -> Runtime:
        if user.env != self._env:
            await self.close()
        if self.runtime is None and not self.is_lost:
            self.runtime = await self.agent.start(self.thread, user, history)
            self._env, self.is_stored = user.env, True
            await self.catch_up()
        if self.runtime is None or self.is_lost:
            raise ApiError(503, "runtime_stopped", "The thread is no longer this server's.")
        return self.runtime

    async def close(self) -> None:
        runtime, self.runtime = self.runtime, None
        if runtime:
            await runtime.stop()

    async def catch_up(self, result: RunResult | None = None) -> None:
        """Catch up with the open runtime."""
        assert self.runtime
        if result and (turn := result.metadata["turn"]) and turn not in self.turns:
            self.turns.append(turn)
            self.todos, self.structured = result.output.todos, result.output.structured
        self.approvals = self.runtime.approvals
        await self._show(self.runtime.messages)

    async def change(self, keep: int, messages: Sequence[Json]) -> list[Json]:
        """Returns those that are new."""
        shown = await serialize_messages(self.agent, self.thread, messages)
        replaced = {message["id"] for message in self.messages[keep:]}
        self._originals[keep:], self.messages[keep:] = messages, shown
        return [message for message in shown if message["id"] not in replaced]

    async def _show(self, messages: list[Json]) -> None:
        pairs = enumerate(zip(self._originals, messages, strict=False))
        shorter = min(len(self._originals), len(messages))
        keep = next((index for index, (old, new) in pairs if old is not new and old != new), shorter)
        self._originals[:keep] = messages[:keep]
        await self.change(keep, messages[keep:])

    async def rewind(self, user: User, to_turn: int) -> Json:
        """Go to the end of a turn of any branch, and return what to tell the client.

        A shared workspace stays as it is: other threads may have built on those files.
        """
        from_turn = self.last_turn
        runtime = await self.open(user)
        try:
            result = await runtime.rewind(to_turn=to_turn, files=not self.agent.shares_workspace)
        finally:
            await self.read()  # One whose files could not follow has changed the branch all the same.
        return describe_rewind(self.agent, from_turn, result)

    async def delete_runtime(self) -> None:
        await self.close()
        await self.agent.remove(self.thread)
        await self.read()

    async def input_of(self, turn: StoredTurn) -> Input | None:
        position = input_position(turn.messages)
        if position is None:
            return None
        message = turn.messages[position]
        files = [
            {"name": file.name, "data": await self.agent.attachment(self.thread, file.key)}
            for file in attachments_in(message["content"])
        ]
        return Input(text_of(message), files, message["id"])
