"""Several `deephost serve` processes on one Postgres, with no folder in common. test_runs.py runs on such too."""

import asyncio
import re
import signal
import subprocess
import sys
from contextlib import contextmanager

import httpx
import pytest
from langgraph_sdk.errors import NotFoundError

from benchmarks.cluster import PASSWORD
from deephost.frontends.cli import main
from tests.server.support import Replicas, agent_on, new_thread, says, scripted, texts, write_configs
from tests.support.model_server import ModelServer, call, hang
from tests.support.waiting import until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]

HOOK = """
def who(request):
    name, token = request.headers.get("x-user", "guest"), request.headers.get("x-token")
    return {"id": name, "env": {"TEST_MODEL_KEY": token}, "context": {"token": token}} if token else name
"""


def as_user(name, token="first"):
    return {"x-user": name, "x-token": f"sk-private-{name}-{token}"}


class Fleet(Replicas):
    def __init__(self, cluster, folder, count):
        self.cluster, self.database, self.model = (
            cluster,
            cluster.create_database(),
            ModelServer().__enter__(),
        )
        self.ran = folder / "ran"
        folders = [folder / str(number) for number in range(count)]
        for each in folders:
            each.mkdir()
            (each / "hook.py").write_text(HOOK)
        agent = agent_on(self.model, environment={"provider": "shell"})
        flags = ("--auth", "hook:who", "--allow-unconfined-shell", "--max-hosts", "2")
        super().__init__(folders, cluster.url(self.database), [agent], *flags)

    def __exit__(self, *exception):
        try:
            self.model.__exit__()
        finally:
            super().__exit__(*exception)
        stored = str([self.query(f"SELECT t::text FROM deephost_{name} t") for name in ("runs", "threads")])
        self.cluster.drop_database(self.database)
        logs = "".join(server.log.read_text() for server in self.servers)
        assert PASSWORD not in logs and "sk-private" not in logs + stored

    def query(self, sql, *values):
        return self.cluster.query(sql, values, self.database)

    def name_of(self, server):
        return re.search(r"replica (\w+)", server.log.read_text())[1]

    def holder_of(self, thread):
        ((name,),) = self.query("SELECT worker FROM deephost_threads WHERE thread_id = %s", thread)
        return next((server for server in self.servers if self.name_of(server) == name), None)

    def other_than(self, *servers):
        return next(each for each in self.servers if each not in servers and each.process.poll() is None)

    @contextmanager
    def paused_past_its_leases(self, server):
        server.process.send_signal(signal.SIGSTOP)
        try:
            holder = "(SELECT holder FROM deephost_replicas WHERE replica = %s)"
            for table in ("runtimes", "replicas"):
                sql = f"UPDATE deephost_{table} SET lease_until = now() WHERE holder = {holder}"
                self.query(sql, self.name_of(server))
            yield
        finally:
            server.process.send_signal(signal.SIGCONT)

    async def begin(self, client, thread, text, *replies):
        """Returns the run's id, once the model has been asked for the last of `replies`."""
        self.model.will(*replies)
        run = await client.runs.create(thread, "agent", input=says(text))
        await until(lambda: not self.model._queue, 120)
        return run["run_id"]

    def counted(self, word):
        return call("execute", command=f"echo {word} >> {self.ran}; echo {word} > kept.txt")


@pytest.fixture(scope="module")
def fleet(cluster, tmp_path_factory):
    with Fleet(cluster, tmp_path_factory.mktemp("fleet"), 2) as fleet:
        # The first run makes the tables of runtimes, which the tests change.
        body = {"assistant_id": "agent", "input": says("First.")}
        httpx.post(
            f"{fleet.servers[0].url}/runs/wait", json=body, timeout=120, trust_env=False
        ).raise_for_status()
        yield fleet


