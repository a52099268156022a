"""Random conversations, after which a plain turn must succeed and know what the first turn said.

Each seed always plays the same one.
"""

import asyncio
import json
import random
from contextlib import ExitStack

import pytest

from tests.support.configs import deepagents
from tests.support.content_server import CONTENT, PDF, PNG
from tests.support.endpoints import CONTENT_SERVER, ENDPOINTS, aim
from tests.support.model_server import ModelServer, Reply, call, hang
from tests.support.waiting import until

FILES = {
    "a.png": PNG,
    "bad.png": b"\xff",
    "b.pdf": PDF,
    "c.wav": b"RIFF\xff",
    "d.docx": b"PK\xff",
    "e.txt": b"POISON",
}
SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 20))]
FACT = "The code is 4711."
TOO_LONG = [
    "The input token count exceeds the maximum number of tokens allowed.",
    "Trop long.",
    "Bad request.",
]


def summary_of(request):
    """A summary holds the fact only if the model was shown it."""
    return f"A summary. {FACT if FACT in request.last else ''}"


class Gateway:
    """Refuses requests past a size, in words of its own, and a share of all requests."""

    def __init__(self, chance, limit):
        self.chance, self.limit, self.failing = random.Random(chance.random()), limit, 0
        self.too_long = Reply(chance.choice(TOO_LONG), status=chance.choice([400, 413, 422]))

    def __call__(self, request):
        if self.chance.random() < self.failing:
            return Reply("Provider returned error", status=400)
        return self.too_long if len(json.dumps(request.body)) > self.limit else None


class Player:
    """Each move is one turn, or something that happens between two."""

    def __init__(self, chance, runtime, server, workspace):
        self.chance, self.runtime, self.server, self.workspace = chance, runtime, server, workspace

    async def say(self, text, *replies):
        """A summary, which has no tools, does not use up a reply. Nor does a probe."""
        waiting = list(replies)

        def answer(request):
            if not request.tools:
                return summary_of(request)
            return waiting.pop(0) if waiting and not request.is_probe else self.reply("Fine.")

        self.server.otherwise = answer
        if self.chance.random() < 0.5:
            return await self.runtime.invoke(input=text)
        return await self.runtime.stream(input=text).result()

    def reply(self, text="", calls=()):
        return Reply(text, list(calls), reasoning="Hm." if len(self.server.requests) % 3 else "")

    def some_calls(self):
        options = [
            *(call("give", kind=kind) for kind in CONTENT),
            *(call("read_file", file_path=f"/{name}") for name in FILES),
            call("no such.tool"),
        ]
        return self.reply(
            self.chance.choice(["", "One moment."]), self.chance.sample(options, self.chance.randint(1, 3))
        )

    async def use_tools(self):
        result = await self.say("Use tools.", *(self.some_calls() for _ in range(self.chance.randint(1, 2))))
        assert result.error is None

    async def get_no_text(self):
        await self.say("Say nothing.", self.reply(self.chance.choice(["", " \n"])))

    async def be_refused(self):
        assert (await self.say("POISON")).error.code == "model_rejected"

    async def meet_an_outage(self):
        await self.say("Try.", self.some_calls(), Reply("down", status=503))

    async def meet_a_failing_gateway(self):
        self.server.gateway.failing = self.chance.choice([0.3, 0.6, 0.8, 1])
        for _ in range(2):
            await self.say("Try again.", self.some_calls())
        self.server.gateway.failing = 0

    async def cancel(self):
        reached, stuck = [], hang(self.chance.choice(["", "Half a "]))
        first = [self.some_calls()] * self.chance.randint(0, 1)

        def answer(request):
            if not request.tools or request.is_probe:
                return summary_of(request)
            if first:
                return first.pop()
            reached.append(request)
            return stuck

        self.server.otherwise = answer
        turn = asyncio.ensure_future(self.runtime.stream(input="Wait.").result())
        await until(lambda: reached or turn.done())
        await self.runtime.cancel()
        assert (await turn).status == "cancelled"
        stuck.gate.set()

    async def fill_the_window(self):
        for _ in range(3):
            assert (await self.say("word " * 4000)).error is None

    async def edit_the_memory(self):
        (self.workspace / "AGENTS.md").write_text(f"Remember {self.chance.random()}.")

    MOVES = (
        *[use_tools] * 4,
        get_no_text,
        be_refused,
        meet_an_outage,
        cancel,
        *[meet_a_failing_gateway] * 2,
        *[fill_the_window] * 2,
        edit_the_memory,
    )


@pytest.mark.parametrize("seed", SEEDS)
async def test_a_plain_turn_succeeds_after_any_conversation(fabric, config, workspace, seed):
    chance, runtime_id = random.Random(seed), None
    for name, data in {**FILES, "AGENTS.md": b"Be brief."}.items():
        (workspace / name).write_bytes(data)
    config.update(mcp=CONTENT_SERVER, harness=deepagents(memory=["AGENTS.md"]))
    with ExitStack() as stack:
        first, second = chance.sample(sorted(ENDPOINTS), 2)
        servers = {name: stack.enter_context(ModelServer()) for name in (first, second)}
        for endpoint in (first, second, first):
            server = servers[endpoint]
            server.forbidden = ["POISON"]
            window = chance.choice([20_000, None])
            server.gateway = Gateway(chance, limit=200_000 if window else 65_000)
            aim(config, server, endpoint, context_window=window)
            async with fabric.start_runtime(config, resume=runtime_id) as runtime:
                player, moves = Player(chance, runtime, server, workspace), chance.choices(Player.MOVES, k=4)
                if runtime_id is None:
                    await player.say(FACT)
                for move in moves:
                    await move(player)
                result = await player.say("Are you there?")
            story = (endpoint, [move.__name__ for move in moves], server.refusals)
            assert (result.error, result.output.response) == (None, "Fine."), story
            assert server.requests[-1].last.endswith("Are you there?"), story
            assert FACT in json.dumps(server.requests[-1].body), story
            runtime_id = result.runtime_id
