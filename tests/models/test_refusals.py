"""No stored message can fail every later turn."""

import json
import random
import re
import shutil
import sqlite3
import zlib
from contextlib import closing, suppress
from pathlib import Path

import pytest
from langchain.agents.middleware import ModelResponse
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from deephost_adapter.models.errors import RefusedRequest
from deephost_adapter.models.requests.recovery import Attempt, Recovery, Refusal
from deephost_adapter.models.requests.render import render
from deephost_config.providers import RequestFormat
from tests.support.configs import deepagents
from tests.support.content_server import PNG, encoded
from tests.support.endpoints import aim, resumed_turn
from tests.support.model_server import ModelServer, Reply, call

READS_THE_PICTURE = call("read_file", file_path="/a.png")


async def test_what_worked_is_remembered_and_warned_of_once_even_after_a_resume(fabric, config, model):
    aim(config, model, "openai_proxy")
    async with fabric.start_runtime(config) as runtime:
        first, second = await runtime.invoke(input="a"), await runtime.invoke(input="b")
    third = await resumed_turn(fabric, config, first.runtime_id, "c")
    assert [len(result.warnings) for result in (first, second, third)] == [1, 0, 0]
    assert "'max_tokens' is not supported" in first.warnings[0]
    assert [request.body.get("max_completion_tokens") for request in model.requests] == [None, 500, 500, 500]
    assert (await fabric.doctor(config, live=True)).status != "fail"


async def test_a_text_only_model_gets_notes_and_the_history_keeps_the_image(fabric, config, model, workspace):
    model.quirks = {"text_only"}
    (workspace / "a.png").write_bytes(PNG)
    model.will(READS_THE_PICTURE, "blind", READS_THE_PICTURE, "still blind")
    async with fabric.start_runtime(config) as runtime:
        first, second = await runtime.invoke(input="a"), await runtime.invoke(input="b")
    assert (second.output.response, len(model.refusals)) == ("still blind", 1)
    assert all("cannot take /a.png (image/png)" in result.warnings[-1] for result in (first, second))
    aim(config, model, "responses")
    await resumed_turn(fabric, config, first.runtime_id, "c")
    assert json.dumps(model.requests[-1].body).count(encoded(PNG)) == 2


async def test_one_broken_image_does_not_drop_the_others(fabric, config, model, workspace):
    (workspace / "a.png").write_bytes(PNG)
    (workspace / "bad.png").write_bytes(b"\xff no image")
    model.will(READS_THE_PICTURE, call("read_file", file_path="/bad.png"), READS_THE_PICTURE, "done")
    result = await fabric.run(config, input="go")
    assert result.output.response == "done"
    assert json.dumps(model.requests[-1].body).count(encoded(PNG)) == 2


async def test_thinking_that_a_memory_edit_made_stale_is_dropped_and_later_thinking_is_kept(
    fabric, config, model, workspace
):
    aim(config, model, "newest_claude")
    config["harness"] = deepagents(memory=["AGENTS.md"])
    (workspace / "AGENTS.md").write_text("Be brief.")
    model.will(*(Reply("ok", reasoning=f"thought {number}") for number in range(3)))
    async with fabric.start_runtime(config) as runtime:
        await runtime.invoke(input="a")
        (workspace / "AGENTS.md").write_text("Be kind.")
        result = await runtime.invoke(input="b")
    later = await resumed_turn(fabric, config, result.runtime_id, "c")
    assert (result.error, later.error, later.warnings, len(model.refusals)) == (None, None, [], 1)
    body = json.dumps(model.requests[-1].body)
    assert ("thought 0" in body, "thought 1" in body) == (False, True)


@pytest.mark.parametrize("status", [400, 422])
async def test_an_input_that_is_refused_outright_fails_its_own_turn_only(fabric, config, model, status):
    config["models"]["default"]["context_window"] = 8000
    model.otherwise = lambda request: (
        Reply("no", status=status) if "POISON" in str(request.body) else "Noted."
    )
    model.will(call("ls", path="/"), "listed")
    async with fabric.start_runtime(config) as runtime:
        await runtime.invoke(input="Remember 42.")
        refused = await runtime.invoke(input="POISON")
        assert refused.error.code == "model_rejected"
        after = await runtime.invoke(input="And now?")
    assert "earlier input that it refuses" in after.warnings[0]
    assert model.requests[-1].inputs[::2] == ["Remember 42.", "And now?"]
    assert "POISON" in str(after.output.messages)

    # Nor does it reach a summary.
    del model.requests[:]
    async with fabric.start_runtime(config, resume=after.runtime_id) as runtime:
        results = [await runtime.invoke(input="word " * 1500) for _ in range(4)]
    assert {result.error for result in results} == {None}
    assert any(not request.tools for request in model.requests)
    assert "POISON" not in str([request.body for request in model.requests])


