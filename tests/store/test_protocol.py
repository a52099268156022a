"""What `Store` promises, tried without a host."""

import hashlib
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from deephost import FabricError
from deephost.store.protocol import NewRuntime, Query
from deephost.types.results import Approval
from tests.store.support import add_turns, next_entry, raised, rewind_line, texts

NEW = NewRuntime("agent")


def stored(store, *inputs, name=None, **labels):
    runtime = store.create(NewRuntime("agent", name, labels))
    add_turns(runtime, *inputs)
    runtime.release()
    return runtime.runtime_id


def listed(store, **query):
    return [info.runtime_id for info in store.list(Query(**query))]


def test_a_runtime_has_one_owner_and_only_that_can_write(store):
    first = store.create(NEW)
    add_turns(first, "one")
    assert raised(store.own, first.runtime_id) == raised(store.remove, first.runtime_id) == "runtime_locked"
    assert store.read(first.runtime_id).info.state == "open"
    first.release()
    second = store.own(first.runtime_id)
    assert raised(add_turns, first, "late") == raised(first.write_blob, b"late") == "storage_failed"
    assert (second.thread_id, texts(second.journal.history)) == (first.thread_id, ["one", "echo: one"])
    second.remove()
    assert raised(store.own, first.runtime_id) == raised(store.read, first.runtime_id) == "runtime_not_found"
    assert listed(store) == []


def test_a_later_entry_replaces_a_turn_and_keeps_its_input(store):
    runtime = store.create(NEW)
    begun = next_entry(runtime, "one", status="failed", finished=False, messages=[], usage={})
    ended = next_entry(runtime, "one", input=None)
    runtime.append(begun, sync=False)
    assert [(turn.status, turn.input) for turn in store.read(runtime.runtime_id).turns] == [
        ("running", "one")
    ]
    runtime.append(ended, sync=True)
    runtime.append(ended.model_copy(update={"status": "cancelled"}), sync=True)
    runtime.release()
    transcript = store.read(runtime.runtime_id)
    assert [(turn.status, turn.input, len(turn.messages)) for turn in transcript.turns] == [
        ("cancelled", "one", 2)
    ]
    assert transcript.info.usage.total_tokens == 10


@pytest.mark.parametrize("name", ["user/17", "../..", "/etc", "a\0b\n", "Zoë 🙂", "x" * 1000])
def test_a_name_is_any_text(store, name):
    assert store.find(name) is None
    runtime_id = stored(store, "one", name=name)
    assert (store.find(name), store.find(name.swapcase() + "!")) == (runtime_id, None)
    assert store.read(runtime_id).info.name == name
    assert raised(store.create, NewRuntime("agent", name)) == "runtime_locked"
    store.remove(runtime_id)
    assert store.find(name) is None
    assert store.read(stored(store, name=name)).turns == []


def test_only_one_concurrent_create_of_a_name_wins(store):
    def create(_):
        try:
            return store.create(NewRuntime("agent", "shared"))
        except FabricError as error:
            return error.code

    with ThreadPoolExecutor(8) as threads:
        outcomes = list(threads.map(create, range(8)))
    assert outcomes.count("runtime_locked") == 7
    (winner,) = (outcome for outcome in outcomes if outcome != "runtime_locked")
    assert listed(store) == [winner.runtime_id]
    winner.release()


def test_listing_goes_by_page_label_and_last_use(store):
    ids = [stored(store, f"input {n}", parity=str(n % 2), team="a") for n in range(6)]
    oldest = store.own(ids[0])
    approval = Approval(id="a", tool="ls", args={}, agent="main", allowed_decisions=[])
    oldest.append(next_entry(oldest, "again", status="awaiting_approval", approvals=[approval]), sync=False)
    oldest.release()
    order = [ids[0], *reversed(ids[1:])]
    assert listed(store) == order
    assert [listed(store, limit=4, offset=offset) for offset in (0, 4, 8)] == [order[:4], order[4:], []]
    assert listed(store, labels={"parity": "1", "team": "a"}, limit=2, offset=1) == [ids[3], ids[1]]
    assert listed(store, labels={"parity": "1", "team": "b"}) == listed(store, limit=0) == []
    assert listed(store, prefix=ids[2]) == [ids[2]]
    (info,) = store.list(Query(limit=1))
    assert info == store.read(ids[0]).info
    assert (info.state, info.turns, info.first_input) == ("awaiting_approval", 2, "input 0")


