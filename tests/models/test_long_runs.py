import json

import pytest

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
}


def enforce_window(model, style="openai"):
    """Returns the list of requests that were refused."""
    refused = []

    def answer(request):
        tokens = len(json.dumps([request.messages, request.body.get("tools")])) // 4
        if tokens > WINDOW:
            refused.append(request)
            return Reply(OVERFLOWS[style][1], status=OVERFLOWS[style][0])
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


@pytest.mark.parametrize("known", [True, False])
async def test_an_input_that_cannot_fit_does_not_poison_later_turns(fabric, config, model, known):
    enforce_window(model)
    config["models"]["default"]["context_window"] = WINDOW if known else None
    async with fabric.start_runtime(config) as runtime:
        await runtime.invoke(input="Remember 42.")
        result = await runtime.invoke(input="word " * 20_000)
        assert (result.error.code, result.error.retryable) == ("context_overflow", False)
        assert (await runtime.invoke(input="And now?")).status == "succeeded"
    assert model.requests[-1].inputs[0] == "Remember 42."


async def test_a_few_long_messages_are_compacted_when_the_window_is_unknown(fabric, config, model):
    enforce_window(model)
    async with fabric.start_runtime(config) as runtime:
        results = [await runtime.invoke(input="word " * 2500) for _ in range(5)]
    assert [result.error for result in results] == [None] * 5


async def test_a_large_result_is_offloaded_out_of_the_workspace(fabric, config, model, workspace):
    (workspace / "big.txt").write_text("a line of the file\n" * 1900)
    enforce_window(model)
    config["models"]["default"]["context_window"] = WINDOW
    model.will(call("read_file", file_path="/big.txt", limit=2000))
    assert (await fabric.run(config, input="go")).status == "succeeded"
    assert [path.name for path in workspace.iterdir()] == ["big.txt"]
