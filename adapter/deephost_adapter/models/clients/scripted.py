"""The `scripted` provider, which replays a script in place of a real model."""

import asyncio
import json
import re
from collections.abc import AsyncIterator, Sequence
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, HumanMessage, ToolMessage
from langchain_core.messages.tool import tool_call_chunk
from langchain_core.messages.utils import count_tokens_approximately
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable
from langchain_core.utils.function_calling import convert_to_openai_tool

from deephost.types.results import new_id
from deephost_adapter.agent.failures import ModelFailure
from deephost_adapter.agent.turn import current_scope
from deephost_config.harness import MAIN_AGENT
from deephost_config.script import Script, ScriptedStep

_PLACEHOLDER = re.compile(r"\{(?P<escaped>\{(?:input|tool_result)\})\}|\{(?P<name>input|tool_result)\}")


class ScriptedModel(BaseChatModel):
    """Replays a script. The next step is found by counting replies, so it survives a restart."""

    script: Script
    model_name: str = "scripted"

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Sequence[Any], **kwargs: Any) -> Runnable[Any, AIMessage]:
        return self.bind(tools=list(map(convert_to_openai_tool, tools)))  # Only for the recording.

    def _generate(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> ChatResult:
        return ChatResult(generations=[ChatGeneration(message=_reply(self._step(messages), messages))])

    async def _agenerate(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> ChatResult:
        await asyncio.sleep(self._step(messages).delay_seconds)
        return self._generate(messages)

    async def _astream(
        self, messages: list[BaseMessage], *args: Any, **kwargs: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        step = self._step(messages)
        reply = _reply(step, messages)
        words = re.findall(r"\s*\S+\s*|\s+", str(reply.text))
        yield ChatGenerationChunk(
            message=AIMessageChunk(content="", additional_kwargs=reply.additional_kwargs)
        )
        for word in words or [""]:
            await asyncio.sleep(step.delay_seconds / max(len(words), 1))
            yield ChatGenerationChunk(message=AIMessageChunk(content=word))
        calls = [
            tool_call_chunk(name=call["name"], args=json.dumps(call["args"]), id=call["id"], index=index)
            for index, call in enumerate(reply.tool_calls)
        ]
        last = AIMessageChunk(
            content="",
            tool_call_chunks=calls,
            usage_metadata=reply.usage_metadata,
            response_metadata=reply.response_metadata,
        )
        yield ChatGenerationChunk(message=last)

    def _step(self, messages: list[BaseMessage]) -> ScriptedStep:
        scope = current_scope()
        if scope.side_call == "summary":
            return ScriptedStep(text="The scripted model does not summarize.")
        steps = self.script.steps if scope.agent == MAIN_AGENT else self.script.subagents.get(scope.agent, [])
        position = sum(isinstance(message, AIMessage) for message in messages)
        if position >= len(steps) and not (steps and self.script.repeat):
            raise ModelFailure(
                "model_rejected",
                f"The script has no more steps for agent {scope.agent!r}: all are used. "
                'Add steps, or set "repeat": true.',
            )
        return steps[position % len(steps)]


def _reply(step: ScriptedStep, messages: list[BaseMessage]) -> AIMessage:
    """Build a step's reply, with its placeholders filled in and its usage estimated."""
    latest = {
        name: next((str(message.text) for message in reversed(messages) if isinstance(message, kind)), "")
        for name, kind in (("input", HumanMessage), ("tool_result", ToolMessage))
    }

    def fill(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        return _PLACEHOLDER.sub(lambda match: match["escaped"] or latest[match["name"]], value)

    reply = AIMessage(
        fill(step.text),
        tool_calls=[
            {
                "name": call.name,
                "args": {key: fill(value) for key, value in call.args.items()},
                "id": new_id("call"),
            }
            for call in step.tool_calls
        ],
        additional_kwargs={"reasoning_content": step.reasoning} if step.reasoning else {},
        response_metadata={"model_name": "scripted"},
    )
    sent = count_tokens_approximately(messages)
    received = count_tokens_approximately([reply])
    reply.usage_metadata = {"input_tokens": sent, "output_tokens": received, "total_tokens": sent + received}
    return reply
