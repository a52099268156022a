"""The thread protocol and `join_stream`, through the Python SDK. test_react.py has the JavaScript clients."""

import asyncio
import json
import uuid
from contextlib import aclosing

import pytest

from tests.server.support import ON_BOTH_STATES, says, texts
from tests.support.model_server import Reply, call, hang

pytestmark = [ON_BOTH_STATES, pytest.mark.filterwarnings("ignore::DeprecationWarning")]

APPROVE = {"decisions": [{"type": "approve"}]}


async def command(http, thread, method, **params):
    response = await http.post(
        f"/threads/{thread}/commands", json={"id": 7, "method": method, "params": params}
    )
    return response.json()


async def events_until(http, thread, status, **subscription):
    """Read events up to the first at which the graph itself has this status."""
    events = []
    async with http.stream("POST", f"/threads/{thread}/stream/events", json=subscription) as response:
        async for line in response.aiter_lines():
            if line.startswith("data: "):
                events.append(json.loads(line[6:]))
                params = events[-1]["params"]
                is_own = events[-1]["method"] == "lifecycle" and not params["namespace"]
                if is_own and params["data"]["event"] == status:
                    return events
    raise AssertionError(events)


async def test_the_sdk_reads_messages_and_the_output_of_each_run(client, served):
    served.will(Reply("Let me see.", [call("ls", path="/")], "Hm."), "Seen.", "Again.")
    async with client.threads.stream(assistant_id="agent") as thread:
        await thread.run.start(input=says("Go."))
        first, second = [await message.output for message in [each async for each in thread.messages]]
        assert (first.text, first.tool_calls[0]["args"], second.text) == (
            "Let me see.",
            {"path": "/"},
            "Seen.",
        )
        assert texts(await thread.output)[-1] == "Seen."
    async with client.threads.stream(thread.thread_id, assistant_id="agent") as thread:
        await asyncio.sleep(0)
        await thread.run.start(input=says("More."))
        assert texts(await thread.output)[-1] == "Again."


async def test_the_sdk_answers_an_approval(client, served):
    served.will(call("delete", file_path="/seed.txt"), "Gone.")
    async with client.threads.stream(assistant_id="agent") as thread:
        await thread.run.start(input=says("Tidy."))
        while not thread.interrupted:
            await asyncio.sleep(0.01)
        assert thread.interrupts[0]["value"]["action_requests"][0]["name"] == "delete"
        await thread.run.respond(APPROVE)
        assert texts(await thread.output)[-1] == "Gone."


async def test_a_stream_is_filtered_and_goes_on_after_any_event(http, thread, served):
    served.will(call("task", subagent_type="helper", description="Look."), "Seen.", "Done.")
    channels = ["lifecycle", "messages", "tools", "values"]
    early = asyncio.create_task(events_until(http, thread, "completed", channels=channels))
    started = await command(http, thread, "run.start", assistant_id="agent", input=says("Go."))
    events = await early
    numbers = [event["seq"] for event in events]
    assert started["meta"]["applied_through_seq"] < numbers[0] and numbers == sorted(set(numbers))
    lifecycle = [event["params"]["data"] for event in events if event["method"] == "lifecycle"]
    assert [(each["graph_name"], each["event"]) for each in lifecycle] == [
        ("agent", "running"),
        ("helper", "started"),
        ("helper", "completed"),
        ("agent", "completed"),
    ]
    rest = await events_until(http, thread, "completed", channels=channels, since=numbers[4], depth=0)
    expected = [event["event_id"] for event in events[5:] if not event["params"]["namespace"]]
    assert [event["event_id"] for event in rest] == expected


async def test_a_subscription_can_come_before_its_thread(http):
    thread = uuid.uuid4()
    async with http.stream(
        "POST", f"/threads/{thread}/stream/events", json={"channels": ["values"]}
    ) as early:
        assert (early.status_code, (await http.get(f"/threads/{thread}")).status_code) == (200, 404)
        await command(http, thread, "run.start", assistant_id="echo", input=says("Hi."))
        async for line in early.aiter_lines():
            if "You said: Hi." in line:
                return
    raise AssertionError("The stream ended without the reply.")


async def test_a_run_that_another_route_started_is_seen_and_its_cancel_too(client, http, thread, served):
    served.will(hang())
    run = await client.runs.create(thread, "agent", input=says("Wait."))
    await events_until(http, thread, "running", channels=["lifecycle"])
    await client.runs.cancel(thread, run["run_id"])
    events = await events_until(http, thread, "interrupted", channels=["lifecycle", "values"])
    assert texts(events[-2]["params"]["data"]) == ["Wait."]


@pytest.mark.parametrize(
    ("method", "params", "error"),
    [
        ("state.fork", {}, "unknown_command"),
        ("run.start", {}, "invalid_argument"),
        ("run.start", {"assistant_id": "echo", "input": says("Hi."), "config": 3}, "invalid_argument"),
        ("run.start", {"assistant_id": "echo", "input": says("Hi."), "other": 1}, "not_supported"),
        ("input.respond", {"interrupt_id": "0" * 32, "response": APPROVE}, "no_such_interrupt"),
    ],
)
async def test_a_bad_command_gets_the_protocols_error(client, http, thread, method, params, error):
    answer = await command(http, thread, method, **params)
    assert (answer["type"], answer["id"], answer["error"]) == ("error", 7, error)
    assert await client.runs.list(thread) == []


async def test_an_answer_to_another_interrupt_approves_nothing(client, http, thread, served):
    served.will(call("delete", file_path="/seed.txt"))
    await client.runs.wait(thread, "agent", input=says("Tidy."))
    answer = await command(http, thread, "input.respond", interrupt_id="0" * 32, response=APPROVE)
    assert answer["type"] == "error"
    assert (await client.threads.get(thread))["status"] == "interrupted"


async def test_a_threads_stream_has_each_run_and_can_be_rejoined(client, thread):
    async def join(count, **options):
        parts = []
        async with aclosing(await client.threads.join_stream(thread, **options)) as stream:
            async for part in stream:
                parts.append(part)
                if sum(each.data.get("status") == "run_done" for each in parts) == count:
                    break
        return parts

    joined = asyncio.create_task(join(2, last_event_id="-"))
    for text in ("One.", "Two."):
        await client.runs.wait(thread, "echo", input=says(text))
    parts = await joined
    assert [part.event for part in parts] == ["metadata", "values", "values", "metadata"] * 2
    assert await join(1, last_event_id=parts[3].id) == parts[4:]
    _, state, _ = await join(1, last_event_id=parts[3].id, stream_mode=["lifecycle", "state_update"])
    assert state.data == await client.threads.get_state(thread)


async def test_a_delayed_run_does_not_hold_up_a_threads_stream(client, http, thread):
    await client.runs.create(thread, "echo", input=says("Later."), after_seconds=3600)
    await command(http, thread, "run.start", assistant_id="echo", input=says("Now."))
    events = await events_until(http, thread, "completed", channels=["lifecycle", "values"])
    assert texts(events[-2]["params"]["data"]) == ["Now.", "You said: Now."]
    await client.runs.create(thread, "echo", input=says("Soon."), after_seconds=1)
    since = events[-1]["seq"]
    events = await events_until(http, thread, "completed", channels=["lifecycle", "values"], since=since)
    assert texts(events[-2]["params"]["data"])[-1] == "You said: Soon."
    await client.threads.delete(thread)
