"""The conversation: as plain mappings for the caller, and closed off after a turn that was cut short."""

from collections.abc import Iterable, Sequence

from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, ToolMessage

from deephost.process.adapter import Sink
from deephost.process.wire import shared_length
from deephost.types.content import attachments_in
from deephost.types.results import Message, new_id
from deephost_adapter.models.replies.reasoning import reasoning_of

_NO_RESULT = (
    "This call has no result, as the turn ended first. It may have run in part, in full or not at all. "
    "Check before you repeat it."
)
_NOT_RUN = "This call did not run, as the turn was cancelled while it waited for approval."
_KEPT_OF_OVERSIZED = 200


class History:
    """The messages in the graph's state. Converts and reports only those that changed."""

    def __init__(self, sink: Sink, call_ids: Iterable[str]) -> None:
        self._sink = sink
        self._pruned: int | None = None
        self.messages: list[AnyMessage] = []
        self.call_ids = set(call_ids)

    def __len__(self) -> int:
        """Of the whole conversation."""
        return (self._pruned or 0) + len(self.messages)

    def update(self, messages: Sequence[AnyMessage], pruned: int) -> None:
        """`shed` earlier messages have left the state, and only the caller has them."""
        known, messages = self.messages[pruned - (self._pruned or 0) :], list(messages)
        keep = shared_length(known, messages)
        if self._pruned is None or keep < max(len(known), len(messages)):
            changed = list(map(message_to_mapping, messages[keep:]))
            self.call_ids.update(call["id"] for new in changed for call in new.get("tool_calls", ()))
            self._sink.history(pruned + keep, changed)
        self.messages, self._pruned = messages, pruned


def message_to_mapping(message: BaseMessage) -> Message:
    mapping: Message = {"role": message.type, "content": message.content, "id": message.id}
    if isinstance(message, AIMessage):
        if message.response_metadata.get("model_provider") == "openai":
            mapping["content"] = str(message.text)  # The same through either of OpenAI's APIs.
        optional = {
            "reasoning": reasoning_of(message),
            "tool_calls": message.tool_calls,
            "usage": message.usage_metadata,
            "response_metadata": message.response_metadata,
        }
        mapping.update((key, value) for key, value in optional.items() if value)
    elif isinstance(message, ToolMessage):
        mapping.update(tool_call_id=message.tool_call_id, name=message.name, status=message.status)
    return mapping


def since_last_reply(messages: Sequence[AnyMessage]) -> tuple[AIMessage | None, list[AnyMessage]]:
    """The model's last message, and what has come since."""
    for index in range(len(messages) - 1, -1, -1):
        if isinstance(reply := messages[index], AIMessage):
            return reply, list(messages[index + 1 :])
    return None, list(messages)


def closing_messages(
    messages: Sequence[AnyMessage],
    *,
    pending: bool,
    streamed: AIMessage | None = None,
    overflowed: bool = False,
    unapproved: bool = False,
) -> list[AnyMessage]:
    """The update that leaves a history which every provider accepts. Empty if it is that already.

    `pending` says that the last step's messages are stored, but not yet part of a checkpoint.
    `unapproved` says that the open calls waited for approval. A `task` may have waited in mid-work.
    """
    reply, tail = since_last_reply(messages)
    answered = {message.tool_call_id for message in tail if isinstance(message, ToolMessage)}
    added: list[AnyMessage] = [
        ToolMessage(
            _NOT_RUN if unapproved and call["name"] != "task" else _NO_RESULT,
            tool_call_id=call["id"],
            name=call["name"],
            status="error",
            id=new_id("message"),
        )
        for call in (reply.tool_calls if reply else ())
        if call["id"] not in answered
    ]
    if streamed and tail and not added:  # Otherwise the text is that of `reply`.
        added.append(streamed)
    if overflowed:
        tail = list(map(_cut_short, tail))
    # An update or a new input drops what is pending, so it is written again. The ids keep it from doubling.
    return [*filter(None, [reply]), *tail, *added] if pending or overflowed else added


def _cut_short(message: AnyMessage) -> AnyMessage:
    text = str(message.text)
    if files := attachments_in(message.content):
        note = (
            f"[Left out, as the input did not fit the model's context window: {', '.join(map(str, files))}]"
        )
        return message.model_copy(update={"content": f"{text[:_KEPT_OF_OVERSIZED]}\n{note}"})
    if len(str(message.content)) <= 5 * _KEPT_OF_OVERSIZED:
        return message
    note = f"[Cut from {len(text):,} characters, which did not fit the model's context window.]"
    return message.model_copy(update={"content": f"{text[:_KEPT_OF_OVERSIZED]}\n{note}"})
