"""The faults, one at a time. Each waits for a turn to come to a certain step, and meets the others anywhere."""

import asyncio
import itertools
import signal
import time

from benchmarks.replicas.evidence import Fault
from benchmarks.replicas.model import BEFORE_TOOL, STEPS
from deephost.postgres.heartbeat import LEASE_SECONDS

KILLS = {"server killed": False, "machine killed": True}
PAUSES = {"server paused": False, "machine paused": True}
"""Whether the signal reaches all of a replica's processes. If not, its hosts run on."""
CRASH = "Postgres crashed"
_TURNS_FOR_EACH = 40
_IN_ORDER = ["server killed", "server paused", CRASH, "machine killed", "machine paused"]


def plan_faults(turns, rng):
    """Even the shortest run has a kill, a pause and a crash."""
    names = list(itertools.islice(itertools.cycle(_IN_ORDER), max(3, turns // _TURNS_FOR_EACH)))
    rng.shuffle(names)
    return names


class Saboteur:
    def __init__(self, replicas, cluster, model, rng, evidence):
        self._replicas = {replica.name: replica for replica in replicas}
        self._cluster, self._model, self._rng, self._evidence = cluster, model, rng, evidence
        self.is_aiming = False
        self.struck_at = 0.0

    async def strike(self, name):
        """Returns when what it broke is back."""
        self.is_aiming = True
        step = BEFORE_TOOL if name in PAUSES else self._rng.choice(STEPS)
        victim, gate = await asyncio.wrap_future(self._model.catch(step))
        if name not in PAUSES:  # So that these also land while a step, or the turn's end, is being stored.
            gate.set()
            await asyncio.sleep(self._rng.uniform(0, 0.1))
        self.is_aiming, self.struck_at = False, time.monotonic()
        if name in KILLS:
            await self._kill(self._replicas[victim], KILLS[name])
        elif name in PAUSES:
            await self._pause(self._replicas[victim], PAUSES[name], gate)
        else:
            await self._crash()
        self._evidence.faults.append(
            Fault(name, None if name == CRASH else victim, self.struck_at, time.monotonic())
        )

    async def _kill(self, replica, to_all):
        await replica.end(signal.SIGKILL, to_all=to_all)
        await asyncio.sleep(self._rng.uniform(0, 3))
        await replica.start()

    async def _pause(self, replica, to_all, gate):
        """The model asks the caught turn for its tool only when the lease is over."""
        replica.send(signal.SIGSTOP, to_all=to_all)
        await asyncio.sleep(LEASE_SECONDS + 0.5)
        gate.set()
        await asyncio.sleep(self._rng.uniform(0.5, 5))
        replica.send(signal.SIGCONT, to_all=True)

    async def _crash(self):
        await asyncio.to_thread(self._cluster.stop)
        await asyncio.sleep(self._rng.uniform(0, 5))
        await asyncio.to_thread(self._cluster.start)
