"""Short requests that show why an endpoint refuses a long one. Their replies are thrown away."""

from langchain_core.messages import AnyMessage, HumanMessage, SystemMessage

from deephost_adapter.models.requests.content import content_of
from deephost_adapter.models.requests.edits import History

QUESTION = "This only tests the connection. Reply with the one word OK."
_OUTLINE_LENGTH = 100


def empty(history: History) -> History:
    """No conversation at all. If this is refused, the conversation is not at fault."""
    return [*_instructions(history), HumanMessage(QUESTION)]


def outline(history: History) -> History:
    """Every message, with only the start of its text. If this is taken, the request's form is not at fault."""
    *earlier, last = history
    return [*map(_shortened, earlier), last.model_copy(update={"content": QUESTION})]


def only(history: History, messages: History) -> History:
    """The content of some messages alone. If this is taken, that content is not at fault."""
    blocks = [block for message in messages for block in content_of(message, ["*"]).blocks]
    return [*_instructions(history), HumanMessage([*blocks, {"type": "text", "text": QUESTION}])]


def filler(history: History, message: AnyMessage) -> History:
    """Harmless text of a message's size. If this is refused, that is too large whatever it says."""
    size = len(content_of(message, ["*"]).text.encode())
    text = "0 " * (size // 2)  # Digits take more tokens than real text of that size.
    return [*_instructions(history), HumanMessage(f"{text}\n{QUESTION}")]


def _instructions(history: History) -> list[AnyMessage]:
    return [message for message in history[:1] if isinstance(message, SystemMessage)]


def _shortened(message: AnyMessage) -> AnyMessage:
    if isinstance(message, SystemMessage) or not isinstance(message.content, str):
        return message
    return message.model_copy(update={"content": message.content[:_OUTLINE_LENGTH]})
