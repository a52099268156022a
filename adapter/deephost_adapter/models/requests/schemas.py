"""Simplifies tool schemas for endpoints that support neither unions nor non-string enums."""

import json
from typing import Any

from langchain_core.tools import BaseTool

_CHOICES = ("allOf", "anyOf", "oneOf")


def with_plain_schema(tool: BaseTool | dict[str, Any]) -> BaseTool | dict[str, Any]:
    """Return the tool with a simplified schema. The tool itself still validates its arguments."""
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
    kinds = plain.get("type")
    if isinstance(kinds, list):
        plain["type"] = next((kind for kind in kinds if kind != "null"), "string")
    if not all(isinstance(value, str) for value in plain.get("enum", ())):
        choices = json.dumps(plain.pop("enum"))
        plain["description"] = f"{plain.get('description', '')} One of {choices}.".strip()
    if "properties" in schema:
        plain["properties"] = {name: _plain(value) for name, value in schema["properties"].items()}
    if "items" in schema:
        plain["items"] = _plain(schema["items"])
    return plain
