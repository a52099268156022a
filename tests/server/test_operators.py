"""Limits on users, expiry, metrics and the command line, on a server and on replicas."""

import asyncio
import json
import os
import re
import shutil
import subprocess
import uuid
from contextlib import ExitStack, closing

import openai
import psycopg
import pytest
from langgraph_sdk.errors import APIStatusError
from prometheus_client.parser import text_string_to_metric_families

from deephost.frontends.cli import main
from deephost.frontends.server.state.sqlite import open_file
from deephost.system.files import hold_lock
from tests.server.support import Replicas, Server, agent_on, new_thread, says, scripted
from tests.support.model_server import ModelServer, call, hang
from tests.support.waiting import until

HOOK = """
def who(request):
    name, cap = request.headers.get("x-user"), request.headers.get("x-cap")
    return name and {"id": name, "max_cost_usd_per_day": cap and float(cap)}
"""
METRICS_KEY = "for-prometheus-alone"
SCRAPER = {"authorization": f"Bearer {METRICS_KEY}"}
LOOK = call("ls", path="/")


class Site(ExitStack):
    """A server, or two replicas. A call of the agent `agent` costs a dollar."""

    def __init__(self, folder, store=None):
        super().__init__()
        self.model = self.enter_context(ModelServer())
        self.store = store
        priced = agent_on(self.model)
        priced["models"]["default"]["price"] = {"input": 100_000, "output": 0}
        agents = [priced, scripted("free", runtime={"artifacts": "elsewhere"})]
        flags = ("--auth", "hook:who", "--max-hosts", "2", "--max-queued-per-user", "6")
        folders = [folder / str(number) for number in range(2 if store else 1)]
        for each in folders:
            each.mkdir()
            (each / "hook.py").write_text(HOOK)
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("DEEPHOST_METRICS_KEY", METRICS_KEY)
            self.front = self.enter_context(
                Replicas(folders, store, agents, *flags) if store else Server(folders[0], agents, *flags)
            )
        self.servers = self.front.servers if store else [self.front]

    def client(self, name, cap=None):
        return self.front.client(**{"x-user": name}, **({} if cap is None else {"x-cap": str(cap)}))

    async def metrics(self):
        """Each sample's sum over the servers, by its name and its labels' values."""
        found = {}
        for server in self.servers:
            async with server.http(**SCRAPER) as http:
                text = (await http.get("/metrics")).raise_for_status().text
            for family in text_string_to_metric_families(text):
                for sample in family.samples:
                    key = (sample.name.removeprefix("deephost_"), *sample.labels.values())
                    found[key] = found.get(key, 0) + sample.value
        return found


@pytest.fixture(scope="module", params=["server", pytest.param("replicas", marks=pytest.mark.slow)])
def site(request, tmp_path_factory):
    cluster = request.getfixturevalue("cluster") if request.param == "replicas" else None
    store = cluster and cluster.url(cluster.create_database())
    with Site(tmp_path_factory.mktemp("site"), store) as site:
        yield site


@pytest.fixture
def model(site):
    site.model.requests.clear()
    site.model._queue.clear()
    site.model.otherwise = "Done."
    return site.model


@pytest.fixture
def cli(site, capsys, monkeypatch):
    monkeypatch.setenv("STORE", site.store or "")

    async def cli(command, *arguments, agent=1):
        code = await asyncio.to_thread(main, [command, site.servers[0].configs[agent], *arguments])
        return code, "".join(capsys.readouterr())

    return cli


async def refusal(request):
    with pytest.raises(APIStatusError) as refused:
        await request
    return refused.value.status_code, refused.value.response.json()["code"]


async def start(client, text="Go", agent="agent", thread=None):
    thread = thread or await new_thread(client)
    return thread, (await client.runs.create(thread, agent, input=says(text)))["run_id"]


async def failure_of(client, thread, run):
    return (await client.runs.join(thread, run)).get("__error__", {}).get("error")


