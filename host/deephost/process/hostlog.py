"""`host.log`: whatever the host and its children print, without secrets."""

import codecs
import logging
import os
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache

from deephost.resolve.redaction.redactor import RedactedStream, Redactor
from deephost.system.files import try_lock

_MAX_FILE = 16 * 1024 * 1024
_TAIL_LENGTH = 2000
_LOCK_SECONDS = 10


def set_up_logging(redactor: Redactor) -> None:
    """Send the host's log records to stderr, redacted.

    The keeper redacts too, but only the host knows the secrets in a turn's context.
    """
    handler = logging.StreamHandler()
    handler.setFormatter(_RedactingFormatter(redactor))
    logging.basicConfig(handlers=[handler], force=True)
    # LangChain serializes a tool's `ToolRuntime`, and pydantic's warning about that quotes the context.
    warnings.filterwarnings("ignore", "Pydantic serializer warnings")


class _RedactingFormatter(logging.Formatter):
    def __init__(self, redactor: Redactor) -> None:
        super().__init__("%(asctime)s %(levelname)s %(name)s: %(message)s")
        self._redactor = redactor

    def format(self, record: logging.LogRecord) -> str:
        return self._redactor.text(super().format(record))


class HostLog:
    """The keeper's writer for `host.log`. It redacts, limits the file's size, and keeps the tail."""

    def __init__(self, path: str | None, make_redactor: Callable[[], Redactor]) -> None:
        """The redactor is made at the first output. Most hosts have none, and their keepers stay smaller."""
        self._redactor = cache(make_redactor)
        self._stream: RedactedStream | None = None
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self.tail = ""
        self.descriptor = os.open(path or os.devnull, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        if path:
            self._wait_for_earlier_host()

    def _wait_for_earlier_host(self) -> None:
        """Lock the log, since the host of a dead caller may still be writing to the store."""
        if not try_lock(self.descriptor, _LOCK_SECONDS):
            raise TimeoutError("an earlier host of this runtime is still running")

    def write(self, data: bytes) -> None:
        if not data:
            return
        text = self._decoder.decode(data)
        redactor = self._redactor().refresh()
        self._stream = self._stream or RedactedStream(redactor)
        self._append(self._stream.feed(text))

    def close(self) -> None:
        if self._stream:
            self._append(self._stream.flush())
        os.close(self.descriptor)

    def _append(self, text: str) -> None:
        self.tail = (self.tail + text)[-_TAIL_LENGTH:]
        with suppress(OSError):  # A full disk must not end the runtime.
            if text and os.fstat(self.descriptor).st_size > _MAX_FILE:
                os.ftruncate(self.descriptor, 0)
                text = f"[The log passed {_MAX_FILE >> 20} MiB and was emptied.]\n{text}"
            os.write(self.descriptor, text.encode())
