"""`${NAME}` in the headers that are sent to a collector."""

import pytest

from deephost import Fabric
from tests.telemetry.configs import agent, collector, opentelemetry, traced


@pytest.mark.parametrize("provider", ["native", "relay"])
async def test_a_header_is_sent_expanded_and_stored_as_written(provider, receiver, monkeypatch, tmp_path):
    monkeypatch.setenv("TEAM", "team-5f3a9c1e")
    endpoint = collector(f"{receiver.url}/v1/traces", headers={"x-team": "${TEAM}"})
    if provider == "native":
        config = traced(agent(), endpoint)
    else:
        config = agent().enable_relay(observability=opentelemetry(endpoint))
    await Fabric().run(config, base_dir=tmp_path, input="Hello")

    assert receiver.headers[0]["x-team"] == "team-5f3a9c1e"
    assert not any(path.is_file() and b"team-5f3a9c1e" in path.read_bytes() for path in tmp_path.rglob("*"))