async def run(client, agent="agent"):
    thread, run_id = await start(client, agent=agent)
    assert await failure_of(client, thread, run_id) is None
    return thread


async def test_only_the_user_with_too_many_runs_is_refused(site, model):
    held = hang()
    model.otherwise = lambda request: held if request.last == "Go" else "Done."
    async with site.client("greedy") as greedy, site.client("modest") as modest:
        thread = await new_thread(greedy)
        for _ in range(6):
            await start(greedy, thread=thread)
        await until(lambda: model.requests)
        assert await refusal(start(greedy)) == (429, "queue_full")
        await run(modest, "free")
        assert (await site.metrics())["queue_runs", "pending"] == 5 * len(site.servers)
        await greedy.runs.wait(thread, "agent", input=says("Instead"), multitask_strategy="interrupt")
    held.gate.set()


async def test_a_cap_stops_the_run_that_passes_it_and_outlasts_the_thread(site, model):
    model.otherwise = LOOK
    async with (
        site.client("ann", cap=2.5) as ann,
        site.front.http(**{"x-user": "ann", "x-cap": "2.5"}) as http,
    ):
        thread, run_id = await start(ann)
        assert await failure_of(ann, thread, run_id) == "daily_cost_exceeded"
        assert len(model.requests) == 3
        await ann.threads.delete(thread)
        assert await refusal(start(ann)) == (402, "daily_cost_exceeded")
        chat = await http.post("/v1/chat/completions", json={"model": "agent", **says("Go")})
        assert (chat.status_code, chat.json()["error"]["code"]) == (402, "daily_cost_exceeded")
    model.otherwise = "Done."
    async with site.client("bob", cap=0.5) as bob, site.client("ann", cap=3.5) as raised:
        await run(bob)  # The reply that passes the cap is still given.
        await run(raised)
        assert await refusal(start(raised)) == (402, "daily_cost_exceeded")


async def test_a_cap_stops_a_response_and_refuses_the_next_in_every_form(site, model):
    model.will("One.")
    model.otherwise = LOOK
    headers = {"x-user": "rae", "x-cap": "2.5"}
    async with openai.AsyncOpenAI(
        base_url=f"{site.servers[0].url}/v1", api_key="none", http_client=site.front.http(**headers)
    ) as rae:
        first = await rae.responses.create(model="agent", input="Go")
        after = {"previous_response_id": first.id}
        for more in (after, {}, {"stream": True}, {"background": True}, {"store": False}, after):
            with pytest.raises(openai.APIStatusError) as refused:
                await rae.responses.create(model="agent", input="Go", **more)
            assert (refused.value.status_code, refused.value.code) == (402, "daily_cost_exceeded")
    async with site.client("rae") as client:
        assert (len(model.requests), await client.threads.count()) == (3, 1)


async def test_a_cap_holds_across_threads_and_for_runs_that_were_queued_before(site, model):
    first, second = hang(), hang()
    second.calls = [LOOK]
    model.will(first, second, after := hang())
    async with site.client("cy", cap=1.5) as cy:
        one = await start(cy)
        await until(lambda: len(model._queue) == 2)
        two = await start(cy)
        queued = await start(cy, thread=two[0])
        await until(lambda: len(model._queue) == 1)
        first.text = "Done."
        first.gate.set()
        await cy.runs.join(*one)
        second.gate.set()
        assert [await failure_of(cy, *each) for each in (two, queued)] == ["daily_cost_exceeded"] * 2
    after.gate.set()


@pytest.mark.parametrize("action", ["interrupt", "rollback"])
async def test_a_call_that_is_cancelled_before_its_token_counts_is_charged(site, model, action):
    model.will(held := hang("Nearly all of the answer"))
    async with site.client(action, cap=1) as client:
        thread, run_id = await start(client)
        await until(lambda: model.requests)
        await client.runs.cancel(thread, run_id, wait=True, action=action)
        assert await refusal(start(client)) == (402, "daily_cost_exceeded")
    held.gate.set()


