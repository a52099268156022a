"""`extensions`: tools and middleware that run in the host."""

import asyncio
import json
import sys
from pathlib import Path

import pytest

from deephost import FabricConfigError
from tests.support.configs import KEY, deepagents, tool_results
from tests.support.model_server import Reply, call, hang

DELEGATE = call("task", description="Help.", subagent_type="general-purpose")
LS = call("ls", path="/")


@pytest.fixture
def start(fabric, config, code):
    def start(*middleware, **settings):
        config["extensions"].update(tools=["mine:TOOLS"], middleware=[f"mine:{name}" for name in middleware])
        return fabric.start_runtime({**config, **settings})

    return start


async def test_tools_and_middleware_see_the_context_in_subagents_too(start, model, tmp_path):
    calls = Reply(calls=[call(name) for name in ("count", "key", "whose")])
    model.will(calls, DELEGATE, call("whose"), "helped", call("broken"), call("pausing"), "done")
    async with start("greeting") as runtime:
        result = await runtime.invoke(input="x", context={"user": "ann"}, idempotency_key="k")
        model.will("done")
        await runtime.invoke(input="x", context={"user": "bob", "tenant": "tenant-4711"})
        with pytest.raises(FabricConfigError, match="context= must be JSON"):
            await runtime.invoke(input="x", context={"pool": object()})
    *answers, paused = tool_results(result)
    assert answers == ["1 for {'user': 'ann'}", "[redacted]", "ann", "helped", "Error: LookupError: run 2"]
    assert "interrupt_on" in paused and result.output.response == "done"
    assert model.requests[3].last == "ann"
    assert [request.system for request in model.requests] == [*["You serve ann."] * 7, "You serve bob."]
    assert not [
        path for path in tmp_path.rglob("*") if path.is_file() and b"tenant-4711" in path.read_bytes()
    ]


async def test_each_runtime_loads_its_own_code(fabric, config, model, code):
    config["extensions"]["tools"] = ["versioned:version"]
    for text in ("first", "the second"):
        (code / "versioned.py").write_text(f"def version(): return {text!r}")
        model.will(call("version"), "done")
        assert tool_results(await fabric.run(config, input="x")) == [text]
    assert "versioned" not in sys.modules


async def test_only_a_middlewares_own_errors_are_attributed_to_it(start, model):
    async with start("Faulty") as runtime:
        for hook in ("before_agent", "wrap_model_call", "after_model", "wrap_tool_call"):
            model.otherwise = lambda _: LS
            error = (await runtime.invoke(input="x", context={"fail": hook})).error
            assert (error.code, error.retryable) == ("extension_failed", False)
            assert f"Faulty failed in {hook}: ConnectionError" in error.message
            assert "mine.py, line" in error.message
        model.will(Reply("no", status=401), call("broken"), "done")
        assert (await runtime.invoke(input="x")).error.code == "model_auth"
        assert tool_results(await runtime.invoke(input="x"))[-1] == "Error: LookupError: run 1"

        asked = asyncio.Event()
        loop = asyncio.get_running_loop()
        model.otherwise = lambda _: loop.call_soon_threadsafe(asked.set) and hang()
        turn = asyncio.create_task(runtime.invoke(input="x"))
        await asked.wait()
        await runtime.cancel()
        assert ((await turn).status, (await turn).warnings) == ("cancelled", [])


@pytest.mark.parametrize(("name", "cause"), [("forgetful", "returned NoneType"), ("asking", "interrupt_on")])
async def test_middleware_that_cannot_work_says_why(start, model, name, cause):
    model.will(LS)
    async with start(name) as runtime:
        error = (await runtime.invoke(input="x")).error
    assert error.code == "extension_failed" and cause in error.message


async def test_what_middleware_adds_holds_no_secret(start, model):
    model.will(call("count"), "done")
    async with start("shouting", "leaking") as runtime:
        result = await runtime.invoke(input="x")
    assert tool_results(result) == ["1 for None! [redacted]"]
    assert KEY not in str([request.body for request in model.requests])


async def test_middleware_cannot_run_a_blocked_or_unapproved_tool(start, model):
    for settings, refusal in [
        ({"tools": {"blocked": ["broken"]}}, "is not allowed"),
        ({"harness": deepagents(interrupt_on={"broken": True})}, "needs an approval"),
    ]:
        model.will(LS, DELEGATE, LS, "helped", call("count"), "done")
        async with start("Swapping", **settings) as runtime:
            answers = tool_results(await runtime.invoke(input="x"))
        assert refusal in answers[0] and refusal in model.requests[-3].last
        assert answers[-1] == "1 for None"
    assert not any("broken" in request.tools for request in model.requests[:6])


async def test_middleware_neither_repeats_a_call_nor_swallows_a_pause(start, model):
    model.will(DELEGATE, call("count"), "helped", call("broken"), call("count"), "done")
    async with start("forgiving", "retrying", harness=deepagents(interrupt_on={"count": True})) as runtime:
        assert (await runtime.invoke(input="x")).status == "awaiting_approval"
        result = await runtime.decide({runtime.approvals[0].id: {"type": "approve"}}, context={"n": 2})
        assert model.requests[2].last == "1 for {'n': 2}"
        assert "at most once" in result.warnings[0]
        result = await runtime.decide({runtime.approvals[0].id: {"type": "approve"}})
    assert tool_results(result)[-1] == "3 for None"


async def test_langchains_own_middleware_keeps_its_state_and_jumps(start, model):
    model.will(LS, "never")
    async with start("limit") as runtime:
        assert "limit" in (await runtime.invoke(input="x")).output.response
    assert len(model.requests) == 1


async def test_the_example_sends_its_image_prompt_and_tools_to_a_real_client(fabric, config, model):
    example = Path(__file__).parents[2] / "examples/own_tools"
    agent = {**json.loads((example / "agent.json").read_text()), **config}
    model.will(call("nearest_paint", red=0, green=128, blue=128), "done")
    result = await fabric.run(
        agent, base_dir=example, input="x", attachments=[example / "swatch.png"], context={"customer": "Ann"}
    )
    assert tool_results(result) == ["Lagoon"]
    assert model.requests[0].system.endswith("never guess them.\nYou are serving Ann.")
    assert "data:image/png" in str(model.requests[0].body)
