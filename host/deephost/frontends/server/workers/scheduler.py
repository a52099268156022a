"""Runs one worker for each thread that has runs or a live host, within the limit on hosts."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from deephost import Runtime
from deephost.frontends.server import metrics
from deephost.frontends.server.agents import Agent
from deephost.frontends.server.errors import ApiError
from deephost.frontends.server.loopback import loopback
from deephost.frontends.server.settings import Limits
from deephost.frontends.server.state.base import ServerState
from deephost.frontends.server.state.deletions import Deletion
from deephost.frontends.server.state.records import (
    RESULT,
    Claim,
    Failure,
    Frame,
    NotThreadOwner,
    Signal,
    Submission,
    Thread,
)
from deephost.frontends.server.users import RecentUsers, User
from deephost.frontends.server.views import interrupt_id
from deephost.frontends.server.workers.budgets import Budgets, RunBudget
from deephost.frontends.server.workers.conversation import Conversation
from deephost.frontends.server.workers.deletion import Deleter
from deephost.frontends.server.workers.execution import Execution
from deephost.frontends.server.workers.fair_queue import FairQueue
from deephost.frontends.server.workers.run_users import RunUsers
from deephost.frontends.server.workers.stream_encoders import final_frames

logger = logging.getLogger("deephost.server")

_CANCEL_GRACE_SECONDS = 5
_RETRY_SECONDS = 1
_SLICE_SECONDS = 30
"""How long a thread may go on to further runs while one with an equal claim waits for its host."""
_STOPPED = Failure(error="server_stopping", message="The server was stopped before the run had ended.")


class _Worker:
    """The state of the task that executes one thread's runs, one at a time."""

    task: asyncio.Task[None]

    def __init__(self, thread_id: str, owner: str) -> None:
        self.thread_id = thread_id
        self.owner = owner
        self.started_at = time.monotonic()
        self.has_run = False
        self.conversation: Conversation | None = None
        self.execution: Execution | None = None
        self.has_work = True
        self.exiting = False
        self.wakeup = asyncio.Event()

    def request_exit(self) -> None:
        """Ask the worker to exit after its current run."""
        self.exiting = True
        self.wakeup.set()

    def lose_thread(self) -> None:
        """Stop at once, as the thread was deleted or another replica has taken it."""
        self.request_exit()
        if self.conversation:
            self.conversation.is_lost = True
        if self.execution:
            self.execution.cancel("interrupt", _STOPPED)


