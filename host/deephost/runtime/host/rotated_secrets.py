"""Hides the caller's secrets that a host was not started with, such as a key that has been rotated."""

import os
from typing import TypeVar

from deephost.process import wire
from deephost.process.handle import HostProcess
from deephost.resolve.redaction.redactor import Redactor, Secret
from deephost.resolve.redaction.values import secrets_among
from deephost.types.reports import RunPlan

R = TypeVar("R", wire.Turn, wire.Steer, wire.FunctionResult)
# Not a turn's `context` or `configurable`, which may bring a key to the user's code.
_CONVERSATION_FIELDS = {"message", "unread", "decisions", "state", "instructions", "answer"}


class RotatedSecrets:
    """Redacts these secrets in requests to a host. It is not told them, as they may be another user's."""

    def __init__(self, plan: RunPlan, host: HostProcess, seen: dict[str, Secret]) -> None:
        """Add the secrets to the caller's own redactor too. All hosts of a runtime share `seen`."""
        self._exempt = plan.config.environment.not_secrets
        self._host = host
        self._known_to_host = set(host.redactor.secrets)
        self._seen = seen
        self._redactor = Redactor(self._find())
        host.redactor.add_source(self._find)

    def _find(self, _: str = "") -> dict[str, Secret]:
        self._seen |= secrets_among(os.environ, exempt=self._exempt)
        return {text: secret for text, secret in self._seen.items() if text not in self._known_to_host}

    def hide(self, request: R) -> R:
        """Return the request without the secrets. Once one has been hidden, tell the host to guard the marker."""
        self._redactor.add(self._find())
        if not self._redactor.secrets:
            return request
        redactor = self._redactor.conversation
        redacted = redactor(request.model_dump(mode="json", include=_CONVERSATION_FIELDS))
        if redactor.has_hidden:
            self._host.send(wire.Command(type="secret_hidden"))
        return request.model_validate({**dict(request), **redacted})

    def take_notices(self) -> list[str]:
        return self._redactor.conversation.take_notices()
