"""Reports the conversation to the caller, and repairs it after an interrupted turn."""

from collections.abc import Iterable, Sequence

from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, ToolCall, ToolMessage

from deephost.process.adapter import Sink
from deephost.process.wire import shared_length
from deephost.resolve.redaction.redactor import Redactor
from deephost.types.content import attachments_in
from deephost.types.results import Message, new_id
from deephost_adapter.agent.values import as_json
from deephost_adapter.models.replies.reasoning import reasoning_of

_NO_RESULT = (
    "This call has no result, as the turn ended first. It may have run in part, in full or not at all. "
    "Check before you repeat it."
)
_NOT_RUN = "This call did not run, as the turn was cancelled while it waited for approval."
_TRUNCATED_LENGTH = 200


class History:
    """Mirrors the messages in the graph's state, and sends the caller only those that changed."""

    def __init__(self, sink: Sink, call_ids: Iterable[str], redactor: Redactor | None = None) -> None:
        """`redactor` is for messages that nothing has redacted yet."""
        self._redactor = redactor
        self._sink = sink
        self._pruned: int | None = None
        self.messages: list[AnyMessage] = []
        self.call_ids = set(call_ids)

    def __len__(self) -> int:
        """The length of the whole conversation, including pruned messages."""
        return (self._pruned or 0) + len(self.messages)

    def update(self, messages: Sequence[AnyMessage], pruned: int) -> None:
        """Take the state's current messages. `pruned` counts the earlier ones, which only the caller still has."""
        newly_pruned = pruned - (self._pruned or 0)
        known = self.messages[newly_pruned:] if newly_pruned >= 0 else []
        messages = list(messages)
        keep = shared_length(known, messages)
        if self._pruned is None or newly_pruned < 0 or keep < max(len(known), len(messages)):
            changed = list(map(message_to_mapping, messages[keep:]))
            if self._redactor:
                changed = self._redactor(as_json(changed))
            self.call_ids.update(call["id"] for new in changed for call in new.get("tool_calls", ()))
            self._sink.history(pruned + keep, changed)
        self.messages = messages
        self._pruned = pruned


def message_to_mapping(message: BaseMessage) -> Message:
    """Convert a LangChain message to the plain form that the caller gets."""
    mapping: Message = {"role": message.type, "content": message.content, "id": message.id}
    if message.name and not message.response_metadata:  # A model's own replies all bear the agent's name.
        mapping["name"] = message.name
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
    """Return the model's last message, and the messages after it."""
    for index in range(len(messages) - 1, -1, -1):
        reply = messages[index]
        if isinstance(reply, AIMessage):
            return reply, list(messages[index + 1 :])
    return None, list(messages)


def open_calls(messages: Sequence[AnyMessage]) -> list[ToolCall]:
    """Return the calls of the model's last message that have no result."""
    reply, tail = since_last_reply(messages)
    answered = {message.tool_call_id for message in tail if isinstance(message, ToolMessage)}
    return [call for call in (reply.tool_calls if reply else ()) if call["id"] not in answered]


def closing_messages(
    messages: Sequence[AnyMessage],
    *,
    pending: bool,
    streamed: AIMessage | None = None,
    overflowed: bool = False,
    unapproved: bool = False,
) -> list[AnyMessage]:
    """Return the messages to add so that every provider accepts the history. Empty if none are needed.

    `pending`: the last step's messages are stored, but not yet part of a checkpoint.

    `streamed`: the partial reply that the caller has already seen.

    `overflowed`: the latest messages did not fit the context window, and must be truncated.

    `unapproved`: the open calls were waiting for approval. A `task` may have done some work before that.
    """
    reply, tail = since_last_reply(messages)
    added: list[AnyMessage] = [
        ToolMessage(
            _NOT_RUN if unapproved and call["name"] != "task" else _NO_RESULT,
            tool_call_id=call["id"],
            name=call["name"],
            status="error",
            id=new_id("message"),
        )
        for call in open_calls(messages)
    ]
    if streamed and tail and not added:  # Otherwise the text is that of `reply`.
        added.append(streamed)
    if overflowed:
        tail = list(map(_truncate, tail))
    if not pending and not overflowed:
        return added
    # An update or a new input drops what is pending, so write it again. The ids prevent duplicates.
    return [reply, *tail, *added] if reply else [*tail, *added]


def calls_with_results(
    messages: Sequence[AnyMessage], known: Sequence[AnyMessage], overflowed: bool, unapproved: bool
) -> list[AnyMessage]:
    """Return each reply in `messages` with tool calls that `known` lacks, followed by a result for every call."""
    seen = {call["id"] for reply in known if isinstance(reply, AIMessage) for call in reply.tool_calls}
    results = {message.tool_call_id: message for message in messages if isinstance(message, ToolMessage)}
    added: list[AnyMessage] = []
    for reply in messages:
        ids = [call["id"] for call in reply.tool_calls] if isinstance(reply, AIMessage) else []
        if ids and seen.isdisjoint(ids):
            seen.update(ids)
            step = [reply, *(results[call_id] for call_id in ids if call_id in results)]
            if overflowed:
                step[1:] = map(_truncate, step[1:])
            added += [*step, *closing_messages(step, pending=False, unapproved=unapproved)]
    return added


def _truncate(message: AnyMessage) -> AnyMessage:
    """Shorten a message that did not fit the context window, and drop its attachments."""
    text = str(message.text)
    files = attachments_in(message.content)
    if files:
        note = (
            f"[Left out, as the input did not fit the model's context window: {', '.join(map(str, files))}]"
        )
        return message.model_copy(update={"content": f"{text[:_TRUNCATED_LENGTH]}\n{note}"})
    if len(str(message.content)) <= 5 * _TRUNCATED_LENGTH:
        return message
    note = f"[Cut from {len(text):,} characters, which did not fit the model's context window.]"
    return message.model_copy(update={"content": f"{text[:_TRUNCATED_LENGTH]}\n{note}"})