class Scheduler:
    """Queues runs, and starts and stops workers as the state's signals require."""

    def __init__(
        self, state: ServerState, agents: Mapping[str, Agent], limits: Limits, recent_users: RecentUsers
    ) -> None:
        self._state = state
        self._agents = agents
        self._limits = limits
        self._workers: dict[str, _Worker] = {}
        self._idle: dict[str, _Worker] = {}
        self._waiting = FairQueue()
        """Threads that have work, and wait for a host to be free."""
        self.budgets = Budgets(state)
        self.users = RunUsers(recent_users, self.budgets)
        self.deleter = Deleter(state, agents, self._stop_deleted)
        self.stopping = False

    async def submit(self, submissions: Sequence[Submission], user: User) -> None:
        if self.stopping:
            raise ApiError(503, _STOPPED.error, "The server is stopping, and takes no new run.")
        for run, run_input, _ in submissions:
            run_input.personal = user.is_personal
            if run_input.personal:
                self.users.remember(run.run_id, user)
        try:
            await self._state.add_runs(submissions)
        except BaseException:
            for each in submissions:
                self.users.forget(each.run.run_id)
            raise

    @contextmanager
    def track_user(self, user: User) -> Iterator[None]:
        """Remember a user during a request, and wake the runs that were waiting for that user's `env`."""
        with self.users.recent.visit(user):
            for thread_id in self.users.unpark(user):
                self._wake(thread_id, user.id)
            yield

    def running_conversation(self, thread: Thread) -> Conversation | None:
        """Return the conversation if a turn of it is running here. The store lacks that turn's messages."""
        worker = self._workers.get(thread.thread_id)
        return worker.conversation if worker and worker.execution else None

    def open_runtime(self, thread: Thread) -> Runtime | None:
        """Return the thread's runtime if a worker here has it open."""
        worker = self._workers.get(thread.thread_id)
        conversation = worker.conversation if worker else None
        if conversation is None or conversation.thread.runtime_name != thread.runtime_name:
            return None
        return conversation.runtime

    async def delete(self, thread: Thread) -> None:
        """Delete a thread, wait for its worker to stop, and delete its runtime."""
        deletion = await self.deleter.begin(thread)
        if deletion is None:
            return
        worker = self._workers.get(thread.thread_id)
        if worker:
            await asyncio.wait([worker.task])
        await self.deleter.finish(deletion)

    def _stop_deleted(self, deletion: Deletion) -> None:
        """Stop the worker that has a deleted thread's runtime. `deephost rm` can send no signal."""
        worker = self._workers.get(deletion.thread_id)
        if worker and worker.conversation and worker.conversation.thread.runtime_name == deletion.id:
            self._idle.pop(deletion.thread_id, None)
            worker.lose_thread()

    async def listen(self, wake_job: Callable[[str], None]) -> None:
        """Handle the state's signals until cancelled."""
        async with asyncio.TaskGroup() as tasks:
            while True:
                signal = await self._state.signal()
                if signal.kind == "abandoned":
                    tasks.create_task(self._delete_abandoned(signal.thread_id))
                elif signal.kind == "due":
                    wake_job(signal.thread_id)
                else:
                    self._handle_signal(signal)

    async def _delete_abandoned(self, thread_id: str) -> None:
        try:
            thread = await self._state.thread(thread_id)
            if thread:
                await self.delete(thread)
        except Exception as error:
            logger.error("The temporary thread %s cannot be deleted: %s", thread_id, error)

    def _handle_signal(self, signal: Signal) -> None:
        worker = self._workers.get(signal.thread_id)
        if signal.kind == "queued":
            self._wake(signal.thread_id, signal.owner)
        elif signal.kind == "ended":
            self.users.forget(signal.run_id)
        elif worker and signal.kind == "lost":
            self._idle.pop(signal.thread_id, None)
            worker.lose_thread()
        elif worker and worker.execution and worker.execution.run.run_id == signal.run_id:
            worker.execution.cancel("rollback" if signal.kind == "rollback" else "interrupt")

    def _wake(self, thread_id: str, owner: str) -> None:
        worker = self._workers.get(thread_id)
        if worker:
            self._idle.pop(thread_id, None)
            worker.has_work = True
            worker.wakeup.set()
        else:
            self._waiting.add(thread_id, owner)
            self._start_waiting()

    def _start_waiting(self) -> None:
        """Start workers for waiting threads, and ask idle workers to exit if there are too few hosts."""
        while self._waiting and len(self._workers) < self._limits.hosts and not self.stopping:
            thread_id, owner = self._waiting.pop(self._busy_hosts())
            worker = self._workers[thread_id] = _Worker(thread_id, owner)
            worker.task = asyncio.create_task(self._work(worker))
        if self._waiting:
            for thread_id in list(self._idle)[: self._shortfall()]:
                self._idle.pop(thread_id).request_exit()

    def _shortfall(self) -> int:
        """How many of the waiting threads have no host coming free."""
        return max(len(self._waiting) - sum(worker.exiting for worker in self._workers.values()), 0)

    def _busy_hosts(self) -> Counter[str]:
        """Count each user's workers that are neither idle nor about to exit."""
        workers = self._workers.values()
        return Counter(each.owner for each in workers if not (each.exiting or each.thread_id in self._idle))

    def _must_yield(self, worker: _Worker) -> bool:
        """Whether a worker that has had a run owes its host to a waiting thread."""
        if not (worker.has_run and self._waiting and self._shortfall()):
            return False
        busy = self._busy_hosts()
        has_more_hosts = busy[worker.owner] > busy[self._waiting.next_owner(busy)]
        return has_more_hosts or time.monotonic() > worker.started_at + _SLICE_SECONDS

    @property
    def load(self) -> tuple[int, int, int]:
        """The numbers of busy hosts, of idle hosts, and of threads that wait for one."""
        return len(self._workers) - len(self._idle), len(self._idle), len(self._waiting)

    async def _work(self, worker: _Worker) -> None:
        try:
            while not worker.exiting:
                if not worker.has_work:
                    await self._wait_for_work(worker)
                    continue
                worker.has_work = False
                if self._must_yield(worker):
                    worker.exiting = True
                    has_work = await self._state.read(lambda tables: tables.has_work(worker.thread_id))
                    worker.has_work |= has_work
                    break
                claim = await self._state.claim(worker.thread_id)
                if claim:
                    worker.owner = claim.thread.owner
                    worker.has_run = True
                    await self._execute(worker, claim)
        except NotThreadOwner:
            worker.lose_thread()
        except Exception as error:  # As on a full disk. The next claim finds out how far the run came.
            logger.error("Thread %s will be tried again: %s", worker.thread_id, error)
            worker.has_work = True
            await asyncio.sleep(_RETRY_SECONDS)
        finally:
            worker.exiting = True
            worker.execution = None
            try:
                if worker.conversation:
                    await self._close(worker.conversation)
                await self._state.release_thread(worker.thread_id)
            finally:
                del self._workers[worker.thread_id]
                if worker.has_work:
                    self._waiting.add(worker.thread_id, worker.owner)
                # With neither, the run was cancelled, or another replica had it.
                if worker.has_run or worker.has_work:
                    self._waiting.send_to_back(worker.owner)
                self._start_waiting()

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

    async def _wait_for_work(self, worker: _Worker) -> None:
        """Keep an open host for its idle time, and exit if no run comes."""
        worker.wakeup.clear()
        if worker.conversation and worker.conversation.runtime:
            self._idle[worker.thread_id] = worker
            self._start_waiting()
            try:
                with suppress(TimeoutError):
                    async with asyncio.timeout(worker.conversation.agent.idle_seconds):
                        await worker.wakeup.wait()
            finally:
                self._idle.pop(worker.thread_id, None)
        worker.exiting |= not worker.has_work

    async def _execute(self, worker: _Worker, claim: Claim) -> None:
        thread, run, _ = claim
        agent = self._agents.get(run.graph_id)
        if agent is None:
            run.status = "error"
            worker.has_work = True
            run.failure = Failure(error="not_found", message=f"{run.graph_id!r} is no longer served.")
            await self._state.finish(run, thread.interrupt_id, final_frames(run, b""))
            return
        if worker.conversation and worker.conversation.thread.nonce != thread.nonce:
            await worker.conversation.close()  # Its thread was deleted, and a new one has taken the id.
            worker.conversation = None
        conversation = worker.conversation or Conversation(agent, thread)
        worker.conversation = conversation
        budget = RunBudget(self.budgets, agent, thread.owner)
        worker.execution = Execution(self._state, claim, conversation, budget)
        try:
            user = await self.users.user_of(claim)
        except ApiError as api_error:
            user = None
            worker.execution.cancel("interrupt", Failure(error=api_error.code, message=api_error.detail))
        with loopback.acting_as(agent.name, thread, user) as host_user:
            frames = await worker.execution.execute(host_user)
        if frames is None:
            await self._state.release(run)
            self.users.park(claim)
            worker.has_work |= thread.owner in self.users.recent.users
        elif not conversation.is_lost:
            await self._finish(claim, conversation, frames)
            worker.has_work = True
        worker.execution = None

    async def _finish(self, claim: Claim, conversation: Conversation, frames: list[Frame]) -> None:
        thread, run, _ = claim
        claimed_at = run.updated_at
        waiting = interrupt_id(conversation.approvals) if conversation.is_known else thread.interrupt_id
        if run.webhook and not run.failure:
            run.result = next((frame.data for frame in frames if frame.event == RESULT), None)
        if not await self._state.finish(run, waiting, frames):
            return
        self.users.forget(run.run_id)
        metrics.count_run(
            conversation.agent.name,
            run,
            claimed_at - (run.not_before or run.created_at),
            time.time() - claimed_at,
        )
        if run.failure:
            logger.warning("Run %s of thread %s failed: %s", run.run_id, run.thread_id, run.failure.error)
        # After `storage_failed`, only the store knows what the conversation is.
        if thread.temporary or (run.failure and run.failure.error == "storage_failed"):
            await conversation.close()
        if thread.temporary:
            conversation.is_stored = False
            deletion = await self.deleter.begin(thread)
            if deletion:
                await self.deleter.finish(deletion)

    async def drain(self, force: asyncio.Event) -> None:
        """Give running turns time to end, or until `force` is set, then cancel them. Queued runs stay queued."""
        self.stopping = True
        self._state.stop_claiming()
        workers = list(self._workers.values())
        if not workers:
            return
        for worker in workers:
            worker.request_exit()
        tasks = [worker.task for worker in workers]
        ended: asyncio.Task[object] = asyncio.create_task(asyncio.wait(tasks))
        forced = asyncio.create_task(force.wait())
        await asyncio.wait([ended, forced], timeout=self._limits.drain_seconds, return_when="FIRST_COMPLETED")
        forced.cancel()
        for worker in workers:
            if worker.execution:
                worker.execution.cancel("interrupt", _STOPPED)
        await asyncio.wait([ended], timeout=_CANCEL_GRACE_SECONDS)
        for task in tasks:
            task.cancel()  # Its run is recovered by the next start.
