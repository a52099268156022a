"""However a server fragments, numbers or repeats calls, each whole one runs once and a cut one never."""

import json
import random
import re
from itertools import pairwise

import pytest

from deephost_adapter.models.replies.tool_calls import ChatCalls
from tests.mcp.support import raw_server
from tests.support.configs import tool_results
from tests.support.replay_server import Body, chunk, completion, fragment, says, streamed_turn

A, B = '{"n": 1}', '{"n": 2}'
ONE, TWO = [("f", A)], [("f", A), ("f", B)]
WRITE = json.dumps({"file_path": "/a.txt", "content": "the whole text"})


def joined(fragments):
    calls = ChatCalls()
    for piece in fragments:
        calls.add(piece)
    made = calls.calls()
    assert len({call.id for call in made} - {""}) == len(made)
    return [(call.name, call.arguments) for call in made]


CASES = {
    "no index": ([fragment(A[:4], "f", id="a"), fragment(A[4:])], ONE),
    "no index, two ids": ([fragment(A, "f", id="a"), fragment(B, "f", id="b")], TWO),
    "no index and no id": ([fragment(A, "f"), fragment(B, "f")], TWO),
    "one index for all": ([fragment(A, "f", id="a", index=0), fragment(B, "f", id="b", index=0)], TWO),
    "one id for all": ([fragment(A, "f", id="a", index=0), fragment(B, "f", id="a", index=1)], TWO),
    "two alike": ([fragment(A, "f", id="a", index=0), fragment(A, "f", id="b", index=1)], ONE * 2),
    "one id at two indexes": (
        [fragment(A, "f", id="a", index=0), fragment('{"n":1}', "f", id="a", index=1)],
        ONE,
    ),
    "a start, then all again": (
        [fragment('{"n":', "f", id="a", index=0), fragment(A, "f", id="a", index=1)],
        ONE,
    ),
    "a new index for each": ([fragment(A[:4], "f", id="a", index=0), fragment(A[4:], index=1)], ONE),
    "a new id for each": (
        [fragment(A[:4], "f", id="a", index=0), fragment(A[4:], "f", id="b", index=0)],
        ONE,
    ),
    "the name in each": ([fragment(piece, "f", index=0) for piece in A], ONE),
    "the name in pieces": ([fragment("", "l", index=0), fragment(A, "s", index=0)], [("ls", A)]),
    "the name late": ([fragment(id="a", index=0), fragment(A, "f", index=0)], ONE),
    "an object": ([fragment({"n": 1}, "f", id="a", index=0)], ONE),
    "all again at the end": ([fragment(piece, "f", index=0) for piece in (A[:4], A[4:], A)], ONE),
    "all so far each time": ([fragment(A[:end], "f", index=0) for end in (2, 5, 8)], ONE),
    "an empty object first": ([fragment("{}", "f", index=0), fragment(A, index=0)], ONE),
    "no arguments": ([fragment("", "f", index=0), {"index": 0}, {"index": 1}], [("f", "{}")]),
    "cut": ([fragment(A, "f", index=0), fragment(B[:5], "f", index=1)], [("f", A), ("f", B[:5])]),
    "two objects in one call": ([fragment(A + B, "f", index=0)], [("f", A + B)]),
}


@pytest.mark.parametrize("case", CASES)
def test_fragments_are_joined(case):
    fragments, expected = CASES[case]
    assert joined(fragments) == expected


def test_interleaved_calls_survive_any_chunking():
    rng = random.Random(1)
    for _ in range(500):
        values = [{"n": {"n": rng.choice(["{", "}", '{"n": 1}', "", {}])}} for _ in range(rng.randint(1, 4))]
        expected = [(rng.choice("fg"), json.dumps(value)) for value in values]
        repeats, queues = rng.random() < 0.5, []
        for index, (name, text) in enumerate(expected):
            cuts = [0, *sorted(rng.sample(range(len(text)), 4)), len(text)]
            head = {"name": name, "id": f"id{index}"}
            pieces = [text[start:end] for start, end in pairwise(cuts)]
            queues.append(
                [
                    fragment(piece, index=index, **(head if repeats or not place else {}))
                    for place, piece in enumerate(pieces)
                ]
            )
        fragments = [queue.pop(0) for queue in queues]
        while queues := [queue for queue in queues if queue]:
            fragments.append(rng.choice(queues).pop(0))
        assert joined(fragments) == expected


