"""A telemetry fault is a warning: the turn succeeds, and the next one is recorded whole."""

import asyncio
import shutil

import pytest

from deephost import Fabric
from tests.support.waiting import until
from tests.telemetry.configs import agent, collector, needs_relay, opentelemetry, traced
from tests.telemetry.receiver import tree
from tests.telemetry.records import files, scopes, trajectories

# Longer than a test may run, so a turn or a stop that waited for the collector would fail it.
FOREVER = 600_000
ONE_TURN = ["agent deepagents-request", "  agent main", "    llm scripted"]


def relayed(config, *collectors):
    return config.enable_relay(observability=opentelemetry(*collectors))


PROVIDERS = [traced, pytest.param(relayed, marks=needs_relay)]


async def first_warnings(runtime):
    """A failed export is known a moment after its turn, so a later result carries it."""
    async with asyncio.timeout(30):
        while not (result := await runtime.invoke(input="Hello")).warnings:
            assert result.status == "succeeded"
    assert result.status == "succeeded"
    return result.warnings


@pytest.mark.parametrize("provider", PROVIDERS)
async def test_a_collector_that_is_down_is_a_warning_on_a_single_run(provider, closed_url, tmp_path):
    config = provider(agent(), collector(closed_url, timeout_millis=500))
    result = await Fabric().run(config, base_dir=tmp_path, input="Hello")
    assert result.status == "succeeded"
    # Relay names the address only if its retries end before the stop does.
    assert ("Relay" if provider is relayed else closed_url) in result.warnings[0]


@pytest.mark.parametrize("provider", PROVIDERS)
async def test_the_trace_after_a_refusal_is_whole(provider, receiver, tmp_path):
    receiver.status = 401
    async with Fabric().start_runtime(
        provider(agent(), collector(receiver.url)), base_dir=tmp_path
    ) as runtime:
        [warning] = await first_warnings(runtime)
        receiver.status = 200
        result = await runtime.invoke(input="Hello")

    assert receiver.url in warning
    assert provider is relayed or "401" in warning
    *agents, call = tree(receiver.trace(result))
    assert len(agents) == (2 if provider is relayed else 1)
    assert call == "  " * len(agents) + "chat scripted"


@needs_relay
async def test_a_silent_collector_holds_up_neither_a_turn_nor_the_stop(receiver, tmp_path):
    receiver.status = None
    silent = collector(receiver.url, timeout_millis=FOREVER)
    result = await Fabric().run(relayed(traced(agent(), silent), silent), base_dir=tmp_path, input="Hello")
    native, relay = result.warnings
    assert (result.status, receiver.requests) == ("succeeded", 2)
    assert "no answer within 2 s" in native
    assert "Relay had not sent everything after 2 s" in relay


async def test_a_full_queue_is_reported(receiver, monkeypatch, tmp_path):
    receiver.status = None
    monkeypatch.setenv("OTEL_BSP_MAX_QUEUE_SIZE", "2")
    config = traced(agent(), collector(receiver.url, timeout_millis=FOREVER))
    async with Fabric().start_runtime(config, base_dir=tmp_path) as runtime:
        await runtime.invoke(input="Fills the queue")
        [warning] = (await runtime.invoke(input="Finds it full")).warnings
        receiver.wake()
    assert "2 span(s)" in warning
    assert "queue is full" in warning


async def test_a_bad_sdk_variable_costs_only_the_trace(receiver, monkeypatch, tmp_path):
    monkeypatch.setenv("OTEL_SPAN_EVENT_COUNT_LIMIT", "many")
    result = await Fabric().run(traced(agent(), collector(receiver.url)), base_dir=tmp_path, input="Hello")
    assert (result.status, result.telemetry) == ("succeeded", [])
    assert "OTEL_SPAN_EVENT_COUNT_LIMIT" in result.warnings[0]


@needs_relay
async def test_a_silent_store_for_trajectories_holds_up_no_turn(receiver, tmp_path):
    receiver.status = None
    storage = [{"type": "http", "endpoint": f"{receiver.url}/atif", "timeout_millis": FOREVER}]
    config = agent().enable_relay(observability={"atif": {"enabled": True, "storage": storage}})
    async with Fabric().start_runtime(config, base_dir=tmp_path) as runtime:
        await runtime.invoke(input="One")
        await until(lambda: receiver.requests)
        result = await runtime.invoke(input="Two")
        receiver.wake()
    assert (result.status, result.warnings) == ("succeeded", [])


@needs_relay
async def test_relay_records_again_once_its_folder_can_be_written(tmp_path):
    folder = tmp_path / "records"
    folder.touch()  # A file in the way stops root too, which permissions would not.
    async with Fabric().start_runtime(agent().enable_relay(output_dir=folder), base_dir=tmp_path) as runtime:
        blocked = await runtime.invoke(input="One")
        folder.unlink()
        mended = await runtime.invoke(input="Two")
        assert (mended.warnings, tree(scopes(mended))) == ([], ONE_TURN)
        shutil.rmtree(folder)
        renewed = await runtime.invoke(input="Three")

    assert (blocked.status, files(blocked, "atof")) == ("succeeded", [])
    assert any("Relay cannot write" in warning and str(folder) in warning for warning in blocked.warnings)
    assert (renewed.warnings, tree(scopes(renewed)), len(trajectories(renewed))) == ([], ONE_TURN, 1)
