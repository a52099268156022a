"""`host.log`: whatever the host and its children print, without secrets."""

import fcntl
import os
import time
from contextlib import suppress

from deephost.resolve.redactor import Redactor

_MAX_FILE = 16 * 1024 * 1024
_MAX_LINE = 64 * 1024
_TAIL_LENGTH = 2000
_LOCK_SECONDS = 10


class HostLog:
    def __init__(self, path: str | None, redactor: Redactor) -> None:
        self._redactor = redactor
        self._unfinished = ""
        self.tail = ""
        self.descriptor = os.open(path or os.devnull, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        if path:
            self._wait_for_earlier_host()

    def _wait_for_earlier_host(self) -> None:
        """The host of a caller that has just died may still be writing to the store."""
        deadline = time.monotonic() + _LOCK_SECONDS
        while True:
            try:
                return fcntl.flock(self.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise TimeoutError("an earlier host of this runtime is still running") from None
                time.sleep(0.02)

    def write(self, data: bytes) -> None:
        # The last line is held back, as a secret may be split between two reads.
        text = self._redactor.text(self._unfinished + data.decode(errors="replace"))
        cut = max(text.rfind("\n") + 1, len(text) - _MAX_LINE)
        self._unfinished = text[cut:]
        self._append(text[:cut])

    def close(self) -> None:
        self._append(self._unfinished)
        os.close(self.descriptor)

    def _append(self, text: str) -> None:
        self.tail = (self.tail + text)[-_TAIL_LENGTH:]
        with suppress(OSError):  # A full disk must not end the runtime.
            if text and os.fstat(self.descriptor).st_size > _MAX_FILE:
                os.ftruncate(self.descriptor, 0)
                text = f"[The log passed {_MAX_FILE >> 20} MiB and was emptied.]\n{text}"
            os.write(self.descriptor, text.encode())