@pytest.mark.slow
async def test_a_cap_holds_for_a_cron(site, model):
    async with site.client("cron", cap=1) as client:
        cron = await client.crons.create("agent", schedule="* * * * * *", input=says("Go"))
        while "daily_cost_exceeded" not in str(await client.crons.search()):
            await asyncio.sleep(0.1)
        await client.crons.delete(cron["cron_id"])
    assert len(model.requests) == 1


async def test_a_cap_refuses_a_model_that_has_no_price(site):
    async with site.client("dee", cap=100) as dee:
        thread, run_id = await start(dee, agent="free")
        assert "has no `price`" in (await dee.runs.join(thread, run_id))["__error__"]["message"]


async def test_a_thread_expires_with_its_runtime_unless_it_is_busy(site, model, cli):
    model.will(held := hang())
    async with site.client("eve") as eve:
        busy, _ = await start(eve)
        idle = await run(eve, "free")
        kept, scheduled = await new_thread(eve, ttl=60), await new_thread(eve)
        await eve.crons.create_for_thread(scheduled, "free", schedule="0 0 29 2 *", input=says("Go"))
        for thread in (busy, scheduled, idle):
            await eve.threads.update(thread, metadata={}, ttl=0.0001)
        while json.loads((await cli("list", idle, "--json"))[1]):
            await asyncio.sleep(0.1)
        assert {each["thread_id"] for each in await eve.threads.search()} == {busy, kept, scheduled}
        assert (await eve.threads.get(kept, include=["ttl"]))["ttl"]["ttl_minutes"] == 60
        for ttl in (0, -1, 1e300, {"ttl": 5, "strategy": "keep_latest"}):
            assert await refusal(eve.threads.create(ttl=ttl)) == (422, "request_invalid")
        await eve.threads.delete(busy)
    held.gate.set()


async def test_metrics_count_what_happened_under_labels_that_no_client_chooses(site, model):
    before = await site.metrics()
    model.will(LOOK, "Done.")
    async with site.client("secret-name") as client, site.front.http(**{"x-user": "secret-name"}) as http:
        thread = await run(client)
        await http.get("/secret-path")
        await http.request("PURGE", f"/threads/{thread}")
        await http.get(f"/threads/{uuid.uuid4()}")
        assert (await http.get("/metrics")).status_code == 401
    async with site.client("secret-name", cap=9) as capped, site.front.http(**SCRAPER) as http:
        await capped.runs.join(*await start(capped, agent="free"))
        assert (await http.get("/info")).status_code == 401
    after = await site.metrics()
    expected = {
        ("runs_total", "agent", "success"): 1,
        ("run_duration_seconds_count", "agent"): 1,
        ("run_errors_total", "free", "config_invalid"): 1,
        ("tokens_total", "agent", "input"): 20,
        ("tokens_total", "agent", "output"): 10,
        ("cost_usd_total", "agent"): 2,
        ("http_errors_total", "not_found"): 1,
        ("http_errors_total", "unauthorized"): 2,
        ("http_requests_total", "GET", "/threads/{thread_id}", "404"): 1,
    }
    assert {key: after[key] - before.get(key, 0) for key in expected} == pytest.approx(expected)
    assert after["hosts", "idle"] + after["hosts", "busy"] >= 1
    assert not any(text in str(after) for text in ("secret", "PURGE", thread))


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool")
async def test_promtool_finds_no_fault_in_the_metrics(site):
    async with site.servers[0].http(**SCRAPER) as http:
        text = (await http.get("/metrics")).text
    checked = subprocess.run(["promtool", "check", "metrics"], input=text, text=True, capture_output=True)
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")


