"""Make text safe to store and send: no secret, and nothing that UTF-8 cannot encode."""

import re
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple, TypeVar, cast

T = TypeVar("T")

REDACTED = "[redacted]"
_SURROGATE = re.compile("[\ud800-\udfff]")


class Secret(NamedTuple):
    source: str
    """The variable, header or key of the config that holds it."""
    shown: str = REDACTED
    in_conversation: bool = True
    """False for a password such as "postgres", which is far more often a word there."""
    can_be_overruled: bool = True
    in_config: bool = True
    """Whether the config or the environment hands it on."""
    in_workspace: bool = False
    """Whether an env file in the workspace holds it."""

    @property
    def notice(self) -> str:
        hidden = f"A secret from {self.source} was hidden from the model, which saw {REDACTED} in its place."
        if not self.can_be_overruled:
            return hidden
        return (
            f"{hidden} If it is no secret, list {self.source} in environment.not_secrets. "
            "environment.secrets hides variables whose names give no hint."
        )


class Redactor:
    def __init__(self, secrets: Mapping[str, Secret] | None = None) -> None:
        """`secrets` may have been through JSON."""
        longest_first = sorted((secrets or {}).items(), key=lambda item: len(item[0]), reverse=True)
        self._secrets = {text: Secret(*secret) for text, secret in longest_first}
        self.secrets = list(self._secrets)
        self.has_hidden = False
        self._untold: dict[str, Secret] = {}
        self._told: set[str] = set()

    @property
    def config_secrets(self) -> list[str]:
        """The secrets that the config and the environment hand on."""
        return [text for text, secret in self._secrets.items() if secret.in_config]

    @property
    def workspace_secrets(self) -> list[str]:
        """The secrets that env files in the workspace hold. One may be in `config_secrets` too."""
        return [text for text, secret in self._secrets.items() if secret.in_workspace]

    @cached_property
    def conversation(self) -> "Redactor":
        """For inputs, replies and tool results."""
        return Redactor({text: secret for text, secret in self._secrets.items() if secret.in_conversation})

    def text(self, text: str) -> str:
        for value, secret in self._secrets.items():
            if value in text:
                text = text.replace(value, secret.shown)
                self.has_hidden, self._untold[secret.source] = True, secret
        if not text.isascii() and _SURROGATE.search(text):
            # The round trip joins halves that belong together and replaces the rest.
            text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        return text

    def take_notices(self) -> list[str]:
        """One for each source whose value has now been hidden for the first time."""
        new = [secret for source, secret in self._untold.items() if source not in self._told]
        self._told.update(self._untold)
        return [secret.notice for secret in new]

    def __call__(self, value: T) -> T:
        """A copy of a JSON-like value with every string redacted."""
        if isinstance(value, str):
            return cast(T, self.text(value))
        if isinstance(value, dict):
            return cast(T, {self(key): self(item) for key, item in value.items()})
        if isinstance(value, list | tuple):
            return cast(T, [self(item) for item in value])
        if isinstance(value, int) and value.bit_length() > 63:
            return cast(T, str(value))  # A checkpoint holds 64-bit numbers only.
        return value
