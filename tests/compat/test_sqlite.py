import asyncio
import threading

from deephost_adapter.compat.sqlite import QuickConnection


async def test_statements_run_at_once_and_a_commit_runs_in_the_thread(tmp_path):
    on_loop = {}
    async with QuickConnection(tmp_path / "db") as connection:
        await connection.execute("CREATE TABLE a (b)")
        loop_thread = threading.current_thread()
        await connection.set_trace_callback(
            lambda sql: on_loop.update({sql.split()[0]: threading.current_thread() is loop_thread})
        )
        await connection.execute("INSERT INTO a VALUES (1)")
        await connection.commit()
        assert await connection.execute_fetchall("SELECT b FROM a") == [(1,)]
    assert on_loop == {"BEGIN": True, "INSERT": True, "COMMIT": False, "SELECT": True}


async def test_no_statement_overtakes_a_call_that_was_cancelled(tmp_path):
    release = threading.Event()
    async with QuickConnection(tmp_path / "db") as connection:
        await connection.create_function("wait", 0, release.wait)
        slow = asyncio.ensure_future(connection.executescript("SELECT wait(); CREATE TABLE a (b)"))
        await asyncio.sleep(0)
        slow.cancel()
        await asyncio.wait([slow])
        later = asyncio.ensure_future(connection.execute_fetchall("SELECT count(*) FROM a"))
        await asyncio.sleep(0)
        release.set()
        assert await later == [(0,)]