async def test_commands_take_a_threads_id_and_show_its_user_and_cost(site, model, cli):
    async with site.client("fay\x1b[2J") as fay:
        thread = await run(fay)
    for command in ("list", "show"):
        code, text = await cli(command, thread[:8], agent=0)
        assert code == 0 and all(part in text for part in (thread, "fay", "$1.0000")) and "\x1b" not in text
    assert await cli("diff", thread, agent=0) == (0, "No file was changed.\n")
    assert "Done." in (await cli("export", thread, agent=0))[1]


async def test_rm_takes_threads_whole_from_a_running_server(site, model, cli):
    model.will(held := hang())
    async with site.client("gus") as gus:
        busy, _ = await start(gus)
        await until(lambda: model.requests)
        assert await cli("rm", busy, agent=0) == (1, f"Kept the thread {busy}, which is busy.\n")
        unused, named = await new_thread(gus), await run(gus, "free")
        assert (await cli("rm", named, unused))[0] == 0

        await gus.threads.create(thread_id=named)
        assert len((await gus.runs.wait(named, "free", input=says("Anew")))["messages"]) == 2
        await gus.threads.create(graph_id="free")
        assert (await cli("rm", "--older-than", "0m"))[0] == 0
        assert [each["thread_id"] for each in await gus.threads.search()] == [busy]
        assert "free" not in [each["agent_name"] for each in json.loads((await cli("list", "--json"))[1])]
        await gus.threads.delete(busy)
    held.gate.set()


@pytest.mark.slow
async def test_users_take_turns_at_a_scarce_host(tmp_path, store_settings):
    (tmp_path / "hook.py").write_text(HOOK)
    flags = ("--auth", "hook:who", "--max-hosts", "1")
    with (
        ModelServer() as model,
        Server(tmp_path, [agent_on(model, runtime=store_settings)], *flags) as server,
    ):
        model.otherwise = "Done."
        model.will(held := hang("Done."))
        async with server.client(**{"x-user": "a"}) as a, server.client(**{"x-user": "b"}) as b:
            runs = [await start(a, "a")]
            await until(lambda: model.requests)
            runs += [await start(a, "a", thread=thread) for thread in (runs[0][0], runs[0][0], None, None)]
            others = [await start(b, "b") for _ in range(2)]
            held.gate.set()
            for client, started in ((a, runs), (b, others)):
                assert not any([await failure_of(client, *each) for each in started])
    assert "".join(request.last for request in model.requests) == "ababaaa"


@pytest.mark.slow
async def test_a_thread_that_another_replica_has_run_costs_its_user_no_turn(tmp_path, cluster, monkeypatch):
    async def waiting_on(server):
        async with server.http(**SCRAPER) as http:
            return int(re.search(r"waiting_threads (\d+)", (await http.get("/metrics")).text)[1])

    monkeypatch.setenv("DEEPHOST_METRICS_KEY", METRICS_KEY)
    folders = [tmp_path / name for name in "12"]
    for folder in folders:
        folder.mkdir()
        (folder / "hook.py").write_text(HOOK)
    store = cluster.url(cluster.create_database())
    flags = ("--auth", "hook:who", "--max-hosts", "1")
    held = [hang("Done.") for _ in range(7)]
    with ModelServer() as model, Replicas(folders, store, [agent_on(model)], *flags) as replicas:
        model.will(*held)
        async with replicas.client(**{"x-user": "a"}) as a, replicas.client(**{"x-user": "b"}) as b:
            for count, server in enumerate(replicas.servers, 1):
                async with server.client(**{"x-user": "a"}) as direct:
                    await start(direct, "a")
                await until(lambda count=count: len(model.requests) == count, 30)
            for client, text in [(a, "a")] * 3 + [(b, "b")] * 2:
                await start(client, text)
            for server in replicas.servers:
                while await waiting_on(server) < 5:
                    await asyncio.sleep(0.1)
            # The first replica gives its host to b and then to a. The second still has b's first thread in line.
            for count, number in enumerate((0, 2, 1), 3):
                held[number].gate.set()
                await until(lambda count=count: len(model.requests) == count, 30)
            order = "".join(request.last for request in model.requests)
            for reply in held:
                reply.gate.set()
    assert order == "aabab"