@pytest.mark.parametrize("said", ["", "I will not."])
async def test_a_model_that_declined_an_input_answers_the_next(fabric, config, model, said):
    aim(config, model, "claude")
    declines = Reply(said, finish_reason="refusal")
    model.otherwise = lambda request: declines if "POISON" in str(request.body) else "Hello."
    async with fabric.start_runtime(config) as runtime:
        results = [await runtime.invoke(input=text) for text in ("POISON", "Hi.", "Hi again.")]
    assert [result.error and result.error.code for result in results] == ["model_refused", None, None]
    assert len(model.requests) == 4


async def test_what_was_left_out_is_remembered_when_the_first_reply_after_it_is_lost(fabric, config, model):
    model.forbidden = ["POISON"]
    model.will(Reply("Half a", cut_off=True), {"name": "ls", "arguments": "{no json"})
    async with fabric.start_runtime(config) as runtime:
        await runtime.invoke(input="POISON")
        await runtime.stream(input="a").result()
        result = await runtime.invoke(input="b")
    assert result.error is None
    del model.refusals[:]
    assert (await resumed_turn(fabric, config, result.runtime_id, "c")).error is None
    assert model.refusals == []


async def test_a_tool_result_that_is_refused_is_left_out(fabric, config, model, workspace):
    (workspace / "a.txt").write_text("POISON")
    model.forbidden = ["POISON"]
    (workspace / "b.txt").write_text("harmless")
    model.will([call("read_file", file_path=path) for path in ("/b.txt", "/a.txt")])
    result = await fabric.run(config, input="go")
    assert "harmless" in str(model.requests[-1].body)
    assert result.output.response == "echo: [Left out, as the model's provider refused it.]"
    assert "without the tool result" in result.warnings[0]


async def test_two_faults_in_one_request_cost_only_their_own_messages(fabric, config, model, workspace):
    files = {"a.png": PNG, "bad.png": b"\xff no image", "a.txt": b"POISON", "b.txt": b"harmless"}
    for name, data in files.items():
        (workspace / name).write_bytes(data)
    model.forbidden = ["POISON"]
    model.will([call("read_file", file_path=f"/{name}") for name in files])
    assert (await fabric.run(config, input="go")).error is None
    body = json.dumps(model.requests[-1].body)
    assert all(text in body for text in (encoded(PNG), "harmless", "refused it: /bad.png"))


async def test_a_summary_leaves_out_the_part_that_is_refused(fabric, config, model):
    config["models"]["default"]["context_window"] = 8000
    model.otherwise = lambda request: "Noted." if request.tools else f"Summary: {'42 is' in request.last}"
    async with fabric.start_runtime(config) as runtime:
        for text in ("POISON " + "word " * 1500, "word " * 1000 + "42 is the number."):
            await runtime.invoke(input=text)
        model.forbidden = ["POISON"]
        result = await runtime.invoke(input="word " * 1500)
    assert result.error is None
    assert "refused to summarize a part" in result.warnings[0]
    assert "Summary: True" in model.requests[-1].inputs[0]


async def test_an_old_message_that_is_now_refused_is_the_only_one_dropped(fabric, config, model):
    model.otherwise = lambda request: "Noted." if request.tools else f"Summary: {'42' in request.last}"
    async with fabric.start_runtime(config) as runtime:
        for text in ("Remember 42.", "POISON", "Hello."):
            await runtime.invoke(input=text)
        model.forbidden = ["POISON"]
        results = [await runtime.invoke(input=text) for text in "ab"]
    assert [result.error for result in results] == [None, None]
    assert "Summary: True" in model.requests[-1].inputs[0]


def failing(times):
    """A gateway that answers 400 so many times, whatever it is sent."""
    failures = [Reply("Provider returned error", status=400)] * times
    return lambda request: failures.pop() if failures else None


@pytest.mark.parametrize("times", [1, 2, 3, 4, 6, 9, 20])
async def test_a_temporary_gateway_failure_drops_no_history(fabric, config, model, workspace, times):
    (workspace / "a.txt").write_text("The door is green.")
    (workspace / "a.png").write_bytes(PNG)

    def read_and_fail(request):
        model.gateway = failing(times)
        return [call("read_file", file_path="/a.txt"), READS_THE_PICTURE]

    model.will("Noted.", read_and_fail)
    async with fabric.start_runtime(config) as runtime:
        results = [await runtime.invoke(input=text) for text in ("Remember 42.", *"abcdefg")]
    assert (results[-1].error, [result.warnings for result in results]) == (None, [[]] * 8)
    assert model.requests[-1].inputs[0] == "Remember 42."
    body = json.dumps(model.requests[-1].body)
    assert "The door is green." in body and encoded(PNG) in body


async def test_a_gateway_that_refuses_everything_is_retried(fabric, config, model):
    config["models"]["default"]["max_retries"] = 1
    model.gateway = failing(6)
    assert (await fabric.run(config, input="go")).output.response == "echo: go"


