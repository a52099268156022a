"""Hides the secrets that the caller's variables have gained since a host started, such as a rotated key."""

import os
from typing import TypeVar

from deephost.resolve.redaction.redactor import Redactor, Secret
from deephost.resolve.redaction.values import secrets_among
from deephost.types.record import Record
from deephost.types.reports import RunPlan

R = TypeVar("R", bound=Record)


class NewSecrets:
    """Takes them out of what the caller sends. The host is not told them, as they may be another user's."""

    def __init__(self, plan: RunPlan, known: Redactor) -> None:
        """`known` is the caller's redactor for that host, which learns them too."""
        self._exempt = plan.config.environment.not_secrets
        self._at_start = set(known.secrets)
        self._redactor = Redactor()
        known.add_source(self._find)

    def _find(self, _: str = "") -> dict[str, Secret]:
        found = secrets_among(os.environ, exempt=self._exempt)
        return {text: secret for text, secret in found.items() if text not in self._at_start}

    def hide(self, record: R) -> R:
        self._redactor.add(self._find())
        if not self._redactor.secrets:
            return record
        return record.from_mapping(self._redactor.conversation(record.to_mapping()))

    def take_notices(self) -> list[str]:
        return self._redactor.conversation.take_notices()
