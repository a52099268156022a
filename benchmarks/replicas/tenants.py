"""Users who leave work to the server: a cron, delayed runs and webhooks. They also write to their stores."""

import asyncio
import itertools
import time
import uuid
from contextlib import suppress

import httpx

from benchmarks.replicas.clients import PATIENCE_SECONDS, insist, is_outage
from benchmarks.replicas.evidence import CRON_SECONDS, DELAY_SECONDS, TICK, Account
from benchmarks.replicas.fleet import AGENT

_NAMESPACE = ["notes"]
_PUTS_FOR_EACH_DELAYED_RUN = 20


class Tenant:
    def __init__(self, client, name, receiver, evidence):
        self._client = client
        self._name = name
        self._receiver = receiver
        self._evidence = evidence
        self._account = evidence.accounts[name] = Account()
        self._thread = str(uuid.uuid4())
        self._run = {
            "input": {"messages": [{"role": "user", "content": TICK + name}]},
            "webhook": f"{receiver.origin}/{name}",
        }

    async def begin(self):
        await insist(self._client.threads.create, thread_id=self._thread, if_exists="do_nothing")
        schedule = f"*/{CRON_SECONDS} * * * * *"
        cron = await self._client.crons.create_for_thread(self._thread, AGENT, schedule=schedule, **self._run)
        self._cron = cron["cron_id"]

    async def keep_busy(self):
        """Until it is cancelled. Every tenant uses the same keys."""
        for number in itertools.count():
            try:
                value = {"user": self._name, "number": number}
                await self._client.store.put_item(_NAMESPACE, str(number), value)
                self._account.items_put[str(number)] = value
                if number % _PUTS_FOR_EACH_DELAYED_RUN == 0:
                    await self._delay_a_run()
            except httpx.HTTPError as error:
                if not is_outage(error):
                    self._evidence.surprises.append(f"{self._name} was refused: {error!r}")
            await asyncio.sleep(0.5)

    async def _delay_a_run(self):
        self._receiver.statuses[:] = [500]  # So that some webhook needs a second try.
        run = await self._client.runs.create(self._thread, AGENT, after_seconds=DELAY_SECONDS, **self._run)
        self._account.delayed.append(run["run_id"])

    async def finish(self):
        """Let the cron show that it outlived the faults, turn it off, and wait for the last webhooks."""
        self._account.faults_ended = time.time()
        with suppress(TimeoutError):  # The checks say what is missing.
            async with asyncio.timeout(PATIENCE_SECONDS):
                while not self._account.has_fired_since_the_faults():
                    await self._look()
                await insist(self._client.crons.update, self._cron, enabled=False)
                await self._look()
                while self._account.runs.keys() - {body["run_id"] for body in self._account.webhooks}:
                    await self._look()
                await self._look()

    async def _look(self):
        await asyncio.sleep(0.2)
        runs = await self._all(lambda **page: self._client.runs.list(self._thread, **page))
        self._account.runs = {run["run_id"]: run for run in runs}
        self._account.webhooks = [body for path, body in self._receiver.taken if path == f"/{self._name}"]

    async def read_store(self):
        async def read_page(**page):
            return (await self._client.store.search_items(_NAMESPACE, **page))["items"]

        self._account.items_kept = {item["key"]: item["value"] for item in await self._all(read_page)}

    async def _all(self, read_page):
        found = []
        while page := await insist(read_page, limit=100, offset=len(found)):
            found += page
        return found