async def test_a_summary_loses_nothing_to_a_gateway_that_fails(fabric, config, model):
    model.otherwise = lambda request: "Noted." if request.tools else f"Summary: {'42' in request.last}"
    async with fabric.start_runtime(config) as runtime:
        for text in ("Remember 42.", "Hello."):
            await runtime.invoke(input=text)
        model.gateway = failing(9)
        results = [await runtime.compact() for _ in range(2)]
        await runtime.invoke(input="And now?")
    assert [(result.status, result.warnings) for result in results] == [("failed", []), ("succeeded", [])]
    assert "Summary: True" in model.requests[-1].inputs[0]


async def test_probes_are_not_streamed(fabric, config, model, workspace):
    (workspace / "a.txt").write_text("POISON")
    model.forbidden = ["POISON"]
    model.will(call("read_file", file_path="/a.txt"), "done")
    async with fabric.start_runtime(config) as runtime:
        stream = runtime.stream(input="go")
        texts = [event.text async for event in stream if event.type == "text"]
        result = await stream.result()
    assert "".join(texts) == "done"
    assert "test-model (probe)" in [made.name for made in result.output.calls]


async def test_a_form_that_is_refused_without_a_hint_is_found(fabric, config, model):
    refusal = Reply("Bad request.", status=400)
    model.gateway = lambda request: refusal if any(m["role"] == "tool" for m in request.messages) else None
    model.will(call("ls", path="/"), "listed")
    result = await fabric.run(config, input="go")
    assert (result.output.response, "tool calls as text" in result.warnings[0]) == ("listed", True)


ORIGIN = re.compile(rb"(?<=origin.)[0-9a-f]{12}", re.DOTALL)


def stored_values(folder):
    with closing(sqlite3.connect(folder / "checkpoints.sqlite")) as store:
        rows = store.execute("SELECT rowid, type, value FROM writes").fetchall()
    return [(row, kind, zlib.decompress(data) if kind.endswith("zlib") else data) for row, kind, data in rows]


async def test_what_the_second_release_left_out_by_guessing_comes_back(fabric, config, model, tmp_path):
    """Release 0.2.0 stored it. After a gateway's errors it withheld a tool result, and then all earlier turns."""
    artifacts = tmp_path / "artifacts"
    (stored,) = shutil.copytree(Path(__file__).parents[1] / "fixtures" / "cut", artifacts).iterdir()
    # What was left out holds for one address, so the replies are made those of this test's server.
    fresh = artifacts / (await fabric.run(config, input="Hello.")).runtime_id
    origin = ORIGIN.search(b"".join(data for _, _, data in stored_values(fresh)))[0]
    with closing(sqlite3.connect(stored / "checkpoints.sqlite")) as store, store:
        for row, kind, data in stored_values(stored):
            moved = ORIGIN.sub(origin, data)
            value = zlib.compress(moved) if kind.endswith("zlib") else moved
            store.execute("UPDATE writes SET value = ? WHERE rowid = ?", (value, row))

    assert (await resumed_turn(fabric, config, stored.name, "Still there?")).error is None
    assert model.requests[-1].inputs == [
        "Remember 42.",
        "Read a.txt.",
        "Are you up?",
        "And now?",
        "Still there?",
    ]
    assert "The door is green." in str(model.requests[-1].body)


@pytest.mark.parametrize("endpoint", ["chat", "responses", "claude", "deepseek", "mistral", "gemini"])
async def test_a_runtime_that_the_first_release_left_stuck_works_again(fabric, config, tmp_path, endpoint):
    """It holds an empty reply, dropped reasoning, and MCP results with an image, links and nothing."""
    (stored,) = shutil.copytree(
        Path(__file__).parents[1] / "fixtures" / "stuck", tmp_path / "artifacts"
    ).iterdir()
    with ModelServer() as server:
        aim(config, server, endpoint)
        result = await resumed_turn(fabric, config, stored.name, "Still there?")
    assert result.error is None
    body = json.dumps(server.requests[-1].body)
    assert all(text in body for text in ("Remember 42.", "demo://thing", "demo://pic", "Still there?"))
    assert (encoded(PNG) in body) == (endpoint != "deepseek")


async def test_an_endpoint_that_fails_at_random_gets_no_content_withheld():
    history = [
        HumanMessage("Read it.", id="1"),
        AIMessage("", tool_calls=[{"name": "read_file", "args": {}, "id": "a"}], id="2"),
        ToolMessage("The door is green.", tool_call_id="a", name="read_file", id="3"),
    ]
    chance = random.Random(0)

    def prepare(messages, form):
        return Attempt(render(messages, form, "origin"), False, {}, form, messages)

    async def send(attempt):
        if chance.random() < 0.75:
            return Refusal(Exception(), "Provider returned error", "unknown")
        return ModelResponse([AIMessage("OK")])

    original = prepare(history, RequestFormat())
    answered = []
    for _ in range(5000):
        with suppress(RefusedRequest):
            attempt, _ = await Recovery(original, prepare, send).run(may_probe=True)
            answered.append(attempt)
    assert len(answered) > 2000
    assert not any("withheld" in attempt.remedies for attempt in answered)
