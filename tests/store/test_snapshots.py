"""A resume reads the snapshot in place of most of the journal, and comes to the same."""

import random

import pytest

from deephost.store.folder import journal_file
from deephost.store.journal import Receipt
from deephost.store.protocol import NewRuntime
from deephost.types.record import parse_frozen
from tests.store.support import add_turns, next_entry, raised, rewind_line, texts

pytestmark = pytest.mark.store("folder")


@pytest.fixture
def long(store):
    runtime = store.create(NewRuntime("agent"))
    add_turns(runtime, *map(str, range(120)))
    runtime.release()
    return runtime


def test_a_resume_and_a_turn_decode_no_old_line(store, long, monkeypatch):
    decoded, decode = [], journal_file.decode_line
    monkeypatch.setattr(journal_file, "decode_line", lambda data: decoded.append(data) or decode(data))
    runtime = store.own(long.runtime_id)
    add_turns(runtime, "more")
    assert runtime.journal.with_key("new") is None
    runtime.release()
    assert (decoded, runtime.journal.history[:-2]) == ([], long.journal.history)


def test_a_resume_knows_the_ids_of_old_calls_without_parsing_their_messages(store, monkeypatch):
    runtime = store.create(NewRuntime("agent"))
    calling = {"role": "ai", "tool_calls": [{"id": "old", "args": {}}, {"id": None, "args": {}}]}
    runtime.append(next_entry(runtime, "", messages=[calling]), sync=False)
    add_turns(runtime, *map(str, range(120)))
    runtime.release()
    parsed = []
    monkeypatch.setattr(
        "deephost.store.journal.parse_frozen", lambda texts: parsed.extend(texts) or parse_frozen(texts)
    )
    (resumed := store.own(runtime.runtime_id)).release()
    assert (resumed.journal.call_ids, len(parsed)) == (["old"], 2)
    assert resumed.journal.history == runtime.journal.history


def test_messages_from_a_snapshot_are_read_only_throughout(store, long):
    messages = [{"role": "ai", "usage": {"é\n": 2**70}}, {"role": "ai", "tool_calls": [{"args": {}}]}]
    runtime = store.own(long.runtime_id)
    for _ in range(100):
        runtime.append(next_entry(runtime, "", messages=messages), sync=False)
    runtime.release()
    (runtime := store.own(long.runtime_id)).release()
    *_, plain, calling = runtime.journal.history
    assert [plain, calling] == messages
    for part in (plain, plain["usage"], calling["tool_calls"], calling["tool_calls"][0]["args"]):
        with pytest.raises(TypeError, match="read-only"):
            part.clear()


@pytest.mark.parametrize(
    "spoil", [lambda data: b"", lambda data: data[:-9], lambda data: data.replace(b"echo: 7", b"echo: ?")]
)
def test_a_damaged_snapshot_is_ignored(store, long, spoil):
    file = long.folder / "snapshot"
    file.write_bytes(spoil(file.read_bytes()))
    (runtime := store.own(long.runtime_id)).release()
    assert texts(runtime.journal.history) == texts(long.journal.history)


def test_a_snapshot_hides_no_damage_to_the_journal(store, long):
    file = long.folder / "turns.jsonl"
    file.write_bytes(file.read_bytes().replace(b'{"status"', b'?"status"', 1))
    assert raised(store.own, long.runtime_id) == "state_unreadable"


@pytest.mark.parametrize("seed", range(3))
def test_random_histories_are_the_same_with_and_without_snapshots(store, monkeypatch, seed):
    monkeypatch.setattr(journal_file, "_LINES_WORTH_A_SNAPSHOT", 3)
    rng, runtime = random.Random(seed), store.create(NewRuntime("agent"))
    plain = journal_file.JournalFile()
    for step in range(80):
        action, journal, whole = rng.random(), runtime.journal, plain.journal
        if action < 0.4 or not journal.last:
            receipt = Receipt(key=str(step), digest="")
            runtime.append(next_entry(runtime, str(step), receipt=receipt, finished=step % 3 > 0), sync=False)
        elif action < 0.55:
            runtime.append(journal.last.model_copy(update={"finished": True, "seconds": 1.0}), sync=False)
        elif action < 0.6:
            runtime.append(rewind_line(runtime, rng.choice(whole.kept[-3:]).number), sync=False)
        elif action < 0.7:
            assert (list(journal.entries.items()), journal.kept) == (list(whole.entries.items()), whole.kept)
            assert journal.with_key("0") == whole.entries[1]
        else:
            runtime.release()
            runtime = store.own(runtime.runtime_id)
        plain.read_new_lines(runtime.folder)
        assert runtime.journal.snapshot() == whole.snapshot()
    runtime.release()
    assert (runtime.folder / "snapshot").exists()
