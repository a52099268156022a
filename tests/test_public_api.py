"""What is released stays: names, arguments, fields, config keys and flags may be added, never removed.

Record an addition with `python -m tests.test_public_api > tests/fixtures/public_api.txt`.
"""

import inspect
from pathlib import Path

from pydantic import BaseModel

import deephost
from deephost.frontends.cli.registry import COMMANDS, load_command


def public_api():
    for name in deephost.__all__:
        yield name
        value = getattr(deephost, name)
        if inspect.isclass(value) and issubclass(value, BaseModel) and not name.endswith("Config"):
            yield from (f"{name}.{field}" for field in value.model_fields)
        # `Fabric` gets its methods from three classes.
        parts = value.__mro__ if value is deephost.Fabric else getattr(value, "__mro__", ())[:1]
        for member, method in (item for part in parts for item in vars(part).items()):
            if not member.startswith(("_", "model_")) and inspect.isfunction(method):
                yield from (
                    f"{name}.{member}({argument})" for argument in inspect.signature(method).parameters
                )
    schema = deephost.config_schema()
    for name, section in {"FabricConfig": schema, **schema["$defs"]}.items():
        yield from (f"config {name}.{key}" for key in section.get("properties", ()))
    for name in COMMANDS:
        parameters = load_command(name).params
        yield from (f"deephost {name} {flag}" for parameter in parameters for flag in parameter.opts)


def test_the_public_api_is_the_recorded_one():
    recorded = set((Path(__file__).parent / "fixtures/public_api.txt").read_text().splitlines())
    assert recorded - set(public_api()) == set(), "Removing these would break programs."
    assert set(public_api()) - recorded == set(), "These are new. Record them if they are meant to be public."


if __name__ == "__main__":
    print(*sorted(set(public_api())), sep="\n")
