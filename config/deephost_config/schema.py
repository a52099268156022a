"""The config's JSON Schema, for editors and for the reference page."""

from typing import Any

from deephost_config.mcp import EDITOR_KEYS
from deephost_config.root import FabricConfig


def config_schema() -> dict[str, Any]:
    """The JSON Schema of a config file."""
    schema = FabricConfig.model_json_schema()
    schema["properties"]["$schema"] = {
        "type": "string",
        "description": "Tells an editor where this schema is.",
    }
    server = schema["$defs"]["McpServerConfig"]["properties"]
    for theirs, ours in EDITOR_KEYS.items():
        server[theirs] = {**server[ours], "title": theirs.title(), "description": f"The same as `{ours}`."}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}
