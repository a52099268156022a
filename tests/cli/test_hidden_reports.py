"""What the commands make of a batch's results is as hidden from later tasks as the results are."""

from tests.batch.support import obey, read_lines, write_lines


def test_pages_and_exports_are_in_no_tasks_workspace(cli, agent, config, model, workspace, tmp_path):
    model.otherwise = obey
    config["environment"]["provider"] = "shell"
    path, first, second = agent(), tmp_path / "first.jsonl", tmp_path / "second.jsonl"
    # So long that only what an export puts in front of the messages can tell what it is.
    task = {"id": 0, "input": "word " * 15_000, "check": "false", "metadata": {"answer": 42}}
    cli("batch", path, write_lines(tmp_path / "tasks.jsonl", [task]), "--out", first)
    cli("report", first, "--html", workspace / "scores.html")
    cli("show", first, "0", "--html", workspace / "task.html")
    (workspace / "task.json").write_text(cli("show", first, "0", "--json").out)
    for form in ("openai", "atif"):
        (workspace / f"{form}.jsonl").write_text(cli("export", first, "--format", form).out)
    assert [file.stat().st_size > 1000 for file in workspace.iterdir()] == [True] * 5
    (workspace / "index.html").write_text('<!doctype html>\n<html lang="en"><head></head></html>')
    write_lines(workspace / "chats.jsonl", [{"messages": [], "passed": True}])

    cli("batch", path, write_lines(tmp_path / "tasks.jsonl", [{"id": 0, "input": "$ ls"}]), "--out", second)
    listed = read_lines(second)[0]["output"]["response"].split()
    assert [name for name in listed if "." in name] == ["chats.jsonl", "index.html"]
