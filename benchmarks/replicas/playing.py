"""Set everything up, play the turns and the faults, and then read back what was kept."""

import asyncio
import json
import random
import signal
import sys
import time
from contextlib import AsyncExitStack, suppress

import httpx
import psutil
import psycopg
from langgraph_sdk import get_client

from benchmarks.cluster import Cluster
from benchmarks.replicas import fleet
from benchmarks.replicas.accounts import TENANTS
from benchmarks.replicas.clients import PATIENCE_SECONDS, User, insist
from benchmarks.replicas.evidence import Evidence, StoredThread, Visit
from benchmarks.replicas.faults import Saboteur, plan_faults
from benchmarks.replicas.model import Model
from benchmarks.replicas.tenants import Tenant
from deephost import Fabric
from tests.support.webhook_receiver import WebhookReceiver

REPLICAS = 3
THREADS = 8
_NEVER_ASKED = {"provider": "scripted", "model": "m", "settings": {"script": {"steps": ["Hello."]}}}
_OTHERS = "SELECT count(*) - 1 FROM pg_stat_activity WHERE backend_type = 'client backend'"


async def play(folder, turns, seed):
    evidence, rng = Evidence(), random.Random(seed)
    # Or paused replicas would stay behind.
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, asyncio.current_task().cancel)
    async with AsyncExitStack() as stack:
        cluster = stack.enter_context(Cluster(durable=True))
        model = stack.enter_context(Model(evidence))
        config = fleet.agent_config(model.url, await stack.enter_async_context(fleet.witness(folder)))
        replicas = [
            fleet.Replica(f"replica-{number}", folder, config, cluster.url(), evidence)
            for number in range(REPLICAS)
        ]
        for replica in replicas:
            stack.push_async_callback(replica.end, signal.SIGKILL)
        stack.callback(asyncio.create_task(_count_connections(cluster, evidence)).cancel)
        await asyncio.gather(*(replica.start() for replica in replicas))  # They race to make the tables.
        url = f"http://127.0.0.1:{await stack.enter_async_context(fleet.proxy(folder, replicas))}"
        client = await stack.enter_async_context(get_client(url=url, api_key=None))
        threads = [(await insist(client.threads.create))["thread_id"] for _ in range(THREADS)]
        users = [
            User(client, thread, chr(ord("a") + index), random.Random(rng.random()), evidence)
            for index, thread in enumerate(threads)
        ]
        receiver = stack.enter_context(WebhookReceiver())
        tenants = []
        for name in TENANTS:
            own = await stack.enter_async_context(get_client(url=url, api_key=None, headers={"x-user": name}))
            tenants.append(Tenant(own, name, receiver, evidence))
            await tenants[-1].begin()
        bystanders = set(psutil.Process().children())
        saboteur = Saboteur(replicas, cluster, model, rng, evidence)
        async with asyncio.TaskGroup() as group:
            busy = [group.create_task(tenant.keep_busy()) for tenant in tenants]
            await _Rounds(users, saboteur, evidence).play(turns, plan_faults(turns, rng), rng)
            for task in busy:
                task.cancel()
        began = time.monotonic()
        await asyncio.gather(*(tenant.finish() for tenant in tenants))
        print(f"The crons and webhooks settled in {time.monotonic() - began:.0f} s", file=sys.stderr)

        # What is read back can have come only from Postgres.
        await asyncio.gather(*(replica.end(signal.SIGTERM) for replica in replicas))
        orphans = set(psutil.Process().children()) - bystanders - {psutil.Process(cluster.process.pid)}
        evidence.processes_left += fleet.survivors(orphans)
        reader = {"models": {"default": _NEVER_ASKED}, "runtime": {"store": cluster.url()}}
        async with asyncio.timeout(PATIENCE_SECONDS * 3):
            comparisons = (_journal_matches_checkpoints(reader, folder, thread) for thread in threads)
            _, *matches = await asyncio.gather(replicas[0].start(), *comparisons)
            readings = (_read_thread(client, url, *pair) for pair in zip(threads, matches, strict=True))
            evidence.threads = dict(zip(threads, await asyncio.gather(*readings), strict=True))
            await asyncio.gather(*(tenant.read_store() for tenant in tenants))
        await replicas[0].end(signal.SIGTERM)
        (folder / "postgres.log").write_bytes((cluster.folder / "log").read_bytes())
    evidence.tool_calls = [Visit(**json.loads(line)) for line in (folder / "calls").read_text().splitlines()]
    evidence.written |= {log.name: log.read_bytes() for log in folder.glob("*.log")}
    evidence.written["the server's answers"] = repr([evidence.turns, evidence.threads]).encode()
    return evidence


