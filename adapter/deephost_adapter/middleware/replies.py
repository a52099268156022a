"""Checks and redacts a model's reply before it enters the history."""

import json
import re
from contextlib import suppress
from typing import Any

from langchain.agents.middleware import ModelResponse
from langchain.agents.structured_output import ToolStrategy
from langchain_core.messages import AIMessage

from deephost.resolve.redaction.redactor import REDACTED, Redactor
from deephost_adapter.agent.turn import Scope
from deephost_adapter.models.replies.call_ids import make_call_ids_unique
from deephost_adapter.models.replies.chat_completion import without_tokens
from deephost_adapter.models.replies.finish_reasons import finish_reason_of, raw_finish_reason
from deephost_adapter.models.replies.reasoning import CLOSING
from deephost_config.limits import MAX_DEPTH, depth_of

ANSWER_TOOL = "final_answer"


class UnusableReply(Exception):
    """A reply that must be discarded. The message is sent to the model."""


def response_strategy(schema: dict[str, Any] | None) -> ToolStrategy[Any] | None:
    """Ask for structured output through a tool call, which works with every model that can call tools."""
    if schema is None:
        return None
    title = re.sub(r"[^A-Za-z0-9_-]", "_", str(schema.get("title") or ANSWER_TOOL))[:64]
    described = {"description": "Give your final answer.", "type": "object", **schema, "title": title}
    return ToolStrategy(described, tool_message_content="The answer was recorded.")


def check_reply(
    response: ModelResponse[Any], schema: dict[str, Any] | None, scope: Scope
) -> ModelResponse[Any]:
    """Return the response with secrets redacted and unique ids. Raises `UnusableReply` if it cannot be used."""
    reply, *others = response.result
    if not isinstance(reply, AIMessage):
        return response
    redactor = scope.turn.redactor.conversation
    ending = finish_reason_of(reply)
    scope.set_finish_reason("error" if ending == "malformed" else ending)
    if ending == "malformed":
        cause = redactor.text(str(reply.response_metadata.get("finish_message") or raw_finish_reason(reply)))
        raise UnusableReply(f"the provider could not read its tool call ({cause:.400})")
    if ending == "length":
        scope.turn.warn("A reply was cut off at the model's output limit. Raise max_tokens.", scope.agent)
    elif ending == "other":
        scope.turn.warn(
            f"A reply ended with {raw_finish_reason(reply)!r}, and may not be whole.", scope.agent
        )
    _check_tool_calls(reply, redactor)
    # Some providers close the arguments of a call that they cut off, so valid JSON proves nothing.
    if ending == "length" and reply.tool_calls:
        name = reply.tool_calls[-1]["name"]
        raise UnusableReply(f"it reached the output limit in a call of {name}; make smaller calls")
    reply = _redacted(reply, redactor)
    reply.id = scope.message_id  # A provider's id may repeat, and the new message would replace the old.
    structured = response.structured_response
    if schema is not None and (structured is not None or others or not reply.tool_calls):
        structured = redactor(_check_answer(reply, structured, schema))
        scope.set_finish_reason("stop")
    make_call_ids_unique(reply, others, scope.turn.call_ids)
    return ModelResponse([reply, *others], structured)


def _redacted(reply: AIMessage, redactor: Redactor) -> AIMessage:
    fields = {name: redactor(getattr(reply, name)) for name in ("content", "tool_calls", "additional_kwargs")}
    metadata = reply.response_metadata
    if any(value != getattr(reply, name) for name, value in fields.items()):
        metadata = without_tokens(metadata)
    return reply.model_copy(update={**fields, "response_metadata": redactor(metadata)})


def _check_tool_calls(reply: AIMessage, redactor: Redactor) -> None:
    if reply.invalid_tool_calls:
        invalid = reply.invalid_tool_calls[0]
        raise UnusableReply(
            f"the arguments of {invalid['name']} are not a JSON object: {invalid['args']!r:.200}"
        )
    for call in reply.tool_calls:
        if depth_of(call["args"]) > MAX_DEPTH:
            raise UnusableReply(f"the arguments of {call['name']} are nested beyond {MAX_DEPTH} levels")
        # A secret cannot be stored, and the call must not run with the marker in its place.
        if str(redactor(call["args"])).count(REDACTED) > str(call["args"]).count(REDACTED):
            raise UnusableReply(
                f"the arguments of {call['name']} hold a secret; use its variable's name instead"
            )


def _check_answer(reply: AIMessage, answer: Any, schema: dict[str, Any]) -> Any:
    """Return the structured answer, parsed from the text if no tool call gave it, after validating it."""
    import jsonschema  # Slow to import, and few configs hold a schema.

    answer = _parse_answer(str(reply.text)) if answer is None else answer
    try:
        jsonschema.validate(answer, {"type": "object", **schema})
    except jsonschema.ValidationError as error:
        raise UnusableReply(
            f"the answer breaks its schema at {error.json_path}: {error.message:.300}"
        ) from None
    return answer


def _parse_answer(text: str) -> Any:
    # Where the prompt's template opens the reasoning, only the closing tag is in the reply.
    for candidate in (text, text.partition(CLOSING)[2]):
        with suppress(ValueError, RecursionError):
            return json.loads(candidate.strip().removeprefix("```json").strip("`"))
    raise UnusableReply("the final answer must be one call of the tool made for it")
