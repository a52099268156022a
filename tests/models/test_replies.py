"""Endings, reasoning, usage and errors, as servers of Chat Completions send them."""

import pytest

from deephost_adapter.models.replies.chat_completion import ChatReply
from deephost_adapter.models.replies.reasoning import ThinkTags
from tests.support.configs import KEY, deepagents
from tests.support.model_server import Reply
from tests.support.replay_server import Body, chunk, completion, fragment, outcome, says, streamed_turn, usage


def text_of(events, kind="text"):
    return "".join(event.text for event in events if event.type == kind)


@pytest.mark.parametrize(
    ("word", "finish_reason", "code", "warning"),
    [
        ("stop", "stop", None, ""),
        ("length", "length", None, "cut off"),
        ("something_new", "other", None, "something_new"),
        ("content_filter", "content_filter", "model_refused", ""),
        ("error", "error", "model_unavailable", ""),
        ("insufficient_system_resource", "error", "model_unavailable", ""),
    ],
)
async def test_each_finish_reason_is_the_same_streamed_or_not(
    fabric, config, replay, word, finish_reason, code, warning
):
    replay.will(completion("Half", word), completion("fine"), [chunk({"content": "Half"}), chunk(None, word)])
    async with fabric.start_runtime(config) as runtime:
        results = [await runtime.invoke(input="go")]
        assert (await runtime.invoke(input="go")).output.finish_reason == "stop"
    async with fabric.start_runtime(config) as runtime:
        results.append((await streamed_turn(runtime))[1])
    for result in results:
        assert (result.output.finish_reason, result.error and result.error.code) == (finish_reason, code)
        assert [warning in text for text in result.warnings] == [True] * bool(warning)
    assert results[1].output.response == "Half"


async def test_a_refusal_fails_by_name_and_keeps_its_text(fabric, config, replay):
    config["models"]["default"]["max_retries"] = 2
    replay.will(
        completion(refusal="I will not."), [chunk({"refusal": "I will"}), chunk({"refusal": " not."}, "stop")]
    )
    whole = await fabric.run(config, input="go")
    async with fabric.start_runtime(config) as runtime:
        events, streamed = await streamed_turn(runtime)
    for result in (whole, streamed):
        assert (result.error.code, result.error.retryable) == ("model_refused", False)
        assert (result.output.finish_reason, result.output.response) == ("refusal", "I will not.")
        assert result.usage.model_calls == 1
    assert text_of(events) == "I will not."


async def test_each_new_start_of_a_reply_is_an_event(fabric, config, replay):
    config["models"]["default"]["max_retries"] = 2
    closed_early = [chunk({"content": "One"}, usage=usage())]
    broken_off = [chunk({"content": "Two"}), {"error": {"code": 429, "message": "Please try again in 1ms."}}]
    replay.will(closed_early, broken_off, says("Three"))
    async with fabric.start_runtime(config) as runtime:
        events, result = await streamed_turn(runtime)
    seen = [event for event in events if event.type in ("text", "retry")]
    assert [event.text if event.type == "text" else "retry" for event in seen] == [
        "One",
        "retry",
        "Two",
        "retry",
        "Three",
    ]
    assert {event.message_id for event in seen} == {result.output.messages[-1]["id"]}
    assert "ended before" in seen[1].reason


async def test_errors_are_named_by_their_status_and_body(fabric, config, replay):
    def error(status, **fields):
        return Body({"error": {"message": "No.", **fields}}, status)

    cases = [
        (error(200, code=502), "model_unavailable", None),
        (error(200, code=429), "model_rate_limited", None),
        (error(200, code="401"), "model_auth", None),
        (error(200), "model_unavailable", None),
        ({"choices": [{"error": {"code": 402}, "finish_reason": "error"}]}, "model_quota", None),
        (error(429, type="insufficient_quota"), "model_quota", None),
        (error(402), "model_quota", None),
        (error(429, message="Rate limit reached. Please try again in 1.5s."), "model_rate_limited", 1.5),
        (error(400, code="content_filter"), "model_refused", None),
        (error(403, metadata={"flagged_input": "..."}), "model_refused", None),
        ({"object": "list"}, "model_output_invalid", None),
    ]
    async with fabric.start_runtime(config) as runtime:
        for reply, code, wait in cases:
            replay.replies.clear()
            replay.will(*[reply] * 20)
            failed = (await runtime.invoke(input="go")).error
            assert (failed.code, failed.metadata["retry_after_seconds"]) == (code, wait), reply
            assert failed.retryable == (code in ("model_unavailable", "model_rate_limited"))


