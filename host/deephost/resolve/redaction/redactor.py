"""Make text safe to store and send: no secret, and nothing that UTF-8 cannot encode."""

import html
import json
import re
import threading
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from typing import AnyStr, NamedTuple, Protocol, TypeVar, cast
from urllib.parse import quote, quote_plus

T = TypeVar("T")

REDACTED = "[redacted]"
_HARMLESS_PREFIX = 4
_SURROGATE = re.compile("[\ud800-\udfff]")
_NEVER_ESCAPED = re.compile(r"[A-Za-z0-9_-]*")


class Secret(NamedTuple):
    """Where a secret came from, and how to hide it."""

    source: str
    """The variable, header or key of the config that holds it."""
    shown: str = REDACTED
    in_conversation: bool = True
    """False for a password such as "postgres", which is far more often a word there."""
    can_be_overruled: bool = True
    in_config: bool = True
    """Whether the config passes it to a model, a command or a server."""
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


SecretSource = Callable[[str], Mapping[str, Secret]]
"""Takes a text that is about to be redacted, and returns the secrets that have appeared since its last call."""


class EnvFiles(Protocol):
    """The `SecretSource` for a workspace's env files."""

    def __call__(self, text: str) -> Mapping[str, Secret]: ...

    def watch(self, paths: Iterable[str]) -> None: ...


class Redactor:
    """Replaces secrets by a marker, also where they are escaped. It never forgets one."""

    def __init__(
        self, secrets: Mapping[str, Secret] | None = None, env_files: EnvFiles | None = None
    ) -> None:
        """`secrets` may have been through JSON. `refresh` asks `env_files` for more."""
        self.has_hidden = False
        self._env_files = env_files
        self._sources: list[SecretSource] = [env_files] if env_files else []
        self._secrets: dict[str, Secret] = {}
        self._spellings: dict[str, Secret] = {}
        self._conversation: Redactor | None = None
        self._model_calls: dict[str, object] = {}
        self._refreshing = threading.Lock()
        self._hidden: dict[str, Secret] = {}
        self._reported: set[str] = set()
        self.add({text: Secret(*secret) for text, secret in (secrets or {}).items()})

    @property
    def secrets(self) -> list[str]:
        return list(self._secrets)

    @property
    def config_secrets(self) -> list[str]:
        """The secrets that the config passes on."""
        return [text for text, secret in self._secrets.items() if secret.in_config]

    @property
    def workspace_secrets(self) -> list[str]:
        """The secrets that env files in the workspace hold. One may be in `config_secrets` too."""
        return [text for text, secret in self._secrets.items() if secret.in_workspace]

    @property
    def conversation(self) -> "Redactor":
        """The redactor for inputs, replies and tool results, which leaves plain words alone."""
        if self._conversation is None:
            self._conversation = Redactor(_in_conversation(self._secrets))
        return self._conversation

    def add(self, secrets: Mapping[str, Secret]) -> None:
        """Hide these too, from now on."""
        if secrets.items() <= self._secrets.items():
            return
        merged = dict(self._secrets)
        for text, secret in secrets.items():
            known = merged.get(text, secret)
            merged[text] = known._replace(in_workspace=known.in_workspace or secret.in_workspace)
        spellings = {spelling: secret for text, secret in merged.items() for spelling in _spellings_of(text)}
        # New objects, as another thread may be reading the old ones.
        self._secrets = _longest_first(merged)
        self._spellings = _longest_first(spellings | merged)
        if self._conversation:
            self._conversation.add(_in_conversation(secrets))

    def add_source(self, source: SecretSource) -> None:
        """Register another source for `refresh` to query."""
        if source not in self._sources:
            self._sources.append(source)

    def watch(self, paths: Iterable[str]) -> None:
        """Have `refresh` read the env files among these paths of the workspace too."""
        if self._env_files:
            with self._refreshing:
                self._env_files.watch(paths)

    def refresh(self, text: str = "") -> "Redactor":
        """Learn the secrets of env files that are new or changed. `text` is what will be redacted next."""
        if not self._sources:
            return self
        with self._refreshing:
            found = {value: secret for source in self._sources for value, secret in source(text).items()}
            written = json.dumps(list(self._model_calls.values()), default=str) if found else ""
            self.add(
                {
                    value: secret
                    for value, secret in found.items()
                    if value in self._secrets or json.dumps(value)[1:-1] not in written
                }
            )
        return self

    def note_tool_call(self, call_id: str, arguments: object) -> None:
        """Remember what the model wrote. A value that it put in an env file itself is not hidden from it."""
        self._model_calls[call_id] = arguments

    def text(self, text: str) -> str:
        """Redact a text, and replace its lone surrogates."""
        text = self._replace(text)
        if not text.isascii() and _SURROGATE.search(text):
            # The round trip joins halves that belong together and replaces the rest.
            text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        return text

    def data(self, data: bytes) -> bytes:
        """Redact a file's bytes. All other bytes stay as they are."""
        for spelling, secret in self._encoded_spellings().items():
            if spelling in data:
                data = data.replace(spelling, secret.shown.encode(errors="replace"))
                self._note_hidden(secret)
        return data

    def split_data(self, data: bytes) -> tuple[bytes, bytes]:
        """Redact the start of a longer file. Returns that, and an end that must wait for the next piece."""
        length = _safe_length(self._encoded_spellings(), data)
        return self.data(data[:length]), data[length:]

    def _encoded_spellings(self) -> dict[bytes, Secret]:
        encoded = {}
        for spelling, secret in self._spellings.items():
            with suppress(UnicodeEncodeError):  # Then no file can hold it.
                encoded[spelling.encode(errors="surrogateescape")] = secret
        return encoded

    def __call__(self, value: T) -> T:
        """Return a copy of a JSON-like value with every string redacted."""
        if isinstance(value, str):
            return cast(T, self.text(value))
        if isinstance(value, dict):
            return cast(T, {self(key): self(item) for key, item in value.items()})
        if isinstance(value, list | tuple):
            return cast(T, [self(item) for item in value])
        if isinstance(value, int) and value.bit_length() > 63:
            return cast(T, str(value))  # A checkpoint holds 64-bit numbers only.
        return value

    def secrets_in(self, text: str) -> set[str]:
        """Return the secrets that a text holds, as they are spelled there."""
        return {spelling for spelling in self._spellings if spelling in text}

    def safe_length(self, text: str) -> int:
        """Return how much of a text can be redacted without cutting a secret in two, whatever comes next."""
        return _safe_length(self._spellings, text)

    def take_notices(self) -> list[str]:
        """Return one notice for each source whose value has now been hidden for the first time."""
        new = [secret for source, secret in self._hidden.items() if source not in self._reported]
        self._reported.update(self._hidden)
        return [secret.notice for secret in new]

    def _replace(self, text: str) -> str:
        for spelling, secret in self._spellings.items():
            if spelling in text:
                text = text.replace(spelling, secret.shown)
                self._note_hidden(secret)
        return text

    def _note_hidden(self, secret: Secret) -> None:
        self.has_hidden = True
        self._hidden[secret.source] = secret


