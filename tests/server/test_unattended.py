"""Crons, delayed runs and webhooks, through the real SDK."""

import asyncio
import json
import uuid
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import httpx
import pytest
from langgraph_sdk.errors import NotFoundError, UnprocessableEntityError

from deephost import FabricError
from deephost.frontends.server.errors import ApiError
from deephost.frontends.server.settings import Limits, Settings
from deephost.frontends.server.state.deliveries import Delivery
from deephost.frontends.server.state.folder import FolderState
from deephost.frontends.server.state.records import Run
from deephost.frontends.server.webhooks import WebhookSender, allowed_url, check_webhook_settings
from tests.server.support import Replicas, Server, agent_on, new_thread, says, scripted, texts
from tests.support.model_server import Reply, hang
from tests.support.waiting import until
from tests.support.webhook_receiver import SECRET, WebhookReceiver

EVERY_SECOND = "* * * * * *"
YEARLY = "0 9 1 1 *"
TOKEN = "a-token-in-the-url"
HOOK = """
def who(request):
    name = request.headers["x-user"]
    cap = request.headers.get("x-cap")
    return {"id": name, "env": {"TEST_MODEL_KEY": f"the-own-key-of-{name}"}, "max_cost_usd_per_day": cap}

def find(name):
    return {"ada": {"id": name, "env": {"TEST_MODEL_KEY": "the-own-key-of-ada"}}, "bob": name}.get(name)
"""
FLAGS = ("--auth", "hook:who", "--webhook-host", "127.0.0.1")


@pytest.fixture(scope="module", params=["folder", "replicas"])
def reached(request, shared_model, tmp_path_factory):
    folders = [tmp_path_factory.mktemp("unattended") for _ in range(2)]
    for folder in folders:
        (folder / "hook.py").write_text(HOOK)
    agents = [agent_on(shared_model), scripted("echo")]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DEEPHOST_WEBHOOK_SECRET", SECRET)
        if request.param == "folder":
            started = Server(folders[0], agents, *FLAGS)
        else:
            cluster = request.getfixturevalue("cluster")
            database = cluster.create_database()
            started = Replicas(folders, cluster.url(database), agents, *FLAGS)
            started.database = database
    with started:
        yield started
    assert TOKEN not in "".join(log.read_text() for folder in folders for log in folder.glob("*.log"))


@pytest.fixture
def user():
    return uuid.uuid4().hex


@pytest.fixture
async def client(reached, user):
    async with reached.client(**{"x-user": user}) as client:
        yield client
        for cron in await client.crons.search():
            await client.crons.delete(cron["cron_id"])


@pytest.fixture
def receiver():
    with WebhookReceiver() as receiver:
        yield receiver


async def error_of(client, cron):
    async with asyncio.timeout(60):
        while True:
            error = (await client.http.get(f"/runs/crons/{cron['cron_id']}"))["last_error"]
            if error:
                return error
            await asyncio.sleep(0.05)


@pytest.mark.slow
async def test_crons_are_made_found_changed_and_deleted_by_their_user_alone(reached, client, thread, user):
    zone = ZoneInfo("Asia/Tokyo")
    end = datetime.now(UTC) + timedelta(days=800)
    text = says(f"My key is the-own-key-of-{user}.")
    one = await client.crons.create("echo", schedule=YEARLY, timezone=zone, input=text, end_time=end)
    two = await client.crons.create_for_thread(
        thread, "echo", schedule=YEARLY, input=says("Hi."), metadata={"a": 1}, enabled=False
    )
    due = datetime.fromisoformat(one["next_run_date"]).astimezone(zone)
    assert (due.month, due.day, due.hour, one["on_run_completed"]) == (1, 1, 9, "delete")
    assert (two["next_run_date"], two["payload"]["input"]) == (None, says("Hi."))
    assert "the-own-key" not in json.dumps(one)
    assert await client.crons.count(assistant_id="echo") == 2
    for where in ({"thread_id": thread}, {"enabled": False}, {"metadata": {"a": 1}}):
        assert await client.crons.search(**where, select=["cron_id"]) == [{"cron_id": two["cron_id"]}]
    assert (await client.crons.search(sort_by="end_time", limit=1))[0]["cron_id"] == one["cron_id"]

    changed = await client.crons.update(two["cron_id"], enabled=True, metadata={"b": 2}, input=says("Bye."))
    assert changed["next_run_date"].endswith("-01-01T09:00:00.000000+00:00")
    assert (changed["metadata"], changed["payload"]["input"]) == ({"a": 1, "b": 2}, says("Bye."))
    assert (await client.crons.update(one["cron_id"], end_time=datetime.now(UTC)))["next_run_date"] is None
    assert (await client.crons.update(one["cron_id"], end_time=None))["next_run_date"] == one["next_run_date"]
    for name, value in {"schedule": "soon", "timezone": "Mars", "webhook": "x" * 5000}.items():
        with pytest.raises(UnprocessableEntityError, match=name):
            await client.crons.update(one["cron_id"], **{name: value})

    async with reached.client(**{"x-user": "another"}) as other:
        assert (await other.crons.search(), await other.crons.count()) == ([], 0)
        for attempt in (
            other.crons.update(one["cron_id"], enabled=False),
            other.crons.delete(one["cron_id"]),
            other.crons.create_for_thread(thread, "echo", schedule=YEARLY, input=says("Hi.")),
        ):
            with pytest.raises(NotFoundError):
                await attempt
    await client.threads.delete(thread)
    await client.crons.delete(one["cron_id"])
    assert await client.crons.count() == 0


