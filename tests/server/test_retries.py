"""The `openai` client's automatic retries never repeat a tool."""

import asyncio
import sqlite3
import uuid
from contextlib import closing

import httpx
import openai
import pytest

from deephost.frontends.server.errors import ApiError
from deephost.frontends.server.settings import Limits
from deephost.frontends.server.state.folder import FolderState
from deephost.frontends.server.state.records import (
    DuplicateRequest,
    RequestKey,
    Run,
    RunInput,
    Submission,
    Thread,
)
from tests.server.support import ON_BOTH_STATES, Server, scripted
from tests.server.test_owned_records import RELEASED
from tests.support.model_server import Reply, call, hang
from tests.support.waiting import until

pytestmark = pytest.mark.slow

SEND_MAIL = call("write_file", file_path="/outbox.txt", content="Hello.")


@pytest.fixture
def ask():
    return {"model": "agent", "messages": [{"role": "user", "content": f"Send mail {uuid.uuid4()}."}]}


@pytest.fixture
def key():
    return {"Idempotency-Key": str(uuid.uuid4())}


def client_of(http, **options):
    return openai.AsyncOpenAI(base_url=f"{http.base_url}/v1", api_key="unused", http_client=http, **options)


def time_out_first_try(http, when):
    """Cuts the first request's connection, with the error of a timeout, once `when` holds."""
    send = http.send

    async def send_and_give_up(request, **options):
        http.send = send
        sending = asyncio.create_task(send(request, **options))
        await until(when)
        sending.cancel()
        raise httpx.ReadTimeout("timed out")

    http.send = send_and_give_up


async def text_of(answer):
    if isinstance(answer, openai.AsyncStream):
        return "".join([chunk.choices[0].delta.content or "" async for chunk in answer])
    return answer.choices[0].message.content


@ON_BOTH_STATES
@pytest.mark.parametrize("stream", [False, True])
async def test_a_retry_without_a_key_is_refused(http, served, ask, stream):
    served.will(SEND_MAIL, hang())
    time_out_first_try(http, lambda: len(served.requests) == 2)
    with pytest.raises(openai.ConflictError, match="tools may have run") as refused:
        await client_of(http).chat.completions.create(**ask, stream=stream)
    assert refused.value.request.headers["x-stainless-retry-count"] == "1"
    assert len(served.requests) == 2


@ON_BOTH_STATES
@pytest.mark.parametrize("stream", [False, True])
async def test_a_retry_with_a_key_joins_the_first_run(http, served, ask, key, stream):
    sent = hang()
    served.will(SEND_MAIL, Reply(calls=[call("ls", path="/")], gate=sent.gate), "Sent.")
    time_out_first_try(http, lambda: len(served.requests) == 2)
    tries = []

    async def finish_at_the_retry(request):
        tries.append(request)
        if len(tries) == 2:
            sent.gate.set()

    http.event_hooks["request"].append(finish_at_the_retry)
    create = client_of(http).chat.completions.create
    assert await text_of(await create(**ask, stream=stream, extra_headers=key)) == "Sent."
    assert await text_of(await create(**ask, stream=not stream, extra_headers=key)) == "Sent."
    assert (len(tries), len(served.requests)) == (3, 3)


@ON_BOTH_STATES
async def test_requests_with_one_key_share_one_run_and_its_thread(http, client, served, ask, key):
    create, mark = client_of(http).chat.completions.with_raw_response.create, {"case": uuid.uuid4().hex}
    answers = await asyncio.gather(
        *(create(**ask, store=True, metadata=mark, extra_headers=key) for _ in range(6))
    )
    (thread,) = await client.threads.search(metadata=mark)
    assert {answer.headers["x-deephost-thread"] for answer in answers} == {thread["thread_id"]}
    assert (len({answer.content for answer in answers}), len(served.requests)) == (1, 1)
    with pytest.raises(openai.UnprocessableEntityError, match="different request"):
        await create(**ask, extra_headers=key)


@ON_BOTH_STATES
async def test_a_request_runs_if_it_is_deliberate_or_its_first_try_never_arrived(http, served, ask):
    create = client_of(http).chat.completions.create
    answers = [await create(**ask, extra_headers={"X-Stainless-Retry-Count": "1"}), await create(**ask)]
    assert (len({answer.id for answer in answers}), len(served.requests)) == (2, 2)


async def test_a_key_is_its_users_own_and_outlasts_a_restart(tmp_path, ask, key):
    (tmp_path / "users.py").write_text("def who(request):\n    return request.headers['x-user']\n")
    start = (tmp_path, [scripted("agent")], "--auth", "users:who")

    async def complete(server, user):
        async with server.http(**{"x-user": user}) as http:
            return await client_of(http).chat.completions.create(**ask, extra_headers=key)

    with Server(*start) as server:
        assert (await complete(server, "ann")).id != (await complete(server, "bob")).id
    with Server(*start) as server, pytest.raises(openai.ConflictError, match="no longer kept"):
        await complete(server, "ann")


async def test_a_file_from_before_keys_takes_them_and_a_refused_run_leaves_its_key_free(tmp_path):
    with closing(sqlite3.connect(tmp_path / "state.sqlite")) as file:
        file.executescript((RELEASED / "sqlite.sql").read_text())
    state = FolderState(tmp_path, Limits())
    thread = await state.add_thread(Thread(owner=""))
    order = RunInput(request_key=RequestKey(key="k", fingerprint="f", must_be_new=True))
    with pytest.raises(ApiError, match="no thread"):
        await state.add_runs([Submission(Run(thread_id="absent", assistant_id="a"), order)])
    await state.add_runs([Submission(Run(thread_id=thread.thread_id, assistant_id="a"), order)])
    with pytest.raises(DuplicateRequest):
        await state.add_runs([Submission(Run(thread_id=thread.thread_id, assistant_id="a"), order)])
    await state.close()


@ON_BOTH_STATES
async def test_langgraph_requests_with_one_key_share_one_run(client, served, ask, key):
    thread_id = (await client.threads.create())["thread_id"]
    options = {"input": {"messages": ask["messages"]}, "headers": key}
    served.will(SEND_MAIL, "Sent.")
    answers = await asyncio.gather(*(client.runs.wait(thread_id, "agent", **options) for _ in range(3)))
    answers.append(await client.runs.wait(thread_id, "agent", **options))
    assert {answer["messages"][-1]["content"] for answer in answers} == {"Sent."}
    (run,) = await client.runs.list(thread_id)
    assert len(served.requests) == 2

    await client.runs.delete(thread_id, run["run_id"])
    with pytest.raises(httpx.HTTPStatusError, match="no longer kept"):
        await client.runs.wait(thread_id, "agent", **options)
    with pytest.raises(httpx.HTTPStatusError, match="different request"):
        await client.runs.create(None, "agent", **options)
    assert len(served.requests) == 2
