"""Usage, and the limits that are set on it."""

import math

import pytest
from langchain_core.messages import AIMessage

from deephost_adapter.models.replies.usage import usage_of
from deephost_config.models import PriceConfig
from tests.support.apis import chat
from tests.support.model_server import Reply, call

TASK = call("task", description="Look.", subagent_type="general-purpose")
PRICE = {"input": 1000, "output": 2000}


def look(number):
    return call("glob", pattern=f"*{number}")


async def test_usage_counts_each_call_of_this_turn_once(fabric, config, model):
    config["models"]["default"]["price"] = PRICE
    model.will(
        "earlier",
        TASK,
        look(1),
        Reply("found", usage={"prompt_tokens_details": {"cached_tokens": 4}}),
        "done",
    )
    async with fabric.start_runtime(config) as runtime:
        await runtime.invoke(input="one")
        result = await runtime.invoke(input="two")
    usage = result.usage
    assert (usage.model_calls, usage.input_tokens, usage.cached_input_tokens, usage.total_tokens) == (
        4,
        40,
        4,
        60,
    )
    assert usage.cost_usd == pytest.approx(0.08)
    _, task, *inside, _ = result.output.calls
    assert [(made.name, made.agent, made.parent_id) for made in inside] == [
        (name, "general-purpose", task.id) for name in ("test-model", "glob", "test-model")
    ]


@pytest.mark.parametrize("streamed", [False, True])
async def test_a_reported_cost_wins_and_a_failed_turn_keeps_its_usage(fabric, config, model, streamed):
    config["models"]["default"]["price"] = PRICE
    model.will(Reply(calls=[look(1)], usage={"cost": 0.5}), Reply("down", status=500))
    async with fabric.start_runtime(config) as runtime:
        result = await (runtime.stream(input="go").result() if streamed else runtime.invoke(input="go"))
    assert (result.status, result.usage.total_tokens, result.usage.cost_usd) == ("failed", 15, 0.5)
    assert [message["role"] for message in result.output.messages] == ["human", "ai", "tool"]


@pytest.mark.parametrize(
    ("limit", "code"),
    [
        ({"max_turns": 3}, "max_turns_reached"),
        ({"max_total_tokens": 40}, "budget_exceeded"),
        ({"max_cost_usd": 0.05}, "budget_exceeded"),
    ],
)
async def test_a_budget_ends_the_whole_turn_from_inside_a_subagent(fabric, config, model, limit, code):
    config["models"]["default"]["price"] = PRICE
    config["runtime"].update(limit)
    model.will(TASK, look(1), look(2))
    async with fabric.start_runtime(config) as runtime:
        result = await runtime.invoke(input="go")
        assert (result.error.code, len(model.requests)) == (code, 3)
        assert (await runtime.invoke(input="again")).output.response == "echo: again"


async def test_parallel_subagents_share_one_count_of_calls(fabric, config, model):
    config["runtime"]["max_turns"] = 3
    model.will([TASK] * 5)
    assert (await fabric.run(config, input="go")).error.code == "max_turns_reached"
    assert len(model.requests) <= 3


async def test_a_cost_budget_that_cannot_be_measured_says_so(fabric, config, model):
    config["runtime"]["max_cost_usd"] = 1
    model.will("one call", look(1))
    async with fabric.start_runtime(config) as runtime:
        short, long = await runtime.invoke(input="a"), await runtime.invoke(input="b")
    assert "cannot be enforced" in short.warnings[0]
    assert (long.error.code, len(model.requests)) == ("budget_exceeded", 2)
    assert "cannot be enforced" in long.error.message


async def test_text_streamed_before_a_limit_is_in_the_history_once(fabric, config, model):
    config["runtime"]["max_turns"] = 1
    model.will(Reply("Let me look.", [look(1)]))
    async with fabric.start_runtime(config) as runtime:
        result = await runtime.stream(input="go").result()
    assert (result.error.code, result.output.response) == ("max_turns_reached", "Let me look.")
    assert [message["role"] for message in result.output.messages] == ["human", "ai", "tool"]