async def test_a_quiet_stream_is_waited_for(fabric, config, replay, monkeypatch):
    monkeypatch.setenv("LANGCHAIN_OPENAI_STREAM_CHUNK_TIMEOUT_S", "0.01")
    replay.will([chunk({"role": "assistant"}), 0.3, *says("at last")])
    async with fabric.start_runtime(config) as runtime:
        assert (await streamed_turn(runtime))[1].output.response == "at last"


async def test_usage_is_exact_and_cached_tokens_are_priced(fabric, config, replay):
    config["models"]["default"]["price"] = {"input": 1, "output": 2, "cached_input": 0.1}
    running = [chunk({"content": "a"}, usage=usage(100, count, cost=count / 100)) for count in range(1, 21)]
    cached = {"prompt_tokens_details": {"cached_tokens": 950_000}}
    replay.will(
        [*running, chunk({}, "stop")],
        completion("a", counts=usage(1_000_000, 0, **cached)),
        {**completion("a", counts=usage(1_000_000, 0, **cached)), "service_tier": "flex"},
        completion("a", counts=usage(1_000_000, 0, prompt_cache_hit_tokens=950_000)),
        completion("a", counts=usage(10, 5, total_tokens=100)),
    )
    async with fabric.start_runtime(config) as runtime:
        used = (await streamed_turn(runtime))[1].usage
        assert (used.total_tokens, used.cost_usd) == (120, 0.2)
        for _ in range(3):
            used = (await runtime.invoke(input="go")).usage
            assert (used.cached_input_tokens, used.cost_usd) == (950_000, pytest.approx(0.145))
        assert (await runtime.invoke(input="go")).usage.output_tokens == 90


async def test_reasoning_is_kept_on_the_message(fabric, config, replay):
    forms = [
        [{"reasoning_content": "Let me"}, {"reasoning_content": " see."}, {"content": "Four"}],
        [{"reasoning": "Let me see.", "reasoning_content": "Let me see."}, {"content": "Four"}],
        [{"reasoning_details": [{"type": "reasoning.text", "text": "Let me see."}]}, {"content": "Four"}],
        [
            {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "Let me see."}]}]},
            {"content": "Four"},
        ],
        [{"content": piece} for piece in ("<th", "ink>Let me see.</", "think>\n", "\nFour")],
    ]
    async with fabric.start_runtime(config) as runtime:
        for deltas in forms:
            replay.will([*map(chunk, deltas), chunk({}, "stop")])
            events, result = await streamed_turn(runtime)
            assert (text_of(events, "reasoning"), text_of(events)) == ("Let me see.", "Four")
            assert (result.output.messages[-1]["reasoning"], result.output.response) == (
                "Let me see.",
                "Four",
            )


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        (" <think>a < b</think>\n x </think>", ("a < b", "x </think>")),
        ("<think>cut </thi", ("cut </thi", "")),
        ("<thing>", ("", "<thing>")),
        (" <", ("", " <")),
        ("Use <think>a</think>", ("", "Use <think>a</think>")),
    ],
)
def test_think_tags_are_found_wherever_the_text_is_cut(text, parts):
    for pieces in (*([text[:cut], text[cut:]] for cut in range(len(text))), list(text)):
        tags = ThinkTags()
        found = [*map(tags.split, pieces), tags.split("", last=True)]
        assert tuple(map("".join, zip(*found, strict=True))) == parts


async def test_a_typed_answer_may_follow_reasoning(fabric, config, replay):
    config["harness"] = deepagents(response_format={"type": "object", "required": ["n"]})
    replay.will(
        completion('<think>Two and two.</think>{"n": 4}'), completion('Hm.</think>\n```json\n{"n": 4}\n```')
    )
    async with fabric.start_runtime(config) as runtime:
        first, second = [(await runtime.invoke(input="go")).output for _ in range(2)]
    assert first.structured == second.structured == {"n": 4}
    assert first.messages[-1]["reasoning"] == "Two and two."


def test_a_servers_own_fields_are_joined_as_it_would_send_them_whole():
    thought = {"type": "reasoning.text", "index": 0, "format": "claude"}
    sealed = [{"type": "reasoning.encrypted", "index": 0, "data": data} for data in "xy"]
    reply = ChatReply()
    for details in (
        [{**thought, "text": "a"}],
        [{**thought, "text": "b"}],
        [{**thought, "signature": "s"}],
        sealed,
        [],
    ):
        reply.add(chunk({"reasoning_details": details, "channel": "final", "reasoning": None}))
    joined = [{**thought, "text": "ab", "signature": "s"}, *sealed]
    assert reply.opaque() == {"message": {"reasoning_details": joined, "channel": "final"}}


