"""The store of users' items, tried without a host, and against LangGraph's own store."""

import random
import sqlite3
import subprocess
import sys
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from types import SimpleNamespace

import pytest
from langgraph.store.base import GetOp, PutOp
from langgraph.store.memory import InMemoryStore

from deephost.resolve.redaction.redactor import Redactor
from deephost.store import items_for
from deephost.store.items import table
from deephost.store.items.sqlite import SqliteItems
from deephost.store.items.table import MAX_ITEM_BYTES
from deephost.store.items.union import ItemUnion
from deephost.types.items import NO_ITEM, Get, ItemTooLarge, ListNamespaces, Put, Quota, Search, WriteConflict
from deephost_adapter.agent.store import UserStore

KEY = {"namespace": ("a",), "key": "k"}


@pytest.fixture
def items(fabric, config):
    return items_for(fabric.plan(config))


def langgraph_store(items, user):
    sink = SimpleNamespace(use_store=lambda operations: items.batch(user, operations))
    return UserStore(SimpleNamespace(lease_seconds=1), sink, Redactor())


def contents(found):
    return sorted((item.namespace, item.key, str(item.value)) for item in found if item)


def test_it_answers_as_langgraphs_own_store_does(items):
    ours, theirs = langgraph_store(items, "ann"), InMemoryStore()
    choose = random.Random(26).choice
    namespaces = [("a",), ("ab",), ("a", "b"), ("a", "b", "c"), ("%", "é🙂"), ('a"', "_"), ("x", "b")]
    filters = [None, {"n": 1}, {"n": {"$gt": 0, "$lte": 2}}, {"n": {"$ne": 2}}, {"o": {"t": ["\0", 1]}}]
    for _ in range(60):
        namespace, key, n = choose(namespaces), choose(["k", "\0?%s", "k" * 9000]), choose(range(4))
        batch = [PutOp(namespace, key, {"n": n, "o": {"t": ["\0", n]}}), GetOp(namespace, key)]
        assert contents(ours.batch(batch)) == contents(theirs.batch(batch))
        prefix, search = choose([(), *namespaces]), {"filter": choose(filters), "limit": 99}
        assert contents(ours.search(prefix, **search)) == contents(theirs.search(prefix, **search))
        listing = {
            "prefix": choose([None, ("a",), ("*", "b")]),
            "suffix": choose([None, ("b",), ("b", "*")]),
            "max_depth": choose([None, 1, 2]),
            "offset": choose([0, 1]),
        }
        assert ours.list_namespaces(**listing) == theirs.list_namespaces(**listing)


def test_a_search_pages_from_the_latest(items):
    store = langgraph_store(items, None)
    store.batch([PutOp(("a",), str(n), {"odd": n % 2, "day": f"2026-{n:03}"}) for n in range(450)])
    store.put(("a",), "7", {"odd": 1})
    store.delete(("a",), "9")
    pages = [store.search(("a",), filter={"odd": 1}, limit=100, offset=offset) for offset in (0, 100, 200)]
    keys = [item.key for page in pages for item in page]
    assert (keys[0], len(keys), len(set(keys))) == ("7", 224, 224)
    assert pages[0][0].created_at < pages[0][0].updated_at
    assert [item.key for item in store.search((), filter={"day": {"$gt": "2026-448"}})] == ["449"]


def test_no_user_reaches_anothers_items(items):
    users = [None, "null", "ann", "Ann", "ann\0", "%", "🙂" * 1000]
    for number, user in enumerate(users):
        assert not any(
            each.items or each.namespaces for each in items.batch(user, [Search(), ListNamespaces()])
        )
        items.batch(user, [Put(**KEY, value={"n": number})])
    assert items.clear("ann") == 1
    values = [[item.value["n"] for item in items.batch(user, [Search()])[0].items] for user in users]
    assert values == [[0], [1], [], [3], [4], [5], [6]]
    assert set(items.users()) == set(users) - {"ann"}


def test_writers_that_name_the_version_lose_nothing(items):
    def add_one(_):
        while True:
            found = items.batch("ann", [Get(**KEY)])[0].items
            count, version = (found[0].value["n"], found[0].version) if found else (0, NO_ITEM)
            with suppress(WriteConflict):
                return items.batch("ann", [Put(**KEY, value={"n": count + 1}, expected=version)])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add_one, range(24)))
    assert items.batch("ann", [Get(**KEY)])[0].items[0].value == {"n": 24}


def test_a_batch_with_an_item_past_the_limit_stores_nothing(items):
    large = Put(namespace=("a",), key="large", value={"text": "x" * MAX_ITEM_BYTES})
    with pytest.raises(ValueError, match="at most 16 MiB"):
        items.batch("ann", [Put(**KEY, value={}), large])
    assert items.users() == []


def test_an_item_lives_for_its_ttl_after_its_last_use(items, monkeypatch):
    start = time.time()

    def after(minutes):
        monkeypatch.setattr(table, "time", SimpleNamespace(time=lambda: start + minutes * 60))

    store = langgraph_store(items, "ann")
    after(0)
    for key in ("got", "searched", "peeked at", "replaced", "put again"):
        store.put((key,), "k", {}, ttl=10)
    store.put(("replaced",), "k", {})
    after(9)
    assert store.get(("got",), "k") and store.get(("peeked at",), "k", refresh_ttl=False)
    assert list(ItemUnion([items]).search("ann", Search(prefix=("searched",), refresh_ttl=True)))
    after(11)
    assert store.list_namespaces() == [("got",), ("replaced",), ("searched",)]
    store.put(("put again",), "k", {}, ttl=1)
    again = store.get(("put again",), "k")
    assert again.created_at == again.updated_at
    after(20)
    items.remove_expired()
    assert items.clear("ann") == 1


def test_a_union_holds_few_large_items_at_a_time(items):
    for key in range(30):
        items.batch("ann", [Put(namespace=("a",), key=str(key), value={"text": "x" * 2**20})])
    tracemalloc.start()
    try:
        assert sum(1 for _ in ItemUnion([items]).search("ann", Search())) == 30
        assert tracemalloc.get_traced_memory()[1] < 20 * 2**20
    finally:
        tracemalloc.stop()


def test_a_quota_counts_a_users_live_items_with_their_keys(items):
    def put(key, text="", user="ann", **fields):
        items.batch(user, [Put(namespace=("a",), key=key, value={"text": text}, **fields)], Quota(2, 1000))

    put("expired", ttl=1e-9)
    put("one", "x" * 600)
    put("one", "y" * 600)
    for key, text in (("two", "x" * 600), ("k" * 600, "")):
        with pytest.raises(ItemTooLarge):
            put(key, text)
    put("two")
    with pytest.raises(ItemTooLarge):
        put("three")
    put("three", user="bob")
    assert [item.key for item in items.scan("ann", ())] == ["two", "one"]


def test_a_file_from_before_items_could_expire_is_read(tmp_path):
    items = SqliteItems(tmp_path)
    items.batch("ann", [Put(**KEY, value={"n": 1})])
    with closing(sqlite3.connect(tmp_path / "memory.sqlite")) as file:
        file.executescript("DROP INDEX deephost_items_by_expiry; DROP INDEX deephost_items_sizes")
        file.execute("PRAGMA user_version = 1")
        for column in ("ttl", "expires_at", "size"):
            file.execute(f"ALTER TABLE deephost_items DROP COLUMN {column}")
    assert [item.value for item in items.scan("ann", ())] == [{"n": 1}]


def test_it_loads_no_langchain():
    program = "import sys, deephost.store.items.sqlite; sys.exit('langchain_core' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