def calling(*fragments, finish="tool_calls"):
    return [*(chunk({"tool_calls": [piece]}) for piece in fragments), chunk(None, finish)]


async def test_a_call_that_is_sent_twice_runs_once(fabric, config, replay, workspace):
    pieces = [fragment(WRITE[:9], "write_file", id="a"), fragment(WRITE[9:], "write_file")]
    replay.will(calling(*pieces, fragment(json.loads(WRITE), "write_file", id="a", index=1)), says("done"))
    async with fabric.start_runtime(config) as runtime:
        _, result = await streamed_turn(runtime)
    assert (result.output.finish_reason, result.warnings, len(tool_results(result))) == ("stop", [], 1)
    assert (workspace / "a.txt").read_text() == "the whole text"


async def test_a_truncated_call_never_runs(fabric, config, replay, workspace):
    cut = fragment(WRITE[:-8], "write_file", id="a")
    closed_by_the_server = fragment(WRITE[:-8] + '"}', "write_file", id="a")
    replay.will(calling(cut, finish="length"), calling(cut), calling(closed_by_the_server, finish="length"))
    async with fabric.start_runtime(config) as runtime:
        events, result = await streamed_turn(runtime)
    assert (result.error.code, result.output.finish_reason) == ("model_output_invalid", "length")
    assert [event.type for event in events].count("retry") == 2
    assert list(workspace.iterdir()) == []


async def test_an_id_that_an_earlier_reply_used_is_replaced(fabric, config, replay):
    def lists():
        signed = fragment('{"path": "/"}', "ls", id="call_0", extra_content={"signature": "s"})
        return completion(tool_calls=[signed])

    replay.will(lists(), lists(), completion("done"), lists(), completion("done"))
    first = await fabric.run(config, input="go")
    async with fabric.start_runtime(config, resume=first.runtime_id) as runtime:
        messages = (await runtime.invoke(input="go")).output.messages
    ids = [call["id"] for message in messages for call in message.get("tool_calls", ())]
    assert (ids[0], len(set(ids))) == ("call_0", 3)
    assert [message["tool_call_id"] for message in messages if message["role"] == "tool"] == ids


async def test_two_large_results_of_one_call_id_are_both_kept(fabric, config, replay):
    def gives(word):
        result = {"content": [{"type": "text", "text": f"{word}\n" * 20_000}]}
        return completion(tool_calls=[fragment(json.dumps({"result": result}), "give", id="call_0")])

    config["mcp"] = {"servers": {"a": raw_server()}}
    replay.will(gives("first"), gives("second"), completion("done"))
    async with fabric.start_runtime(config) as runtime:
        notes = tool_results(await runtime.invoke(input="go"))
        paths = [re.search(r"\S*large_tool_results/[\w.-]+", note)[0] for note in notes]
        reads = [fragment(json.dumps({"file_path": path}), "read_file", id="call_0") for path in paths]
        replay.will(completion(tool_calls=reads), completion("done"))
        one, other = tool_results(await runtime.invoke(input="go"))[-2:]
    assert ("first" in one, "second" in other) == (True, True)


async def test_a_server_that_takes_one_call_in_a_reply_gets_them_one_by_one(fabric, config, replay):
    refusal = Body({"error": {"message": "This model only supports single tool-calls at once!"}}, 400)
    both = completion(tool_calls=[fragment('{"path": "/"}', "ls", id=name) for name in "ab"])
    replay.will(both, refusal, completion("done"))
    assert (await fabric.run(config, input="go")).output.response == "done"
    sent = [
        message.get("tool_call_id") or [made["id"] for made in message["tool_calls"]]
        for message in replay.bodies[-1]["messages"][-4:]
    ]
    assert sent == [["a"], "a", ["b"], "b"]