class RedactedStream:
    """Redacts a text that comes in pieces. It holds back an end that may be the start of a secret."""

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._held = ""

    def feed(self, piece: str) -> str:
        """Add a piece, and return the text that is now safe to show."""
        text = self._held + piece
        length = self._redactor.safe_length(text)
        self._held = text[length:]
        return self._redactor.text(text[:length])

    def flush(self) -> str:
        """Return the rest, once the text is complete."""
        text = self._held
        self._held = ""
        return self._redactor.text(text)

    def cut_off(self) -> str:
        """Return the rest of an interrupted text, unless it may be a telling part of a secret."""
        rest = self.flush()
        return rest if len(rest) <= _HARMLESS_PREFIX or rest.endswith(REDACTED) else ""


def _in_conversation(secrets: Mapping[str, Secret]) -> dict[str, Secret]:
    return {text: secret for text, secret in secrets.items() if secret.in_conversation}


def _longest_first(secrets: Mapping[str, Secret]) -> dict[str, Secret]:
    return dict(sorted(secrets.items(), key=lambda item: len(item[0]), reverse=True))


def _spellings_of(secret: str) -> set[str]:
    """Return a secret as JSON, Python, shells, URLs and HTML escape it."""
    if _NEVER_ESCAPED.fullmatch(secret):
        return {secret}
    in_json = json.dumps(secret)[1:-1]
    in_url = quote(secret, safe="", errors="replace")
    in_html = html.escape(secret)
    return {
        secret,
        in_json,
        json.dumps(secret, ensure_ascii=False)[1:-1],
        json.dumps(in_json)[1:-1],  # JSON in a JSON string
        in_json.replace("/", "\\/"),  # PHP
        re.sub("[<>&]", lambda found: f"\\u{ord(found[0]):04x}", in_json),  # Go
        repr(secret)[1:-1],
        repr(secret + '"')[1:-2],  # With its single quotes escaped
        repr(secret.encode(errors="replace"))[2:-1],
        secret.replace("'", "'\\''"),  # bash's `set`
        secret.replace("'", "'\"'\"'"),  # dash's `set`, and shlex
        re.sub(r'["$`\\]', r"\\\g<0>", secret),  # `export -p`
        re.sub(r"[^\w@%+=:./#~-]", r"\\\g<0>", secret),  # `printf %q`
        in_url,
        re.sub("%..", lambda found: found[0].lower(), in_url),
        quote(secret, errors="replace"),
        quote(secret, safe="!*'()", errors="replace"),  # JavaScript
        quote_plus(secret, errors="replace"),
        in_html,
        in_html.replace("&#x27;", "&#39;"),
        html.escape(secret, quote=False),
    }


def _safe_length(spellings: Collection[AnyStr], text: AnyStr) -> int:
    length = len(text)
    while True:
        shorter = min((_start_across(each, text, length) for each in spellings), default=length)
        if shorter == length:
            return length
        length = shorter


def _start_across(secret: AnyStr, text: AnyStr, position: int) -> int:
    """Return where a secret starts that may extend past `position`, or `position` if none does."""
    start = text.find(secret[:1], max(position - len(secret) + 1, 0), position)
    while start >= 0:
        if secret.startswith(text[start : start + len(secret)]):
            return start
        start = text.find(secret[:1], start + 1, position)
    return position
