"""Collects a turn's `Recording`: the prompts, the discarded replies and the subagents' messages."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, SystemMessage
from langchain_core.utils.function_calling import convert_to_openai_tool

from deephost.resolve.redaction.redactor import Redactor
from deephost.types.recording import Discarded, Prompt, Recording, Thread, pack
from deephost_adapter.agent.history import message_to_mapping
from deephost_adapter.middleware.user_memory import without_user_memory
from deephost_adapter.models.replies.chat_completion import without_tokens
from deephost_config.limits import MAX_DEPTH, depth_of

_NO_SECRETS = Redactor()


@dataclass
class ThreadRecorder:
    """Collects the recording of the main agent, or of one subagent task."""

    agent: str
    position: int = 0
    """The number of messages that precede the reply being generated."""
    window: int | None = None
    messages: Sequence[BaseMessage] = ()
    prompts: dict[int, tuple[str, list[Any]]] = field(default_factory=dict)
    discarded: list[Discarded] = field(default_factory=list)

    def record_request(self, messages: Sequence[BaseMessage], tools: list[Any]) -> None:
        """Record a request's system prompt and tools, if they differ from the previous request's."""
        system = str(messages[0].text) if messages and isinstance(messages[0], SystemMessage) else ""
        system = without_user_memory(system)
        self.prompts.pop(self.position, None)  # Of several tries, the last is the one that was answered.
        if (system, tools) != next(reversed(self.prompts.values()), None):
            self.prompts[self.position] = system, tools

    def record_discarded(self, reply: AIMessage, reason: str, redactor: Redactor) -> None:
        """Record, with secrets redacted, a reply that was kept out of the history."""
        whole = {**message_to_mapping(reply), "content": str(reply.text)}
        whole["tool_calls"] = [
            {**call, "args": call["args"] if depth_of(call["args"]) <= MAX_DEPTH else ""}
            for call in (*reply.tool_calls, *reply.invalid_tool_calls)
        ]
        message = redactor(whole)
        if message != whole:
            message["response_metadata"] = without_tokens(message.get("response_metadata", {}))
        message["tool_calls"] = [
            {"id": call["id"], "name": call["name"], "args": _as_text(call["args"])}
            for call in message["tool_calls"]
        ]
        self.discarded.append(Discarded(position=self.position, reason=reason, message=message))


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def build_recording(notes: dict[str, ThreadRecorder], redactor: Redactor) -> Recording:
    """Combine the recorders of one turn. Each distinct prompt and tool list is stored once."""
    texts: dict[str, str] = {}

    def prompt(position: int, system: str, tools: list[Any], window: int | None) -> Prompt:
        as_json = json.dumps(tools, default=str)
        # Tools seldom hold a secret, and the template has packed the usual ones.
        holds_secret = bool(redactor.secrets_in(as_json))
        system_key, packed_system = pack(redactor.text(system))
        tools_key, packed_tools = _packed_tools(as_json, redactor if holds_secret else _NO_SECRETS)
        texts[system_key] = packed_system
        texts[tools_key] = packed_tools
        return Prompt(position=position, system=system_key, tools=tools_key, window=window)

    threads = {
        call_id: Thread(
            agent=thread.agent,
            prompts=[prompt(position, *given, thread.window) for position, given in thread.prompts.items()],
            discarded=thread.discarded,
            messages=list(map(message_to_mapping, thread.messages)),
        )
        for call_id, thread in notes.items()
    }
    return Recording(threads=threads, texts=texts)


@lru_cache(maxsize=16)
def _packed_tools(as_json: str, redactor: Redactor) -> tuple[str, str]:
    tools = [_in_openai_format(tool) for tool in json.loads(as_json)]
    return pack(_as_text(redactor(tools)))


def _in_openai_format(tool: Any) -> Any:
    try:
        return convert_to_openai_tool(tool)
    except ValueError:  # A provider-specific tool, such as a web search.
        return tool
