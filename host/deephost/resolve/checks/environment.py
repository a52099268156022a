"""Check that the workspace and the sandbox provider can be used."""

import json
import os
from collections.abc import Iterator
from importlib import import_module

from deephost.resolve.checks.packages import check_package
from deephost.types.errors import install_extra
from deephost.types.reports import DoctorCheck, RunPlan
from deephost_config.root import FabricConfig
from deephost_config.sandboxes import SANDBOX_PROVIDERS

_NAME = "environment.provider"


def check_environment(plan: RunPlan) -> Iterator[DoctorCheck]:
    yield _check_workspace(plan)
    provider = plan.config.sandbox_provider
    if not provider.confined:
        sandboxes = [name for name, other in SANDBOX_PROVIDERS.items() if other.has_shell and other.confined]
        yield DoctorCheck.warned(
            _NAME,
            "The shell is unconfined: the agent's commands can do whatever you can.",
            f"Set environment.provider to {' or '.join(map(json.dumps, sandboxes))} to confine them.",
        )
    if provider.package and provider.key_variable:
        yield from _check_service(plan, provider.package, provider.key_variable)
    if provider.checks:
        yield from import_module(provider.checks).check_sandbox(plan)
    if provider.has_shell:
        yield from _check_variables(plan)


def withheld_variables(config: FabricConfig) -> set[str]:
    """Return the names of the API key variables, which no command may see."""
    names = [config.sandbox_provider.key_variable, *(model.key_variable for model in config.models.values())]
    return {name for name in names if name}


def setup_seconds(config: FabricConfig) -> float:
    """Return the extra time that a start is allowed for `environment.settings.setup`."""
    settings_model = config.sandbox_provider.settings
    given = config.environment.settings
    return (
        settings_model.from_mapping(given).command_timeout_seconds
        if settings_model and given.get("setup")
        else 0
    )


def _check_workspace(plan: RunPlan) -> DoctorCheck:
    name = "environment.workspace"
    workspace = plan.workspace
    if workspace is None:
        return DoctorCheck.passed(name, "None is named, so each runtime gets an empty one.")
    if workspace.is_relative_to(plan.artifacts):
        fault = f"lies in the artifacts folder {plan.artifacts}, which the agent must not reach"
        fix = "Move the workspace, or set runtime.artifacts to another folder."
    elif not os.path.exists(workspace):
        fault = "does not exist"
        fix = f"Create it, or correct the path, which starts at {plan.base_dir}."
    elif not os.path.isdir(workspace):
        fault = "is not a folder"
        fix = "Name the folder that the agent should work in."
    elif not os.access(workspace, os.R_OK | os.X_OK):
        fault = "cannot be read"
        fix = "Change its permissions."
    else:
        return DoctorCheck.passed(name, str(workspace))
    return DoctorCheck.failed(name, "config_invalid", f"The workspace {workspace} {fault}.", fix)


def _check_service(plan: RunPlan, package: str, key: str) -> list[DoctorCheck]:
    """Check that a remote sandbox's SDK is installed. Without the key, the SDK looks for its own login."""
    found = list(check_package(_NAME, package, install_extra(package)))
    if not plan.environ.get(key, "").strip():
        message = f"{key} is not set, so the SDK will use the key of a `{package} login`, if there is one."
        found.append(DoctorCheck.passed(_NAME, message))
    return found or [DoctorCheck.passed(_NAME, f"The {package} SDK is installed and {key} is set.")]


def _check_variables(plan: RunPlan) -> Iterator[DoctorCheck]:
    config = plan.config
    name = "environment.env_names"
    withheld = withheld_variables(config)
    for variable in config.environment.env_names:
        if variable in withheld:
            message = f"{variable} holds a model's or the sandbox's key, which commands never get."
            fix = "Remove it, and give commands a key of their own under another name."
            yield DoctorCheck.failed(name, "config_invalid", message, fix)
        elif variable not in plan.environ:
            yield DoctorCheck.warned(
                name, f"{variable} is not set, so commands will not get it.", "Set or remove it."
            )
