"""The URL, its password, the tables, and `deephost migrate`."""

import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from benchmarks.cluster import PASSWORD
from deephost.postgres.connection import Address
from deephost.postgres.database import Database
from deephost.store.postgres import tables
from tests.store import fixture
from tests.store.support import error_of
from tests.support.model_server import call

pytestmark = pytest.mark.slow

FIXTURES = Path(__file__).parent.parent / "fixtures"


async def finding(fabric, config, *, live=False, name="runtime.store"):
    report = await fabric.doctor(config, live=live)
    assert PASSWORD not in str(report.to_mapping())
    return [check for check in report.checks if check.name == name][-1]


@pytest.mark.parametrize(
    "url",
    [
        "",
        f"mysql://u:{PASSWORD}@127.0.0.1/d",
        f"postgresql+asyncpg://u:{PASSWORD}@127.0.0.1/d",
        f"postgresql://u:a@{PASSWORD}@127.0.0.1/d",
        f"postgresql://u:1/{PASSWORD}@127.0.0.1/d",
        f"postgresql://u:1?{PASSWORD}@127.0.0.1/d?odd=1",
        f"postgresql://u:1?{PASSWORD}@127.0.0.1/d",
        f"postgresql://u:1#{PASSWORD}@127.0.0.1/d",
        f"postgresql://u:1?a@{PASSWORD}@127.0.0.1/d",
        f"postgresql://127.0.0.1?user=me@team&password={PASSWORD}",
        f"postgresql://127.0.0.1?user=me&password=a@{PASSWORD}",
        f"postgresql://u@127.0.0.1/d&password={PASSWORD}",
        f"postgresql://u@127.0.0.1;Password={PASSWORD}",
        f"postgresql://u:{PASSWORD}%zz@127.0.0.1/d",
        f"postgresql://u:{PASSWORD}@[::1/d",
        f"postgresql://u:{PASSWORD}@127.0.0.1/d?schema=public",
    ],
)
async def test_a_url_that_cannot_work_is_refused_and_never_quoted(fabric, config, url):
    config["runtime"]["store"] = url
    assert (await finding(fabric, config)).metadata["code"] == "config_invalid"
    for refusal in (
        await error_of(fabric.list_runtimes(config)),
        await error_of(fabric.run(config, input="a")),
    ):
        assert refusal.code == "config_invalid" and PASSWORD not in refusal.message


@pytest.mark.parametrize(
    "url",
    [
        f"postgresql://u:[{PASSWORD}]@127.0.0.1/d",
        f"postgresql://u:{PASSWORD}[@[::1]:5432,127.0.0.1/d",
        f"postgresql://127.0.0.1/d?user=me@team&password={PASSWORD}",
        f"postgres://u:{PASSWORD}@127.0.0.1?application_name=a@b",
        "postgresql:///d?host=/run/postgresql",
    ],
)
async def test_a_url_that_libpq_reads_as_it_was_meant_is_taken(fabric, config, url):
    config["runtime"]["store"] = url
    assert (await finding(fabric, config)).status == "pass"


async def test_doctor_connects_only_when_live_and_creates_nothing(fabric, config, sql, monkeypatch, cluster):
    assert "fsync" in (await finding(fabric, config, live=True)).fix
    assert sql("SELECT FROM pg_tables WHERE tablename LIKE 'deephost%'") == []
    monkeypatch.setenv("STORE_URL", cluster.url().replace(PASSWORD, PASSWORD + "x"))
    assert (await finding(fabric, config)).status == "pass"
    assert "password authentication failed" in (await finding(fabric, config, live=True)).message
    monkeypatch.delenv("STORE_URL")
    assert (await finding(fabric, config)).message == "The variable STORE_URL is not set."


async def test_the_password_reaches_no_command_server_log_or_row(fabric, config, model, tmp_path, sql):
    model.will(call("execute", command="env"))
    result = await fabric.run(config, input=f"Is it {PASSWORD}?")
    assert "STORE_URL" not in result.output.response and "PATH=" in result.output.response
    written = [path.read_bytes() for path in (tmp_path / "artifacts").rglob("*") if path.is_file()]
    assert PASSWORD not in str([result.to_mapping(), written, sql("SELECT line FROM deephost_lines")])
    config["environment"]["env_names"] = ["STORE_URL"]
    config["mcp"] = {"servers": {"sql": {"command": "true", "args": ["${STORE_URL}"]}}}
    message = (await error_of(fabric.run(config, input="a"))).message
    assert message.count("STORE_URL holds the store's password") == 2 and PASSWORD not in message


