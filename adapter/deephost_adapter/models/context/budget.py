"""How a model's context window is shared between the prompt, the conversation and the reply."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from langchain.agents.middleware import ModelRequest
from langchain_core.messages import AIMessage, AnyMessage
from langchain_core.messages.utils import count_tokens_approximately

from deephost_adapter.models.build import Model
from deephost_adapter.models.errors import OVERFLOW_ADVICE

_ASSUMED_WINDOW = 200_000
_USABLE_SHARE = 0.95
_TOKENS_PER_FILE = 500
_REPLY_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_PROMPT_ADVICE = "Shorten the instructions or the memory, offer fewer tools, or use a larger window."


def estimate_tokens(messages: Sequence[AnyMessage]) -> int:
    return count_tokens_approximately(map(_without_bytes, messages), tokens_per_image=_TOKENS_PER_FILE)


def _without_bytes(message: AnyMessage) -> AnyMessage:
    """Make each file count as an image, since its size in bytes does not predict its tokens."""
    if isinstance(message.content, str):
        return message
    content = [
        {"type": "image"} if isinstance(block, dict) and "base64" in block else block
        for block in message.content
    ]
    return message.model_copy(update={"content": content})


def estimate_prompt(request: ModelRequest[Any]) -> int:
    """The tokens of the system prompt and the tools, which no summary makes smaller."""
    system = [request.system_message] if request.system_message else []
    return count_tokens_approximately(system, tools=request.tools)


@dataclass(frozen=True)
class Budget:
    """The sizes of one agent's requests, in tokens."""

    window: int
    prompt: int
    reply: int
    scale: float = 1
    """How many tokens the endpoint counts for each that is estimated."""

    @classmethod
    def of(cls, model: Model, prompt: int, scale: float = 1) -> "Budget":
        """Return the budget of a model whose system prompt and tools take `prompt` estimated tokens."""
        limits = (getattr(model.chat, name, None) for name in _REPLY_LIMITS)
        reply = max((limit for limit in limits if isinstance(limit, int)), default=0) if model.window else 0
        return cls(model.window or _ASSUMED_WINDOW, int(prompt * scale), reply, scale)

    def unscaled(self) -> "Budget":
        """Return the budget without the endpoint's correction. Raw estimates are rarely too high."""
        return Budget(self.window, round(self.prompt / self.scale), self.reply)

    @property
    def room(self) -> int:
        """The tokens that are left for the conversation."""
        return max(0, int(self.window * _USABLE_SHARE) - self.prompt - self.reply)

    @property
    def is_cramped(self) -> bool:
        """Whether less than a quarter of the window is left for the conversation."""
        return self.room < self.window / 4

    def tokens(self, messages: Sequence[AnyMessage]) -> int:
        return int(estimate_tokens(messages) * self.scale)

    def shrunk_to(self, messages: Sequence[AnyMessage]) -> "Budget":
        """Return the budget with its window reduced to the size of a request that was refused."""
        refused = self.prompt + self.reply + self.tokens(messages)
        return Budget(min(self.window, int(refused / _USABLE_SHARE)), self.prompt, self.reply, self.scale)

    def describe(self) -> str:
        reply = f", and {self.reply:,} are kept for the reply" if self.reply else ""
        return (
            f"Of a window of {self.window:,} tokens, the system prompt and the tools take about "
            f"{self.prompt:,}{reply}. That leaves {self.room:,} for the conversation."
        )

    @property
    def advice(self) -> str:
        return _PROMPT_ADVICE if self.is_cramped else OVERFLOW_ADVICE


def reported_scale(prompt: int, messages: Sequence[AnyMessage]) -> float:
    """Return the ratio of the endpoint's last reported token count to the estimate, at least 1."""
    for index in reversed(range(len(messages))):
        reply = messages[index]
        if isinstance(reply, AIMessage) and reply.usage_metadata:
            estimate = prompt + estimate_tokens(messages[:index])
            return max(1, reply.usage_metadata["input_tokens"] / max(1, estimate))
    return 1