async def test_a_thread_stays_with_its_host_whichever_replica_is_asked(fleet):
    async with fleet.client() as client:
        thread, holders = await new_thread(client), set()
        for text in "abcd":
            assert texts(await client.runs.wait(thread, "agent", input=says(text)))[-1] == f"echo: {text}"
            holders.add(fleet.holder_of(thread))
    assert len(holders) == 1 and None not in holders


async def test_a_running_turn_is_seen_and_its_thread_deleted_from_elsewhere(fleet):
    async with fleet.client() as client:
        thread = await new_thread(client)
        run = await fleet.begin(client, thread, "Count.", fleet.counted("seen"), hang())
    async with fleet.other_than(fleet.holder_of(thread)).client() as client:
        async for part in client.runs.join_stream(thread, run, last_event_id="-1"):
            if part.event == "values" and len(part.data["messages"]) == 3:
                break
        state = await client.threads.get_state(thread)
        assert (state["values"], state["next"]) == (part.data, ["model"])
        ((before,),) = fleet.query("SELECT count(*) FROM deephost_runtimes")
        await client.threads.delete(thread)
        assert fleet.query("SELECT count(*) FROM deephost_runtimes") == [(before - 1,)]
        with pytest.raises(NotFoundError):
            await client.runs.get(thread, run)


async def test_a_full_replica_leaves_a_run_to_another(fleet):
    full, other = fleet.servers
    async with full.client(**as_user("ada")) as ada, full.client() as guest:
        replies = [hang(), hang()]
        for reply in replies:  # Only this replica has Ada's key.
            await fleet.begin(ada, await new_thread(ada), "Wait.", reply)
        thread = await new_thread(guest)
        assert texts(await guest.runs.wait(thread, "agent", input=says("Hi.")))[-1] == "echo: Hi."
        assert fleet.holder_of(thread) is other
        body = {"model": "agent", "messages": [{"role": "user", "content": "Chat."}]}
        async with full.http() as http:
            answer = (await http.post("/v1/chat/completions", json=body)).json()
        assert answer["choices"][0]["message"]["content"] == "echo: Chat."
        for reply in replies:
            reply.gate.set()


async def test_a_run_goes_to_the_replica_that_has_its_users_key(fleet):
    first, second = fleet.servers
    async with first.client(**as_user("ada", "one")) as one, second.client(**as_user("ada", "two")) as two:
        thread = await new_thread(one)
        await fleet.begin(one, thread, "1", reply := hang("echo: 1"))
        await two.runs.create(thread, "agent", input=says("2"))
        last = await one.runs.create(thread, "agent", input=says("3"))
        assert "sk-private" not in str(fleet.query("SELECT q::text FROM deephost_queue q"))
        reply.gate.set()
        assert texts(await two.runs.join(thread, last["run_id"]))[1::2] == ["echo: 1", "echo: 2", "echo: 3"]
    assert [each.headers["authorization"][-3:] for each in fleet.model.requests[-3:]] == ["one", "two", "one"]


async def test_nul_is_kept_in_messages_and_metadata(fleet):
    odd = "a\x00b\\u0000%s?@runs"
    async with fleet.client() as client:
        thread = await new_thread(client, metadata={odd: odd})
        values = await client.runs.wait(thread, "agent", input=says(odd, id=odd), metadata={odd: odd})
        assert (texts(values), values["messages"][0]["id"]) == ([odd, f"echo: {odd}"], odd)
        (found,) = await client.threads.search(metadata={odd: odd})
        assert (found["values"], found["metadata"][odd]) == (values, odd)


