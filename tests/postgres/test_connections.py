"""Debian's PgBouncer in front of the database, and redialling one that is away."""

import itertools
import os
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack

import psycopg
import pytest

from benchmarks.cluster import PASSWORD
from deephost import FabricConfigError
from deephost.frontends.cli import main
from deephost.postgres import heartbeat
from deephost.postgres.backoff import LONGEST_SECONDS, redial_delays
from deephost.postgres.connection import Address
from deephost.postgres.database import Database
from tests.server.support import scripted, write_configs
from tests.store.support import error_of
from tests.support.waiting import until

pytestmark = pytest.mark.slow

NAMED = "pooler in transaction mode"


@pytest.fixture
def pooler(cluster, database):
    """Starts PgBouncer with the given settings, and returns the URL through it."""
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    if not program:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PgBouncer is not installed")

    def start(**settings):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        users = cluster.folder / "users.txt"
        users.write_text(f'"deephost" "{PASSWORD}"\n')
        settings |= {"listen_addr": "127.0.0.1", "listen_port": port, "unix_socket_dir": ""}
        settings |= {"auth_type": "scram-sha-256", "auth_file": users}
        lines = ["[databases]", f"* = host=127.0.0.1 port={cluster.port}", "[pgbouncer]"]
        file = cluster.folder / "pgbouncer.ini"
        file.write_text("\n".join([*lines, *(f"{name} = {value}" for name, value in settings.items()), ""]))
        as_user = ["-u", "nobody"] if os.geteuid() == 0 else []
        process = stack.enter_context(subprocess.Popen([program, "-q", *as_user, file]))
        stack.callback(process.kill)
        url = cluster.url(database).replace(f":{cluster.port}/", f":{port}/")
        while process.poll() is None:
            try:
                psycopg.connect(url).close()
                return url
            except psycopg.OperationalError:
                time.sleep(0.02)
        pytest.fail("PgBouncer did not start")

    with ExitStack() as stack:
        yield start


@pytest.mark.parametrize("round_robin", [0, 1])
@pytest.mark.parametrize("servers", [1, 2, 3])
def test_transaction_mode_is_found_however_the_pool_hands_out(pooler, servers, round_robin):
    url = pooler(pool_mode="transaction", default_pool_size=servers, server_round_robin=round_robin)
    with ExitStack() as stack:  # Open transactions fill the pool.
        for _ in range(servers):
            stack.enter_context(psycopg.connect(url)).execute("SELECT")
    for _ in range(5):
        with pytest.raises(FabricConfigError, match=NAMED):
            Address(url).connect()
    with psycopg.connect(url) as other:
        assert other.execute("SHOW idle_in_transaction_session_timeout").fetchone() == ("0",)


async def test_the_sdk_and_doctor_name_transaction_mode(fabric, config, pooler, monkeypatch):
    monkeypatch.setenv("STORE_URL", pooler(pool_mode="transaction"))
    refusal = await error_of(fabric.start_runtime(config))
    assert refusal.code == "config_invalid" and NAMED in refusal.message and PASSWORD not in refusal.message
    report = await fabric.doctor(config, live=True)
    assert [NAMED in check.message for check in report.checks if check.status == "fail"] == [True]


def test_a_server_does_not_start_in_transaction_mode(pooler, tmp_path, capsys):
    config = scripted("a", runtime={"store": pooler(pool_mode="transaction")})
    assert main(["serve", *write_configs(tmp_path, [config]), "--port", "0"]) != 0
    assert NAMED in " ".join(capsys.readouterr().err.split())


async def test_session_mode_works(fabric, config, elsewhere, pooler, monkeypatch):
    monkeypatch.setenv("STORE_URL", pooler(pool_mode="session"))
    async with fabric.start_runtime(config, name="pooled") as runtime:
        assert (await runtime.invoke(input="One.")).status == "succeeded"
        assert (await error_of(fabric.start_runtime(elsewhere("b"), name="pooled"))).code == "runtime_locked"
    assert len((await fabric.run(elsewhere("b"), name="pooled", input="Two.")).output.messages) == 4


def test_delays_grow_to_a_limit_and_differ():
    first, second = (list(itertools.islice(redial_delays(), 20)) for _ in range(2))
    assert first != second and first[:4] == sorted(first[:4])
    assert all(LONGEST_SECONDS / 2 <= delay <= LONGEST_SECONDS for delay in first[3:])


async def test_the_heartbeat_stops_backing_off_once_the_pool_is_back(cluster, database, monkeypatch):
    waits = []
    monkeypatch.setattr(heartbeat, "redial_delays", lambda: (waits.append(1) or 3600 for _ in range(9)))
    pool = Database(Address(cluster.url(database)))
    needed = [True]
    pool.heartbeat.join(heartbeat.Subscriber("test", lambda _: None, lambda _: None, lambda: bool(needed)))
    holder = pool.heartbeat.holder
    cluster.query("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s", [database])
    await until(lambda: waits)
    with pool.connection() as connection:
        await until(lambda: pool.heartbeat.holder != holder)
        connection.close()
    needed.clear()
