"""The OpenInference conventions, which Phoenix and Arize read."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from deephost_adapter.telemetry.native.steps import (
    AgentRun,
    Attributes,
    Convention,
    ModelCall,
    Step,
    ToolCall,
    role_of,
)


def _describe(step: Step) -> Attributes:
    match step:
        case AgentRun():
            return {"openinference.span.kind": "AGENT", "agent.name": step.name}
        case ToolCall():
            return {
                "openinference.span.kind": "TOOL",
                "tool.name": step.name,
                "tool.id": step.id,
                "tool.description": step.description,
            }
        case ModelCall():
            tokens = step.tokens
            return {
                "openinference.span.kind": "LLM",
                "llm.provider": step.provider,
                "llm.model_name": step.reported("model_name", "model") or step.model,
                "llm.invocation_parameters": json.dumps(step.settings),
                "llm.finish_reason": step.finish_reason,
                "llm.token_count.prompt": tokens.get("input"),
                "llm.token_count.completion": tokens.get("output"),
                "llm.token_count.total": tokens.get("total"),
                "llm.token_count.prompt_details.cache_read": tokens.get("cache_read"),
                "llm.token_count.prompt_details.cache_write": tokens.get("cache_creation"),
                "llm.token_count.completion_details.reasoning": tokens.get("reasoning"),
            }


def _content(step: Step) -> Attributes:
    match step:
        case AgentRun():
            return {"input.value": step.input, "output.value": step.output}
        case ToolCall():
            return {
                "input.value": step.arguments,
                "input.mime_type": "application/json",
                "output.value": step.output,
            }
        case ModelCall():
            return {
                **dict(_flatten("llm.input_messages", step.messages)),
                **dict(_flatten("llm.output_messages", [step.reply] if step.reply else [])),
                "input.value": step.messages[-1].text if step.messages else None,
                "output.value": step.reply.text if step.reply else None,
            }


def _flatten(prefix: str, messages: Iterable[BaseMessage]) -> Iterator[tuple[str, Any]]:
    """Yield the attributes of a list of messages, with one indexed key for each field."""
    for index, message in enumerate(messages):
        key = f"{prefix}.{index}.message"
        yield f"{key}.role", role_of(message)
        yield f"{key}.content", message.text or None
        if isinstance(message, ToolMessage):
            yield f"{key}.tool_call_id", message.tool_call_id
        for number, call in enumerate(message.tool_calls if isinstance(message, AIMessage) else ()):
            call_key = f"{key}.tool_calls.{number}.tool_call"
            yield f"{call_key}.id", call["id"]
            yield f"{call_key}.function.name", call["name"]
            yield f"{call_key}.function.arguments", call["args"]


OPENINFERENCE = Convention("session.id", _describe, _content)
