"""Check that telemetry has its packages, its credentials and somewhere to write."""

import os
from collections.abc import Iterator, Mapping

from deephost.resolve.checks.packages import check_package
from deephost.resolve.redaction.credentials import without_credentials
from deephost.types.errors import install_extra
from deephost.types.reports import DoctorCheck, RunPlan, resolve
from deephost_config.relay import RelayConfig
from deephost_config.root import FabricConfig
from deephost_config.telemetry import NativeTelemetryConfig

_NATIVE = "telemetry.native"
_RELAY = "telemetry.relay"
_EXPORTERS = {
    "http/protobuf": "opentelemetry.exporter.otlp.proto.http.trace_exporter",
    "grpc": "opentelemetry.exporter.otlp.proto.grpc.trace_exporter",
}


def telemetry_modules(config: FabricConfig) -> list[str]:
    """Return the modules that a template process may preload. gRPC is left out: it is unsafe to fork."""
    modules = []
    if config.telemetry.native:
        modules += ["deephost_adapter.telemetry.native", _EXPORTERS["http/protobuf"]]
    if "relay" in config.telemetry.providers:
        modules.append("deephost_adapter.telemetry.relay")
        # In its first call to any other model, Relay imports these to see whether the model is theirs.
        if any(model.traits.module != "langchain_openai" for model in config.models_in_use().values()):
            modules += ["langchain_openai", "langchain_anthropic"]
    return modules


def check_telemetry(plan: RunPlan) -> Iterator[DoctorCheck]:
    config = plan.config
    native = config.telemetry.native
    if native:
        yield from _check_native(native, plan.environ)
    if "relay" in config.telemetry.providers:
        yield from _check_relay(config.relay or RelayConfig(), plan)
    elif config.relay:
        yield DoctorCheck.warned(
            _RELAY,
            "The relay section is not used, as Relay is off.",
            'Add "relay": {} to telemetry.providers.',
        )


def otlp_variable(name: str, environ: Mapping[str, str] = os.environ) -> str | None:
    """Read a standard exporter setting, such as `ENDPOINT`. The variable for traces takes precedence."""
    return (
        environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or environ.get(f"OTEL_EXPORTER_OTLP_{name}") or None
    )


def why_traces_are_off(native: NativeTelemetryConfig, environ: Mapping[str, str] = os.environ) -> str | None:
    """Return the standard variable that turns native telemetry off, if one does."""
    if environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return "OTEL_SDK_DISABLED"
    if not native.collectors and environ.get("OTEL_TRACES_EXPORTER", "").strip() == "none":
        return "OTEL_TRACES_EXPORTER"
    return None


def _check_native(native: NativeTelemetryConfig, environ: Mapping[str, str]) -> Iterator[DoctorCheck]:
    variable = why_traces_are_off(native, environ)
    if variable:
        yield DoctorCheck.warned(_NATIVE, f"{variable} turns traces off.", "Unset it to send them.")
    elif not native.collectors:
        yield _check_variables(environ)
    else:
        unset = list(_check_credentials(_NATIVE, native.model_dump(include={"components"}), environ))
        yield from unset or [_sends_to([collector.endpoint for collector in native.collectors])]


def _check_variables(environ: Mapping[str, str]) -> DoctorCheck:
    protocol = otlp_variable("PROTOCOL", environ) or "http/protobuf"
    endpoint = otlp_variable("ENDPOINT", environ)
    exporter = environ.get("OTEL_TRACES_EXPORTER") or "otlp"
    if exporter.strip() != "otlp":
        message = f"OTEL_TRACES_EXPORTER is {exporter!r}, but traces are sent by OTLP only."
        return DoctorCheck.failed(_NATIVE, "config_invalid", message, "Set it to otlp, or unset it.")
    if protocol not in _EXPORTERS:
        message = f"The OTLP protocol {protocol!r} is not supported."
        fix = f"Set OTEL_EXPORTER_OTLP_PROTOCOL to {' or '.join(_EXPORTERS)}."
        return DoctorCheck.failed(_NATIVE, "config_invalid", message, fix)
    if endpoint is None:
        return DoctorCheck.passed(
            _NATIVE, "Traces go to OTLP's default port on localhost, as OTEL_EXPORTER_OTLP_ENDPOINT is unset."
        )
    try:
        return _sends_to([endpoint])
    except ValueError:
        message = "OTEL_EXPORTER_OTLP_ENDPOINT, or its variant for traces, is not a URL."
        return DoctorCheck.failed(_NATIVE, "config_invalid", message, "Set it to the collector's address.")


def _sends_to(urls: list[str]) -> DoctorCheck:
    return DoctorCheck.passed(_NATIVE, f"Traces go to {', '.join(map(without_credentials, urls))}.")


def _check_relay(relay: RelayConfig, plan: RunPlan) -> Iterator[DoctorCheck]:
    recording = relay.recording.model_dump()
    faults = [
        *check_package(_RELAY, "nemo_relay", install_extra("relay")),
        *_check_credentials(_RELAY, recording, plan.environ),
    ]
    folders = [
        relay.output_dir,
        *(value for key, value in _enabled_items(recording) if key == "output_directory"),
    ]
    for folder in dict.fromkeys(resolve(plan.base_dir, str(folder)) for folder in folders if folder):
        nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))
        if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
            message = f"Relay cannot write its files in {folder}."
            faults.append(DoctorCheck.warned(_RELAY, message, "Choose a folder that you can write to."))
    yield from faults or [DoctorCheck.passed(_RELAY, "NeMo Relay is installed.")]


def _check_credentials(
    name: str, settings: Mapping[str, object], environ: Mapping[str, str]
) -> Iterator[DoctorCheck]:
    variables: list[str] = []
    for key, value in _enabled_items(settings):
        if key == "header_env" and isinstance(value, dict):
            variables += value.values()
        elif key.endswith("_var") and isinstance(value, str):
            variables.append(value)
    for variable in dict.fromkeys(variables):
        if not environ.get(variable, "").strip():
            message = f"The variable {variable}, which holds a credential for telemetry, is not set."
            yield DoctorCheck.failed(name, "credential_missing", message, f"Set {variable}.")


def _enabled_items(settings: object) -> Iterator[tuple[str, object]]:
    """Yield every key and value, at any depth, except in disabled sections and free-form ones."""
    if isinstance(settings, list):
        for item in settings:
            yield from _enabled_items(item)
    elif isinstance(settings, dict) and settings.get("enabled", True):
        for key, value in settings.items():
            yield key, value
            if key not in ("extra", "tool_definitions", "headers", "header_env", "resource_attributes"):
                yield from _enabled_items(value)
