"""The config's JSON Schema, for editors and for the reference page."""

import ast
import inspect
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from deephost_config.base import FabricBaseModel
from deephost_config.mcp import EDITOR_KEYS
from deephost_config.root import FabricConfig


def _subclasses(parent: type[FabricBaseModel]) -> Iterator[type[FabricBaseModel]]:
    for child in parent.__subclasses__():
        if child.__module__.startswith("deephost_config."):
            yield child
            yield from _subclasses(child)


def _descriptions(section: type) -> dict[str, str]:
    """Return the docstring under each field. pydantic can read these too, but would do so at every import."""
    found = {}
    bases = section.__mro__[: section.__mro__.index(FabricBaseModel)]
    for base in reversed(bases):
        definition = ast.parse(inspect.getsource(base)).body[0]
        assert isinstance(definition, ast.ClassDef)
        for field, below in pairwise(definition.body):
            if isinstance(field, ast.AnnAssign) and isinstance(below, ast.Expr):
                found[ast.unparse(field.target)] = inspect.cleandoc(ast.literal_eval(below.value))
    return found


def config_schema() -> dict[str, Any]:
    """The JSON Schema of a config file."""
    schema = FabricConfig.model_json_schema()
    sections = {"FabricConfig": schema, **schema["$defs"]}
    for section in _subclasses(FabricBaseModel):
        properties = sections.get(section.__name__, {}).get("properties", {})
        if not properties:
            continue
        for key, description in _descriptions(section).items():
            properties.get(key, {}).setdefault("description", description)
    schema["properties"]["$schema"] = {
        "type": "string",
        "description": "Tells an editor where this schema is.",
    }
    server = schema["$defs"]["McpServerConfig"]["properties"]
    for theirs, ours in EDITOR_KEYS.items():
        server[theirs] = {**server[ours], "title": theirs.title(), "description": f"The same as `{ours}`."}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}
