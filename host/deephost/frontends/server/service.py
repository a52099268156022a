"""What the routes of both APIs share: the server's parts, strict requests, and streamed responses."""

import asyncio
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Mapping, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

from fastapi.routing import APIRoute
from pydantic_core import from_json
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from deephost.frontends.server.agents import Agent
from deephost.frontends.server.errors import ApiError, conflict, invalid, not_found, unsupported
from deephost.frontends.server.graph_descriptions import GraphDescriptions
from deephost.frontends.server.inputs import screen_messages
from deephost.frontends.server.settings import Limits
from deephost.frontends.server.state.base import ServerState
from deephost.frontends.server.state.records import Run, RunInput, Submission, Thread
from deephost.frontends.server.users import ANONYMOUS, User
from deephost.frontends.server.views import interrupt_id
from deephost.frontends.server.workers.scheduler import Scheduler
from deephost.sdk import ItemUnion

T = TypeVar("T")

HEARTBEAT = b": waiting\n\n"
"""A comment that keeps a quiet stream of server-sent events open."""


def owned(thread: Thread | None, thread_id: object, user: User) -> Thread:
    """Return the thread if it is the user's. Another user's gets the same 404 as a missing one."""
    if thread is None or thread.owner != user.id:
        raise not_found("thread", thread_id)
    return thread


@dataclass(frozen=True)
class Service:
    """The parts of a running server that routes use."""

    agents: Mapping[str, Agent]
    state: ServerState
    scheduler: Scheduler
    limits: Limits
    items: ItemUnion
    """The stores of all the agents."""
    webhook_hosts: Sequence[str] = ()
    graphs: GraphDescriptions = field(default_factory=GraphDescriptions)
    started_at: float = field(default_factory=time.time)

    def agent(self, name: str, kind: str = "assistant") -> Agent:
        if name not in self.agents:
            api_error = not_found(kind, name)
            api_error.detail += f" This server has: {', '.join(self.agents)}."
            raise api_error
        return self.agents[name]

    def agent_of(self, thread: Thread) -> Agent:
        """Return a thread's agent. Before its first run, that is the one in its metadata, or the only one."""
        name = thread.agent or thread.metadata.get("graph_id")
        if name is None and len(self.agents) == 1:
            (name,) = self.agents
        if not isinstance(name, str):
            raise invalid("The thread has had no run, so name its agent in its metadata.graph_id.")
        return self.agent(name)

    async def thread(self, user: User, thread_id: object) -> Thread:
        return owned(await self.state.thread(str(thread_id)), thread_id, user)

    async def copy_thread(self, user: User, source: Thread, *, temporary: bool = False) -> Thread:
        """Store a thread with this one's metadata, its current branch and its files.

        The files are copied as they are, so a run that is under way or that begins meanwhile is a conflict.
        """
        await self._require_unchanged(source)
        kept = source.model_dump(
            include={"owner", "agent", "has_uploads", "files", "metadata", "ttl_minutes"}
        )
        copy = Thread(**kept, temporary=temporary)
        agent = self.agents.get(source.agent or "")
        if agent is None:
            return await self.state.add_thread(copy)
        async with self.scheduler.deleter.adding(copy):
            transcript = await agent.fork(source, copy, user)
            await self._require_unchanged(source)
            if transcript and transcript.turns:
                last = transcript.turns[-1]
                copy.last_turn = last.number
                copy.interrupt_id = interrupt_id(last.approvals)
                copy.status = "interrupted" if last.approvals else "idle"
                if source.pruned:  # Its own next turn may get a number that the source has pruned.
                    copy.pruned = (source.pruned[0], min(source.pruned[1], last.number))
        return copy

    async def _require_unchanged(self, thread: Thread) -> None:
        """Raise if a run has changed a thread since it was read, or is about to. A delayed run may wait."""
        active = await self.state.read(lambda tables: tables.active_runs(thread.thread_id))
        now = await self.state.thread(thread.thread_id)
        is_same = now and (now.run_count, now.last_turn) == (thread.run_count, thread.last_turn)
        if not is_same or any(run.position for run in active):
            raise conflict("A run is changing the thread. Copy it when that has ended.")

    def hide_secrets(self, user: User, value: T) -> T:
        """Hide the user's secrets and every agent's, in a value that belongs to no one agent."""
        for agent in self.agents.values():
            value = agent.screen_for(user).hide_secrets(value)
        return value

    def redact(self, user: User, run: Run, run_input: RunInput) -> None:
        """Hide secrets in a run and its input, before they are stored."""
        screen = self.agent(run.graph_id).screen_for(user)
        run.metadata = screen.hide_secrets(run.metadata)
        run.kwargs = screen.hide_secrets(run.kwargs)
        run_input.messages = screen_messages(run_input.messages, screen)
        run_input.decisions = screen.hide_secrets(run_input.decisions)
        run_input.answer = screen.hide_secrets(run_input.answer)
        run_input.goto = screen.hide_secrets(run_input.goto)
        run_input.state = screen.hide_secrets(run_input.state)
        run_input.context = screen.hide_secrets(run_input.context)

    async def submit(self, user: User, submissions: Sequence[Submission]) -> None:
        """Redact the runs' inputs and queue the runs: all of them, or none."""
        for run, run_input, _ in submissions:
            self.redact(user, run, run_input)
        new_threads = [each.new_thread for each in submissions if each.new_thread]
        try:
            for thread in new_threads:
                thread.metadata = self.hide_secrets(user, thread.metadata)
                await self.state.add_thread(thread)
            await self.scheduler.submit(submissions, user)
        except Exception:
            for thread in new_threads:
                await self.state.delete_thread(thread.thread_id)
            raise


