"""One worker for each thread that has runs or a live host, within the limit on hosts."""

import asyncio
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from deephost.frontends.server.agents import Agent
from deephost.frontends.server.errors import Refusal
from deephost.frontends.server.settings import Limits
from deephost.frontends.server.state.protocol import Elsewhere, ServerState
from deephost.frontends.server.state.records import Claim, Failure, Frame, Order, Run, Signal, Thread
from deephost.frontends.server.users import User, Visitors
from deephost.frontends.server.views import interrupt_id
from deephost.frontends.server.workers.conversation import Conversation
from deephost.frontends.server.workers.execution import Execution
from deephost.frontends.server.workers.stream_encoders import ending_of

logger = logging.getLogger("deephost.server")

_WIND_UP_SECONDS = 5
_RETRY_SECONDS = 1
_STOPPED = Failure(error="server_stopping", message="The server was stopped before the run had ended.")


class _Worker:
    task: asyncio.Task[None]

    def __init__(self, thread_id: str) -> None:
        self.thread_id = thread_id
        self.conversation: Conversation | None = None
        self.execution: Execution | None = None
        self.has_work = True
        self.leaving = False
        self.nudged = asyncio.Event()

    def leave(self) -> None:
        """After its present run."""
        self.leaving = True
        self.nudged.set()

    def lose_thread(self) -> None:
        self.leave()
        if self.conversation:
            self.conversation.is_lost = True
        if self.execution:
            self.execution.cancel("interrupt", _STOPPED)


