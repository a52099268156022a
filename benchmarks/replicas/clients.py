"""One user for each thread, who talks to the proxy through LangGraph's SDK and notes what it is told."""

import asyncio
import itertools
import json
import time
from contextlib import suppress

import httpx
from langgraph_sdk.errors import ConflictError

from benchmarks.replicas.evidence import Turn, answer_to
from benchmarks.replicas.fleet import AGENT

KINDS = {"waited": 3, "streamed": 3, "background": 2, "queued": 1, "cancelled": 1, "approved": 1}
PATIENCE_SECONDS = 90
_QUEUED_AT_ONCE = 3
_RETRY_SECONDS = 0.5


def is_outage(error):
    """Any other refusal of these requests would be the server's mistake."""
    return not isinstance(error, httpx.HTTPStatusError) or error.response.status_code in (502, 503, 504)


async def insist(request, *arguments, **options):
    """For a request that is safe to repeat."""
    while True:
        try:
            return await request(*arguments, **options)
        except httpx.HTTPError as error:
            if not is_outage(error):
                raise
        await asyncio.sleep(_RETRY_SECONDS)


class User:
    def __init__(self, client, thread, name, rng, evidence):
        self._runs, self._threads, self.thread = client.runs, client.threads, thread
        self._ids = (f"{name}-{number}" for number in itertools.count(1))
        self._rng, self._evidence = rng, evidence
        self._turns = []

    def has_answer_since(self, moment):
        return any(turn.is_acknowledged and turn.sent > moment for turn in self._turns)

    async def play(self):
        """One turn of a random kind, or a few if they queue. It returns when their runs have ended."""
        (kind,) = self._rng.choices(list(KINDS), KINDS.values())
        first = len(self._turns)
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                await self._bear(getattr(self, f"_{kind}")(self._new_turn(kind)))
                for turn in self._turns[first:]:
                    await self._bear(self._see_through(turn))
        except TimeoutError:
            self._surprise(f"had not ended after {PATIENCE_SECONDS} s")

    async def _bear(self, step):
        try:
            await step
        except httpx.HTTPError as error:
            self._evidence.written[f"the refusal of {self._turns[-1].id}"] = repr(error).encode()
            if not is_outage(error):
                self._surprise(f"was refused: {error!r} {getattr(error, '__notes__', '')}")
            await asyncio.sleep(_RETRY_SECONDS)

    def _surprise(self, text):
        self._evidence.surprises.append(f"{self._turns[-1].id}, a {self._turns[-1].kind} turn, {text}")

    def _new_turn(self, kind):
        reads = next((turn.id for turn in reversed(self._turns) if turn.is_acknowledged), None)
        self._turns.append(turn := Turn(next(self._ids), self.thread, kind, time.monotonic(), reads))
        self._evidence.turns.append(turn)
        return turn

    def _start(self, request, turn, **options):
        if "command" not in options:
            text = json.dumps({"id": turn.id, "kind": turn.kind, "reads": turn.reads})
            options["input"] = {"messages": [{"role": "user", "content": text, "id": turn.id}]}
        return request(
            self.thread, AGENT, on_run_created=lambda run: turn.runs.setdefault(run["run_id"]), **options
        )

    def _hear(self, turn, values):
        said = [message["content"] for message in (values or {}).get("messages", [])]
        turn.answers = max(turn.answers, said.count(answer_to(turn.id)) if "__error__" not in values else 0)

    async def _see_through(self, turn):
        """Whatever became of the connection, a run that was accepted must come to an end."""
        for run_id in [run_id for run_id, run in turn.runs.items() if run is None]:
            values = await insist(self._runs.join, self.thread, run_id)
            while (run := await insist(self._runs.get, self.thread, run_id))["status"] in (
                "pending",
                "running",
            ):
                await asyncio.sleep(_RETRY_SECONDS)
                values = await insist(self._runs.join, self.thread, run_id)
            turn.runs[run_id] = run
            if run["status"] == "success":
                self._hear(turn, values)
        turn.ended = time.monotonic()

    async def _waited(self, turn):
        self._hear(turn, await self._start(self._runs.wait, turn, raise_error=False))

    async def _streamed(self, turn):
        text = ""
        async for part in self._start(self._runs.stream, turn, stream_mode=["updates", "messages-tuple"]):
            if part.event == "messages" and part.data[0]["type"] != "tool":
                text += part.data[0]["content"]
            elif part.event == "end":
                turn.answers = text.count(answer_to(turn.id))

    async def _background(self, turn):
        await self._start(self._runs.create, turn)

    async def _queued(self, turn):
        await self._background(turn)
        for _ in range(_QUEUED_AT_ONCE - 1):
            await self._background(self._new_turn("queued"))

    async def _cancelled(self, turn):
        run = await self._start(self._runs.create, turn)
        await asyncio.sleep(self._rng.uniform(0, 0.4))
        await insist(self._runs.cancel, self.thread, run["run_id"])

    async def _approved(self, turn):
        await self._bear(self._background(turn))
        await self._see_through(turn)
        for waiting in (await insist(self._threads.get_state, self.thread))["interrupts"]:
            if waiting["value"]["action_requests"][0]["args"]["turn"] != turn.id:
                continue
            turn.approved = time.monotonic()
            resume = {waiting["id"]: {"decisions": [{"type": "approve"}]}}
            # A message that a paused replica had not read yet may have come between, and dropped the call.
            with suppress(ConflictError):
                await self._start(self._runs.create, turn, command={"resume": resume})
