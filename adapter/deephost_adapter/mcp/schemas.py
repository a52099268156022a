"""Rewrite a tool's input schema so that every provider accepts it. One bad schema fails every model call.

The server still checks the arguments against its own schema, so loosening the model's copy is safe.
"""

import re
from typing import Any
from urllib.parse import unquote

Json = dict[str, Any]  # Not the session's: every agent loads this module, and `mcp` is slow to load.

_MAX_NODES = 20_000
_TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
_CHOICES = ("allOf", "anyOf", "oneOf")
_ONE_SCHEMA = ("items", "additionalProperties", "not", "contains", "propertyNames", "if", "then", "else")
_NAMED_SCHEMAS = ("properties", "patternProperties", "dependentSchemas")
_DROPPED = ("$ref", "$defs", "definitions", "$schema", "$id", "additionalItems")
_KINDS: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("description", "title", "pattern", "format"), (str,)),
    **dict.fromkeys(("enum", "required", "examples", "prefixItems", *_CHOICES), (list,)),
    **dict.fromkeys(_NAMED_SCHEMAS, (dict,)),
    **dict.fromkeys(_ONE_SCHEMA, (dict, bool)),
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"), (int, float)),
    **dict.fromkeys(("minLength", "maxLength", "minItems", "maxItems"), (int,)),
}
_ILLEGAL_IN_NAME = re.compile(r"[^A-Za-z0-9_.-]")
_MAX_NAME_LENGTH = 64


def portable_schema(schema: Any) -> tuple[Json, dict[str, str]]:
    """Return the rewritten schema, and the server's own name for each argument that had to be renamed.

    Raises `ValueError` with the cause.
    """
    if not isinstance(schema, dict | None):
        raise ValueError("its inputSchema is not an object")
    try:
        top = _one_object(_Inliner(schema or {}).inline(schema or {}, ("#",)))
    except RecursionError:
        raise ValueError("its inputSchema is nested too deeply") from None
    shown: dict[str, str] = {}
    for name in top["properties"]:
        legal = _ILLEGAL_IN_NAME.sub("_", name)[:_MAX_NAME_LENGTH] or "_"
        if legal != name:
            taken = legal in top["properties"] or legal in shown.values()
            shown[name] = f"{legal[: _MAX_NAME_LENGTH - 6]}_{len(shown) + 2}" if taken else legal
    top["properties"] = {shown.get(name, name): value for name, value in top["properties"].items()}
    if "required" in top:
        top["required"] = [shown.get(name, name) for name in top["required"]]
    return top, {legal: name for name, legal in shown.items()}


def _one_object(schema: Json) -> Json:
    """Merge a top-level allOf, anyOf or oneOf into one object, as OpenAI and Anthropic reject those."""
    properties = dict(schema.get("properties", {}))
    required = list(schema.get("required", ()))
    for choice in _CHOICES:
        branches = [_one_object(branch) for branch in schema.get(choice, ())]
        for branch in branches:
            for name, value in branch["properties"].items():
                if properties.setdefault(name, value) != value:
                    properties[name] = {"allOf" if choice == "allOf" else "anyOf": [properties[name], value]}
            required += [
                name
                for name in branch.get("required", ())
                if choice == "allOf" or all(name in other.get("required", ()) for other in branches)
            ]
    properties |= {name: {} for name in required if name not in properties}
    rest = {key: value for key, value in schema.items() if key not in (*_CHOICES, "enum", "not", "required")}
    needed = {"required": list(dict.fromkeys(required))} if required else {}
    return {**rest, "type": "object", "properties": properties, **needed}


class _Inliner:
    """Replaces each reference by what it refers to, and drops the keywords whose values are not valid."""

    def __init__(self, root: Json) -> None:
        self._root = root
        self._nodes = 0

    def inline(self, schema: Any, inside: tuple[str, ...]) -> Json:
        self._nodes += 1
        if self._nodes > _MAX_NODES:
            raise ValueError(f"its inputSchema has over {_MAX_NODES:,} parts")
        if not isinstance(schema, dict):
            return {}
        result = {}
        reference = schema.get("$ref")
        if isinstance(reference, str) and reference not in inside:
            result = self.inline(self._follow(reference), (*inside, reference))
        for key, value in schema.items():
            if key == "items" and isinstance(value, list):  # A tuple, as older drafts write it.
                value = {"anyOf": value}
            if key not in _DROPPED and type(value) in _KINDS.get(key, (type(value),)):
                result |= self._keyword(key, value, inside)
        if "array" in result.get("type", ()):
            result.setdefault("items", {})
        return result

    def _keyword(self, key: str, value: Any, inside: tuple[str, ...]) -> Json:
        if key in _ONE_SCHEMA and isinstance(value, dict):
            return {key: self.inline(value, inside)}
        if key in _NAMED_SCHEMAS:
            return {key: {name: self.inline(item, inside) for name, item in value.items()}}
        if key in (*_CHOICES, "prefixItems"):
            return {key: [self.inline(item, inside) for item in value]} if value else {}
        if key == "required":
            return {key: list(dict.fromkeys(name for name in value if isinstance(name, str)))}
        if key == "type":
            names = value if isinstance(value, list) else [value]
            return {key: value} if names and all(name in _TYPES for name in names) else {}
        return {key: value}

    def _follow(self, reference: str) -> Any:
        target: Any = self._root
        try:
            if not reference.startswith("#/"):
                raise LookupError
            for step in unquote(reference).split("/")[1:]:
                step = step.replace("~1", "/").replace("~0", "~")
                target = target[int(step) if isinstance(target, list) else step]
        except (LookupError, TypeError, ValueError):
            raise ValueError(f"its inputSchema refers to {reference!r}, which is not in it") from None
        return target
