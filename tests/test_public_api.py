"""What is released stays: names, arguments, fields, config keys and flags may be added, never removed.

Record an addition with `python -m tests.test_public_api > tests/fixtures/public_api.txt`.
"""

import inspect
from pathlib import Path
from typing import get_args

from pydantic import BaseModel

import deephost
from deephost.batch.results.summary import BatchSummary
from deephost.frontends.cli.registry import COMMANDS, load_command
from deephost.types.content import Attachment
from deephost.types.events import StreamEvent
from deephost.types.results import Approval, Call, CommandResult, Todo
from deephost.types.stored import RuntimeInfo
from deephost_config.schema import config_schema

# Programs read the fields of these, which calls return. The classes themselves are not exported.
RETURNED = [
    *get_args(get_args(StreamEvent)[0]),
    Approval,
    Attachment,
    BatchSummary,
    Call,
    CommandResult,
    RuntimeInfo,
    Todo,
]


def public_api():
    for model in RETURNED:
        yield from (f"{model.__name__}.{field}" for field in model.model_fields)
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
    schema = config_schema()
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
