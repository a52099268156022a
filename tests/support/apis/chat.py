"""OpenAI's Chat Completions, and the quirks of the services that copy it."""

import copy
import re
from itertools import pairwise

from tests.support.apis.sdk_types import check_type, require
from tests.support.apis.shared import (
    check_functions,
    check_image_url,
    check_name,
    check_pdf,
    new_id,
    parts_of,
    words_of,
)

_VLLM_PARAMETERS = ("return_token_ids", "return_tokens_as_token_ids", "chat_template_kwargs", "top_k")
_REASONING_FIELDS = ("reasoning_content", "reasoning_details")
_SKIP_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}


def messages_of(body):
    return body["messages"]


def tool_names(body):
    return {tool["function"]["name"] for tool in body.get("tools", ())}


def check(body, server):
    from openai.types.chat import completion_create_params as params

    for quirk in server.quirks & QUIRKS.keys():
        QUIRKS[quirk](body)
    standard = {key: value for key, value in body.items() if key not in _VLLM_PARAMETERS}
    standard["messages"] = [_without_own_fields(message, server) for message in body["messages"]]
    if "openrouter" in server.quirks:
        standard["messages"] = _without_cache_marks(standard["messages"])
    streams = body.get("stream")
    check_type(
        standard,
        params.CompletionCreateParamsStreaming if streams else params.CompletionCreateParamsNonStreaming,
    )
    require(
        streams or "stream_options" not in body, "'stream_options' is only allowed when 'stream' is enabled."
    )
    require(body.get("tools") != [], "Invalid 'tools': empty array.")
    check_functions([tool["function"] for tool in body.get("tools", ())])
    for index, message in enumerate(body["messages"]):
        _check_message(index, message)


def _without_cache_marks(messages):
    """It takes up to four, each on a text that is not empty."""
    messages = copy.deepcopy(messages)
    parts = [part for message in messages for part in parts_of(message.get("content"))]
    marked = [part for part in parts if part.pop("cache_control", None)]
    require(len(marked) <= 4, "A maximum of 4 blocks with cache_control may be provided.")
    require(all(part.get("text") for part in marked), "cache_control cannot be set for empty text blocks")
    return messages


def _without_own_fields(message, server):
    """It takes back the fields that it gave, with the values that it gave, and no other server's."""

    def own(key, value):
        blank = key == "reasoning_content" and "deepseek" in server.quirks and not value.strip()
        return (
            blank or (key, value) in server.given or ("gemini" in server.quirks and value == _SKIP_SIGNATURE)
        )

    message = {
        key: value for key, value in message.items() if not (key in _REASONING_FIELDS and own(key, value))
    }
    if "tool_calls" in message:
        message["tool_calls"] = [
            {key: value for key, value in made.items() if not (key == "extra_content" and own(key, value))}
            for made in message["tool_calls"]
        ]
    return message


def _check_message(index, message):
    parts = parts_of(message.get("content"))
    said = any(part["type"] != "text" or part["text"].strip() for part in parts)
    require(said or message.get("tool_calls"), f"the message at position {index} must not be empty")
    for made in message.get("tool_calls", ()):
        check_name(made["function"]["name"])
        require(len(made["id"]) <= 40, f"Invalid 'messages[{index}].tool_calls[0].id': string too long.")
    for part in parts:
        if part["type"] == "image_url":
            check_image_url(part["image_url"]["url"])
        elif part["type"] == "file":
            require("filename" in part["file"], "Missing required parameter: 'file.filename'.")
            check_pdf(part["file"]["file_data"])


def _deepseek(body):
    """In thinking mode. The reply's `reasoning` stands for that."""
    _text_only(body, "unknown variant `image_url`, expected `text`")
    require(body.get("tool_choice", "auto") == "auto", "deepseek-reasoner does not support this tool_choice")
    for message in body["messages"]:
        fault = "The `reasoning_content` in the thinking mode must be passed back to the API."
        require("reasoning_content" in message or not message.get("tool_calls"), fault)


