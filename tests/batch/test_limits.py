"""The limits of a whole batch: its cost, its rate, and slowing down when the server asks."""

import time

import pytest

from deephost import FabricConfigError
from deephost.batch import limits
from tests.batch.support import by_id, numbered, obey, rewards_of
from tests.support.model_server import Reply


@pytest.fixture
def short_pauses(monkeypatch):
    monkeypatch.setattr(limits, "PAUSES", [pause / 20 for pause in limits.PAUSES])
    monkeypatch.setattr(limits, "_FIRST_GAP_SECONDS", 0.01)
    monkeypatch.setattr(limits, "_MAX_GAP_SECONDS", 0.25)


async def test_the_budget_stops_a_batch_and_a_higher_one_goes_on(fabric, config, model, tmp_path):
    config["models"]["default"]["price"] = {
        "input": 1e5,
        "output": 0,
    }  # A dollar a call, and two calls a task.
    tasks = [{"id": number, "input": "$ true"} for number in range(3)]

    async def run(dollars):
        batch = fabric.batch(config, tasks, out=tmp_path / "out", concurrency=1, max_cost_usd=dollars)
        return await rewards_of(batch), len(model.requests), " ".join(batch.summary.warnings)[:20]

    assert await run(3) == ({0: 1, 1: None}, 3, "2 are left to do. Th")
    assert await run(3) == ({}, 3, "2 are left to do. Th")
    assert await run(7) == ({1: 1, 2: 1}, 7, "")


async def test_a_budget_that_cannot_be_measured_stops_the_batch(fabric, config, model):
    with pytest.raises(FabricConfigError, match="max_cost_usd cannot be enforced"):
        await by_id(fabric.batch(config, numbered(9), concurrency=1, max_cost_usd=1))
    assert len(model.requests) == 1


async def test_waiting_for_the_rate_does_not_count_against_a_deadline(fabric, config):
    config["runtime"]["timeout_seconds"] = 4
    config["environment"]["provider"] = "local"
    started_at = time.monotonic()
    results = await by_id(fabric.batch(config, numbered(2), requests_per_minute=60 / 8))
    assert [result.status for result in results.values()] == ["succeeded"] * 2
    assert time.monotonic() - started_at > 8


async def test_a_server_that_allows_few_calls_slows_the_batch_down(fabric, config, model, short_pauses):
    allowed = []

    def limited(request):
        if sum(at > time.monotonic() - 0.6 for at in allowed) >= 3:
            return Reply("slow down", status=429)
        allowed.append(time.monotonic())
        return obey(request)

    model.will(*[Reply("slow down", status=429)] * 3)
    model.otherwise = limited
    tasks = [{"id": number, "input": ["$ true", "$ true"]} for number in range(2)]
    results = await by_id(fabric.batch(config, tasks))
    assert [(result.passed, result.attempts) for result in results.values()] == [(True, 1)] * 2
    assert len(allowed) == 8


async def test_a_server_that_allows_none_leaves_tasks_unscored(fabric, config, model, short_pauses):
    model.otherwise = lambda request: Reply("slow down", status=429)
    batch = fabric.batch(config, numbered(2), max_retries=0)
    await by_id(batch)
    assert (batch.summary.unscored_causes, batch.summary.mean_reward) == ({"model_rate_limited": 2}, None)
    assert len(model.requests) <= 2 * (len(limits.PAUSES) + 1)
