import asyncio

import pytest

from deephost import FabricError
from deephost.runtime.streams.events import TurnEvents
from deephost.types.events import TextEvent
from deephost_adapter.agent.cancellation import cancellable
from deephost_adapter.agent.turn import RunningTurn, Scope, use_scope
from tests.support.model_server import Reply, call, hang


async def read(events):
    return [event async for event in events]


async def test_events_carry_their_ids(fabric, config, model):
    task = call("task", description="Look.", subagent_type="general-purpose")
    model.will(Reply("Asking.", [task]), call("ls", path="/"), "Nothing.", "Empty.")
    async with fabric.start_runtime(config) as runtime:
        events = await read(stream := runtime.stream(input="go"))
        result = await stream.result()
        later = await read(runtime.stream(input="more"))
    assert [event.seq for event in events + later] == list(range(1, len(events + later) + 1))
    assert {event.invocation_id for event in events} == {result.invocation_id}
    asking, empty = (message for message in result.output.messages if message["role"] == "ai")
    assert {(event.agent, event.parent_id) for event in events} == {
        ("main", None),
        ("general-purpose", asking["tool_calls"][0]["id"]),
    }
    texts = {event.message_id: event.text for event in events if event.type == "text" and not event.parent_id}
    assert texts == {asking["id"]: "Asking.", empty["id"]: "Empty."}


async def test_any_number_of_readers_join_a_running_turn_and_leave_it(fabric, config, model):
    model.will(reply := hang("one two"))
    async with fabric.start_runtime(config) as runtime:
        assert await read(runtime.events()) == []
        stream = runtime.stream(input="go")
        first = await anext(stream)
        leaving, whole, rest = (
            asyncio.create_task(read(runtime.events(after=after))) for after in (None, None, first.seq)
        )
        await anext(runtime.events())
        leaving.cancel()
        reply.gate.set()
        events = [first, *await read(stream)]
        assert (await whole, await rest) == (events, events[1:])
        assert (await stream.result()).status == "succeeded"
        assert await read(runtime.events(after=first.seq)) == events[1:]


async def test_a_turn_that_is_not_streamed_has_events_too(fabric, config, model):
    model.will(call("ls", path="/"), "It is empty.")
    async with fabric.start_runtime(config) as runtime:
        invoking = asyncio.create_task(runtime.invoke(input="go"))
        events = await read(runtime.events())
        await invoking
    assert [event.type for event in events] == ["usage", "tool_start", "tool_end", "text", "usage"]


async def test_a_late_reader_is_told_of_what_is_no_longer_kept():
    events = TurnEvents()
    for seq in range(1, 21):
        events.publish(TextEvent(agent="main", seq=seq, text="x" * 2**20))
    events.end()
    reader = events.join()
    read = [await reader.get() for _ in range(8)]
    assert [(event.type, event.seq) for event in read] == [
        ("warning", 13),
        *(("text", seq) for seq in range(14, 21)),
    ]


async def test_a_cancel_ends_a_fast_stream_every_time(fabric, config, model):
    model.otherwise = lambda request: hang("word " * 3000)
    async with fabric.start_runtime(config) as runtime:
        for _ in range(12):
            stream = runtime.stream(input="go")
            await anext(stream)
            await runtime.cancel()
            result = await stream.result()
            assert (result.status, result.warnings) == ("cancelled", [])


async def test_a_call_that_swallows_cancellation_still_ends():
    swallowed = []

    async def stubborn():
        while len(swallowed) < 3:
            try:
                await asyncio.Event().wait()
            except asyncio.CancelledError:
                swallowed.append(True)

    halt = asyncio.get_running_loop().create_future()
    halt.get_loop().call_soon(halt.set_result, "cancelled")
    with (
        use_scope(Scope(RunningTurn(None, halt, None, None, None), None)),
        pytest.raises(asyncio.CancelledError),
    ):
        await cancellable(stubborn(), retry_seconds=0.01)
    assert len(swallowed) == 3


async def test_a_client_that_repeats_its_request_can_still_read_what_it_missed(fabric, config):
    async with fabric.start_runtime(config) as runtime:
        first, *rest = await read(runtime.stream(input="one two", idempotency_key="k"))
        await runtime.invoke(input="one two", idempotency_key="k")
        assert await read(runtime.events(after=first.seq)) == rest != []
        with pytest.raises(FabricError, match="as an int"):
            await read(runtime.events(after="1"))
