import json
from html.parser import HTMLParser
from pathlib import Path

import pytest

from deephost.batch.results.estimates import sign_test
from tests.batch.support import obey, read_lines, write_lines
from tests.cli.support import HOSTILE, SHOWN

OLD = Path(__file__).parents[1] / "fixtures/first-release-results.jsonl"
OUTAGE = {"status": "failed", "error": {"stage": "invoke", "code": "model_unavailable", "message": "Down."}}


def result(task, reward, sample=0, **metadata):
    scored = {"passed": reward == 1, "reward": reward, **(OUTAGE if reward is None else {})}
    return {**read_lines(OLD)[0], "id": task, "sample": sample, "task_metadata": metadata, **scored}


def lines(ran):
    assert ran.code == 0, ran.err
    return [" ".join(line.split()) for line in ran.out.splitlines()]


def elements_of(page):
    found, parser = [], HTMLParser()
    parser.handle_starttag = lambda name, attributes: found.append((name, dict(attributes)))
    parser.feed(page)
    return found


def test_scores_are_by_task_with_intervals_and_by_metadata(cli, tmp_path):
    rows = [
        result("a", 0, level="easy"),  # Replaced by the next.
        result("a", 1, level="easy", tags=["x", "y"]),
        result("a", 1, 1, level="easy", tags=["x", "y"]),
        result("b", 1, level="hard", tags=["x"]),
        result("b", 0, 1, level="hard", tags=["x"]),
        result("c", 0, level="hard"),
        result("c", None, 1, level="hard"),
    ]
    write_lines(tmp_path / "run.jsonl", rows)

    shown = lines(cli("report", "run.jsonl"))

    assert {"passed 3 of 5 scored results", "unscored 1 model_unavailable"} <= set(shown)
    assert {"pass@1 50.0% (12.5% to 87.5%)", "pass@2 100.0% (34.2% to 100.0%)"} <= set(shown)
    assert any(line.startswith("hard 2 0.250 (") for line in shown)
    assert any(line.startswith("x 2 0.750 (") for line in lines(cli("report", "run.jsonl", "--by", "tags")))
    assert "They have: level, tags" in cli("report", "run.jsonl", "--by", "levl").err


def test_two_runs_are_compared_on_the_tasks_that_both_scored(cli, tmp_path):
    write_lines(
        tmp_path / "old.jsonl", [result(task, reward) for task, reward in enumerate([1, 0, 0, 0, 1, 1, 1])]
    )
    write_lines(
        tmp_path / "new.jsonl", [result(task, reward) for task, reward in enumerate([0, 1, 1, 1, 1, None])]
    )

    shown = lines(cli("report", "old.jsonl", "new.jsonl", "--html", "r.html"))

    assert "The reward changes by +0.400 (-0.384 to +1.184) over 5 tasks." in shown
    assert {"3 better, 1 worse, 1 the same.", "0 1.000 0.000 -1.000"} <= set(shown)
    assert "Chance could explain that (sign test, p = 0.62)." in shown
    assert "Left out, as missing or unscored in one of the two: 2 tasks." in shown
    assert (tmp_path / "r.html").read_text().count("<figure>") == 6


def test_the_sign_test_is_exact():
    assert (sign_test(0, 0), sign_test(5, 5), sign_test(8, 2), sign_test(0, 6)) == (1, 1, 112 / 1024, 2 / 64)


def test_a_failure_is_shown_with_its_transcript_diff_and_check_as_text(
    cli, agent, model, workspace, tmp_path
):
    model.otherwise = obey
    task = {
        "id": HOSTILE,
        "input": ["$ echo wrong > answer", f"{HOSTILE} ![x](http://localhost/x.png)"],
        "check": "echo '<img src=x> expected right'; false",
        "metadata": {HOSTILE: HOSTILE},
    }
    write_lines(tmp_path / "t.jsonl", [task])
    cli(
        "batch",
        agent(environment={"provider": "shell", "workspace": str(workspace)}),
        "t.jsonl",
        "--out",
        "r.jsonl",
    )

    shown = cli("show", "r.jsonl", HOSTILE).out
    printed = cli("report", "r.jsonl", "--by", HOSTILE, "--html", "report.html").out
    assert cli("show", "r.jsonl", HOSTILE, "--html", "task.html").code == 0

    assert all(
        text in shown for text in (SHOWN, "echo wrong > answer", "+wrong", "<img src=x> expected right")
    )
    assert "\x1b" not in shown + printed
    assert cli("show", "r.jsonl", HOSTILE, "--sample", 0, "--json").json["check"]["exit_code"] == 1
    for page in ((tmp_path / name).read_text() for name in ("report.html", "task.html")):
        assert all(text in page for text in ("+wrong", "&lt;img src=x&gt; expected right", "&lt;script&gt;"))
        assert not [
            name
            for name, attributes in elements_of(page)
            if name in ("script", "link") or "src" in attributes
        ]


@pytest.mark.parametrize("rewards", [[None], [0], [-3, 250]])
def test_any_rewards_can_be_plotted(cli, tmp_path, rewards):
    write_lines(tmp_path / "r.jsonl", [result(*pair) for pair in enumerate(rewards)])
    assert cli("report", "r.jsonl", "--html", "r.html").code == 0
    page = (tmp_path / "r.html").read_text()
    bars = [
        name for name, attributes in elements_of(page) if attributes.get("style", "").startswith("height")
    ]
    assert len(bars) == 2 + sum(reward is not None for reward in rewards)


def test_results_files_are_read_however_they_were_saved(cli, tmp_path):
    clean, path = OLD.read_bytes(), tmp_path / OLD.name
    wanted = lines(cli("report", OLD))
    for variant in (b"\xef\xbb\xbf" + clean.replace(b"\n", b"\r\n\r\n"), clean.rstrip(), clean + clean[:40]):
        path.write_bytes(variant)
        assert lines(cli("report", path)) == wanted
    for content, cause in (
        (clean.decode().encode("utf-16"), "UTF-8"),
        (b"", "holds no result"),
        (json.dumps({"id": 1, "input": "a task"}).encode(), "Line 1"),
    ):
        path.write_bytes(content)
        ran = cli("report", path)
        assert (ran.code, cause in ran.err) == (2, True)
    assert "has no task 'nope'" in cli("show", OLD, "nope").err
    assert "would replace" in cli("report", OLD, "--html", path).err
