import asyncio
import shutil
import time
from html.parser import HTMLParser

import pytest

from tests.cli.support import ASK_FIRST, HOSTILE, SHOWN
from tests.support.model_server import call


@pytest.fixture
def new_runtime(cli, agent):
    return lambda text="go", **sections: cli("run", agent(**sections), "-i", text, "--json").json[
        "runtime_id"
    ]


@pytest.fixture
def eventful(cli, new_runtime, model, workspace, monkeypatch):
    """Two turns, with a subagent, a failed call, an approval and hostile text. No key is left set."""
    (workspace / "notes").write_text(HOSTILE)
    model.will(
        call("task", subagent_type="general-purpose", description="Read the notes."),
        call("read_file", file_path="/notes"),
        "They are odd.",
        call("read_file", file_path='/"><img src=x>'),
        call("write_file", file_path="/out", content=HOSTILE),
        f"**Done.** {HOSTILE} ![pixel](http://127.0.0.1:1/x.png) [link](javascript:alert(1))",
    )
    runtime_id = new_runtime(HOSTILE, harness=ASK_FIRST, metadata={"name": "<i>name"})
    assert cli("run", ".", "--continue", "--approve").code == 0
    monkeypatch.delenv("TEST_MODEL_KEY")
    return runtime_id


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data


def test_show_prints_a_tree_and_writes_a_page(cli, eventful, tmp_path):
    shown = cli("show", ".", eventful[:12]).out
    in_order = [
        "Turn 1 paused for approval",
        f"├── > {SHOWN}",
        "├── ✓ task general-purpose: Read the notes.",
        "│   ├── ✓ read_file /notes",
        "│   └── They are odd.",
        "├── ✗ read_file",
        "└── ? write_file /out",
        "Turn 2",
        "├── ✓ write_file /out",
        f"└── Done. {SHOWN}",
    ]
    lines = iter(shown.splitlines())
    assert all(any(line.startswith(start) for line in lines) for start in in_order), shown
    assert "\x1b" not in shown
    assert [turn["usage"]["total_tokens"] for turn in cli("show", ".", eventful, "--json").json["turns"]] == [
        75,
        15,
    ]

    assert cli("show", ".", eventful, "--html", "page.html").out == ""
    page = Page((tmp_path / "page.html").read_text())
    assert page.text.count(SHOWN) >= 4 and "<i>name" in page.text
    assert not {tag for tag, _ in page.tags} & {"script", "img", "link", "iframe"}
    assert {attributes["href"] for tag, attributes in page.tags if tag == "a"} == {
        "#turn-1",
        "#turn-2",
        "http://127.0.0.1:1/x.png",
    }
    bars = [attributes["class"] for tag, attributes in page.tags if tag == "i" and "style" in attributes]
    assert bars.count("model succeeded") == 6
    assert [bar for bar in bars if not bar.startswith("model")] == [
        "subagent succeeded",
        "tool succeeded",
        "tool failed",
        "tool succeeded",
    ]

    before = (tmp_path / "agent.json").read_text()
    assert cli("show", ".", eventful, "--html", "agent.json").code == 2
    assert (tmp_path / "agent.json").read_text() == before
    ran = cli("show", ".", eventful, "--html", "absent/page.html")
    assert ran.code == 1 and "absent/page.html" in ran.err


def test_list_shows_the_latest_first(cli, agent, new_runtime):
    assert (cli("list", agent()).out, cli("list", agent(), "--json").json) == ("", [])
    first, second = new_runtime("first\nof two"), new_runtime("[b]second\x1b")
    assert [info["runtime_id"] for info in cli("list", ".", "--json").json] == [second, first]
    head, *rows = cli("list", ".").out.splitlines()
    assert head.split() == ["ID", "STATE", "TURNS", "TOKENS", "SIZE", "LAST", "USED", "FIRST", "INPUT"]
    assert rows[0].split()[:4] == [second[8:16], "stopped", "1", "15"]
    assert rows[0].endswith(r"just now   [b]second\x1b") and rows[1].endswith("first of two")


def test_rm_removes_nothing_unless_every_id_is_unambiguous(cli, new_runtime, tmp_path):
    original = tmp_path / "artifacts" / new_runtime()
    twins = [original.with_name(f"runtime-abc{digit * 13}") for digit in "01"]
    for twin in twins:
        shutil.copytree(original, twin)
    for arguments, cause in [
        (["abc0", "abc"], "fits"),
        (["abc0", "zzz"], "No stored runtime"),
        ([""], "No stored runtime"),
        (["runtime-"], "No stored runtime"),
        ([], "Give either"),
        (["abc0", "--older-than", "0d"], "Give either"),
        (["--older-than", "7"], "a number and a unit"),
    ]:
        ran = cli("rm", ".", *arguments)
        assert ran.code == 2 and cause in ran.err
    assert all(twin.exists() for twin in twins)
    assert cli("rm", ".", "abc00", "runtime-abc11", "ABC000").code == 0
    assert list(original.parent.glob("runtime-*")) == [original]


def test_rm_skips_open_recent_and_unreadable_runtimes(cli, fabric, new_runtime, tmp_path, monkeypatch):
    old, held = new_runtime(), new_runtime()
    unreadable = tmp_path / "artifacts" / f"runtime-{'0' * 16}"
    unreadable.mkdir()
    with asyncio.Runner() as loop:
        runtime = loop.run(fabric.start_runtime("agent.json", resume=held))
        try:
            refused = cli("rm", ".", held)
            assert refused.code == 1 and "is open" in refused.err
            in_a_week = time.time() + 7 * 86400
            with monkeypatch.context() as later:
                later.setattr(time, "time", lambda: in_a_week)
                assert "Nothing to remove" in cli("rm", ".", "--older-than", "2w").err
                swept = cli("rm", ".", "--older-than", "6d")
        finally:
            loop.run(runtime.stop())
    assert swept.code == 0 and f"Removed {old}" in swept.err and f"Kept {held}" in swept.err
    assert {path.name for path in unreadable.parent.glob("runtime-*")} == {held, unreadable.name}


def test_the_shell_completes_commands_and_ids(cli, new_runtime, monkeypatch):
    runtime_id = new_runtime()
    monkeypatch.setenv("_DEEPHOST_COMPLETE", "complete_bash")
    for words, offered in [
        ("deephost ch", ["chat"]),
        (f"deephost show agent.json {runtime_id[8]}", [runtime_id[8:16]]),
        ("deephost chat agent.json --resume run", [runtime_id]),
        ("deephost show absent.json a", []),
    ]:
        monkeypatch.setenv("COMP_WORDS", words)
        monkeypatch.setenv("COMP_CWORD", str(words.count(" ")))
        assert cli().out.split() == offered
