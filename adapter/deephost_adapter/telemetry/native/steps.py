"""The data that a span records, independent of any naming convention."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage

from deephost.resolve.redaction.redactor import Redactor


@dataclass
class AgentRun:
    name: str
    input: str
    output: str | None = None


@dataclass
class ModelCall:
    model: str
    provider: str
    messages: Sequence[BaseMessage]
    settings: dict[str, Any] = field(default_factory=dict)
    reply: AIMessage | None = None

    @property
    def tokens(self) -> dict[str, int | None]:
        """The counts that the provider reported. `input` includes both kinds of cached token."""
        usage = self.reply.usage_metadata if self.reply else None
        if not usage:
            return {}
        cached = usage.get("input_token_details", {})
        return {
            "input": usage["input_tokens"],
            "output": usage["output_tokens"],
            "total": usage["total_tokens"],
            "cache_read": cached.get("cache_read"),
            "cache_creation": cached.get("cache_creation"),
            "reasoning": usage.get("output_token_details", {}).get("reasoning"),
        }

    def reported(self, *keys: str) -> Any:
        """Return the first of `keys` in the reply's metadata, as providers name things differently."""
        metadata = self.reply.response_metadata if self.reply else {}
        return next((metadata[key] for key in keys if metadata.get(key)), None)

    @property
    def finish_reason(self) -> str | None:
        reason = self.reported("finish_reason", "stop_reason", "done_reason")
        return str(reason) if reason else None


@dataclass
class ToolCall:
    name: str
    id: str | None
    description: str | None
    arguments: Any
    output: str | None = None


Step = AgentRun | ModelCall | ToolCall
Attributes = dict[str, Any]


@dataclass(frozen=True)
class Convention:
    """A set of attribute names. None values are left out, and content that is not text becomes JSON."""

    conversation_key: str
    describe: Callable[[Step], Attributes]
    content: Callable[[Step], Attributes]
    """Prompts, replies and tool output, which are recorded only when asked for."""


def as_text(value: Any, redactor: Redactor) -> str:
    """Redact a value, and encode it as JSON unless it is text."""
    # Redacted before it is encoded, as an escape would disguise a secret.
    if isinstance(value, str):
        return redactor.text(value)
    return json.dumps(redactor(value), ensure_ascii=False, default=lambda other: redactor.text(str(other)))


def role_of(message: BaseMessage) -> str:
    roles = {"human": "user", "system": "system", "tool": "tool"}
    return "assistant" if isinstance(message, AIMessage) else roles.get(message.type, message.type)
