"""Check that each model in use has its package and its key."""

from collections.abc import Iterator

from deephost.resolve.checks.packages import check_package
from deephost.types.errors import install_extra
from deephost.types.reports import DoctorCheck, RunPlan
from deephost_config.errors import FabricConfigError
from deephost_config.models import ModelConfig
from deephost_config.script import load_script


def check_models(plan: RunPlan) -> Iterator[DoctorCheck]:
    for role, model in plan.config.models_in_use().items():
        name = f"models.{role}"
        if not model.traits.real:
            yield _check_script(name, model, plan)
        else:
            failures = [*_check_packages(name, model), *_check_key(name, model, plan)]
            key = f"its key in {model.key_variable}" if model.key_variable else "no key"
            yield from failures or [DoctorCheck.passed(name, f"{model.provider} {model.model}, with {key}.")]
        if plan.config.runtime.max_cost_usd and not model.price:
            yield DoctorCheck.warned(
                name,
                "runtime.max_cost_usd is set, but this model has no price. Unless the provider reports "
                "costs, a turn fails before its second model call.",
                f"Set {name}.price.",
            )


def _check_script(name: str, model: ModelConfig, plan: RunPlan) -> DoctorCheck:
    try:
        load_script(model, plan.base_dir)
    except FabricConfigError as error:
        fix = "Name a script file in `model`, or give its steps in `settings.script`."
        return DoctorCheck.failed(name, "config_invalid", f"The script cannot be used. {error}.", fix)
    return DoctorCheck.passed(name, f"No real model: the scripted provider replays {model.model}.")


def _check_packages(name: str, model: ModelConfig) -> Iterator[DoctorCheck]:
    traits = model.traits
    for module in traits.modules:
        package = module.replace("_", "-")
        install = install_extra(traits.extra) if traits.extra else f"Run: pip install {package}"
        if traits.python:
            install += f" (Python {traits.python} or later)"
        yield from check_package(name, module, install)


def _check_key(name: str, model: ModelConfig, plan: RunPlan) -> Iterator[DoctorCheck]:
    variable = model.key_variable
    if not variable:
        return
    key = plan.environ.get(variable, "").strip()
    if not key:
        fix = f'Export {variable}, or set "auth": "none" for a server that needs no key.'
        yield DoctorCheck.failed(name, "credential_missing", f"The variable {variable} is not set.", fix)
    elif model.auth != "password" and not (key.isascii() and key.isprintable()):
        message = f"The key in {variable} holds a line break or a character that is not ASCII."
        yield DoctorCheck.failed(name, "credential_missing", message, "Copy the key again.")
