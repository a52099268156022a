"""Converts NeMo Fabric's start request to a deephost config."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from deephost import FabricConfig
from deephost_config.merge import merge

# NeMo Fabric sends a deadline with each turn, which deephost's default of an hour must not cut short.
_MAX_TURN_SECONDS = 30 * 24 * 3600


def harness_settings(start: Mapping[str, Any]) -> Mapping[str, Any]:
    settings: Mapping[str, Any] = start["config"].get("harness", {}).get("settings", {})
    return settings


def build_config(start: Mapping[str, Any]) -> FabricConfig:
    """Build the config for a start request.

    Models, instructions, skills, MCP servers, tools and `max_turns` have the same keys on both sides.
    """
    context = start["runtime_context"]
    settings = harness_settings(start)
    root = context["artifacts"].get("root")
    defaults = {
        "metadata": {"name": start["agent_name"]},
        "environment": {"workspace": context["environment"].get("workspace")},
        "runtime": {"artifacts": f"{root}/deephost" if root else root, "timeout_seconds": _MAX_TURN_SECONDS},
        **_telemetry(start),
    }
    given = {**start["config"], "harness": {"settings": {"deepagents": settings.get("deepagents", {})}}}
    config = FabricConfig.from_mapping(merge(merge(defaults, given), settings.get("deephost", {})))
    # This process was started with those variables. Commands get them too, but never a model's key.
    keys = {config.sandbox_provider.key_variable, *(model.key_variable for model in config.models.values())}
    config.environment.env_names += sorted(context["environment"].get("env", {}).keys() - keys)
    return config


def _telemetry(start: Mapping[str, Any]) -> dict[str, Any]:
    """Convert NeMo Fabric's telemetry plan to the config's `telemetry` and `relay` sections."""
    plan = start.get("telemetry_plan") or {}
    providers: dict[str, Any] = {name: {} for name in plan.get("providers", ())}
    if "native" in providers:
        providers["native"]["config"] = plan.get("native_config")
    if "relay" not in providers:
        return {"telemetry": {"providers": providers}}
    relay = json.loads(Path(start["runtime_context"]["telemetry"]["config_path"]).read_bytes())["relay"]
    components = relay["config"].get("components", [])
    observing = [part for part in components if part["kind"] == "observability"]
    return {
        "telemetry": {"providers": providers},
        "relay": {
            "project": relay.get("project"),
            "output_dir": relay.get("output_dir"),
            "policy": relay["config"].get("policy"),
            "observability": next((part["config"] for part in observing if part.get("enabled", True)), None),
            "components": [part for part in components if part not in observing],
        },
    }
