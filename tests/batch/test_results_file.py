"""Resuming from a results file, and files that must be left alone."""

import json
import shutil
from pathlib import Path

import pytest

from deephost import FabricError
from deephost.batch.results.summary import Score, Tally
from tests.batch.support import by_id, numbered, read_lines
from tests.support.model_server import Reply


async def test_a_second_run_does_only_what_is_left(fabric, config, model, tmp_path):
    out = tmp_path / "new/results.jsonl"
    model.will("fine", Reply("maximum context length exceeded", status=400), "fine")
    await by_id(fabric.batch(config, numbered(3), out=out, concurrency=1))
    out.write_bytes(out.read_bytes()[:-200])  # As a kill in the middle of a write leaves it.

    batch = fabric.batch(config, numbered(3), out=out)
    assert list(await by_id(batch)) == [2]
    assert (batch.summary.skipped, batch.summary.finished, batch.summary.passed) == (2, 3, 2)

    out.write_bytes(out.read_bytes().rstrip())  # As some editors leave it.
    batch = fabric.batch(config, numbered(3), out=out, retry_failed=True)
    (redone,) = (await by_id(batch)).values()
    assert [(row["id"], row["passed"]) for row in read_lines(out)] == [(0, True), (2, True), (1, True)]
    assert read_lines(out)[-1] == redone.to_mapping()
    assert (batch.summary.passed, len(model.requests)) == (3, 5)


@pytest.mark.parametrize("text", [json.dumps(numbered(1)[0]), "My notes", '{"id": 1, "pas\n', "\udcff\n"])
async def test_another_kind_of_file_is_left_alone(fabric, config, tmp_path, text):
    data = text.encode(errors="surrogateescape")
    (tmp_path / "out").write_bytes(data)
    with pytest.raises(FabricError, match=r"Line 1 of .* is not a task's result"):
        await by_id(fabric.batch(config, numbered(1), out=tmp_path / "out"))
    assert (tmp_path / "out").read_bytes() == data


async def test_two_batches_cannot_share_a_file(fabric, config, tmp_path):
    async with fabric.batch(config, numbered(2), out=tmp_path / "out", concurrency=1) as first:
        await anext(first)
        assert [row["id"] for row in read_lines(tmp_path / "out")] == [0]
        with pytest.raises(FabricError, match="Another batch is writing"):
            await by_id(fabric.batch(config, numbered(2), out=tmp_path / "out"))


async def test_a_file_of_the_first_release_is_resumed(fabric, config, model, tmp_path):
    """It has a right answer, a wrong one and an outage."""
    old = Path(__file__).parents[1] / "fixtures/first-release-results.jsonl"
    out = Path(shutil.copy(old, tmp_path))
    tasks = [{"id": name, "input": "hello"} for name in ("right", "wrong", "outage", "new")]
    batch = fabric.batch(config, tasks, out=out)
    assert set(await by_id(batch)) == {"outage", "new"}
    assert out.read_text().splitlines()[:2] == old.read_text().splitlines()[:2]
    assert (batch.summary.mean_reward, batch.summary.failures) == (0.75, {"check_failed": 1})
    assert batch.summary.warnings == []
    tasks[0]["input"] = "another question"
    assert set(await by_id(fabric.batch(config, tasks, out=out))) == {"right"}


async def test_results_of_the_second_release_are_resumed_and_regraded(fabric, config, tmp_path):
    out = Path(shutil.copy(Path(__file__).parents[1] / "fixtures/second-release-results.jsonl", tmp_path))
    tasks = [
        {"id": "right", "input": "one", "check": "true"},
        {"id": "wrong", "input": ["two", "three"], "check": "false"},
        {"id": "mean", "input": "four", "check": "true"},
    ]
    batch = fabric.batch(config, tasks, out=out)
    assert (await by_id(batch), batch.summary.mean_reward) == ({}, 0.5)
    assert "1 rewards are the mean of several numbers" in " ".join(batch.summary.warnings)
    regraded = await by_id(fabric.batch(config, tasks, out=out, regrade=True))
    assert {name: result.reward for name, result in regraded.items()} == {"right": 1, "wrong": 0, "mean": 1}


@pytest.mark.parametrize("fields", [{"reward": float("nan")}, {"usage": {"cost_usd": float("inf")}}])
async def test_a_result_with_a_non_numeric_figure_is_refused(fabric, config, tmp_path, fields):
    row = read_lines(Path(__file__).parents[1] / "fixtures/first-release-results.jsonl")[0]
    (tmp_path / "out").write_text(json.dumps({**row, **fields}) + "\n")
    with pytest.raises(FabricError, match=r"Line 1 .* is not a task's result"):
        await by_id(fabric.batch(config, numbered(1), out=tmp_path / "out"))


def test_the_summary_adds_up():
    tally = Tally(200)
    for number in range(100, 0, -1):
        tally.add(Score("timeout" if number > 97 else None, number, 10, 0.5 if number % 2 else None))
    summary = tally.summary()
    assert (summary.passed, summary.total_tokens, summary.cost_usd) == (97, 1000, 25)
    assert summary.latency_seconds == {"p50": 50, "p90": 90, "p99": 99, "max": 100}
