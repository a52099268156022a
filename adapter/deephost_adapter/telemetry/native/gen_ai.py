"""OpenTelemetry's GenAI conventions."""

from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage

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
            return {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": step.name}
        case ToolCall():
            return {
                "gen_ai.operation.name": "execute_tool",
                "gen_ai.tool.name": step.name,
                "gen_ai.tool.type": "function",
                "gen_ai.tool.call.id": step.id,
                "gen_ai.tool.description": step.description,
            }
        case ModelCall():
            tokens = step.tokens
            return {
                "gen_ai.operation.name": "chat",
                "gen_ai.provider.name": step.provider,
                "gen_ai.request.model": step.model,
                **{f"gen_ai.request.{name}": value for name, value in step.settings.items()},
                "gen_ai.response.id": step.reported("id"),
                "gen_ai.response.model": step.reported("model_name", "model"),
                "gen_ai.response.finish_reasons": [step.finish_reason] if step.finish_reason else None,
                "gen_ai.usage.input_tokens": tokens.get("input"),
                "gen_ai.usage.output_tokens": tokens.get("output"),
                "gen_ai.usage.cache_read.input_tokens": tokens.get("cache_read"),
                "gen_ai.usage.cache_creation.input_tokens": tokens.get("cache_creation"),
                "gen_ai.usage.reasoning.output_tokens": tokens.get("reasoning"),
            }


def _content(step: Step) -> Attributes:
    match step:
        case AgentRun():
            return _message_attributes(
                [HumanMessage(step.input)], AIMessage(step.output) if step.output else None
            )
        case ToolCall():
            return {"gen_ai.tool.call.arguments": step.arguments, "gen_ai.tool.call.result": step.output}
        case ModelCall():
            return _message_attributes(list(step.messages), step.reply, step.finish_reason)


def _message_attributes(
    messages: list[BaseMessage], reply: AIMessage | None, reason: str | None = None
) -> Attributes:
    replies = [{**_message(reply), "finish_reason": reason or "stop"}] if reply else None
    return {"gen_ai.input.messages": list(map(_message, messages)), "gen_ai.output.messages": replies}


def _message(message: BaseMessage) -> dict[str, Any]:
    parts: list[dict[str, Any]] = []
    if isinstance(message, ToolMessage):
        parts.append({"type": "tool_call_response", "id": message.tool_call_id, "response": message.text})
    elif message.text:
        parts.append({"type": "text", "content": message.text})
    for call in message.tool_calls if isinstance(message, AIMessage) else ():
        parts.append({"type": "tool_call", "id": call["id"], "name": call["name"], "arguments": call["args"]})
    return {"role": role_of(message), "parts": parts}


GEN_AI = Convention("gen_ai.conversation.id", _describe, _content)
