import io

import pytest
from rich.console import Console

from deephost.frontends.cli.conversation.preview import preview
from deephost.frontends.cli.output.markdown import TerminalMarkdown, split_finished
from deephost.types.results import Approval
from tests.cli.support import HOSTILE, SHOWN

DOCUMENT = """# Title
A paragraph
on two lines.

1. one

2. two
   - nested

| a | b |
|---|---|
| 1 | 2 |

```python
def f():

    return 1
```

Setext
------

> quoted

[note]: kept

The end."""


def drawn(renderable, width=100):
    console = Console(file=io.StringIO(), width=width, color_system=None)
    console.print(renderable)
    return console.file.getvalue()


@pytest.mark.parametrize("chunk", [1, 3, 7, 50])
def test_markdown_looks_the_same_streamed_as_whole(chunk):
    printed, draft = [], ""
    for start in range(0, len(DOCUMENT), chunk):
        finished, draft = split_finished(draft + DOCUMENT[start : start + chunk])
        printed += [drawn(TerminalMarkdown(finished))] if finished.strip() else []
    assert len(printed) > 1
    assert "\n".join([*printed, drawn(TerminalMarkdown(draft))]) == drawn(TerminalMarkdown(DOCUMENT))


def test_markdown_hides_nothing_and_decodes_no_control_code():
    text = drawn(
        TerminalMarkdown(f"{HOSTILE}\n\n<!-- aside -->\n\n&#x202e; <http://a/%1B> [label](http://b/)")
    )
    assert SHOWN in text and "<!-- aside -->" in text and "label (http://b/)" in text
    assert not set(text) & set("\x1b\x07\u202e")


def test_a_narrow_table_loses_no_text():
    assert drawn(TerminalMarkdown(f"| a | b |\n|-|-|\n| {'x' * 60} | c |"), 30).count("x") == 60


@pytest.fixture
def shown(fabric, config, workspace):
    def show(tool, width=100, **args):
        plan = fabric.plan({**config, "runtime": {"artifacts": str(workspace / "state")}})
        approval = Approval(id="1", tool=tool, args=args, agent="main", allowed_decisions=["approve"])
        return [line[2:-1].rstrip() for line in drawn(preview(approval, plan), width).splitlines()[1:-1]]

    return show


def test_a_change_is_shown_as_a_diff_of_the_file(shown, workspace):
    (workspace / "a").write_text("x one\ntwo\nx three\n")
    edit = shown("edit_file", file_path="/a", old_string="x", new_string="y", replace_all=True)
    assert edit[2:] == ["-x one", "+y one", " two", "-x three", "+y three", "replace_all: true"]
    assert shown("write_file", file_path="a", content="two\n")[2:] == ["-x one", " two", "-x three"]


@pytest.mark.parametrize("path", ["/../outside", "/link", "/state/record", "/a\0"])
def test_a_diff_reads_nothing_that_the_agent_could_not(shown, workspace, path):
    (workspace / "state").mkdir()
    for file in (workspace.parent / "outside", workspace / "state/record"):
        file.write_text("private")
    (workspace / "link").symlink_to(workspace.parent / "outside")
    lines = shown("write_file", file_path=path, content="new")
    assert "+new" in lines and "-private" not in lines


def test_a_call_is_shown_whole_however_narrow(shown):
    command = f"echo {'x' * 500}\r; rm y"
    assert "".join(shown("execute", 24, command=command)).replace(" ", "") == rf"$echo{'x' * 500}\r;rmy"
    assert shown("execute", command=["not", "text"])[0] == "command: ["
