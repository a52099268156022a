"""Find the secrets of a runtime."""

import re
from collections.abc import Iterator
from typing import Any

from deephost.resolve.credentials import credentials_in, looks_secret
from deephost.resolve.environment import withheld_variables
from deephost.resolve.mcp import server_environments
from deephost.resolve.redactor import REDACTED, Redactor, Secret
from deephost.types.reports import DoctorCheck, RunPlan
from deephost_config.variables import all_variables_in, expand_variables

# Shorter values are stand-ins such as "none" or "x"; hiding them would garble ordinary text.
MIN_SECRET_LENGTH = 8
MIN_DECLARED_LENGTH = 4
_WORDS = re.compile(r"(?=.{,15}$)[A-Za-z][a-z]*([_-][a-z]+)?|[A-Z]{,15}")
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


def redactor_for(plan: RunPlan) -> Redactor:
    """The redactor for a runtime of this plan."""
    return Redactor(find_secrets(plan))


def find_secrets(plan: RunPlan) -> dict[str, Secret]:
    """Each text to hide: the keys, the variables declared secret, and what else the config hands on that looks so."""
    found: dict[str, Secret] = {}
    declared, exempt = plan.config.environment.secrets, plan.config.environment.not_secrets
    for source, value, is_secret in _handed_on(plan):
        if source in exempt:
            continue
        if source in declared and len(value) >= MIN_DECLARED_LENGTH:
            found[value] = Secret(source, can_be_overruled=False)
        # A header's value, and the same without a scheme such as `Bearer`.
        whole = [("", text, "") for text in (value, value.rpartition(" ")[2])] if is_secret else []
        for before, text, after in (*whole, *credentials_in(value)):
            is_plain = len(text) < MIN_SECRET_LENGTH or bool(_WORDS.fullmatch(text))
            if len(text) >= MIN_SECRET_LENGTH:
                found.setdefault(text, Secret(source, in_conversation=not is_plain))
            if is_plain and before:
                found.setdefault(before + text + after, Secret(source, before + REDACTED + after))
    for name in withheld_variables(plan.config):
        if len(key := plan.environ.get(name, "").strip()) >= MIN_SECRET_LENGTH:
            found[key] = Secret(name, REDACTED, name in declared or not _WORDS.fullmatch(key), False)
    return found


def check_secrets(plan: RunPlan) -> Iterator[DoctorCheck]:
    environment = plan.config.environment
    for name in withheld_variables(plan.config).intersection(environment.not_secrets):
        message = f"{name} holds a model's or the sandbox's key, which is always hidden."
        yield DoctorCheck.failed("environment.not_secrets", "config_invalid", message, "Remove it.")
    for name in environment.secrets:
        if not any(
            source == name and len(value) >= MIN_DECLARED_LENGTH for source, value, _ in _handed_on(plan)
        ):
            message = f"{name} is not set, or is under {MIN_DECLARED_LENGTH} characters, so nothing is hidden for it."
            yield DoctorCheck.warned("environment.secrets", message, "Set or remove it.")


def _handed_on(plan: RunPlan) -> Iterator[tuple[str, str, bool]]:
    """Where each value comes from, the value, and whether its name says that it is a secret."""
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
    is_named = len(path) > 1 and path[-2] in _NAMED_VALUES
    if isinstance(value, dict):
        for key, item in value.items():
            if path[-1:] == ("header_env",):
                yield str(item), plan.environ.get(str(item), ""), True
            elif key not in _PROSE or (path and path[-1] in _NAMED_VALUES):
                yield from _walk(item, (*path, key), plan)
    elif isinstance(value, list):
        for before, item in zip(["", *value], value, strict=False):
            yield from _walk(
                item, path, plan, before if isinstance(before, str) and before[:1] == "-" else ""
            )
    elif isinstance(value, str):
        used = all_variables_in(value)
        for name in used:
            yield name, plan.environ.get(name, "").strip(), looks_secret(name)
        # `not_secrets` holds for a variable wherever it is used.
        kept = plan.config.environment.not_secrets
        environ = {name: "" if name in kept else plan.environ[name] for name in used if name in plan.environ}
        source, expanded = path[-1] if is_named else ".".join(path), expand_variables(value, environ)
        yield source, expanded.strip(), looks_secret(flag or path[-1])