def test_processes_that_start_together_make_the_tables_once(cluster, database, sql):
    def start(versions):
        Database(Address(cluster.url(database))).require_schema(tables.PART, versions)

    for versions in (tables.VERSIONS, [*tables.VERSIONS, "CREATE TABLE later ()"]):
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(start, [versions] * 8))
        assert sql("SELECT * FROM deephost_schema") == [("store", len(versions))]
    with pytest.raises(Exception, match="Upgrade deephost") as caught:
        start(tables.VERSIONS)
    assert caught.value.code == "state_unreadable"


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE deephost_lines SET line = '?' WHERE position = 1",
        "DELETE FROM deephost_lines WHERE position < 2",
        "DELETE FROM deephost_checkpoints",
        "UPDATE deephost_runtimes SET record = replace(record, ': 3,', ': 99,')",
    ],
)
async def test_a_damaged_or_newer_runtime_is_refused_and_can_be_removed(
    fabric, config, elsewhere, sql, damage
):
    async with fabric.start_runtime(config) as runtime:
        for text in ("one", "two"):
            await runtime.invoke(input=text)
    sql(damage)
    for way in ("resume", "fork"):
        refusal = await error_of(fabric.start_runtime(elsewhere("b"), **{way: runtime.runtime_id}))
        assert refusal.code == "state_unreadable"
    assert [info.runtime_id for info in await fabric.list_runtimes(config)] == [runtime.runtime_id]
    await fabric.remove_runtime(config, runtime.runtime_id)


async def test_migrate_copies_a_folder_and_can_be_repeated(fabric, config, elsewhere, model, tmp_path):
    config["environment"], config["harness"] = {}, fixture.HARNESS
    shutil.copytree(FIXTURES / "format-2", tmp_path / "artifacts")
    (file := tmp_path / "agent.json").write_text(json.dumps(config))
    in_folder = {**config, "runtime": {"artifacts": config["runtime"]["artifacts"]}}

    def migrate():
        done = subprocess.run(
            [sys.executable, "-m", "deephost", "migrate", file], capture_output=True, text=True
        )
        return done.returncode, " ".join((done.stdout + done.stderr).split())

    async with fabric.start_runtime(in_folder, name="busy") as busy:
        code, said = migrate()
        assert code == 1 and "Copied 1 runtime" in said and f"{busy.runtime_id} is open" in said
    before, after = [await fabric.read_runtime(each, name=fixture.NAME) for each in (in_folder, config)]
    assert [turn.messages for turn in before.turns] == [turn.messages for turn in after.turns]
    assert (after.info.labels, len(after.undone)) == ({"team": "a"}, 1)
    async with fabric.start_runtime(elsewhere("b"), name=fixture.NAME) as runtime:
        assert (
            await runtime.invoke(input="Write it down.", idempotency_key="k")
        ).output.response == "Written."
        assert (await runtime.decide({runtime.approvals[0].id: {"type": "approve"}})).status == "succeeded"
        assert (await runtime.rewind(to_turn=0)).restored == ["a.txt"]
    code, said = migrate()
    assert code == 0 and "Copied 1 runtime" in said and "Copied before: 1." in said
    await fabric.run(in_folder, name="busy", input="later")
    assert "lacks the folder's last turns" in migrate()[1]
    await fabric.run(config, name="busy", input="meanwhile")
    assert "each has turns that the other lacks" in migrate()[1]

    for name in (fixture.NAME, "busy"):
        await fabric.remove_runtime(config, name=name)
    assert migrate()[0] == 0
    assert [info.name for info in await fabric.list_runtimes(config)] == ["busy"]  # It went on in the folder.


async def test_a_password_in_pgpassword_is_hidden_too(fabric, config, model, cluster, database, monkeypatch):
    monkeypatch.setenv("STORE_URL", cluster.url(database).replace(f":{PASSWORD}", ""))
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    result = await fabric.run(config, input=f"Is it {PASSWORD}?")
    assert result.output.response == "echo: Is it [redacted]?"


async def test_a_database_that_would_refuse_some_text_is_refused_at_once(
    fabric, config, cluster, monkeypatch
):
    cluster.query("CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0")
    monkeypatch.setenv("STORE_URL", cluster.url("latin"))
    refusal = await error_of(fabric.run(config, input="a"))
    assert refusal.code == "config_invalid" and "LATIN1" in refusal.message
    assert "LATIN1" in (await finding(fabric, config, live=True)).message


async def test_a_user_needs_only_to_change_rows_and_doctor_knows(
    fabric, config, sql, cluster, database, monkeypatch
):
    await fabric.list_runtimes(config)
    sql(f"CREATE USER plain PASSWORD '{PASSWORD}'; GRANT SELECT ON ALL TABLES IN SCHEMA public TO plain")
    monkeypatch.setenv("STORE_URL", cluster.url(database).replace("//deephost:", "//plain:"))
    assert "does not let this user change" in (await finding(fabric, config, live=True)).message
    sql("GRANT INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO plain")
    assert (await finding(fabric, config, live=True)).status != "fail"
    assert (await fabric.run(config, input="a")).status == "succeeded"
