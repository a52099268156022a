"""Overrides how langchain-openai turns a Chat Completions reply into a message.

The library drops the fields that OpenAI lacks, and assumes that each chunk is as OpenAI would send it.
"""

from collections.abc import AsyncIterator
from typing import Any

from langchain_core.exceptions import IncompleteStreamError
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.messages.tool import tool_call_chunk
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from langchain_openai.chat_models.base import BaseChatOpenAI

from deephost_adapter.models.errors import EmptyReply
from deephost_adapter.models.replies.chat_completion import ChatReply

_RAW = "raw_chunk"
_EMPTY = AIMessageChunk(content="")


class ReplyParserMixin(BaseChatOpenAI):
    """Parses the replies of OpenAI-compatible servers. List it before `ChatOpenAI` or `AzureChatOpenAI`."""

    def __init__(self, **arguments: Any) -> None:
        # By default it gives up on a stream after two quiet minutes, whatever the role allows.
        arguments.setdefault("stream_chunk_timeout", None)
        super().__init__(**arguments)

    def _create_chat_result(self, response: Any, generation_info: dict[str, Any] | None = None) -> ChatResult:
        body = response.model_dump(warnings=False) if hasattr(response, "model_dump") else response
        if not isinstance(body, dict) or not (body.get("choices") or body.get("error")):
            raise ValueError(f"this is no chat completion: {body!r}")
        reply = ChatReply()
        reply.add(body)
        return self._build_result(reply, generation_info)

    def _build_result(self, reply: ChatReply, generation_info: dict[str, Any] | None = None) -> ChatResult:
        # Skip Azure's override, which turns a filtered reply into a plain ValueError.
        result = BaseChatOpenAI._create_chat_result(self, reply.completion(), generation_info)
        message = result.generations[0].message
        kept = {"reasoning_content": reply.text("reasoning"), "opaque": reply.opaque()}
        message.additional_kwargs.update((key, value) for key, value in kept.items() if value)
        message.response_metadata.update(reply.tokens)
        return result

    def _convert_chunk_to_generation_chunk(
        self, chunk: dict[str, Any], default_chunk_class: type, base_generation_info: dict[str, Any] | None
    ) -> ChatGenerationChunk:
        """Pass the raw chunk on to `_astream`, which parses it together with the earlier ones."""
        return ChatGenerationChunk(
            message=_EMPTY,
            generation_info={**(base_generation_info or {}), _RAW: chunk.get("chunk", chunk)},
        )

    async def _astream(self, *args: Any, **kwargs: Any) -> AsyncIterator[ChatGenerationChunk]:
        reply: ChatReply | None = None
        info: dict[str, Any] = {}
        chunk: ChatGenerationChunk | None = None
        async for chunk in super()._astream(*args, **kwargs):
            info |= chunk.generation_info or {}
            raw = info.pop(_RAW, None)
            if raw is not None:
                reply = reply or ChatReply()
                text, reasoning = reply.add(raw)
                if text or reasoning:
                    thought = {"reasoning_content": reasoning} if reasoning else {}
                    yield ChatGenerationChunk(message=AIMessageChunk(content=text, additional_kwargs=thought))
            elif reply is None:  # From the Responses API.
                yield chunk
        if chunk is None:  # The client ignores a body that is not events, such as an error with HTTP 200.
            raise EmptyReply(
                "its stream was empty; for a server that cannot stream, set settings.disable_streaming"
            )
        if reply:
            yield self._last_chunk(reply, info)

    def _last_chunk(self, reply: ChatReply, info: dict[str, Any]) -> ChatGenerationChunk:
        """Build the final chunk, with everything but the text and the reasoning, which have been streamed."""
        if not reply.ended:
            raise IncompleteStreamError("the stream ended before the reply did")
        result = self._build_result(reply, info)
        message = result.generations[0].message
        assert isinstance(message, AIMessage)
        message.additional_kwargs.pop("reasoning_content", None)
        last = AIMessageChunk(
            content="",
            additional_kwargs=message.additional_kwargs,
            response_metadata={**(result.llm_output or {}), **message.response_metadata},
            usage_metadata=message.usage_metadata,
            tool_call_chunks=[
                tool_call_chunk(name=call.name, args=call.arguments, id=call.id, index=index)
                for index, call in enumerate(reply.calls)
            ],
            chunk_position="last",
        )
        return ChatGenerationChunk(message=last, generation_info=result.generations[0].generation_info)