class _Rounds:
    """Each fault gets its share of the turns, so that the users cannot finish while a replica is paused."""

    def __init__(self, users, saboteur, evidence):
        self._users, self._saboteur, self._evidence = users, saboteur, evidence
        self._allowed, self._is_over = 0, False

    async def play(self, turns, faults, rng):
        share, began = turns / (len(faults) + 1), time.monotonic()
        async with asyncio.TaskGroup() as group:
            for user in self._users:
                group.create_task(self._keep_busy(user))
            try:
                for number, fault in enumerate(faults):
                    self._allowed = share * (number + 1.5)
                    await self._reach(share * (number + rng.uniform(0.7, 1.2)))
                    async with asyncio.timeout(PATIENCE_SECONDS * 2):
                        await self._saboteur.strike(fault)
                        while any(map(self._is_behind, self._users)):
                            await asyncio.sleep(0.1)
                    accepted = len(self._evidence.accepted())
                    print(f"{time.monotonic() - began:4.0f} s, {accepted} turns: {fault}", file=sys.stderr)
                self._allowed = turns
                await self._reach(turns)
            except TimeoutError:
                self._evidence.surprises.append("The run was given up, as a thread took no more turns.")
            self._is_over = True

    async def _reach(self, count):
        async with asyncio.timeout(PATIENCE_SECONDS * 2):
            while len(self._evidence.accepted()) < count:
                await asyncio.sleep(0.05)

    def _is_behind(self, user):
        return not user.has_answer_since(self._saboteur.struck_at)

    async def _keep_busy(self, user):
        while not self._is_over:
            has_turns_left = len(self._evidence.accepted()) < self._allowed
            if has_turns_left or self._saboteur.is_aiming or self._is_behind(user):
                await user.play()
            else:
                await asyncio.sleep(0.1)


async def _count_connections(cluster, evidence):
    while True:
        with suppress(psycopg.OperationalError):
            async with await psycopg.AsyncConnection.connect(cluster.url(), autocommit=True) as connection:
                while True:
                    (count,) = await (await connection.execute(_OTHERS)).fetchone()
                    evidence.most_connections = max(evidence.most_connections, count)
                    await asyncio.sleep(0.2)
        await asyncio.sleep(0.2)


async def _journal_matches_checkpoints(config, folder, thread):
    """The server shows the journal, while the model's history comes from the checkpoints."""
    fabric = Fabric()
    (info,) = await fabric.list_runtimes(config, base_dir=folder, labels={"thread_id": thread})
    async with fabric.start_runtime(config, base_dir=folder, resume=info.runtime_id) as runtime:
        messages = runtime.messages
    turns = (await fabric.read_runtime(config, info.runtime_id, base_dir=folder)).turns
    return messages == [message for turn in turns for message in turn.messages]


async def _read_thread(client, url, thread, matches):
    messages = (await insist(client.threads.get_state, thread))["values"]["messages"]
    runs = {}
    while page := await insist(client.runs.list, thread, limit=100, offset=len(runs)):
        runs |= {run["run_id"]: run for run in page}
    async with httpx.AsyncClient(base_url=f"{url}/threads/{thread}", trust_env=False, verify=False) as http:
        names = (await http.get("/files", params={"folder": "notes"})).json()
        files = {f"notes/{name}": (await http.get(f"/files/notes/{name}")).text for name in names}
    return StoredThread(messages, runs, files, matches)