UPSTREAM_PARTS = {"upstream_inference_prompt_cost": 2, "upstream_inference_completions_cost": 1}


def byok(fee, upstream, flag=True):
    return {"cost": fee, "is_byok": flag, "cost_details": {"upstream_inference_cost": upstream}}


@pytest.mark.parametrize(
    ("reported", "priced", "unpriced"),
    [
        (byok(0, 3), 3, 3),
        (byok(0.5, 3), 3.5, 3.5),
        (byok(0, 3, flag=None), 3, 3),
        ({"cost": 0, "is_byok": True, "cost_details": UPSTREAM_PARTS}, 3, 3),
        (byok(3, 3, flag=False), 3, 3),
        (byok(0.5, None), 0.52, None),
        ({"cost": 0, "cost_details": {"upstream_inference_cost": 3}}, 3, 3),
        ({"cost": "0.25"}, 0.25, 0.25),
        ({"cost": 0, "total_cost": 2}, 2, 2),
        *(
            ({"cost": cost}, 0.02, None)
            for cost in (0, -1, math.nan, math.inf, "NaN", "free", True, None, {})
        ),
    ],
)
def test_a_cost_is_what_was_spent_or_else_unknown(reported, priced, unpriced):
    tokens = {"input_tokens": 10, "output_tokens": 5, "total_tokens": 15}
    reply = AIMessage("Hi.", usage_metadata=tokens, response_metadata={"token_usage": reported})
    costs = [usage_of(reply, price).cost_usd for price in (PriceConfig(**PRICE), None)]
    assert costs == pytest.approx([priced, unpriced])


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("limit", [{"max_cost_usd": 1}, {"max_total_tokens": 1000}])
async def test_a_budget_holds_however_usage_is_reported(fabric, config, model, monkeypatch, limit, streamed):
    config["models"]["default"]["price"] = PRICE
    config["runtime"].update(limit)
    model.otherwise = lambda request: look(len(model.requests))
    counts = {"prompt_tokens": 2000, "completion_tokens": 5}
    reports = {
        "byok": {**counts, **byok(0, 3)},
        "no cost": {**counts, "cost": math.nan, "total_tokens": 1},
        "as text": {"prompt_tokens": "2000", "completion_tokens": "5", "total_tokens": "2005"},
        "bad details": {**counts, "prompt_tokens_details": {"cached_tokens": -9000}},
        "estimated none": None,
        "estimated zero": {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0, "cost": 0},
        "estimated odd": {"prompt_tokens": -2000, "completion_tokens": math.nan, "total_tokens": "many"},
        "estimated total": {"total_tokens": 2005},
    }
    answer = chat.answer

    def answer_with_usage(*arguments):
        whole, early, late = answer(*arguments)
        whole["usage"] = late[1]["usage"] = reports[name]
        return whole, early, late

    monkeypatch.setattr(chat, "answer", answer_with_usage)
    async with fabric.start_runtime(config) as runtime:
        for name in reports:
            result = await (runtime.stream(input="go").result() if streamed else runtime.invoke(input="go"))
            assert (result.error.code, result.usage.model_calls) == ("budget_exceeded", 1), name
            assert "estimated" in name or result.usage.input_tokens == 2000, name
            assert any("estimated" in text for text in result.warnings) == ("estimated" in name), name


async def test_short_turns_without_a_cost_do_not_slip_under_a_runtimes_budget(fabric, config, model):
    config["runtime"].update(max_cost_usd=1, budget_scope="runtime")
    model.otherwise = Reply("Hi.", usage={"cost": 0})
    async with fabric.start_runtime(config) as runtime:
        await runtime.invoke(input="a")
        assert "cannot be enforced" in (await runtime.invoke(input="b")).error.message
    config["models"]["default"]["price"] = {"input": 0, "output": 0}
    async with fabric.start_runtime(config, resume=runtime.runtime_id) as runtime:
        assert (await runtime.invoke(input="c")).usage.cost_usd == 0
