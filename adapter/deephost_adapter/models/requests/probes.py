"""Short requests that show why an endpoint refuses a long one. Their replies are thrown away."""

from langchain_core.messages import AnyMessage, HumanMessage, SystemMessage

from deephost_adapter.models.requests.content import content_of
from deephost_adapter.models.requests.edits import History

QUESTION = "This only tests the connection. Reply with the one word OK."
_OUTLINE_LENGTH = 100


def empty(history: History) -> History:
    """Build a probe without the conversation. If it is refused, the conversation is not the cause."""
    return [*_instructions(history), HumanMessage(QUESTION)]


def outline(history: History) -> History:
    """Build a probe with every text shortened. If it is accepted, the format is not the cause."""
    *earlier, last = history
    return [*map(_shortened, earlier), last.model_copy(update={"content": QUESTION})]


def only(history: History, messages: History) -> History:
    """Build a probe with only these messages. If it is accepted, their content is not the cause."""
    blocks = [block for message in messages for block in content_of(message, ["*"]).blocks]
    return [*_instructions(history), HumanMessage([*blocks, {"type": "text", "text": QUESTION}])]


def filler(history: History, message: AnyMessage) -> History:
    """Build a probe with harmless text of a message's size. If it is refused, size is the cause."""
    size = len(content_of(message, ["*"]).text.encode())
    text = "0 " * (size // 2)  # Digits take more tokens than real text of that size.
    return [*_instructions(history), HumanMessage(f"{text}\n{QUESTION}")]


def _instructions(history: History) -> list[AnyMessage]:
    return [message for message in history[:1] if isinstance(message, SystemMessage)]


def _shortened(message: AnyMessage) -> AnyMessage:
    if isinstance(message, SystemMessage) or not isinstance(message.content, str):
        return message
    return message.model_copy(update={"content": message.content[:_OUTLINE_LENGTH]})
