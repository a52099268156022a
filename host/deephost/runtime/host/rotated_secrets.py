"""Hides the caller's secrets that a host was not started with, such as a key that has been rotated."""

import os
from typing import TypeVar

from deephost.resolve.redaction.redactor import Redactor, Secret
from deephost.resolve.redaction.values import secrets_among
from deephost.types.record import Record
from deephost.types.reports import RunPlan

R = TypeVar("R", bound=Record)


class RotatedSecrets:
    """Takes them out of what the caller sends. The host is not told them, as they may be another user's."""

    def __init__(self, plan: RunPlan, of_host: Redactor, seen: dict[str, Secret]) -> None:
        """The caller's redactor `of_host` learns them too. All hosts of a runtime share `seen`."""
        self._exempt = plan.config.environment.not_secrets
        self._known_to_host = set(of_host.secrets)
        self._seen = seen
        self._redactor = Redactor(self._find())
        of_host.add_source(self._find)

    def _find(self, _: str = "") -> dict[str, Secret]:
        self._seen |= secrets_among(os.environ, exempt=self._exempt)
        return {text: secret for text, secret in self._seen.items() if text not in self._known_to_host}

    def hide(self, record: R) -> R:
        self._redactor.add(self._find())
        if not self._redactor.secrets:
            return record
        return record.from_mapping(self._redactor.conversation(record.to_mapping()))

    def take_notices(self) -> list[str]:
        return self._redactor.conversation.take_notices()
