import json
import re

import pytest

from tests.support.configs import deepagents, tool_results
from tests.support.content_server import PDF, PNG, encoded
from tests.support.model_server import Reply, call

WINDOW = 8000
OVERFLOWS = {
    "openai": (400, "context_length_exceeded"),
    "vllm": (400, "This model's maximum context length is 8000 tokens. However, you requested more."),
    "vllm-prompt": (400, "The decoder prompt (length 9000) is longer than the maximum model length of 8000."),
    "llama.cpp": (400, "the request exceeds the available context size, try increasing it"),
    "llama.cpp-busy": (500, "Context size has been exceeded."),
    "proxy": (413, "Request Entity Too Large"),
    "gigachat": (422, "CONTEXT_TOO_LONG"),
    "tokens-per-minute": (429, "Request too large for gpt-4o on tokens per min: Limit 8000, Requested 9000."),
    # deephost knows none of these words.
    "gemini": (400, "The input token count (9000) exceeds the maximum number of tokens allowed (8192)."),
    "sglang": (400, "The input (9000 tokens) is longer than the model's context length (8192 tokens)."),
    "mute": (422, "No."),
    "rkllm": (400, "Prompt is 11543 tokens but the model context window is 4096 tokens."),
    "crash": (500, "llama-server process has terminated"),
    "silent": (200, ""),
}
NOTHING_READ = {"prompt_tokens": 0, "completion_tokens": 0}


def enforce_window(model, style="openai"):
    """Returns the list of requests that were refused."""
    refused = []

    def answer(request):
        tokens = len(json.dumps([request.messages, request.body.get("tools")])) // 4
        if tokens > WINDOW:
            refused.append(request)
            return Reply(OVERFLOWS[style][1], status=OVERFLOWS[style][0], usage=NOTHING_READ)
        return Reply("Noted. " * 20 if request.tools else "A summary.", usage={"prompt_tokens": tokens})

    model.otherwise = answer
    return refused


@pytest.mark.parametrize(
    ("source", "turns"), [("config", 100), ("context_length", 25), ("max_model_len", 25)]
)
async def test_a_known_window_is_never_overrun(fabric, config, model, workspace, source, turns):
    refused = enforce_window(model)
    if source == "config":
        config["models"]["default"]["context_window"] = WINDOW
    else:
        model.models = [{"id": "other", source: 10**6}, {"id": "test-model", source: WINDOW}]
    async with fabric.start_runtime(config) as runtime:
        results = [await runtime.invoke(input=f"Turn {number}. " + "word " * 200) for number in range(turns)]
    assert {result.status for result in results} == {"succeeded"}
    assert refused == []
    assert results[-1].output.message_count == 2 * turns
    assert sum(result.usage.model_calls for result in results) == len(model.requests) > turns
    assert list(workspace.iterdir()) == []


@pytest.mark.parametrize("style", OVERFLOWS)
async def test_an_overflow_is_compacted_and_retried(fabric, config, model, style):
    refused = enforce_window(model, style)
    async with fabric.start_runtime(config) as runtime:
        results = [await runtime.invoke(input="word " * 700) for _ in range(9)]
    assert [result.error for result in results] == [None] * 9
    assert refused
    assert "A summary." in model.requests[-1].inputs[0]
    assert [result.warnings for result in results] == [[]] * 9


@pytest.mark.parametrize(("known", "style"), [(True, "openai"), (False, "openai"), (False, "mute")])
async def test_an_input_that_cannot_fit_does_not_poison_later_turns(fabric, config, model, known, style):
    enforce_window(model, style)
    config["models"]["default"]["context_window"] = WINDOW if known else None
    async with fabric.start_runtime(config) as runtime:
        await runtime.invoke(input="Remember 42.")
        result = await runtime.invoke(input="word " * 20_000)
        assert (result.error.code, result.error.retryable) == ("context_overflow", False)
        assert (await runtime.invoke(input="And now?")).status == "succeeded"
    assert "Remember 42." in model.requests[-1].inputs[0]


async def test_a_few_long_messages_are_compacted_when_the_window_is_unknown(fabric, config, model):
    enforce_window(model)
    async with fabric.start_runtime(config) as runtime:
        results = [await runtime.invoke(input="word " * 2500) for _ in range(5)]
    assert [result.error for result in results] == [None] * 5


@pytest.mark.parametrize(("known", "style"), [(True, "openai"), (False, "openai"), (False, "mute")])
async def test_a_large_result_is_moved_to_a_file_outside_the_workspace(
    fabric, config, model, workspace, known, style
):
    (workspace / "big.txt").write_text("a line of the file\n" * 1900 + "THE END")
    enforce_window(model, style)
    model.gateway = refusing_only(model.otherwise)
    config["models"]["default"]["context_window"] = WINDOW if known else None
    waiting = [
        lambda request: call("read_file", file_path="/big.txt", limit=2000),
        lambda request: call("grep", pattern="THE END", path=re.search(r"are in (\S+)]", request.last)[1]),
        lambda request: request.last,
    ]
    model.otherwise = lambda request: waiting.pop(0)(request) if is_the_agents(request) else "A summary."
    result = await fabric.run(config, input="go")
    assert "large_tool_results" in result.output.response
    assert "THE END" in tool_results(result)[0]
    assert [path.name for path in workspace.iterdir()] == ["big.txt"]


