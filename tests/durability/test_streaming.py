import asyncio
import socket
from itertools import groupby

from deephost.process import wire
from deephost.process.channel import Channel
from deephost.process.host import Outbox
from deephost.runtime.streams.events import EventBuffer
from deephost.types.events import TextEvent
from tests.support.configs import deepagents
from tests.support.model_server import Reply, call, hang

SCRIPT = [
    Reply(
        "Let me ask. ", [call("task", description="Look.", subagent_type="general-purpose")], reasoning="Hm."
    ),
    call("ls", path="/"),
    "Nothing there.",
    "It is empty.",
]
MEGABYTE = TextEvent(agent="main", text="x" * 2**20)


async def test_events_name_their_agent_and_the_result_is_that_of_invoke(fabric, config, model):
    model.will(*SCRIPT, *SCRIPT)
    invoked = await fabric.run(config, input="go")
    async with fabric.start_runtime(config) as runtime:
        stream = runtime.stream(input="go")
        events = [event async for event in stream]
        streamed = await stream.result()
    sub = "general-purpose"
    assert [kind for kind, _ in groupby((event.agent, event.type) for event in events)] == [
        *[("main", kind) for kind in ("reasoning", "text", "usage", "tool_start")],
        *[(sub, kind) for kind in ("usage", "tool_start", "tool_end", "text", "usage")],
        *[("main", kind) for kind in ("tool_end", "text", "usage")],
    ]
    assert [event.text for event in events if event.type == "text"][-3:] == ["It ", "is ", "empty."]

    def essence(result):
        messages = [(message["role"], message["content"]) for message in result.output.messages]
        return result.status, result.output.response, result.usage, messages

    assert essence(streamed) == essence(invoked)


async def test_a_reader_that_leaves_does_not_hold_up_the_runtime(fabric, config, model):
    model.will(reply := hang("one two"))
    async with fabric.start_runtime(config) as runtime:
        stream = runtime.stream(input="go")
        async for _ in stream:
            break
        reply.gate.set()
        assert (await runtime.invoke(input="next")).status == "succeeded"
        await stream.aclose()
        assert (await stream.result()).output.response == "one two"


async def test_the_host_drops_events_for_a_caller_that_does_not_read():
    ours, theirs = map(Channel, socket.socketpair())
    outbox = Outbox(ours)
    for _ in range(50):
        outbox.event(MEGABYTE)
    outbox.send(wire.Done(status="succeeded"))
    assert ours.backlog < 10 * 2**20
    kinds = []
    while (reply := wire.decode_reply(await theirs.receive())).type != "done":
        kinds.append(reply.event.type)
    assert [kind for kind, _ in groupby(kinds)] == ["text", "warning"]
    ours.close()
    theirs.close()


async def test_the_caller_holds_a_bounded_number_of_unread_events():
    buffer = EventBuffer()
    for _ in range(100):
        buffer.put(MEGABYTE)
    buffer.end()
    kinds = []
    while event := await asyncio.wait_for(buffer.get(), 1):
        kinds.append(event.type)
    assert kinds == ["text"] * 32 + ["warning"]


async def test_decisions_that_are_cancelled_at_once_run_nothing(fabric, config, model, workspace):
    config["harness"] = deepagents(interrupt_on={"write_file": True})
    model.will(call("write_file", file_path="/a", content="x"))
    async with fabric.start_runtime(config) as runtime:
        (approval,) = (await runtime.invoke(input="go")).approvals
        stream = runtime.stream(decisions={approval.id: {"type": "approve"}})
        await runtime.cancel()
        assert (await stream.result()).status == "cancelled"
        assert (await runtime.invoke(input="next")).status == "succeeded"
    assert list(workspace.iterdir()) == []
