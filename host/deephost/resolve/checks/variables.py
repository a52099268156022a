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
    for name, template, visible in env_entries(config, plan.given_variables):
        key = f"environment.env.{name}"
        yield from _check_value(key, template, visible)
        for variable in withheld.intersection(all_variables_in(template)):
            message = f"{variable} holds a model's or the sandbox's key, which commands never get."
            yield DoctorCheck.failed(key, "config_invalid", message, "Give commands a key of their own.")
    for key, template in _other_values(config):
        yield from _check_value(key, template, plan.environ)


def _check_value(key: str, template: str, environ: Mapping[str, str]) -> Iterator[DoctorCheck]:
    fault = variable_fault(template, environ)
    if fault:
        yield DoctorCheck.failed(key, "config_invalid", f"It cannot be expanded: {fault}.", _FIX)
    elif key.endswith(".base_url"):
        try:
            check_http_url(expand_variables(template, environ))
        except ValueError:
            message = "Expanded, it is no URL that starts with http:// or https://."
            yield DoctorCheck.failed(key, "config_invalid", message, "Correct the variable.")


def _other_values(config: FabricConfig) -> Iterator[tuple[str, str]]:
    """Yield the key and text of each value outside `environment.env` that the host expands."""
    for role, model in config.models_in_use().items():
        if model.traits.real:
            yield from _strings_in(f"models.{role}", {"base_url": model.base_url, "settings": model.settings})
    for subagent in config.harness.read_settings().subagents:
        yield from _strings_in(
            f"subagents.{subagent.name}", {"url": subagent.url, "headers": subagent.headers}
        )
    telemetry = [("telemetry", collector) for collector in _collectors(config)]
    if config.relay and "relay" in config.telemetry.providers:
        telemetry.append(("relay", config.relay.recording.to_mapping()))
    for section, settings in telemetry:
        yield from ((key, text) for key, text in _strings_in(section, settings) if ".headers." in key)


def _collectors(config: FabricConfig) -> list[dict[str, Any]]:
    native = config.telemetry.native
    return [collector.to_mapping() for collector in native.collectors] if native else []


def _strings_in(key: str, value: Any) -> Iterator[tuple[str, str]]:
    """Yield each string in `value` with its dotted key, except in disabled sections."""
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _strings_in(f"{key}[{index}]", item)
    elif isinstance(value, dict) and value.get("enabled", True):
        for name, item in value.items():
            yield from _strings_in(f"{key}.{name}", item)
