"""Recognizes Deep Agents' own tools. Their schemas never change, so work on them can be cached."""

from langchain_core.tools import StructuredTool


def built_in_key(tool: object) -> tuple[str, str, type] | None:
    """Return a cache key for a built-in tool, or None for any other, which may be recreated for each call."""
    if type(tool) is not StructuredTool:
        return None
    schema = tool.args_schema
    if isinstance(schema, type) and schema.__module__.startswith("deepagents."):
        return tool.name, tool.description, schema
    return None