def _mistral(body):
    fault = "extra_forbidden: Extra inputs are not permitted"
    require("max_completion_tokens" not in body, f"body.max_completion_tokens: {fault}", 422)
    for message in body["messages"]:
        require(message["role"] == "tool" or "name" not in message, f"{message['role']}.name: {fault}", 422)
        for made in message.get("tool_calls", ()):
            wrong = f"Tool call id was {made['id']} but must be a-z, A-Z, 0-9, with a length of 9."
            require(re.fullmatch("[a-zA-Z0-9]{9}", made["id"]), wrong)
    for roles in pairwise(message["role"] for message in body["messages"]):
        require(roles != ("tool", "user"), "Unexpected role 'user' after role 'tool'")


def _gemini(body):
    for message in body["messages"]:
        for first in message.get("tool_calls", ())[:1]:
            require(
                "extra_content" in first,
                "Function call is missing a thought_signature in functionCall parts.",
            )


def _alternating(body):
    """A chat template such as Gemma's, as llama.cpp reports it."""
    for one, other in pairwise(message["role"] for message in body["messages"]):
        require(one != other or one == "tool", "Conversation roles must alternate user/assistant/...", 500)


def _text_only(body, fault="test-model is not a multimodal model"):
    for message in body["messages"]:
        require(all(part["type"] == "text" for part in parts_of(message.get("content"))), fault)


def _openai_reasoning(body):
    fault = (
        "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens'."
    )
    require("max_tokens" not in body, fault)


def _no_echo(body):
    """Gives reasoning, and does not take it back."""
    for message in body["messages"]:
        require("reasoning_content" not in message, "property 'reasoning_content' is unsupported")


QUIRKS = {
    "deepseek": _deepseek,
    "mistral": _mistral,
    "gemini": _gemini,
    "alternating": _alternating,
    "text_only": _text_only,
    "openai_reasoning": _openai_reasoning,
    "no_echo": _no_echo,
}


def answer(body, reply, server):
    """The whole reply, the events of its stream up to the end of the text, and the events after that."""
    calls = [
        {"index": index, "id": _call_id(server), "type": "function", "function": function}
        for index, function in enumerate(reply.calls)
    ]
    thought = {"reasoning_content": reply.reasoning} if reply.reasoning else {}
    if reply.reasoning and "openrouter" in server.quirks:
        thought = {
            "reasoning_details": [{"type": "reasoning.encrypted", "data": new_id("sealed"), "index": 0}]
        }
    server.given += thought.items()
    if calls and "gemini" in server.quirks:
        calls[0]["extra_content"] = {"google": {"thought_signature": new_id("signature")}}
        server.given.append(("extra_content", calls[0]["extra_content"]))
    usage = {"prompt_tokens": 10, "completion_tokens": 5, **reply.usage}
    usage["total_tokens"] = usage["prompt_tokens"] + usage["completion_tokens"]
    head = {
        "id": new_id("chatcmpl-"),
        "object": "chat.completion.chunk",
        "created": 1,
        "model": body["model"],
    }
    ending = {"index": 0, "finish_reason": reply.finish_reason or ("tool_calls" if calls else "stop")}
    extras = {"tool_calls": calls} if calls else {}
    message = {"role": "assistant", "content": reply.text, **thought, **extras}
    deltas = [{"role": "assistant", **thought}, *({"content": word} for word in words_of(reply.text))]
    return (
        {**head, "object": "chat.completion", "choices": [{**ending, "message": message}], "usage": usage},
        [{**head, "choices": [{"index": 0, "delta": delta}]} for delta in deltas],
        [
            {**head, "choices": [{**ending, "delta": extras}]},
            {**head, "choices": [], "usage": usage},
            "[DONE]",
        ],
    )


def _call_id(server):
    if "same_ids" in server.quirks:
        return "functions.call:0"
    return new_id("").zfill(9) if "mistral" in server.quirks else new_id("call_")
