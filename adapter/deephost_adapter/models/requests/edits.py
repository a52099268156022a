"""Edits of single messages that an endpoint refuses, and the selection of messages to edit.

An edit applies only to the messages that needed it, so one bad image does not affect later ones.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolMessage

from deephost_adapter.models.replies.finish_reasons import REFUSED, finish_reason_of, raw_finish_reason
from deephost_adapter.models.requests.content import content_of
from deephost_adapter.models.requests.marks import MARK
from deephost_config.providers import IMAGES

History = Sequence[AnyMessage]


@dataclass(frozen=True)
class Edit:
    """A change to a message. It returns the same object for a message that it does not apply to."""

    name: str
    """Stored with replies. A stored name that is no longer known is ignored, which restores its messages."""
    how: str
    """Ends the sentence "It was sent again ..."."""
    change: Callable[[AnyMessage], AnyMessage]
    loses_content: bool = True


def _keep_only_media(media: Sequence[str], why: str) -> Callable[[AnyMessage], AnyMessage]:
    """Return an edit function that replaces all other media types with a note that says `why`."""

    def change(message: AnyMessage) -> AnyMessage:
        if isinstance(message.content, str) or not isinstance(message, HumanMessage | ToolMessage):
            return message
        content = content_of(message, media, why)
        return message.model_copy(update={"content": content.value})

    return change


def _without_mark(message: AnyMessage) -> AnyMessage:
    """Remove a reply's origin, so that only its text and tool calls are sent."""
    if MARK not in message.additional_kwargs:
        return message
    return message.model_copy(update={"additional_kwargs": {}})


def _as_text(message: AnyMessage) -> AnyMessage:
    if isinstance(message, ToolMessage):
        head = {"type": "text", "text": f"[Result of the tool {message.name}]"}
        body = [message.content] if isinstance(message.content, str) else message.content
        return HumanMessage([head, *body], id=message.id, additional_kwargs=message.additional_kwargs)
    if isinstance(message, AIMessage) and message.tool_calls:
        calls = (
            f"[Called the tool {call['name']} with {json.dumps(call['args'], ensure_ascii=False)}]"
            for call in message.tool_calls
        )
        return AIMessage("\n".join([message.text, *calls]).lstrip(), id=message.id)
    return message


def _withhold(message: AnyMessage) -> AnyMessage:
    return message.model_copy(update={"content": "[Left out, as the model's provider refused it.]"})


_REFUSED = "as the model's provider refused it"

NO_REASONING = Edit(
    "no_reasoning", "without the model's earlier reasoning", _without_mark, loses_content=False
)
CALLS_AS_TEXT = Edit("calls_as_text", "with earlier tool calls as text", _as_text, loses_content=False)
OLD_MEDIA = Edit("old_media", "with notes in place of the oldest media", _keep_only_media((), "to make room"))
REFUSED_FILES = Edit(
    "refused_files", "with notes in place of the refused files", _keep_only_media(IMAGES, _REFUSED)
)
REFUSED_MEDIA = Edit(
    "refused_media", "with notes in place of the refused media", _keep_only_media((), _REFUSED)
)
WITHHELD = Edit("withheld", "without the tool result or earlier input that it refuses", _withhold)

EDITS = (NO_REASONING, CALLS_AS_TEXT, OLD_MEDIA, REFUSED_FILES, REFUSED_MEDIA, WITHHELD)


def is_summary(message: AnyMessage) -> bool:
    return bool(message.additional_kwargs.get("lc_source") == "summarization")


def unanswered(history: History) -> list[AnyMessage]:
    """The inputs and tool results since the last whole reply."""
    found: list[AnyMessage] = []
    for message in reversed(history):
        if isinstance(message, AIMessage) and not _is_unfinished(message):
            break
        if isinstance(message, HumanMessage | ToolMessage) and not is_summary(message):
            found.append(message)
    return found[::-1]


def _is_unfinished(reply: AIMessage) -> bool:
    return raw_finish_reason(reply) == "interrupted" or finish_reason_of(reply) in REFUSED


def failed_inputs(history: History) -> list[AnyMessage]:
    """The inputs of earlier turns that got no answer."""
    return [message for message in unanswered(history)[:-1] if isinstance(message, HumanMessage)]


def with_media(messages: History) -> list[AnyMessage]:
    """The inputs and tool results that hold an image or another file."""
    return [
        message
        for message in messages
        if isinstance(message, HumanMessage | ToolMessage)
        and not isinstance(message.content, str)
        and content_of(message, ["*"]).media
    ]


def oldest_first(messages: History) -> Iterator[History]:
    """The older half, then three quarters, and so on up to all."""
    kept = len(messages)
    while kept:
        kept //= 2
        yield messages[: len(messages) - kept]