async def test_a_replica_that_wakes_from_a_pause_changes_nothing(fleet):
    async with fleet.client() as client:
        thread = await new_thread(client)
        late = hang()
        late.calls = [fleet.counted("late")]
        cut = await fleet.begin(client, thread, "Count.", fleet.counted("paused"), late)
    sleeper = fleet.holder_of(thread)
    async with fleet.other_than(sleeper).client() as client, sleeper.client() as woken:
        with fleet.paused_past_its_leases(sleeper):
            assert (await client.runs.join(thread, cut))["__error__"]["error"] == "host_crashed"
            values = await client.runs.wait(thread, "agent", input=says("Next."))
            events = [part async for part in client.runs.join_stream(thread, cut, last_event_id="-1")]
            late.gate.set()
        await until(lambda: f"Thread {thread} has left" in sleeper.log.read_text(), 60)
        assert [part async for part in woken.runs.join_stream(thread, cut, last_event_id="-1")] == events
        assert [run["status"] for run in await woken.runs.list(thread)] == ["success", "error"]
        after = await woken.runs.wait(thread, "agent", input=says("More."))
        assert texts(after) == [*texts(values), "More.", "echo: More."]
    assert [word for word in fleet.ran.read_text().split() if word in ("paused", "late")] == ["paused"]


async def test_a_turn_that_had_ended_is_adopted_with_its_result(fleet):
    sleeper, other = fleet.servers
    await until(lambda: not fleet.query("SELECT FROM deephost_queue"))
    fleet.query("ALTER TABLE deephost_runs ADD CONSTRAINT no_end CHECK (status <> 'success') NOT VALID")
    async with sleeper.client() as client, sleeper.http() as http:
        asked, thread = len(fleet.model.requests), await new_thread(client)
        body = {"model": "agent", "messages": [{"role": "user", "content": "Chat."}]}
        with fleet.paused_past_its_leases(other):
            chat = asyncio.create_task(http.post("/v1/chat/completions", json=body))
            waiting = asyncio.create_task(client.runs.wait(thread, "agent", input=says("Hi.")))
            log, refused = fleet.cluster.folder / "log", re.compile(r"Failing row contains \((\d+)")
            await until(lambda: len(set(refused.findall(log.read_text()))) == 2, 60)
        with fleet.paused_past_its_leases(sleeper):
            fleet.query("ALTER TABLE deephost_runs DROP CONSTRAINT no_end")
            await until(lambda: not fleet.query("SELECT FROM deephost_queue"), 60)
        assert texts(await waiting) == ["Hi.", "echo: Hi."]
        assert (await chat).json()["choices"][0]["message"]["content"] == "echo: Chat."
    assert len(fleet.model.requests) == asked + 2


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/chat/completions", {"model": "agent", "stream": True, **says("Hi.")}),
        ("/v1/responses", {"input": "Hi.", "stream": True}),
        ("/runs/stream", {"assistant_id": "agent", "input": says("Hi."), "stream_mode": "messages-tuple"}),
    ],
)
async def test_a_stream_that_is_taken_over_has_its_text_once(fleet, path, body):
    sleeper, other = fleet.servers
    await until(lambda: not fleet.query("SELECT FROM deephost_queue"))
    log = fleet.cluster.folder / "log"
    earlier = len(log.read_text())
    fleet.model.will(reply := hang("Once."))

    async def read():
        received = ""
        # The other replica lacks Ada's key, and needs none for a turn that has ended.
        async with sleeper.http(**as_user("ada")) as ada, ada.stream("POST", path, json=body) as response:
            async for piece in response.aiter_text():
                received += piece
                if "Once." in received:
                    reply.gate.set()
        return received

    fleet.query("ALTER TABLE deephost_runs ADD CONSTRAINT no_end CHECK (status <> 'success') NOT VALID")
    with fleet.paused_past_its_leases(other):
        reading = asyncio.create_task(read())
        await until(lambda: "Failing row" in log.read_text()[earlier:], 60)
    with fleet.paused_past_its_leases(sleeper):
        fleet.query("ALTER TABLE deephost_runs DROP CONSTRAINT no_end")
        await until(lambda: not fleet.query("SELECT FROM deephost_queue"), 60)
    received = await reading
    assert "".join(re.findall('"(?:content|delta)":"(.*?)"', received)) == "Once."
    assert re.search(r"\[DONE]|event: response.completed|event: end", received)


