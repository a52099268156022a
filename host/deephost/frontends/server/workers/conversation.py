"""A worker's runtime for one thread, and its state as clients see it."""

from collections.abc import Mapping, Sequence
from typing import Any

from deephost import RunResult, Runtime, StoredTurn, Transcript
from deephost.frontends.server.agents import Agent
from deephost.frontends.server.branches import describe_rewind, input_position, messages_of
from deephost.frontends.server.errors import ApiError
from deephost.frontends.server.inputs import Input
from deephost.frontends.server.shown_files import with_files
from deephost.frontends.server.sign_ins import has_new_sign_in
from deephost.frontends.server.state.records import Thread
from deephost.frontends.server.users import User
from deephost.frontends.server.views import Json, serialize_messages, serialize_values
from deephost.types.content import attachments_in, text_of
from deephost.types.results import Approval, Todo


class Conversation:
    """A thread's runtime and a cache of its serialized messages, so that a turn costs only what it changes."""

    def __init__(self, agent: Agent, thread: Thread) -> None:
        self.agent = agent
        self.thread = thread
        self.runtime: Runtime | None = None
        self.is_stored = False
        self.has_begun = False
        """Whether it is too late to give earlier messages. An upload alone does not begin it."""
        self.is_known = False
        """Whether the store has been read."""
        self.is_lost = False
        """The thread is deleted, or another replica has it. Nothing here may change it any more."""
        self.turns: list[int] = []
        self.messages: list[Json] = []
        """As clients see them."""
        self.todos: Sequence[Todo] = ()
        self.structured: Json | None = None
        self.state: Json = {}
        """A graph's other keys, as the last turn left them."""
        self.files: Json = {}
        self.approvals: Sequence[Approval] = ()
        self._originals: list[Json] = []
        self._env: Mapping[str, str] = {}

    @property
    def last_turn(self) -> int:
        return self.turns[-1] if self.turns else 0

    @property
    def stored_messages(self) -> list[Json]:
        return self._originals

    @property
    def values(self) -> Json:
        return with_files(
            serialize_values(self.messages, self.todos, self.structured, self.state), self.files
        )

    async def read(self) -> Transcript | None:
        """Refresh from the store, and return the transcript. It is None before the thread's first turn."""
        transcript = await self.agent.read(self.thread)
        self.is_known = True
        self.is_stored = transcript is not None
        turns = transcript.turns if transcript else []
        self.turns = [turn.number for turn in turns]
        last = turns[-1] if turns else None
        self.todos = last.todos if last else ()
        self.approvals = last.approvals if last else ()
        self.structured = last.structured if last else None
        self.state = last.state if last else {}
        await self._sync_messages(messages_of(transcript) if transcript else [])
        self.has_begun = bool(turns or self.messages or (transcript and transcript.undone))
        return transcript

    async def open(self, user: User, history: Sequence[Mapping[str, Any]] = ()) -> Runtime:
        """Return the runtime, starting it if it is closed or the user's `env` or sign-ins have changed."""
        has_signed_in = self.runtime and await has_new_sign_in(self.agent, user, self.runtime)
        if user.env != self._env or history or has_signed_in:
            await self.close()
        if self.runtime is None and not self.is_lost:
            self.runtime = await self.agent.start(self.thread, user, history)
            self._env = user.env
            self.is_stored = True
            self.has_begun = True
            await self.catch_up()
        if self.runtime is None or self.is_lost:
            raise ApiError(503, "runtime_stopped", "The thread is no longer this server's.")
        return self.runtime

    async def close(self) -> None:
        runtime, self.runtime = self.runtime, None
        if runtime:
            await runtime.stop()

    async def catch_up(self, result: RunResult | None = None) -> None:
        """Refresh from the open runtime."""
        assert self.runtime
        turn = result.metadata["turn"] if result else None
        if result and turn and turn not in self.turns:
            self.turns.append(turn)
            self.todos = result.output.todos
            self.structured = result.output.structured
            self.state = result.output.state
        self.approvals = self.runtime.approvals
        await self._sync_messages(self.runtime.messages)

    async def change(self, keep: int, messages: Sequence[Json]) -> list[Json]:
        """Replace all but the first `keep` messages, and return those that are new."""
        shown = await serialize_messages(self.agent, self.thread, messages)
        replaced = {message["id"] for message in self.messages[keep:]}
        self._originals[keep:] = messages
        self.messages[keep:] = shown
        return [message for message in shown if message["id"] not in replaced]

    async def _sync_messages(self, messages: list[Json]) -> None:
        """Update the cache, serializing only from the first message that differs."""
        pairs = enumerate(zip(self._originals, messages, strict=False))
        shorter = min(len(self._originals), len(messages))
        keep = next((index for index, (old, new) in pairs if old is not new and old != new), shorter)
        self._originals[:keep] = messages[:keep]
        await self.change(keep, messages[keep:])

    async def rewind(self, user: User, to_turn: int, files: bool) -> Json:
        """Go to the end of a turn of any branch, and return what to tell the client.

        A shared workspace stays as it is: other threads may have built on those files.
        """
        from_turn = self.last_turn
        files = files and not self.agent.shares_workspace
        runtime = await self.open(user)
        try:
            result = await runtime.rewind(to_turn=to_turn, files=files)
        finally:
            await self.read()  # One whose files could not follow has changed the branch all the same.
        return describe_rewind(self.agent, from_turn, result, files)

    async def delete_runtime(self) -> None:
        await self.close()
        await self.agent.remove(self.thread)
        await self.read()

    async def input_of(self, turn: StoredTurn) -> Input | None:
        """Rebuild a stored turn's input, to run it again."""
        position = input_position(turn)
        if position is None or turn.input is None:
            return None
        message = turn.messages[position]
        files = [
            {"name": file.name, "data": await self.agent.attachment(self.thread, file.key)}
            for file in attachments_in(message["content"])
        ]
        return Input(text_of(message), files, message["id"])