class Scheduler:
    def __init__(
        self, state: ServerState, agents: Mapping[str, Agent], limits: Limits, visitors: Visitors
    ) -> None:
        self._state, self._agents, self._limits, self._visitors = state, agents, limits, visitors
        self._workers: dict[str, _Worker] = {}
        self._idle: dict[str, _Worker] = {}
        self._in_line: dict[str, None] = {}
        """Threads that have work, and wait for a host to be free."""
        self._users: dict[str, User] = {}
        """By the id of a queued run."""
        self._parked: dict[str, dict[str, str]] = {}
        """By owner, the thread of each run that was queued before a restart, and needs that user's `env`."""
        self.stopping = False

    async def submit(self, run: Run, order: Order, user: User) -> None:
        if self.stopping:
            raise Refusal(503, _STOPPED.error, "The server is stopping, and takes no new run.")
        order.personal = bool(user.env or user.context)
        if order.personal:
            self._users[run.run_id] = user
        try:
            await self._state.add_run(run, order)
        except BaseException:
            self._users.pop(run.run_id, None)
            raise

    @contextmanager
    def meeting(self, user: User) -> Iterator[None]:
        with self._visitors.visit(user):
            for run_id, thread_id in self._parked.pop(user.id, {}).items():
                self._users[run_id] = user
                self._wake(thread_id)
            yield

    def _user_of(self, claim: Claim) -> User | None:
        thread, run, order = claim
        if not (thread.owner and order.personal):
            return User.model_construct(id=thread.owner)
        return self._users.get(run.run_id) or self._visitors.users.get(thread.owner)

    def _forget(self, run_id: str) -> None:
        self._users.pop(run_id, None)
        for owner, runs in list(self._parked.items()):
            if runs.pop(run_id, None) and not runs:
                del self._parked[owner]

    def at_work(self, thread: Thread) -> Conversation | None:
        """The conversation, if a turn of it is running here. The store has its messages only afterwards."""
        worker = self._workers.get(thread.thread_id)
        return worker.conversation if worker and worker.execution else None

    async def delete(self, thread: Thread) -> None:
        await self._state.delete_thread(thread.thread_id)
        if worker := self._workers.get(thread.thread_id):
            await asyncio.wait([worker.task])
        if agent := self._agents.get(thread.agent or ""):
            await agent.remove(thread)

    async def listen(self) -> None:
        async with asyncio.TaskGroup() as chores:
            while True:
                if (signal := await self._state.signal()).kind == "abandoned":
                    chores.create_task(self._clear_away(signal.thread_id))
                else:
                    self._obey(signal)

    async def _clear_away(self, thread_id: str) -> None:
        try:
            if thread := await self._state.thread(thread_id):
                await self.delete(thread)
        except Exception as error:
            logger.error("The temporary thread %s cannot be deleted: %s", thread_id, error)

    def _obey(self, signal: Signal) -> None:
        worker = self._workers.get(signal.thread_id)
        if signal.kind == "queued":
            self._wake(signal.thread_id)
        elif signal.kind == "ended":
            self._forget(signal.run_id)
        elif worker and signal.kind == "lost":
            self._idle.pop(signal.thread_id, None)
            worker.lose_thread()
        elif worker and worker.execution and worker.execution.run.run_id == signal.run_id:
            worker.execution.cancel("rollback" if signal.kind == "rollback" else "interrupt")

    def _wake(self, thread_id: str) -> None:
        if worker := self._workers.get(thread_id):
            self._idle.pop(thread_id, None)
            worker.has_work = True
            worker.nudged.set()
        else:
            self._in_line[thread_id] = None
            self._make_room()

    def _make_room(self) -> None:
        while self._in_line and len(self._workers) < self._limits.hosts and not self.stopping:
            del self._in_line[thread_id := next(iter(self._in_line))]
            worker = self._workers[thread_id] = _Worker(thread_id)
            worker.task = asyncio.create_task(self._work(worker))
        if self._in_line:
            short = len(self._in_line) - sum(worker.leaving for worker in self._workers.values())
            for thread_id in list(self._idle)[: max(short, 0)]:
                self._idle.pop(thread_id).leave()

    async def _work(self, worker: _Worker) -> None:
        try:
            while not worker.leaving:
                if not worker.has_work:
                    await self._rest(worker)
                    continue
                worker.has_work = False
                if claim := await self._state.claim(worker.thread_id):
                    await self._carry_out(worker, claim)
        except Elsewhere:
            worker.lose_thread()
        except Exception as error:  # As on a full disk. The next claim finds out how far the run came.
            logger.error("Thread %s will be tried again: %s", worker.thread_id, error)
            worker.has_work = True
            await asyncio.sleep(_RETRY_SECONDS)
        finally:
            worker.leaving, worker.execution = True, None
            try:
                if worker.conversation:
                    await self._close(worker.conversation)
                await self._state.let_go(worker.thread_id)
            finally:
                del self._workers[worker.thread_id]
                if worker.has_work:
                    self._in_line[worker.thread_id] = None
                self._make_room()

    async def _close(self, conversation: Conversation) -> None:
        thread = conversation.thread
        try:
            await conversation.close()
            if conversation.is_lost and conversation.is_stored:
                # It may have been made only after the replica that deleted the thread had looked for it.
                stored = await self._state.thread(thread.thread_id)
                if stored is None or stored.nonce != thread.nonce:
                    await conversation.agent.remove(thread)
                else:
                    logger.info("Thread %s has left for another replica.", thread.thread_id)
        except Exception as error:
            logger.error("Thread %s was not closed in good order: %s", thread.thread_id, error)

    async def _rest(self, worker: _Worker) -> None:
        worker.nudged.clear()
        if worker.conversation and worker.conversation.runtime:
            self._idle[worker.thread_id] = worker
            self._make_room()
            try:
                with suppress(TimeoutError):
                    async with asyncio.timeout(worker.conversation.agent.idle_seconds):
                        await worker.nudged.wait()
            finally:
                self._idle.pop(worker.thread_id, None)
        worker.leaving |= not worker.has_work

    async def _carry_out(self, worker: _Worker, claim: Claim) -> None:
        thread, run, _ = claim
        if (agent := self._agents.get(run.assistant_id)) is None:
            run.status, worker.has_work = "error", True
            run.failure = Failure(error="not_found", message=f"{run.assistant_id!r} is no longer served.")
            await self._state.finish(run, thread.interrupt_id, ending_of(run, b""))
            return
        conversation = worker.conversation = worker.conversation or Conversation(agent, thread)
        worker.execution = Execution(self._state, claim, conversation)
        if (frames := await worker.execution.carry_out(self._user_of(claim))) is None:
            await self._state.release(run)
            self._parked.setdefault(thread.owner, {})[run.run_id] = thread.thread_id
            worker.has_work |= thread.owner in self._visitors.users
        elif not conversation.is_lost:
            await self._finish(claim, conversation, frames)
            worker.has_work = True
        worker.execution = None

    async def _finish(self, claim: Claim, conversation: Conversation, frames: list[Frame]) -> None:
        thread, run, _ = claim
        waiting = interrupt_id(conversation.approvals) if conversation.is_known else thread.interrupt_id
        if not await self._state.finish(run, waiting, frames):
            return
        self._forget(run.run_id)
        if run.failure:
            logger.warning("Run %s of thread %s failed: %s", run.run_id, run.thread_id, run.failure.error)
        # After `storage_failed`, only the store knows what the conversation is.
        if thread.temporary or (run.failure and run.failure.error == "storage_failed"):
            await conversation.close()
        if thread.temporary:
            await conversation.agent.remove(thread)
            conversation.is_stored = False
            await self._state.delete_thread(thread.thread_id)

    async def drain(self, hurry: asyncio.Event) -> None:
        """Let running turns end, for a while. Queued runs stay queued."""
        self.stopping = True
        self._state.stop_claiming()
        if not (workers := list(self._workers.values())):
            return
        for worker in workers:
            worker.leave()
        tasks = [worker.task for worker in workers]
        ended: asyncio.Task[object] = asyncio.create_task(asyncio.wait(tasks))
        hurried = asyncio.create_task(hurry.wait())
        await asyncio.wait(
            [ended, hurried], timeout=self._limits.drain_seconds, return_when="FIRST_COMPLETED"
        )
        hurried.cancel()
        for worker in workers:
            if worker.execution:
                worker.execution.cancel("interrupt", _STOPPED)
        await asyncio.wait([ended], timeout=_WIND_UP_SECONDS)
        for task in tasks:
            task.cancel()  # Its run is recovered by the next start.