class ApiRequest(Request):
    """An authenticated request, with access to the service and to the caller's own threads."""

    @property
    def service(self) -> Service:
        service: Service = self.app.state.service
        return service

    @property
    def caller(self) -> User:
        user: User = self.scope["user"]
        return user

    async def json(self) -> Any:
        """Parse the body. Unlike Python's parser, it refuses NaN and lone surrogates, which cannot be stored."""
        try:
            return from_json(await self.body(), allow_inf_nan=False)
        except ValueError as error:
            raise invalid(f"The body is not JSON: {error}.") from None

    def agent(self, name: str, kind: str = "assistant") -> Agent:
        return self.service.agent(name, kind)

    async def thread(self, thread_id: object) -> Thread:
        return await self.service.thread(self.caller, thread_id)

    async def submit(self, run: Run, run_input: RunInput, new_thread: Thread | None = None) -> None:
        await self.submit_all([Submission(run, run_input, new_thread)])

    async def submit_all(self, submissions: Sequence[Submission]) -> None:
        """Queue runs for the caller, as part of the request's trace."""
        trace = {name: self.headers[name] for name in ("traceparent", "tracestate") if name in self.headers}
        for each in submissions:
            each.run_input.trace = trace
        await self.service.submit(self.caller, submissions)

    def canceller(self, run: Run) -> Callable[[], Awaitable[None]]:
        return lambda: self.service.state.cancel_run(run.thread_id, run.run_id, "interrupt")


class StrictRoute(APIRoute):
    """A route that gets an `ApiRequest`, and refuses query parameters that it does not declare."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        known = {field.alias for field in self.dependant.query_params}

        async def handle_strictly(request: Request) -> Response:
            for name, value in request.query_params.multi_items():
                if value and name not in known:
                    raise unsupported(f"the query parameter {name!r:.60} here")
            api_request = ApiRequest(request.scope, request.receive)
            if request.scope.get("user", ANONYMOUS).id:
                await api_request.service.scheduler.budgets.note_cap(api_request.caller)
            return await handle(api_request)

        return handle_strictly


async def run_until_disconnect(receive: Receive, work: Coroutine[Any, Any, None]) -> bool:
    """Run `work`. If the client disconnects first, cancel it and return False."""

    async def wait_for_disconnect() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass

    working = asyncio.create_task(work)
    left = asyncio.create_task(wait_for_disconnect())
    try:
        await asyncio.wait([working, left], return_when=asyncio.FIRST_COMPLETED)
    finally:
        left.cancel()
        unfinished = working.cancel()
    if not unfinished:
        working.result()
    return not unfinished


async def starting_with(first: T, rest: AsyncGenerator[T, None]) -> AsyncGenerator[T, None]:
    """Yield an item that was read ahead, and then the rest."""
    async with aclosing(rest):
        yield first
        async for item in rest:
            yield item


class StreamResponse(Response):
    """A streamed response that, unlike Starlette's, notices a disconnect while there is nothing to send."""

    def __init__(
        self,
        chunks: AsyncGenerator[bytes, None],
        media_type: str,
        headers: Mapping[str, str],
        on_disconnect: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        self._chunks = chunks
        self._on_disconnect = on_disconnect
        self.status_code = 200
        self.media_type = media_type
        self.background = None
        self.init_headers({**headers, "Cache-Control": "no-store", "X-Accel-Buffering": "no"})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_chunks() -> None:
            async with aclosing(self._chunks):
                async for chunk in self._chunks:
                    await send({"type": "http.response.body", "body": chunk, "more_body": True})

        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        if await run_until_disconnect(receive, send_chunks()):
            await send({"type": "http.response.body", "body": b""})
        elif self._on_disconnect:
            with suppress(ApiError):  # The client is gone, so the error has no recipient.
                await self._on_disconnect()