async def test_a_response_is_its_users_alone(fleet):
    async with fleet.http(**{"x-user": "ada"}) as ada, fleet.http(**{"x-user": "bob"}) as bob:
        response = (await ada.post("/v1/responses", json={"input": "Mine."})).json()
        path = f"/v1/responses/{response['id']}"
        reference = [{"id": response["output"][0]["id"]}, {"role": "user", "content": "Hi."}]
        for refused in (
            await bob.get(path),
            await bob.post(f"{path}/cancel"),
            await bob.delete(path),
            await bob.post("/v1/responses", json={"input": "Hi.", "previous_response_id": response["id"]}),
            await bob.post("/v1/responses", json={"input": reference}),
        ):
            assert refused.status_code == 404
        assert (await ada.get(path)).json() == response


async def until_readiness_is(fleet, status):
    for server in fleet.servers:
        async with server.http() as http, asyncio.timeout(60):
            while (await http.get("/ready")).status_code != status:
                await asyncio.sleep(0.05)


async def test_a_frozen_database_makes_the_replicas_unready(fleet):
    fleet.cluster.send(signal.SIGSTOP)
    try:
        await until_readiness_is(fleet, 503)
        async with fleet.http() as http:
            assert (await http.get("/ok")).status_code == 200
    finally:
        fleet.cluster.send(signal.SIGCONT)
    await until_readiness_is(fleet, 200)


async def test_work_resumes_when_the_database_is_back(fleet):
    async with fleet.client() as client, fleet.http() as http:
        thread = await new_thread(client)
        await client.runs.wait(thread, "agent", input=says("Before."))
        cut = await fleet.begin(client, thread, "During.", reply := hang("Unstored."))
        queued = await client.runs.create(thread, "agent", input=says("After."))
        async with http.stream("GET", f"/threads/{thread}/runs/{queued['run_id']}/join") as waiting:
            await asyncio.to_thread(fleet.cluster.stop)
            try:
                reply.gate.set()
                for _ in fleet.servers:
                    refused = await http.post("/threads", json={})
                    assert (refused.status_code, refused.json()["code"]) == (503, "storage_failed")
                    assert PASSWORD not in refused.text
                await until_readiness_is(fleet, 503)
                assert (await http.get("/ok")).status_code == 200
            finally:
                await asyncio.to_thread(fleet.cluster.start)
            await until_readiness_is(fleet, 200)
            await waiting.aread()
        said = texts(waiting.json())
        assert (said[:3], said[-2:]) == (["Before.", "echo: Before.", "During."], ["After.", "echo: After."])
        run = await client.runs.get(thread, cut)  # The turn may have outlasted the outage.
        assert (
            "Unstored." in said if run["status"] == "success" else run["error"]["error"] == "storage_failed"
        )


async def test_others_take_over_from_a_replica_that_is_killed_or_stopped(cluster, tmp_path):
    with Fleet(cluster, tmp_path, 3) as fleet:
        async with fleet.client() as client:
            thread = await new_thread(client)
            cut = await fleet.begin(client, thread, "Count.", fleet.counted("once"), hang())
            queued = [(await client.runs.create(thread, "agent", input=says(it)))["run_id"] for it in "ab"]
        killed = fleet.holder_of(thread)
        async with killed.client(**as_user("ada")) as ada:
            own = await new_thread(ada)
            cut_too = await fleet.begin(ada, own, "Wait.", hang())
            parked = (await ada.runs.create(own, "agent", input=says("Mine.")))["run_id"]

        async with fleet.other_than(killed).client() as client:
            waiting = asyncio.create_task(client.runs.join(thread, cut))
            killed.process.kill()
            assert (await waiting)["__error__"]["error"] == "host_crashed"
            assert texts(await client.runs.join(thread, queued[1]))[-4:] == ["a", "echo: a", "b", "echo: b"]
        statuses = "SELECT status FROM deephost_runs WHERE run_id = ANY(%s) ORDER BY number"
        await until(lambda: fleet.query(statuses, [cut_too, parked]) == [("error",), ("pending",)], 60)
        async with fleet.other_than(killed).client(**as_user("ada", "again")) as ada:
            assert texts(await ada.runs.join(own, parked))[-1] == "echo: Mine."
            assert fleet.model.requests[-1].headers["authorization"].endswith("again")

        async with fleet.other_than(killed).client() as client:
            ending = await fleet.begin(client, thread, "Last.", reply := hang("In time."))
        stopped = fleet.holder_of(thread)
        async with (left := fleet.other_than(killed, stopped)).client() as client, left.http() as http:
            moved = await client.runs.create(thread, "agent", input=says("Moved."))
            stopped.process.terminate()
            await until(lambda: "Stopping." in stopped.log.read_text())
            reply.gate.set()
            assert texts(await client.runs.join(thread, ending))[-1] == "In time."
            assert texts(await client.runs.join(thread, moved["run_id"]))[-1] == "echo: Moved."
            assert fleet.holder_of(thread) is left
            assert (await http.get(f"/threads/{thread}/files/kept.txt")).text == "once\n"
        assert fleet.ran.read_text() == "once\n"


