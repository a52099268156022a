"""The telemetry and relay sections, and what doctor says about them."""

import json

import pytest

from deephost import (
    Fabric,
    FabricConfig,
    FabricConfigError,
    RelayAtifConfig,
    RelayAtofConfig,
    RelayAtofFileSinkConfig,
    RelayAtofStreamSinkConfig,
    RelayComponentConfig,
    RelayConfigPolicy,
    RelayHttpStorageConfig,
    RelayObservabilityConfig,
    RelayS3StorageConfig,
)
from tests.telemetry.configs import agent, collector, native_form, opentelemetry, traced

URL = "http://127.0.0.1:9"  # Only ever read, never contacted.


def native(config):
    return {"telemetry": {"providers": {"native": {"config": config}}}}


def relay(**observability):
    return {"relay": {"observability": observability}}


def test_typed_settings_survive_the_trip_to_the_host(tmp_path):
    sinks = [RelayAtofFileSinkConfig(output_directory=tmp_path), RelayAtofStreamSinkConfig(url=URL)]
    storage = [RelayS3StorageConfig(bucket="runs"), RelayHttpStorageConfig(endpoint=URL)]
    config = traced(agent(), collector(URL), capture_content=False).enable_relay(
        observability=RelayObservabilityConfig(
            atof=RelayAtofConfig(enabled=True, sinks=sinks), atif=RelayAtifConfig(storage=storage)
        ),
        components=[RelayComponentConfig(kind="pii_redaction", enabled=False)],
        policy=RelayConfigPolicy(unknown_field="error"),
    )
    assert FabricConfig.from_mapping(json.loads(json.dumps(config.to_mapping()))) == config


def test_helpers_keep_what_they_are_not_given():
    config = traced(agent(), collector(URL)).enable_relay(project="one").enable_relay(output_dir="runs")
    config.telemetry.enable_native()
    assert (config.relay.project, config.relay.output_dir) == ("one", "runs")
    assert [found.endpoint for found in config.telemetry.native.collectors] == [URL]
    assert list(config.telemetry.remove_provider("native").providers) == ["relay"]


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"telemetry": {"providers": {"jaeger": {}}}}, "jaeger.*must be 'native' or 'relay'"),
        ({"telemetry": {"providers": {"relay": {"config": {}}}}}, "relay.config: is not read"),
        (native({"capture_contents": True}), "did you mean 'capture_content'"),
        (native({"components": [{"kind": "pricing"}]}), "kind: must be 'observability'"),
        (native(native_form({"atof": {"enabled": True}})), "atof: needs NeMo Relay"),
        (native(native_form(opentelemetry(collector(URL, type="full")))), "type: 'full' needs NeMo Relay"),
        (
            native(native_form(opentelemetry(collector(URL, mark_projection="tool")))),
            "mark_projection: needs",
        ),
        (native(native_form(opentelemetry(collector("localhost:4318")))), "endpoint: must be a URL"),
        (
            native(native_form(opentelemetry(collector(URL)), convention="gen_ai")),
            "convention: does not apply",
        ),
        (relay(**opentelemetry()), "endpoints: is empty"),
        (relay(opentelemetry={"endpoint": URL}), "belongs in an entry of endpoints"),
        (relay(version=3), "version: must be 4"),
        (relay(atif={"filename_template": "run.json"}), "each turn would erase the last"),
        (relay(atof={"sinks": [{"type": "file", "filename": "../x"}]}), "filename: must be a file's name"),
        ({"relay": {"components": [{"kind": "observability", "config": {"atiff": {}}}]}}, "mean 'atif'"),
        ({"relay": {"observability": {}, "components": [{"kind": "observability"}]}}, "configured twice"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(sections, message):
    with pytest.raises(FabricConfigError, match=message):
        agent(**sections)


async def doctor_on_telemetry(config, base_dir):
    report = await Fabric().doctor(config, base_dir=base_dir)
    return [(check.status, check.message) for check in report.checks if check.name.startswith("telemetry")]


async def test_doctor_names_the_collector_without_its_password_and_sends_nothing(receiver, tmp_path):
    config = traced(agent(), collector(receiver.url.replace("//", "//me:hunter2@")))
    assert await doctor_on_telemetry(config, tmp_path) == [("pass", f"Traces go to {receiver.url}.")]
    assert receiver.requests == 0


async def test_doctor_lists_every_fault(tmp_path):
    (tmp_path / "taken").touch()
    config = traced(agent(), collector(URL, header_env={"x-key": "UNSET_KEY"})).enable_relay(
        output_dir="taken"
    )
    (first, unset), (second, unwritable) = await doctor_on_telemetry(config, tmp_path)
    assert (first, second) == ("fail", "warn")
    assert "UNSET_KEY" in unset
    assert "taken" in unwritable


async def test_doctor_warns_of_a_relay_section_that_is_not_used(tmp_path):
    [(status, message)] = await doctor_on_telemetry(agent(relay={"project": "one"}), tmp_path)
    assert (status, "Relay is off" in message) == ("warn", True)


@pytest.mark.parametrize(
    ("variable", "value", "status", "message"),
    [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json", "fail", "'http/json' is not supported"),
        ("OTEL_TRACES_EXPORTER", "zipkin", "fail", "by OTLP only"),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "http://[", "fail", "is not a URL"),
        ("OTEL_SDK_DISABLED", "true", "warn", "OTEL_SDK_DISABLED turns traces off"),
    ],
)
async def test_doctor_reads_the_standard_variables(variable, value, status, message, monkeypatch, tmp_path):
    monkeypatch.setenv(variable, value)
    [found] = await doctor_on_telemetry(agent(telemetry={"providers": {"native": {}}}), tmp_path)
    assert (found[0], message in found[1]) == (status, True)
