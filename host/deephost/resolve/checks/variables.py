"""Check that each `${NAME}` in a config can be expanded. MCP entries and the store check their own."""

from collections.abc import Iterator, Mapping
from typing import Any

from deephost.resolve.checks.environment import withheld_variables
from deephost.types.environ import env_entries
from deephost.types.reports import DoctorCheck, RunPlan
from deephost_config.models import check_http_url
from deephost_config.root import FabricConfig
from deephost_config.variables import all_variables_in, expand_variables, variable_fault

_FIX = "Set the variable, or correct the value. For a plain $ in front of a name, write $$."


def check_variables(plan: RunPlan) -> Iterator[DoctorCheck]:
    config = plan.config
    withheld = withheld_variables(config) if config.sandbox_provider.has_shell else set()
    for name, written, visible in env_entries(config, plan.given_variables):
        key = f"environment.env.{name}"
        yield from _check_value(key, written, visible)
        for variable in withheld.intersection(all_variables_in(written)):
            message = f"{variable} holds a model's or the sandbox's key, which commands never get."
            yield DoctorCheck.failed(key, "config_invalid", message, "Give commands a key of their own.")
    for key, written in _other_values(config):
        yield from _check_value(key, written, plan.environ)


def _check_value(key: str, written: str, environ: Mapping[str, str]) -> Iterator[DoctorCheck]:
    fault = variable_fault(written, environ)
    if fault:
        yield DoctorCheck.failed(key, "config_invalid", f"It cannot be expanded: {fault}.", _FIX)
    elif key.endswith(".base_url"):
        try:
            check_http_url(expand_variables(written, environ))
        except ValueError:
            message = "Expanded, it is no URL that starts with http:// or https://."
            yield DoctorCheck.failed(key, "config_invalid", message, "Correct the variable.")


def _other_values(config: FabricConfig) -> Iterator[tuple[str, str]]:
    """The keys and texts, outside `environment.env`, that the host expands where it uses them."""
    for role, model in config.models_in_use().items():
        if model.traits.real:
            yield from _texts(f"models.{role}", {"base_url": model.base_url, "settings": model.settings})
    for subagent in config.harness.read_settings().subagents:
        yield from _texts(f"subagents.{subagent.name}", {"url": subagent.url, "headers": subagent.headers})
    telemetry = [("telemetry", collector) for collector in _collectors(config)]
    if config.relay and "relay" in config.telemetry.providers:
        telemetry.append(("relay", config.relay.recording.to_mapping()))
    for section, settings in telemetry:
        yield from ((key, text) for key, text in _texts(section, settings) if ".headers." in key)


def _collectors(config: FabricConfig) -> list[dict[str, Any]]:
    native = config.telemetry.native
    return [collector.to_mapping() for collector in native.collectors] if native else []


def _texts(key: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _texts(f"{key}[{index}]", item)
    elif isinstance(value, dict) and value.get("enabled", True):
        for name, item in value.items():
            yield from _texts(f"{key}.{name}", item)
