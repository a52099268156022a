"""`diff`, `rewind` and `fork`, and the changes that `show` shows."""

import pytest

from tests.cli.support import HOSTILE, SHOWN, terminal
from tests.cli.test_stored import Page
from tests.support.model_server import call
from tests.support.programs import git


@pytest.fixture
def edited(cli, agent, model, workspace):
    """Turn 1 edits a file, and turn 2 writes a hostile one."""
    (workspace / "notes").write_text("one\n")
    model.will(call("edit_file", file_path="/notes", old_string="one", new_string="two"), "Edited.")
    model.will(call("write_file", file_path="/é <b>", content=f"{HOSTILE}\n"), "Written.")
    runtime_id = cli("run", agent(), "-i", "edit", "--json").json["runtime_id"]
    assert cli("run", ".", "--continue", "-i", "write").code == 0
    return runtime_id


def test_diff_is_a_patch_in_a_pipe_and_harmless_on_a_terminal(cli, edited, workspace, tmp_path):
    first = cli("diff", ".", edited, "--turn", 1).out
    assert first.endswith("--- a/notes\n+++ b/notes\n@@ -1 +1 @@\n-one\n+two\n")
    git(workspace, "apply", "--reverse", input=cli("diff", ".", edited[:12]).out.encode())
    assert {file.name: file.read_text() for file in workspace.iterdir()} == {"notes": "one\n"}
    missing = cli("diff", ".", edited, "--turn", 3)
    assert missing.code == 2 and "has no turn 3" in missing.err
    with terminal(tmp_path, "diff", ".", edited) as shown:
        code, drawn = shown.finish()
    assert code == 0 and "é <b>" in drawn and f"+{SHOWN}" in drawn


def test_rewind_restores_files_and_show_keeps_the_undone_turn(cli, edited, workspace, tmp_path):
    (workspace / "notes").write_text("mine\n")
    refused = cli("rewind", ".", edited, "--to-turn", 0)
    assert refused.code == 1 and "'notes'" in refused.err
    assert (workspace / "é <b>").exists()
    told = cli("rewind", ".", edited, "--to-turn", 1).err
    assert "restored é <b>\n" in told and "Undid 1 turn and restored 1 file." in told
    assert not (workspace / "é <b>").exists()

    assert "Brought back 1 turn and restored 1 file" in cli("rewind", ".", edited, "--to-turn", 2).err
    assert (workspace / "é <b>").exists()
    cli("rewind", ".", edited, "--to-turn", 1)

    shown = cli("show", ".", edited).out
    assert "Turn 2 (undone)" in shown and "-one\n" in shown and f"+{SHOWN}\n" in shown
    cli("show", ".", edited, "--html", "page.html")
    page = Page((tmp_path / "page.html").read_text())
    assert f"+{SHOWN}" in page.text and "undone" in page.text
    assert page.tags.count(("div", {"class": "line-added"})) == 2
    assert "script" not in {tag for tag, _ in page.tags}

    assert cli("rewind", ".", edited, "--to-turn", 0, "--keep-files", "--json").json["undone_turns"] == [1]
    assert (workspace / "notes").read_text() == "mine\n"
    assert cli("diff", ".", edited).err == "No file was changed.\n"


def test_fork_prints_an_id_that_resumes_from_that_turn(cli, edited, model, workspace):
    forked = cli("fork", ".", edited, "--at-turn", 1).out.strip()
    assert (workspace / "é <b>").exists()
    assert cli("diff", ".", forked).out == cli("diff", ".", edited, "--turn", 1).out
    assert cli("run", ".", "--resume", forked, "-i", "other").code == 0
    assert model.requests[-1].inputs == ["edit", "other"]
    assert cli("fork", ".", edited, "--at-turn", 7).code == 2