def test_a_server_whose_store_cannot_work_does_not_start(cluster, tmp_path, capsys):
    stored = scripted("a", runtime={"store": cluster.url("absent")})
    for configs, flags, named in [
        ([stored, scripted("b")], [], "differ in runtime.store"),
        ([stored, scripted("b", runtime={"store": cluster.url()})], [], "differ in runtime.store"),
        ([stored], ["--state", str(tmp_path)], "Leave out --state"),
        ([stored], [], 'database "absent" does not exist'),
    ]:
        assert main(["serve", *write_configs(tmp_path, configs), "--port", "0", *flags]) != 0
        assert named in (said := " ".join(capsys.readouterr().err.split())) and PASSWORD not in said


def test_a_server_without_a_store_loads_no_driver():
    code = "import sys, deephost.frontends.server.startup; sys.exit('psycopg' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


GRAPH = """
import os
from deepagents import create_deep_agent
from langchain_openai import ChatOpenAI

chat = ChatOpenAI(model="test-model", base_url={url!r}, api_key=os.environ["TEST_MODEL_KEY"])
agent = create_deep_agent(chat, system_prompt="Work.")
"""


async def test_a_users_graph_moves_to_another_replica_with_its_files(cluster, tmp_path, model):
    folders = [tmp_path / "one", tmp_path / "two"]
    for folder in folders:
        folder.mkdir()
        (folder / "agent.py").write_text(GRAPH.format(url=model.url))
    config = {"metadata": {"name": "agent"}, "extensions": {"graph": "./agent.py:agent"}}
    database = cluster.create_database()
    with Replicas(folders, cluster.url(database), [config]) as replicas:
        first, second = replicas.servers
        async with first.client() as client, first.http() as http:
            thread = await new_thread(client)
            assert (await http.put(f"/threads/{thread}/files/in.txt", content=b"given")).status_code == 204
            write = call("write_file", file_path="/out.txt", content="made")
            model.will(call("read_file", file_path="/in.txt"), write, "Done.")
            assert "given" in texts(await client.runs.wait(thread, "agent", input=says("Go.")))[2]
        for server in replicas.servers:  # Either may hold the thread.
            async with server.http() as http:
                assert (await http.get(f"/threads/{thread}/files/out.txt")).content == b"made"
        ((holder,),) = cluster.query("SELECT worker FROM deephost_threads", (), database)
        leaving, staying = (first, second) if holder in first.log.read_text() else (second, first)
        leaving.process.terminate()
        await asyncio.to_thread(leaving.process.wait, 60)
        async with staying.client() as client, staying.http() as http:
            assert (await http.delete(f"/threads/{thread}/files/in.txt")).status_code == 204
            values = await client.runs.wait(thread, "agent", input=says("On."))
        assert texts(values)[-3:] == ["Done.", "On.", "echo: On."]
        assert list(values["files"]) == ["/out.txt"]
    cluster.drop_database(database)