def test_labels_change_while_a_runtime_is_open_and_no_change_is_lost(store):
    runtime = store.create(NewRuntime("agent", labels={"old": "x", "kept": "y"}))
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda key: store.relabel(runtime.runtime_id, {key: key}), "abcd"))
    add_turns(runtime, "one")
    labels = store.relabel(runtime.runtime_id, {"old": None, "absent": None})
    assert labels == {"kept": "y", "a": "a", "b": "b", "c": "c", "d": "d"}
    assert raised(store.relabel, runtime.runtime_id, {"big": "x" * 64_000}) == "config_invalid"
    assert [info.labels for info in store.list(Query(labels={"a": "a"}))] == [labels]
    runtime.release()


def test_a_fork_has_the_turns_and_blobs_but_not_the_name_or_labels(store):
    source = store.create(NewRuntime("agent", "source", {"a": "b"}))
    add_turns(source, "one", "two")
    key = source.write_blob(b"\0data")
    assert key == source.write_blob(b"\0data") == hashlib.sha256(b"\0data").hexdigest()
    assert raised(store.fork, source.runtime_id, 3, NEW) == "config_invalid"
    fork = store.fork(source.runtime_id, 1, NEW)
    source.remove()
    add_turns(fork, "other")
    fork.release()
    transcript = store.read(fork.runtime_id)
    assert [turn.input for turn in transcript.turns] == ["one", "other"]
    info = transcript.info
    assert (info.forked_from, info.name, info.labels) == (source.runtime_id, None, {})
    assert store.read_blob(fork.runtime_id, key) == b"\0data"
    for other in ("0" * 64, "../runtime.json"):
        assert raised(store.read_blob, fork.runtime_id, other) == "storage_failed"
    assert listed(store) == [fork.runtime_id]


@pytest.mark.parametrize("seed", range(3))
def test_random_turns_rewinds_forks_and_reopenings_agree_with_a_list(store, seed):
    rng, runtime = random.Random(seed), store.create(NEW)
    histories, kept, undone = {0: []}, [], []
    for step in range(60):
        action, target = rng.random(), rng.choice([0, *kept[-4:]])
        if action < 0.6:
            # Some turns rewrite earlier messages, as one that overflowed does.
            before = histories[kept[-1] if kept else 0]
            entry = next_entry(runtime, str(step), keep=max(len(before) - rng.choice([0, 0, 1]), 0))
            runtime.append(entry, sync=False)
            assert entry.number not in [*kept, *undone]
            histories[entry.number] = [*before[: entry.keep], *entry.messages]
            kept.append(entry.number)
        elif action < 0.8:
            runtime.append(rewind_line(runtime, target), sync=False)
            undone += [number for number in kept if number > target]
            kept = [number for number in kept if number <= target]
        elif action < 0.9:
            runtime.release()
            runtime = store.own(runtime.runtime_id)
        else:
            runtime.release()
            runtime = store.fork(runtime.runtime_id, target, NEW)
            kept, undone = [number for number in kept if number <= target], []
        transcript = store.read(runtime.runtime_id)
        assert runtime.journal.history == histories[kept[-1] if kept else 0]
        assert [turn.number for turn in transcript.turns] == kept
        assert [turn.number for turn in transcript.undone] == sorted(undone)
        assert store.list(Query(prefix=runtime.runtime_id)) == [transcript.info]
    runtime.release()
