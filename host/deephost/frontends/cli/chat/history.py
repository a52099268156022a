"""The earlier inputs that Up and Ctrl-R recall."""

import os
from collections.abc import Iterator
from contextlib import suppress

from prompt_toolkit.history import FileHistory, History

from deephost.frontends.cli.chat.session import ChatSession
from deephost.sdk import redactor_for, secrets_typed_in

_FILE = "chat-history"
_MAX_CHATS_LOADED = 100


class ChatHistory(History):
    """Stores each input, redacted, in its runtime's folder, so that removing the runtime removes it too."""

    def __init__(self, session: ChatSession) -> None:
        super().__init__()
        self._session = session

    def load_history_strings(self) -> Iterator[str]:
        """The inputs of the latest chats, newest first."""
        with suppress(OSError):
            files = sorted(self._session.plan.artifacts.glob(f"runtime-*/{_FILE}"), key=os.path.getmtime)
            for file in reversed(files[-_MAX_CHATS_LOADED:]):
                yield from FileHistory(file).load_history_strings()

    def store_string(self, string: str) -> None:
        plan = self._session.plan
        file = plan.artifacts / self._session.runtime.runtime_id / _FILE
        # A line that cannot be kept is still sent. A runtime in Postgres has no such folder.
        with suppress(OSError):
            file.touch(0o600)
            redactor = redactor_for(plan).conversation
            redactor.add(secrets_typed_in(string))
            FileHistory(file).store_string(redactor.text(string))