def refusing_only(answer):
    return lambda request: reply if (reply := answer(request)).status != 200 else None


def is_the_agents(request):
    return request.tools and not request.is_probe


def playing(*replies):
    """Summaries and probes use up no reply."""
    waiting = list(replies)
    return lambda request: (
        (waiting.pop(0) if waiting else "Done.") if is_the_agents(request) else "A summary."
    )


def summaries(model):
    return [request for request in model.requests if not request.tools]


PLAN = call("write_todos", todos=[{"content": "Paint the door, twice.", "status": "in_progress"}])
TASK = "Read them all. Touch nothing under /vendor."


def reading(workspace, count, lines):
    for number in range(count):
        (workspace / f"{number}.txt").write_text(f"a line of file {number}\n" * lines)
    return [call("read_file", file_path=f"/{number}.txt", limit=2000) for number in range(count)]


async def test_every_summary_keeps_the_input_and_the_plan(fabric, config, model, workspace):
    config["models"]["default"]["context_window"] = 16_000
    config["harness"] = deepagents(todos=True)
    model.otherwise = playing("Hello.", PLAN, *reading(workspace, 12, 400))
    async with fabric.start_runtime(config) as runtime:
        await runtime.invoke(input="An earlier input.")
        result = await runtime.invoke(input=TASK, attachments=[{"data": PNG, "name": "door.png"}])
    assert (result.error, result.warnings, len(summaries(model)) >= 2) == (None, [], True)
    summary = model.requests[-1].inputs[0]
    assert (summary.count(TASK), "An earlier input." in summary) == (1, False)
    assert "[in_progress] Paint the door, twice." in summary
    assert encoded(PNG) in json.dumps(model.requests[-1].body)


async def test_a_subagents_summary_keeps_its_task(fabric, config, model, workspace):
    config["models"]["default"]["context_window"] = 12_000
    task = call("task", description=TASK, subagent_type="general-purpose")
    model.otherwise = playing(task, *reading(workspace, 6, 400))
    assert (await fabric.run(config, input="go")).error is None
    assert all(text in model.requests[-2].inputs[0] for text in ("A summary.", TASK))


async def test_compact_keeps_the_plan(fabric, config, model):
    config["harness"] = deepagents(todos=True)
    model.otherwise = playing(PLAN)
    async with fabric.start_runtime(config) as runtime:
        await runtime.invoke(input="Plan.")
        await runtime.compact()
        await runtime.invoke(input="Go on.")
    assert all(text in model.requests[-1].inputs[0] for text in ("A summary.", "Paint the door, twice."))


@pytest.mark.parametrize(
    "refusal", [(413, "Too large"), (400, "No."), (400, "At most 2 images are allowed.")]
)
async def test_old_screenshots_make_room_for_new(fabric, config, model, workspace, refusal):
    shots = [PNG + bytes([number]) * 30 for number in range(5)]
    for number, shot in enumerate(shots):
        (workspace / f"{number}.png").write_bytes(shot)

    def shown(request):
        return [number for number, shot in enumerate(shots) if encoded(shot) in json.dumps(request.body)]

    model.gateway = lambda request: Reply(refusal[1], status=refusal[0]) if len(shown(request)) > 2 else None
    model.otherwise = playing(*(call("read_file", file_path=f"/{number}.png") for number in range(5)))
    assert (await fabric.run(config, input="Look at each.")).error is None
    taken = [
        shown(request) for request in model.requests if is_the_agents(request) and len(shown(request)) < 3
    ]
    assert taken == [[], [0], [0, 1], [1, 2], [2, 3], [3, 4]]
    assert "to make room: /0.png" in json.dumps(model.requests[-1].body)
    assert summaries(model) == []


async def test_a_summary_names_a_file_for_each_image_that_it_replaces(fabric, config, model, workspace):
    (workspace / "a.png").write_bytes(PNG)
    model.otherwise = playing(call("read_file", file_path="/a.png"))
    async with fabric.start_runtime(config) as runtime:
        await runtime.invoke(input="Look.")
        await runtime.compact()
        path = re.search(r'url="(\S+\w{16}\.png)"', model.requests[-1].last)[1]
        model.will(call("read_file", file_path=path))
        await runtime.invoke(input="Look again.")
    assert json.dumps(model.requests[-1].body).count(encoded(PNG)) == 1