async def test_token_ids_and_logprobs_are_kept_unless_they_spell_a_secret(fabric, config, replay):
    def token(text, number):
        logprobs = {"content": [{"token": text, "logprob": -0.5}]}
        return chunk({"content": text}, choice={"token_ids": [number], "logprobs": logprobs})

    start, end = chunk({"role": "assistant"}, prompt_token_ids=[1, 2]), chunk({}, "stop")
    replay.will(
        [start, token("a", 3), token("b", 4), end], [start, token(KEY[:9], 3), token(KEY[9:], 4), end]
    )
    async with fabric.start_runtime(config) as runtime:
        kept, hidden = [
            (await streamed_turn(runtime))[1].output.messages[-1]["response_metadata"] for _ in range(2)
        ]
    assert (kept["prompt_token_ids"], kept["token_ids"]) == ([1, 2], [3, 4])
    assert [entry["token"] for entry in kept["logprobs"]["content"]] == ["a", "b"]
    assert not {"token_ids", "logprobs"} & set(hidden)


async def test_a_summary_without_text_never_replaces_the_history(fabric, config, model):
    config["models"]["default"]["context_window"] = 12_000
    thinks = Reply(reasoning="Where to begin?", finish_reason="length")
    model.will("ok", thinks, thinks, thinks, thinks, "The gist.", "done")
    async with fabric.start_runtime(config) as runtime:
        await runtime.invoke(input="early " * 3500)
        failed = await runtime.invoke(input="later " * 2500)
        result = await runtime.invoke(input="go on")
    assert (failed.error.code, "no summary" in failed.error.message) == ("model_output_invalid", True)
    assert result.output.response == "done"
    assert "early early" in model.requests[-2].last
    assert "The gist." in model.requests[-1].inputs[0]


async def test_the_window_of_llama_cpps_one_model_is_found(fabric, config, model):
    model.models = [{"id": "some-file.gguf", "meta": {"n_ctx": 8192, "n_ctx_train": 131072}}]
    checks = {check.name: check.message for check in (await fabric.doctor(config, live=True)).checks}
    assert "8,192" in checks["models.default.context_window"]


async def test_a_malformed_tool_call_error_is_not_taken_for_a_rejected_request(fabric, config, replay):
    groq = {
        "code": "tool_use_failed",
        "type": "invalid_request_error",
        "message": "missing properties: 'path'",
    }
    ollama = {"message": "error parsing tool call: raw='{', err=unexpected end of JSON input"}
    lists = completion(tool_calls=[fragment('{"path": "/"}', "ls", id="a-long-call-id")])
    async with fabric.start_runtime(config) as runtime:
        for error, status in ((groq, 400), (ollama, 500)):
            bad = Body({"error": error}, status)
            assert await outcome(runtime, replay, lists, bad, completion("Done")) == (None, "stop", "Done")
            assert error["message"] in replay.bodies[-1]["messages"][-1]["content"]
            assert await outcome(runtime, replay, bad) == ("model_output_invalid", "error", "")
        streamed = [chunk({"content": "Hm"}), {"error": groq}]
        assert await outcome(runtime, replay, streamed, says("Done")) == (None, "stop", "Done")
    assert "a-long-call-id" in str(replay.bodies[-1])  # No remedy has shortened it.


async def test_an_upstream_error_behind_a_router_is_shown_and_classified(fabric, config, replay):
    def routed(status, raw):
        error = {"code": status, "message": "Provider returned error", "metadata": {"raw": raw}}
        return Body({"error": error}, status)

    config["models"]["default"]["max_tokens"] = 9
    replay.will(routed(400, "Unsupported parameter: 'max_tokens'"), routed(429, "limited upstream"))
    error = (await fabric.run(config, input="go")).error
    assert (error.code, "limited upstream" in error.message) == ("model_rate_limited", True)
    assert replay.bodies[1]["max_completion_tokens"] == 9


async def test_a_plain_body_in_place_of_a_stream_is_retried_and_the_fix_is_named(fabric, config, replay):
    role = config["models"]["default"]
    role["max_retries"] = 1
    replay.will({"error": {"code": 502}}, says("Done"), *[completion("Whole")] * 3)
    async with fabric.start_runtime(config) as runtime:
        assert (await streamed_turn(runtime))[1].output.response == "Done"
        assert "settings.disable_streaming" in (await streamed_turn(runtime))[1].error.message
    role["settings"] = {"disable_streaming": True}
    async with fabric.start_runtime(config) as runtime:
        assert text_of((await streamed_turn(runtime))[0]) == "Whole"