@pytest.mark.slow
async def test_no_metadata_keeps_a_users_key(client, user):
    key = f"the-own-key-of-{user}"
    thread = await client.threads.create(metadata={"created": key})
    thread_id = thread["thread_id"]
    await client.threads.update(thread_id, metadata={"updated": key})
    run = await client.runs.create(
        thread_id, "echo", input=says("Hi."), after_seconds=3600, metadata={"a": key}, config={"tags": [key]}
    )
    await client.runs.cancel(thread_id, run["run_id"])
    await client.crons.create("echo", schedule=YEARLY, metadata={"a": key})
    await client.http.post("/v1/responses", json={"model": "echo", "input": "Hi.", "metadata": {"a": key}})
    stored = [await client.threads.search(), await client.runs.list(thread_id), await client.crons.search()]
    assert key not in json.dumps(stored) and json.dumps(stored).count("[redacted]") == 7


@pytest.mark.slow
async def test_a_cron_refuses_a_secret_in_its_context(client, user):
    cron = await client.crons.create("echo", schedule=YEARLY, context={"town": "Oslo"})
    for secret in ({"crm_api_key": "c8Hq2LmZ7xW4vR9t"}, {"note": f"the-own-key-of-{user}"}):
        for given in ({"context": secret}, {"config": {"configurable": secret}}):
            with pytest.raises(UnprocessableEntityError, match="looks like a secret"):
                await client.crons.create("echo", schedule=YEARLY, **given)
            with pytest.raises(UnprocessableEntityError, match="looks like a secret"):
                await client.crons.update(cron["cron_id"], **given)
    assert [each["payload"] for each in await client.crons.search()] == [cron["payload"]]


@pytest.mark.slow
async def test_a_webhooks_url_is_stored_only_while_it_is_needed(reached, client, thread, receiver, request):
    def is_stored():
        if isinstance(reached, Server):
            files = reached.folder.rglob("*")
            return any(token.encode() in each.read_bytes() for each in files if each.is_file())
        cluster = request.getfixturevalue("cluster")
        tables = cluster.query(
            "SELECT tablename FROM pg_tables WHERE schemaname = 'public'", (), reached.database
        )
        rows = [cluster.query(f"SELECT t::text FROM {name} t", (), reached.database) for (name,) in tables]
        return token in str(rows)

    token = f"{TOKEN}-{uuid.uuid4().hex}"
    url = f"{receiver.origin}/?token={token}"
    receiver.statuses = [500]
    stream = client.runs.stream(
        thread, "echo", input=says("Hi."), stream_mode=["debug", "values"], webhook=url
    )
    shown = [[part.data async for part in stream], await client.runs.list(thread)]
    cron = await client.crons.create("echo", schedule=YEARLY, webhook=url)
    assert is_stored()
    await client.crons.delete(cron["cron_id"])
    await until(lambda: len(receiver.calls) == 2)
    assert token not in str([shown, await client.threads.get(thread), receiver.bodies(f"/?token={token}")])
    await until(lambda: not is_stored(), 30)


async def test_a_copy_of_a_thread_keeps_its_ttl(client):
    copy = await client.threads.copy(await new_thread(client, ttl=60))
    assert (await client.threads.get(copy["thread_id"], include=["ttl"]))["ttl"]["ttl_minutes"] == 60


async def test_a_users_crons_are_limited_and_go_with_their_assistant(client):
    assistant = (await client.assistants.create("echo"))["assistant_id"]
    made = await asyncio.gather(
        *(client.crons.create(assistant, schedule=YEARLY, input=says("Hi.")) for _ in range(104)),
        return_exceptions=True,
    )
    refused = [each.response.status_code for each in made if isinstance(each, httpx.HTTPStatusError)]
    assert (refused, await client.crons.count()) == ([409] * 4, 100)
    await client.assistants.delete(assistant)
    assert await client.crons.count() == 0


