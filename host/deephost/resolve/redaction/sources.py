"""Collect a runtime's secrets from its config and its environment variables."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from deephost.resolve.checks.environment import withheld_variables
from deephost.resolve.mcp.servers import server_environments
from deephost.resolve.redaction.credentials import looks_secret
from deephost.resolve.redaction.env_files import WorkspaceSecrets
from deephost.resolve.redaction.redactor import REDACTED, Redactor, Secret
from deephost.resolve.redaction.values import (
    MIN_DECLARED_LENGTH,
    MIN_SECRET_LENGTH,
    is_plain_word,
    secrets_among,
    secrets_of,
)
from deephost.types.reports import DoctorCheck, RunPlan
from deephost_config.variables import all_variables_in, expand_variables

# Keys of the config whose values are meant for the model or for people.
_PROSE = (
    "script",
    "response_format",
    "args_schema",
    "metadata",
    "instructions",
    "system_prompt",
    "description",
)
_NAMED_VALUES = ("env", "headers", "custom_headers")


def redactor_for(plan: RunPlan, workspace: Path | None = None) -> Redactor:
    """Build the redactor for a runtime of this plan.

    `workspace` is the runtime's own, if the plan names none.
    """
    environment = plan.config.environment
    folder = workspace or plan.workspace
    env_files = WorkspaceSecrets(folder, environment.secrets, environment.not_secrets) if folder else None
    return Redactor(find_secrets(plan), env_files).refresh()


def find_secrets(plan: RunPlan) -> dict[str, Secret]:
    """Return each text to hide: the API keys, the declared secrets, and other values that look like secrets."""
    found: dict[str, Secret] = {}
    declared = plan.config.environment.secrets
    exempt = plan.config.environment.not_secrets
    for source, value, has_secret_name in _config_values(plan):
        if source not in exempt:
            secrets = secrets_of(
                source, value, has_secret_name=has_secret_name, is_declared=source in declared
            )
            found = {**found, **secrets} if source in declared else {**secrets, **found}
    for name in withheld_variables(plan.config):
        key = plan.environ.get(name, "").strip()
        if len(key) >= MIN_SECRET_LENGTH:
            found[key] = Secret(name, REDACTED, name in declared or not is_plain_word(key), False)
    # The variables that are not passed on, among them those of `--env-file`.
    for variables in (plan.environ, os.environ):
        found = secrets_among(variables, exempt=exempt) | found
    return found


def check_secrets(plan: RunPlan) -> Iterator[DoctorCheck]:
    environment = plan.config.environment
    for name in withheld_variables(plan.config).intersection(environment.not_secrets):
        message = f"{name} holds a model's or the sandbox's key, which is always hidden."
        yield DoctorCheck.failed("environment.not_secrets", "config_invalid", message, "Remove it.")
    for name in environment.secrets:
        if not any(
            source == name and len(value) >= MIN_DECLARED_LENGTH for source, value, _ in _config_values(plan)
        ):
            message = f"{name} is not set, or is under {MIN_DECLARED_LENGTH} characters, so nothing is hidden for it."
            yield DoctorCheck.warned("environment.secrets", message, "Set or remove it.")


def _config_values(plan: RunPlan) -> Iterator[tuple[str, str, bool]]:
    """Yield each value that the config passes on, as (source, value, whether its name suggests a secret)."""
    environment = plan.config.environment
    for name in (*environment.env_names, *environment.secrets):
        yield name, plan.environ.get(name, "").strip(), looks_secret(name)
    if plan.config.runtime.store:
        yield "PGPASSWORD", plan.environ.get("PGPASSWORD", ""), True
    for values in (plan.config.to_mapping(), *({"env": env} for env in server_environments(plan))):
        yield from _walk(values, (), plan)


def _walk(
    value: Any, path: tuple[str, ...], plan: RunPlan, flag: str = ""
) -> Iterator[tuple[str, str, bool]]:
    """Yield what `_config_values` does, for one part of the config.

    `flag` is the argument before it in a list.
    """
    is_named = len(path) > 1 and path[-2] in _NAMED_VALUES
    if isinstance(value, dict):
        for key, item in value.items():
            if path[-1:] == ("header_env",):
                yield str(item), plan.environ.get(str(item), ""), True
            elif key not in _PROSE or (path and path[-1] in _NAMED_VALUES):
                yield from _walk(item, (*path, key), plan)
    elif isinstance(value, list):
        for before, item in zip(["", *value], value, strict=False):
            follows_flag = isinstance(before, str) and before.startswith("-")
            yield from _walk(item, path, plan, before if follows_flag else "")
    elif isinstance(value, str):
        used = all_variables_in(value)
        for name in used:
            yield name, plan.environ.get(name, "").strip(), looks_secret(name)
        # `not_secrets` holds for a variable wherever it is used.
        kept = plan.config.environment.not_secrets
        environ = {name: "" if name in kept else plan.environ[name] for name in used if name in plan.environ}
        source = path[-1] if is_named else ".".join(path)
        expanded = expand_variables(value, environ)
        yield source, expanded.strip(), looks_secret(flag or path[-1])
