"""A tool's schema for an endpoint that knows one type for each argument, and no choices between schemas."""

import json
from typing import Any

from langchain_core.tools import BaseTool

_CHOICES = ("allOf", "anyOf", "oneOf")


def with_plain_schema(tool: BaseTool | dict[str, Any]) -> BaseTool | dict[str, Any]:
    """The tool itself still checks its arguments."""
    if isinstance(tool, BaseTool) and isinstance(tool.args_schema, dict):
        return tool.model_copy(update={"args_schema": _plain(tool.args_schema)})
    return tool


def _plain(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return schema
    branches = (branch for key in _CHOICES for branch in schema.get(key, ()) if isinstance(branch, dict))
    first = next((branch for branch in branches if branch.get("type") != "null"), {})
    plain = {key: value for key, value in schema.items() if key not in _CHOICES}
    if first:
        return _plain(first | plain)
    if isinstance(kinds := plain.get("type"), list):
        plain["type"] = next((kind for kind in kinds if kind != "null"), "string")
    if not all(isinstance(value, str) for value in plain.get("enum", ())):
        plain["description"] = (
            f"{plain.get('description', '')} One of {json.dumps(plain.pop('enum'))}.".strip()
        )
    if "properties" in schema:
        plain["properties"] = {name: _plain(value) for name, value in schema["properties"].items()}
    if "items" in schema:
        plain["items"] = _plain(schema["items"])
    return plain
