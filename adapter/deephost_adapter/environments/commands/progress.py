"""A running command's output, as `tool_progress` events."""

import base64
import codecs
from collections.abc import Sequence

from deephost_adapter.agent.turn import Scope, current_scope
from deephost_adapter.environments.guest.runner import MAX_PROGRESS_BYTES

CUT = "\n[The command goes on. The rest of its output comes with its result.]\n"


class OutputProgress:
    def __init__(self, scope: Scope) -> None:
        self._scope, self._secrets = scope, scope.turn.redactor.conversation.secrets
        self._decoders = [codecs.getincrementaldecoder("utf-8")("backslashreplace") for _ in range(2)]
        self._held = ["", ""]
        self._room = MAX_PROGRESS_BYTES

    @classmethod
    def if_watched(cls) -> "OutputProgress | None":
        try:
            scope = current_scope()
        except LookupError:
            return None
        return cls(scope) if scope.call and scope.turn.request.stream else None

    def take(self, frame: bytes) -> None:
        """One of the runner's lines: `+`, 0 for stdout or 1 for stderr, and the output in base64."""
        try:
            stream, data = int(frame[1:2] == b"1"), base64.b64decode(frame[2:])[: self._room]
        except ValueError:  # Commands can write to the file that the lines come through.
            return
        self._room -= len(data)
        text = self._held[stream] + self._decoders[stream].decode(data)
        safe = _safe_length(text, self._secrets)
        self._held[stream] = text[safe:]
        if shown := text[:safe] + CUT * bool(data and not self._room):
            self._scope.report_progress(shown)

    def close(self) -> None:
        self._room = 0


def _safe_length(text: str, secrets: Sequence[str]) -> int:
    """How much can be sent without cutting a secret in two, whatever comes next."""
    for position in range(len(text), 0, -1):
        if not any(_lies_across(secret, text, position) for secret in secrets):
            return position
    return 0


def _lies_across(secret: str, text: str, position: int) -> bool:
    start = max(position - len(secret) + 1, 0)
    while (start := text.find(secret[0], start, position)) >= 0:
        if secret.startswith(text[start : start + len(secret)]):
            return True
        start += 1
    return False
