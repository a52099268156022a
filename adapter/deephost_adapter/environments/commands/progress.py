"""A running command's output, as `tool_progress` events."""

import base64
import codecs

from deephost.resolve.redaction.redactor import RedactedStream
from deephost_adapter.agent.turn import Scope, current_scope
from deephost_adapter.environments.guest.runner import MAX_PROGRESS_BYTES

CUT = "\n[The command goes on. The rest of its output comes with its result.]\n"


class OutputProgress:
    """Decodes and redacts a command's output, and reports it to the turn as it arrives."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._decoders = [codecs.getincrementaldecoder("utf-8")("backslashreplace") for _ in range(2)]
        self._streams = [RedactedStream(scope.turn.redactor.conversation) for _ in range(2)]
        self._bytes_left = MAX_PROGRESS_BYTES

    @classmethod
    def for_current_call(cls) -> "OutputProgress | None":
        """Return a reporter for the current tool call, or None if its turn is not streamed."""
        try:
            scope = current_scope()
        except LookupError:
            return None
        return cls(scope) if scope.call and scope.turn.request.stream else None

    def feed(self, frame: bytes) -> None:
        """Report one of the runner's lines: `+`, 0 for stdout or 1 for stderr, and the output in base64."""
        stream = 1 if frame[1:2] == b"1" else 0
        try:
            data = base64.b64decode(frame[2:])[: self._bytes_left]
        except ValueError:  # Commands can write to the file that the lines come through.
            return
        self._bytes_left -= len(data)
        text = self._decoders[stream].decode(data)
        if "=" in text:  # The command may be printing an env file that it has just made.
            self._scope.turn.redactor.refresh(text)
        shown = self._streams[stream].feed(text)
        if data and not self._bytes_left:
            shown += CUT
        if shown:
            self._scope.report_progress(shown)

    def close(self) -> None:
        self._bytes_left = 0
