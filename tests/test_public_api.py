"""What is released stays: names, arguments, fields, config keys and flags may be added, never removed.

Record an addition with `python -m tests.test_public_api > tests/fixtures/public_api.txt`.
"""

import dataclasses
import inspect
from pathlib import Path

from pydantic import BaseModel

import deephost
from deephost.frontends.cli.registry import COMMANDS, load_command

# Helpers of the config's classes that only deephost calls. The manual does not show them.
INTERNAL = {"allows", "entry_faults", "expanded", "faults", "models_in_use", "offers", "read_settings"}
# Properties and class methods are internal too, but for these.
ATTRIBUTES = {
    "Batch": "summary",
    "ErrorInfo": "of",
    "FabricBaseModel": "extra_fields from_mapping",
    "Runtime": "approvals handle invocations messages recording runtime_id status tools warnings",
}


def public_api():
    for name in deephost.__all__:
        yield name
        value = getattr(deephost, name)
        if inspect.isclass(value) and issubclass(value, BaseModel) and not name.endswith("Config"):
            yield from (f"{name}.{field}" for field in value.model_fields)
        if dataclasses.is_dataclass(value):
            yield from (f"{name}.{field.name}" for field in dataclasses.fields(value))
        yield from (
            f"{name}.{member}" for member in ATTRIBUTES.get(name, "").split() if hasattr(value, member)
        )
        # `Fabric` gets its methods from three classes.
        parts = value.__mro__ if value is deephost.Fabric else getattr(value, "__mro__", ())[:1]
        for member, method in (item for part in parts for item in vars(part).items()):
            if (
                not member.startswith(("_", "model_"))
                and member not in INTERNAL
                and inspect.isfunction(method)
            ):
                yield from (
                    f"{name}.{member}({argument})" for argument in inspect.signature(method).parameters
                )
    schema = deephost.config_schema()
    for name, section in {"FabricConfig": schema, **schema["$defs"]}.items():
        yield from (f"config {name}.{key}" for key in section.get("properties", ()))
    for name in COMMANDS:
        yield f"deephost {name}"
        options = [option for parameter in load_command(name).params for option in parameter.opts]
        # A positional argument's name is only that of a Python parameter.
        yield from (f"deephost {name} {option}" for option in options if option.startswith("-"))


def test_the_public_api_is_the_recorded_one():
    recorded = set((Path(__file__).parent / "fixtures/public_api.txt").read_text().splitlines())
    assert recorded - set(public_api()) == set(), "Removing these would break programs."
    assert set(public_api()) - recorded == set(), "These are new. Record them if they are meant to be public."


if __name__ == "__main__":
    print(*sorted(set(public_api())), sep="\n")