@pytest.mark.slow
async def test_a_cron_runs_as_its_user_skips_behind_a_slow_run_and_shows_failures(
    client, served, receiver, user
):
    slow = hang("At last.")
    served.will(slow)
    served.otherwise = Reply("No such model.", status=404)
    cron = await client.crons.create(
        "agent",
        schedule=EVERY_SECOND,
        input=says("Go."),
        webhook=f"{receiver.origin}/",
        on_run_completed="keep",
    )
    await until(lambda: served.requests, 60)
    assert (await error_of(client, cron))["error"] == "conflict"
    (thread,) = await client.threads.search(metadata={"cron_id": cron["cron_id"]})
    assert served.requests[0].headers["authorization"] == f"Bearer the-own-key-of-{user}"
    await client.crons.update(cron["cron_id"], on_run_completed="delete")
    failing = served.otherwise
    failing.gate = hang().gate
    slow.gate.set()
    await until(lambda: len(served.requests) == 2, 60)
    await client.crons.update(cron["cron_id"], enabled=False)
    failing.gate.set()
    await until(lambda: len(receiver.calls) == 2, 60)
    first, second = receiver.bodies("/")
    assert (first["thread_id"], texts(first["values"])) == (thread["thread_id"], ["Go.", "At last."])
    assert (first["user_id"], first["metadata"]["cron_id"]) == (user, cron["cron_id"])
    assert (second["status"], second["error"]["error"]) == ("error", (await error_of(client, cron))["error"])
    assert await client.threads.count() == 1


@pytest.mark.slow
async def test_a_cron_obeys_its_users_daily_cap_and_says_so(reached, user):
    async with reached.client(**{"x-user": user, "x-cap": "0"}) as client:
        cron = await client.crons.create(
            "echo", schedule=EVERY_SECOND, input=says("Hi."), on_run_completed="keep"
        )
        assert (await error_of(client, cron))["error"] == "daily_cost_exceeded"
        assert await client.threads.count() == 0
        await client.crons.delete(cron["cron_id"])


@pytest.mark.slow
async def test_a_delayed_run_waits_aside_and_can_be_cancelled(client, thread, receiver):
    def start(thread, text, seconds):
        return client.runs.create(
            thread, "echo", input=says(text), after_seconds=seconds, webhook=receiver.origin
        )

    never = [await start(thread, "never", 3600), await start(None, "never", 3600)]
    soon = await start(thread, "soon", 1)
    assert texts(await client.runs.join(thread, soon["run_id"])) == ["soon", "You said: soon"]
    for run in never:
        assert (await client.runs.get(run["thread_id"], run["run_id"]))["status"] == "pending"
        await client.runs.cancel(run["thread_id"], run["run_id"], wait=True)
    await until(lambda: len(receiver.calls) == 3)
    bodies = {body["run_id"]: body for body in receiver.bodies("/")}
    assert [bodies[run["run_id"]]["status"] for run in (soon, *never)] == [
        "success",
        "interrupted",
        "interrupted",
    ]
    assert (await client.threads.get(thread))["status"] == "idle"


@pytest.mark.slow
async def test_a_webhook_is_retried_follows_no_redirect_and_waits_for_no_other_receiver(
    client, thread, receiver
):
    async def end_a_run(url):
        run = await client.runs.create(thread, "echo", input=says("Hi."), after_seconds=3600, webhook=url)
        await client.runs.cancel(thread, run["run_id"])
        assert TOKEN not in json.dumps([run, await client.runs.list(thread)])
        return run["run_id"]

    with WebhookReceiver() as stuck:
        stuck.answering.clear()
        for _ in range(20):
            await end_a_run(stuck.origin)
        receiver.statuses = [307]
        run_id = await end_a_run(f"{receiver.origin}/{TOKEN}")
        await until(lambda: len(receiver.calls) == 2)
        assert len(stuck.calls) < 20
        stuck.answering.set()
        await until(lambda: len({call[1] for call in stuck.calls}) == 20)
    assert [call[:2] for call in receiver.calls] == [(f"/{TOKEN}", run_id)] * 2


