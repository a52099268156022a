"""What a caller sees of MCP servers: their state, their prompts and their questions."""

from typing import Any, Literal

from pydantic import Field

from deephost.types.record import Record


class Elicitation(Record):
    """An MCP server's question for the user."""

    server: str
    message: str
    requested_schema: dict[str, Any] = Field(default_factory=dict)
    """The JSON Schema of the answers: a flat object."""
    url: str | None = None
    """A page that the user is asked to open, in place of a form. An empty mapping agrees to that."""


class McpPromptArgument(Record):
    name: str
    description: str | None = None
    required: bool | None = None


class McpPrompt(Record):
    name: str
    description: str | None = None
    arguments: list[McpPromptArgument] = Field(default_factory=list)


class McpServerState(Record):
    name: str
    status: Literal["connected", "needs_sign_in", "failed"]
    error: str | None = None
    tools: list[str] = Field(default_factory=list)
    """By the names that the model sees."""
    prompts: list[McpPrompt] = Field(default_factory=list)