@pytest.mark.slow
async def test_a_cap_a_removal_and_an_expiry_hold_across_a_restart(tmp_path):
    (tmp_path / "hook.py").write_text(HOOK)
    agent = scripted("agent")
    agent["models"]["default"]["price"] = {"input": 1e9, "output": 0}
    flags = ("--auth", "hook:who", "--state", os.fspath(tmp_path / "state"))
    user = {"x-user": "ann", "x-cap": "1"}
    with Server(tmp_path, [agent], *flags) as server:
        async with server.client(**user) as ann:
            removed = await run(ann)
            await new_thread(ann)
            own = await new_thread(ann, ttl=60)
    assert await asyncio.to_thread(main, ["rm", server.configs[0], removed]) == 0
    assert not list(tmp_path.rglob("runtime-*"))
    with Server(tmp_path, [agent], *flags, "--thread-ttl", "0.1s") as server:
        async with server.client(**user) as ann:
            while await ann.threads.count() > 1:
                await asyncio.sleep(0.05)
            assert await refusal(start(ann, thread=own)) == (402, "daily_cost_exceeded")


@pytest.mark.slow
async def test_a_server_that_is_killed_during_a_delete_finishes_it_when_it_is_back(tmp_path):
    agents = [scripted("agent", runtime={"artifacts": "artifacts"})]
    with Server(tmp_path, agents) as server:
        async with server.client() as client:
            thread = await run(client)
            (runtime,) = tmp_path.glob("artifacts/runtime-*")
            remains = runtime.with_name(runtime.name.replace("runtime", "tmp"))
            with hold_lock(runtime):  # The removal of the files waits for this, once it has renamed them.
                deleting = asyncio.create_task(client.threads.delete(thread))
                await until(remains.exists)
                server.process.kill()
                await asyncio.gather(deleting, return_exceptions=True)
    assert (remains / "turns.jsonl").exists()
    with closing(open_file(tmp_path / "artifacts/server")) as db, db:
        db.execute("UPDATE records SET due_at = 0")  # The dead server's timer may have taken it for a minute.
    with Server(tmp_path, agents) as server:
        await until(lambda: not remains.exists())
        async with server.client() as client:
            assert await client.threads.count() == 0


@pytest.mark.slow
async def test_a_replica_finishes_the_delete_of_one_that_was_killed(tmp_path, cluster):
    def count(table):
        return cluster.query(f"SELECT count(*) FROM deephost_{table}", (), database)[0][0]

    folders = [tmp_path / name for name in "12"]
    for folder in folders:
        folder.mkdir()
    database = cluster.create_database()
    with Replicas(folders, cluster.url(database), [scripted("agent")]) as replicas:
        killed, other = replicas.servers
        async with killed.client() as client:
            thread = await new_thread(client)
            await client.runs.wait(thread, "agent", input={**says("Go"), "files": {"a.md": "Private."}})
            with psycopg.connect(cluster.url(database)) as blocker:  # The runtime's removal waits for it.
                blocker.execute("LOCK deephost_files")
                deleting = asyncio.create_task(client.threads.delete(thread))
                await until(lambda: not count("threads"))
                killed.process.kill()
                await asyncio.gather(deleting, return_exceptions=True)
                assert count("runtimes") == 1

        def is_finished():
            # The dead replica's timer may have taken the deletion for a minute.
            cluster.query("UPDATE deephost_records SET due_at = 0 RETURNING 1", (), database)
            return not any(map(count, ("runtimes", "files", "records")))

        await until(is_finished, 60)
        async with other.client() as client:
            assert await client.threads.count() == 0
