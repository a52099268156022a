"""Apply a task's own `config` to the batch's. Data sets are untrusted, so only listed keys may change."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from deephost_config.base import WHOLE, faults_of
from deephost_config.merge import merge
from deephost_config.root import FabricConfig


def _keys(*names: str) -> dict[str, None]:
    return dict.fromkeys(names)


_MODEL = {
    **_keys("model", "temperature", "top_p", "max_tokens", "context_window", "price"),
    **_keys("timeout_seconds", "max_retries"),
    # Others can name an endpoint, a proxy or headers.
    "settings": _keys("reasoning_effort", "seed", "script"),
}
_LIMITS = ("timeout_seconds", "max_turns", "max_total_tokens", "max_cost_usd", "budget_scope")


def overlay(config: FabricConfig, changes: Mapping[str, Any]) -> FabricConfig:
    """Return `config` with a task's `changes` applied.

    Objects are merged key by key, and other values replace. Raises `ValueError`.
    """
    allowed = {
        "models": dict.fromkeys(config.models, _MODEL),
        "instructions": _keys("system"),
        "runtime": _keys(*_LIMITS, "loop_detection"),
        "tools": _keys("enabled", "blocked"),
        "skills": _keys("paths"),
    }
    base = config.to_mapping()
    _reject_other_keys(changes, base, allowed, "config")
    system = changes.get("instructions", {}).get("system")
    if isinstance(system, Mapping) and "file" in system:
        raise ValueError("config.instructions.system: a task gives its text, and cannot name a file")
    if system is not None:
        base["instructions"] = {}
    for role, model in changes.get("models", {}).items():
        _reject_variables(role, model.get("settings", {}), base["models"][role]["settings"])
        old = base["models"][role]
        if model.get("model", old["model"]) != old["model"]:
            # These described the batch's model.
            old.update(price=None, context_window=None)
            old["settings"].pop("script", None)
    try:
        merged = FabricConfig.model_validate(merge(base, changes), context=WHOLE)
    except ValidationError as error:
        raise ValueError("; ".join(f"config.{fault}" for fault in faults_of(error))) from None
    _narrow_tools(merged, config)
    return merged


def _reject_variables(role: str, settings: Mapping[str, Any], batch_settings: Mapping[str, Any]) -> None:
    """Reject `$` in a model's settings, through which a task could read the caller's variables."""
    for key, value in settings.items():
        if key != "script" and value != batch_settings.get(key) and "$" in str(value):
            raise ValueError(f"config.models.{role}.settings.{key}: a task cannot use variables")


def _reject_other_keys(changes: Any, base: Mapping[str, Any], allowed: Mapping[str, Any], where: str) -> None:
    """Reject a change to any key that is not in `allowed`."""
    if not isinstance(changes, Mapping):
        raise ValueError(f"{where}: must be a mapping (a JSON object)")
    for key, value in changes.items():
        if allowed.get(key):
            _reject_other_keys(value, base.get(key, {}), allowed[key], f"{where}.{key}")
        elif key not in allowed and (key not in base or value != base[key]):
            raise ValueError(f"{where}.{key}: a task cannot set this; it can set {', '.join(allowed)}")


def _narrow_tools(merged: FabricConfig, batch: FabricConfig) -> None:
    """Make sure that a task gets no tool that the batch's config denies."""
    merged.block_tools(*batch.tools.blocked)
    if merged.tools.enabled is None:
        merged.tools.enabled = batch.tools.enabled
    for name in merged.tools.enabled or ():
        if not batch.tools.allows(name) and name not in (batch.tools.enabled or ()):
            raise ValueError(
                f"config.tools.enabled: the batch's config bars {name!r}, so no task can have it"
            )
