"""`deephost memory`, and memory in `deephost migrate`."""

import pytest

from deephost.store import items_for
from deephost.types.items import MEMORY_NAMESPACE, Put


def notes(text, key="/AGENTS.md"):
    return Put(namespace=MEMORY_NAMESPACE, key=key, value={"content": text})


def test_memory_is_listed_and_removed_for_one_user(cli, agent, fabric, config, tmp_path):
    assert "Nothing is stored" in cli("memory", agent()).err
    items = items_for(fabric.plan(config))
    items.batch("ann", [notes("Likes oolong."), Put(namespace=("a", "b"), key="\x1b[2J", value={})])
    items.batch("bob", [notes("Likes coffee."), notes("Rome", "/trips.md")])
    items.batch(None, [notes("Nobody's.")])
    listed = cli("memory").out
    assert listed.count("/memories/AGENTS.md") == 3 and "a.b/" in listed and "\x1b[2J" not in listed
    assert cli("memory", "--user", "", "--json").json[0]["value"] == {"content": "Nobody's."}

    assert (
        cli("memory", "--remove").code == cli("memory", "--user", "bob", "--item", "x", "--remove").code == 2
    )
    assert "Removed 2 items" in cli("memory", "--user", "ann", "--remove").err
    assert cli("memory", "--user", "bob", "--item", "/memories/trips.md", "--remove").code == 0
    left = [(item["user"], item["key"]) for item in cli("memory", "--json").json]
    assert left == [("bob", "/AGENTS.md"), (None, "/AGENTS.md")]
    assert b"oolong" not in (tmp_path / "artifacts" / "memory.sqlite").read_bytes()


@pytest.mark.store("postgres")
def test_migrate_copies_memory_and_a_repeat_undoes_nothing(cli, agent, fabric, config, store_settings):
    in_folder = items_for(fabric.plan(config))
    in_folder.batch("ann", [notes("old"), notes("old", "/b.md")])
    in_folder.batch("bob", [notes("bob's")])
    config["runtime"] |= store_settings
    assert "Copied 3 items" in cli("migrate", agent()).err
    cli("memory", "--user", "bob", "--remove")
    in_folder.batch("ann", [notes("newer"), notes("newer", "/b.md")])
    items_for(fabric.plan(config)).batch("ann", [notes("newest")])
    assert "the database has a later value" in " ".join(cli("migrate").err.split())
    assert [item["value"]["content"] for item in cli("memory", "--json").json] == ["newest", "newer"]