async def test_a_reported_count_above_the_estimate_brings_the_summary_forward(fabric, config, model):
    """As with text in Chinese, which has far more tokens for its length than English."""
    config["models"]["default"]["context_window"] = 40_000
    counts = []

    def answer(request):
        counts.append(len(json.dumps(request.body)) // 4 + 3 * str(request.inputs).count("dense "))
        return Reply("Noted.", usage={"prompt_tokens": counts[-1]})

    model.otherwise = answer
    async with fabric.start_runtime(config) as runtime:
        for _ in range(16):
            await runtime.invoke(input="dense " * 1000)
    assert (max(counts) < 40_000, 1 <= len(summaries(model)) <= 3) == (True, True)


async def test_a_pdf_does_not_count_by_its_bytes(fabric, config, model, workspace):
    config["models"]["default"]["context_window"] = WINDOW
    (workspace / "a.pdf").write_bytes(PDF + bytes(100_000))
    model.will(call("read_file", file_path="/a.pdf"))
    assert (await fabric.run(config, input="go")).error is None
    assert encoded(PDF + bytes(100_000)) in json.dumps(model.requests[-1].body)


async def with_a_prompt_of(tokens, fabric, config, model, workspace):
    """Fills the prompt with a memory file, in a window of 16,000."""
    config["harness"] = deepagents(memory=["AGENTS.md"])
    (workspace / "AGENTS.md").write_text("x")
    await fabric.run(config, input="go")
    size = len(json.dumps([model.requests[0].system, model.requests.pop().body["tools"]])) // 4
    (workspace / "AGENTS.md").write_text("abc " * (tokens - size))
    config["models"]["default"]["context_window"] = 16_000


async def test_a_window_that_the_prompt_nearly_fills_still_works(fabric, config, model, workspace):
    await with_a_prompt_of(13_900, fabric, config, model, workspace)
    model.otherwise = playing()
    async with fabric.start_runtime(config) as runtime:
        results = [await runtime.invoke(input="word " * 200) for _ in range(15)]
    assert [result.error for result in results] == [None] * 15
    assert 1 < len(summaries(model)) <= 5
    assert "the system prompt and the tools take about 13," in str([result.warnings for result in results])


async def test_a_prompt_that_fills_the_window_is_named(fabric, config, model, workspace):
    await with_a_prompt_of(16_500, fabric, config, model, workspace)
    result = await fabric.run(config, input="word " * 500)
    assert (result.error.code, model.requests) == ("context_overflow", [])
    assert "window of 16,000 tokens, the system prompt and the tools take about 16," in result.error.message
    assert result.output.messages[0]["content"] == "word " * 500


@pytest.mark.parametrize(("lines", "code"), [(40, None), (250, "context_overflow")])
async def test_summaries_never_loop(fabric, config, model, workspace, lines, code):
    await with_a_prompt_of(12_700, fabric, config, model, workspace)
    model.otherwise = playing(*reading(workspace, 18, lines))
    async with fabric.start_runtime(config) as runtime:
        result = await runtime.invoke(input="go")
        assert (result.error and result.error.code, len(summaries(model)) <= 3) == (code, True)
        model.otherwise = playing()
        assert (await runtime.invoke(input="Stop reading.")).error is None
    assert "take about 12," in (result.error.message if code else result.warnings[0])


async def test_a_long_input_is_kept_word_for_word(fabric, config, model, workspace):
    config["models"]["default"]["context_window"] = 16_000
    task = TASK + " word" * 6500
    model.otherwise = playing(*reading(workspace, 12, 200))
    result = await fabric.run(config, input=task)
    assert (result.error, result.warnings, len(summaries(model)) >= 2) == (None, [], True)
    assert all(task in request.inputs[0] for request in model.requests if request.tools)


async def test_an_input_that_leaves_no_room_to_work_is_named(fabric, config, model, workspace):
    config["models"]["default"]["context_window"] = 16_000
    model.otherwise = playing(*reading(workspace, 12, 300))
    async with fabric.start_runtime(config) as runtime:
        result = await runtime.invoke(input=TASK + " word" * 8000)
        model.otherwise = playing()
        assert (await runtime.invoke(input="Stop reading.")).error is None
    assert result.error.code == "context_overflow"
    assert "The input, which is kept word for word, takes about 10," in result.error.message


async def test_a_summary_that_is_refused_with_a_server_error_is_made_in_parts(fabric, config, model):
    model.otherwise = playing()
    async with fabric.start_runtime(config) as runtime:
        for _ in range(4):
            await runtime.invoke(input="word " * 2500)
        enforce_window(model, "crash")
        assert (await runtime.compact()).error is None


@pytest.mark.parametrize("outage", [Reply("Internal Server Error", status=500), Reply(usage=NOTHING_READ)])
async def test_an_outage_in_a_long_conversation_brings_no_summary(fabric, config, model, outage):
    async with fabric.start_runtime(config) as runtime:
        await runtime.invoke(input="word " * 2500)
        model.gateway = lambda request: outage
        error = (await runtime.invoke(input="And now?")).error
    assert (error.code, error.retryable, summaries(model)) == ("model_unavailable", True, [])