@pytest.mark.slow
@pytest.mark.timeout(300)
async def test_unattended_work_outlives_a_crash_and_never_uses_the_servers_key(tmp_path, model, receiver):
    (tmp_path / "hook.py").write_text(HOOK)

    def serve(*flags):
        # Were the proxy used, the receiver would see whole URLs as paths.
        env = {"DEEPHOST_WEBHOOK_SECRET": SECRET, "ALL_PROXY": receiver.origin, "NO_PROXY": model.origin}
        return Server(tmp_path, [agent_on(model)], *FLAGS, *flags, env=env)

    def start_cron(client, name):
        return client.crons.create(
            "agent", schedule=EVERY_SECOND, input=says(name), webhook=f"{receiver.origin}/{name}"
        )

    receiver.statuses = [500] * 100
    with serve() as server:
        async with server.client(**{"x-user": "ada"}) as ada, server.client(**{"x-user": "bob"}) as bob:
            options = {"input": says("ada"), "after_seconds": 3, "webhook": f"{receiver.origin}/delayed"}
            await ada.runs.create(None, "agent", **options)
            run = await ada.runs.create(None, "agent", **options | {"webhook": f"{receiver.origin}/retried"})
            await ada.runs.cancel(run["thread_id"], run["run_id"])
            await until(lambda: "will be tried again" in server.log.read_text())
            await start_cron(ada, "ada")
            bobs = await start_cron(bob, "bob")
        server.process.kill()
    receiver.statuses.clear()
    receiver.calls.clear()

    with serve() as server:  # It knows no user's key until that user comes back.
        await until(lambda: receiver.bodies("/retried"), 60)
        async with server.client(**{"x-user": "bob"}) as bob:
            assert await bob.crons.count() == 1
            await until(
                lambda: [body for body in receiver.bodies("/bob") if body["status"] == "success"], 120
            )
        assert not [body for body in receiver.bodies("/ada") if body["status"] == "success"]

    with serve("--auth-lookup", "hook:find") as server:
        await until(lambda: receiver.bodies("/ada") and receiver.bodies("/delayed"), 60)
        asked = len(model.requests)
        await until(lambda: len(model.requests) > asked, 60)
        assert {request.last for request in model.requests[asked:]} == {"ada"}
        async with server.client(**{"x-user": "bob"}) as bob:
            assert "gives neither" in (await error_of(bob, bobs))["message"]
        async with server.client(**{"x-user": "cyd"}) as cyd:
            assert "no longer accepted" in (await error_of(cyd, await start_cron(cyd, "cyd")))["message"]
    keys = {(request.last, request.headers["authorization"]) for request in model.requests}
    assert keys == {(name, f"Bearer the-own-key-of-{name}") for name in ("ada", "bob")}


@pytest.mark.parametrize(
    ("url", "is_allowed"),
    [
        ("https://HOOKS.example/a?b", True),
        ("http://hooks.example:8000", True),
        ("https://tls.example/", True),
        ("http://[::1]:8000/", True),
        ("http://tls.example/", False),
        ("http://[::1]:8001/", False),
        ("https://hooks.example.other.example/", False),
        ("https://hooks.example@other.example/", False),
        ("https://user:password@hooks.example/", False),
        ("https://hooks.example:99999/", False),
        ("https://hooks.example/\r\nX: y", False),
        ("ftp://hooks.example/", False),
        ("/hook", False),
    ],
)
def test_a_webhook_may_name_only_a_listed_host(url, is_allowed):
    hosts = ["hooks.example", "tls.example:443", "[::1]:8000"]
    if is_allowed:
        assert allowed_url(url, hosts) == httpx.URL(url)
    else:
        with pytest.raises(ApiError, match="webhook"):
            allowed_url(url, hosts)


@pytest.mark.parametrize(
    ("host", "secret", "named"),
    [
        ("hooks.example", "", "DEEPHOST_WEBHOOK_SECRET"),
        ("hooks.example", "whsec_c2hvcnQ=", "DEEPHOST_WEBHOOK_SECRET"),
        *(
            (host, SECRET, "one name or address")
            for host in ("https://hooks.example", "*.example", "a:b", "")
        ),
    ],
)
def test_a_server_does_not_start_without_a_usable_host_and_secret(host, secret, named):
    with pytest.raises(FabricError, match=named):
        check_webhook_settings(Settings(webhook_hosts=[host], webhook_secret=secret))


async def test_a_host_that_is_no_longer_named_is_not_called(tmp_path, receiver, caplog):
    state = FolderState(tmp_path, Limits())
    delivery = Delivery.of(Run(thread_id="t", assistant_id="a"), "", f"{receiver.origin}/{TOKEN}")
    await state.write(lambda tables: tables.records(Delivery).add(delivery))
    settings = Settings(webhook_hosts=["hooks.example"], webhook_secret=SECRET)
    assert await WebhookSender(state, settings).send_due() > delivery.due_at
    await state.close()
    assert (receiver.calls, "not named by" in caplog.text, TOKEN in caplog.text) == ([], True, False)


@pytest.mark.parametrize(("sizes", "kept"), [([2**20, 5], {"messages": ["x" * 5]}), ([5, 2**20], None)])
def test_a_webhooks_body_is_bounded(sizes, kept):
    result = json.dumps({"messages": ["x" * size for size in sizes]}).encode()
    run = Run(thread_id="t", assistant_id="a", result=result)
    body = json.loads(Delivery.of(run, "", "https://hooks.example").body)
    assert (body["values"], body["truncated"]) == (kept, True)
