"""Every public method of LangGraph's Python SDK reaches a route, so that a new one shows."""

import inspect
import uuid
from contextlib import suppress

import httpx
import pytest
from langgraph_sdk import client as sdk

CLIENTS = {
    "assistants": sdk.AssistantsClient,
    "threads": sdk.ThreadsClient,
    "runs": sdk.RunsClient,
    "crons": sdk.CronClient,
    "store": sdk.StoreClient,
}
METHODS = [(part, name) for part, kind in CLIENTS.items() for name in vars(kind) if not name.startswith("_")]
UNKNOWN = str(uuid.uuid4())
ARGUMENTS = {
    "metadata": {},
    "values": {},
    "value": {},
    "version": 1,
    "schedule": "0 0 1 1 *",
    "namespace": ["routed"],
    "namespace_prefix": ["routed"],
    "thread_ids": [UNKNOWN],
    "payloads": [{"assistant_id": UNKNOWN}],
}


@pytest.mark.filterwarnings("ignore:.*(deprecated|removed)")
@pytest.mark.parametrize(("part", "name"), METHODS)
async def test_a_method_is_routed(http, part, name):
    answers = []

    async def note(response):
        if response.is_error:
            await response.aread()
        answers.append(response)

    http.event_hooks["response"] = [note]
    method = getattr(getattr(sdk.LangGraphClient(http), part), name)
    required = [each for each in inspect.signature(method).parameters.values() if each.default is each.empty]
    given = {each: ARGUMENTS.get(each.name, UNKNOWN) for each in required}
    positional = [value for each, value in given.items() if each.kind is each.POSITIONAL_ONLY]
    named = {each.name: value for each, value in given.items() if each.kind is not each.POSITIONAL_ONLY}
    if (part, name) == ("threads", "join_stream"):
        named["last_event_id"] = "1"  # Without one, it waits for the thread to be made.
    with suppress(httpx.HTTPStatusError):
        result = method(*positional, **named)
        if inspect.isawaitable(result):
            result = await result
        if hasattr(result, "__aenter__"):
            async with result as thread:
                with suppress(RuntimeError):
                    await thread.run.start(input={})
        elif hasattr(result, "__aiter__"):
            await anext(aiter(result), None)
    assert answers
    for answer in answers:
        assert answer.is_success or answer.json()["code"] in ("not_found", "request_invalid"), answer.text
