"""`InputScreen`: what a turn does to its input first, for a front end that stores inputs before they run."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from deephost.resolve.plan import make_plan
from deephost.resolve.redaction.sources import redactor_for
from deephost.resolve.redaction.values import secrets_in_fields
from deephost.runtime.turn.attachments import AttachmentSource, load_attachments
from deephost.types.inputs import input_text
from deephost_config.loader import ConfigSource

T = TypeVar("T")


class InputScreen:
    """Validates and redacts inputs the way a turn would."""

    def __init__(self, config: ConfigSource, env: Mapping[str, str]) -> None:
        self._redactor = redactor_for(make_plan(config, None, env))

    def hide_secrets(self, value: T) -> T:
        """A copy of a text, or of a JSON-like value, as a conversation would store it."""
        return self._redactor.refresh().conversation(value)

    def holds_secret(self, value: Any) -> bool:
        """Whether a JSON-like value holds a known secret, or one that its form or its field's name reveals."""
        return bool(secrets_in_fields(value)) or self.hide_secrets(value) != value

    def check(self, input: Any, attachments: Sequence[AttachmentSource] = ()) -> list[bytes]:
        """Validate an input as a turn would, and return the attachments' bytes, without secrets."""
        input_text(input)
        return [data for _, data in load_attachments(attachments, self._redactor.refresh().conversation)]
