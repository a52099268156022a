"""Names, labels, waiting and earlier messages, through the SDK and a real host."""

import asyncio
import os
import signal

import pytest

from deephost.runtime.storage import acquire
from tests.store.support import error_of, texts
from tests.support.configs import KEY
from tests.support.waiting import until

CALL = {"id": "c1", "type": "function", "function": {"name": "weather", "arguments": '{"city": "Oslo"}'}}
HISTORY = [
    {"role": "developer", "content": "Be brief."},
    {"role": "user", "content": [{"type": "text", "text": f"Weather? {KEY}"}], "id": "mine"},
    {"role": "assistant", "content": None, "tool_calls": [CALL], "refusal": None, "function_call": None},
    {"role": "tool", "tool_call_id": "c1", "content": "Rain."},
    {"role": "assistant", "content": "It rains."},
]


async def test_a_name_resumes_or_creates_and_labels_find_it(fabric, config, model):
    first = await fabric.run(config, input="one", name="user/17", labels={"team": "a", "tier": "1"})
    await fabric.run(config, input="other", name="user/18", labels={"team": "b"})
    second = await fabric.run(config, input="two", name="user/17", labels={"tier": "2"})
    assert (second.runtime_id, model.requests[-1].inputs) == (first.runtime_id, ["one", "two"])
    (info,) = await fabric.list_runtimes(config, labels={"team": "a"})
    assert (info.name, info.labels) == ("user/17", {"team": "a", "tier": "2"})
    assert [info.name for info in await fabric.list_runtimes(config, limit=1, offset=1)] == ["user/18"]
    assert await fabric.label_runtime(config, name="user/17", labels={"tier": None}) == {"team": "a"}
    assert [turn.input for turn in (await fabric.read_runtime(config, name="user/17")).turns] == [
        "one",
        "two",
    ]
    await fabric.remove_runtime(config, name="user/17")
    assert (await error_of(fabric.read_runtime(config, name="user/17"))).code == "runtime_not_found"


async def test_a_start_waits_for_a_runtime_that_is_open_elsewhere(fabric, config, model, monkeypatch):
    tries, try_once = [], acquire.open_runtime
    monkeypatch.setattr(acquire, "open_runtime", lambda *args: tries.append(1) or try_once(*args))
    async with fabric.start_runtime(config, name="n") as runtime:
        error = await error_of(fabric.start_runtime(config, name="n", wait_seconds=0.1))
        assert error.code == "runtime_locked"
        tries.clear()
        waiting = asyncio.create_task(fabric.run(config, input="two", name="n", wait_seconds=60))
        await until(lambda: len(tries) > 1)
        await runtime.invoke(input="one")
    assert texts((await waiting).output.messages)[::2] == ["one", "two"]


async def test_runs_that_race_for_a_new_name_share_one_runtime(fabric, config):
    runs = [fabric.run(config, input=text, name="n", wait_seconds=60) for text in "abc"]
    assert sorted(result.metadata["turn"] for result in await asyncio.gather(*runs)) == [1, 2, 3]


@pytest.mark.parametrize(
    "arguments",
    [
        {"name": ""},
        {"name": 17},
        {"name": "\ud800"},
        {"name": "x" * 1001},
        {"name": "a", "resume": "b"},
        {"labels": {"a": 1}},
        {"labels": ["a"]},
        {"labels": []},
        {"wait_seconds": -1},
        {"wait_seconds": float("nan")},
        {"wait_seconds": "1"},
        {"history": [], "fork": "b"},
    ],
    ids=lambda arguments: ascii(arguments)[:40],
)
async def test_a_bad_argument_is_named_and_stores_nothing(fabric, config, arguments):
    error = await error_of(fabric.start_runtime(config, **arguments))
    assert error.code == "config_invalid" and f"{next(iter(arguments))}=" in error.message
    assert await fabric.list_runtimes(config) == []


async def test_bad_ways_to_ask_for_stored_runtimes_are_refused(fabric, config):
    for asking in (
        fabric.list_runtimes(config, limit=-1),
        fabric.list_runtimes(config, offset="1"),
        fabric.list_runtimes(config, labels={"a": None}),
        fabric.read_runtime(config),
        fabric.remove_runtime(config, "runtime-1", name="a"),
    ):
        assert (await error_of(asking)).code == "config_invalid"


async def test_history_comes_before_the_first_turn_and_stays(fabric, config, model):
    async with fabric.start_runtime(config, name="n", history=HISTORY) as runtime:
        assert texts(runtime.messages) == ["Be brief.", "Weather? [redacted]", "", "Rain.", "It rains."]
        assert runtime.messages[1]["id"] == "mine"
    async with fabric.start_runtime(config, name="n", history=HISTORY) as runtime:
        first = await runtime.invoke(input="one")
        os.kill(first.metadata["host_pid"], signal.SIGKILL)
        second = await runtime.invoke(input="two")
    assert (first.metadata["turn"], len(second.output.messages)) == (1, 9)
    assert "Be brief." in model.requests[0].system
    *_, asked, called, answered, _, new = model.requests[0].messages
    assert (asked["content"], called["tool_calls"], new["content"]) == ("Weather? [redacted]", [CALL], "one")
    assert answered["tool_call_id"] == "c1"
    transcript = await fabric.read_runtime(config, name="n")
    assert transcript.history == second.output.messages[:5]
    assert [len(turn.messages) for turn in transcript.turns] == [2, 2] and transcript.info.turns == 2
    async with fabric.start_runtime(config, fork=runtime.runtime_id, at_turn=0) as fork:
        assert fork.messages == transcript.history


async def test_an_image_in_the_history_reaches_the_model(fabric, config, model):
    url = "data:image/gif;base64,R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7"
    history = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}]
    await fabric.run(config, input="What is it?", history=history)
    assert url in str(model.requests[0].messages)


@pytest.mark.parametrize(
    ("history", "cause"),
    [
        ("hello", "must be a list"),
        (["hello"], "history[0]"),
        ([{"role": "robot", "content": ""}], "role must be"),
        ([{"role": "user"}], "content must be"),
        (HISTORY[:3], "not followed by its result"),
        ([*HISTORY[:3], HISTORY[4]], "history[3]"),
        (HISTORY[3:], "no tool call 'c1'"),
        ([HISTORY[1], HISTORY[1]], "has its id"),
        (
            [{"role": "assistant", "tool_calls": [{**CALL, "function": {"name": "a", "arguments": "{"}}]}],
            "not JSON",
        ),
        (
            [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "/a.png"}}]}],
            "fetches nothing",
        ),
        ([{"role": "user", "content": "x" * 2**20}] * 17, "16 MiB"),
    ],
    ids=range(11),
)
async def test_a_history_that_no_provider_would_take_is_refused(fabric, config, history, cause):
    assert cause in (await error_of(fabric.start_runtime(config, history=history))).message
    assert await fabric.list_runtimes(config) == []
