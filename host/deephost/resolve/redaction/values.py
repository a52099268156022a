"""Decide which texts to hide for one variable, from its name and its value."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache

from deephost.resolve.redaction.credentials import (
    credentials_in,
    looks_random,
    looks_secret,
    names_a_credential,
    words_of_name,
)
from deephost.resolve.redaction.redactor import REDACTED, Secret

# Shorter values are stand-ins such as "none" or "x"; hiding them would garble ordinary text.
MIN_SECRET_LENGTH = 8
MIN_DECLARED_LENGTH = 4

_ONE_WORD = re.compile(r"[A-Za-z][a-z]{,14}|[A-Z]{,15}")
_TWO_WORDS = re.compile(r"(?=.{,15}$)[A-Za-z][a-z]*[_-][a-z]+")
_IDENTIFIER = re.compile(r"[A-Za-z_.:/ -]+\d{,4}|[\d.]+[a-z]{,2}")
_PLACEHOLDER = re.compile(
    r"(\w+[_-])?(your|insert|replace)[_ -].*|.*[_ -]here|<.*>|\[.*\]|\$\{.*|\$\(.*|\$[A-Z_]+|.*\.\.\."
    r"|(\w+[_-])*(x{3,}|\*+)|change[_-]?(me|this|it)\W*|(not|no)[_-]?(needed|required|used|set|key)|lm-studio"
    r"|(api|secret|access|client|test|dummy|fake)[_-](key|token|secret)|0+"
    r"|password|passwd|pass|secret|postgres|mysql|redis|root|admin|guest|user|test|example|dummy"
    r"|null|none|empty|true|false|yes|no|on|off",
    re.IGNORECASE,
)
_PATH = re.compile(r"(\.{,2}|~)(/[\w.@ -]+)+/?")
_WEB_ADDRESS = re.compile(r"https?://[^/\s]+(?P<path>\S*)")
_LINE_BREAK = re.compile(r"[\r\n]+|(?:\\[rn])+")
_GENERIC_WORDS = {"key", "keys", "tokens", "secrets", "auth", "pass", "pwd", "pat", "salt", "cookie"}


@lru_cache(maxsize=1024)  # Each start, and each read of a file, asks about the whole config.
def secrets_of(
    name: str, value: str, *, has_secret_name: bool, is_declared: bool = False
) -> Mapping[str, Secret]:
    """Return the texts to hide for a value that the config passes on."""
    found: dict[str, Secret] = {}
    if is_declared and len(value) >= MIN_DECLARED_LENGTH:
        for text in (value, *_parts_of(value)):
            found[text] = Secret(name, can_be_overruled=False)
    is_credential = names_a_credential(name)
    for before, text, after in _candidates(name, value, has_secret_name):
        is_plain = (
            len(text) < MIN_SECRET_LENGTH
            or is_plain_word(text)
            or (not is_credential and bool(_TWO_WORDS.fullmatch(text)))
        )
        if len(text) >= MIN_SECRET_LENGTH:
            found.setdefault(text, Secret(name, in_conversation=not is_plain))
        if is_plain and before:
            found.setdefault(before + text + after, Secret(name, before + REDACTED + after))
    return found


def secrets_among(
    variables: Mapping[str, str], declared: Collection[str] = (), exempt: Collection[str] = ()
) -> dict[str, Secret]:
    """Return the texts to hide for variables that the config does not pass on, such as those of an env file.

    Most of these are a project's settings, which its source quotes, so the guess is more careful.
    """
    found: dict[str, Secret] = {}
    for name, value in variables.items():
        if name not in exempt:
            found = _secrets_of_variable(name, value.strip(), name in declared) | found
    return found


@lru_cache(maxsize=1024)  # Each start asks about the whole environment.
def _secrets_of_variable(name: str, value: str, is_declared: bool) -> dict[str, Secret]:
    is_identifier = bool(_IDENTIFIER.fullmatch(value)) and not looks_random(value)
    has_secret_name = names_a_credential(name) or (looks_secret(name) and not is_identifier)
    defaults = {
        before + password + after
        for before, password, after in credentials_in(value)
        if _is_placeholder(password) and not is_declared
    }
    secrets = secrets_of(name, value, has_secret_name=has_secret_name, is_declared=is_declared)
    return {
        text: secret._replace(in_config=False)
        for text, secret in secrets.items()
        if secret.in_conversation and text not in defaults
    }


def secrets_in_fields(value: object, name: str = "") -> dict[str, Secret]:
    """Return the texts to hide for a JSON value, such as a turn's context. Field names decide."""
    if isinstance(value, str):
        return secrets_among({name: value})
    found: dict[str, Secret] = {}
    if isinstance(value, dict):
        for field, item in value.items():
            found |= secrets_in_fields(item, field)
    elif isinstance(value, list):
        for item in value:
            found |= secrets_in_fields(item, name)
    return found


def secrets_typed_in(text: str) -> dict[str, Secret]:
    """Return the credentials in prose that their form reveals, such as a vendor's key or a URL's password."""
    passwords = (value for before, value, _ in credentials_in(text) if before or looks_random(value))
    return {
        value: Secret("the input")
        for value in passwords
        if len(value) >= MIN_SECRET_LENGTH and not is_plain_word(value)
    }


def is_plain_word(text: str) -> bool:
    """Whether a text is one word, or a stand-in for a secret such as `your-key-here`."""
    return bool(_ONE_WORD.fullmatch(text)) or _is_placeholder(text)


def _is_placeholder(text: str) -> bool:
    return len(text) < 100 and bool(_PLACEHOLDER.fullmatch(text))


def _candidates(name: str, value: str, has_secret_name: bool) -> Iterator[tuple[str, str, str]]:
    """Yield each secret in a value as (before, secret, after), as `credentials_in` does."""
    words = words_of_name(name)
    address = _WEB_ADDRESS.fullmatch(value)
    if address:
        # Whoever has a webhook's address can post to it. One that is all words is a route of the user's own.
        if any("hook" in word for word in words) and re.search(r"[A-Z]|\d\d|[a-z]{16}", address["path"]):
            yield "", value, ""
    elif not _is_path(value) and (has_secret_name or _is_random_key(words, value)):
        for text in (value, *_parts_of(value)):
            yield "", text, ""
        if re.fullmatch(r"\w+ \S+", value):
            yield "", value.partition(" ")[2], ""  # A header's value without a scheme such as `Bearer`.
        if len(value) >= MIN_DECLARED_LENGTH and names_a_credential(name) and not _is_placeholder(value):
            for quote in ("", '"', "'"):
                yield f"{name}={quote}", value, quote
    for before, text, after in credentials_in(value):
        yield before, text, after
        for part in _parts_of(text):
            yield "", part, ""


def _is_path(value: str) -> bool:
    return bool(_PATH.fullmatch(value)) and not looks_random(value)


def _is_random_key(words: list[str], value: str) -> bool:
    """Whether a random value has a name such as STRIPE_KEY_LIVE, which is too vague by itself."""
    is_public = {"id", "public", "publishable"}.intersection(words)
    return bool(_GENERIC_WORDS.intersection(words)) and not is_public and looks_random(value)


def _parts_of(value: str) -> list[str]:
    """Split a secret into parts that may be printed apart: lines, a list's items, or JSON fields."""
    if value.startswith("{"):
        with suppress(ValueError, RecursionError):
            return list(secrets_in_fields(json.loads(value)))
    lines = [line.strip() for line in _LINE_BREAK.split(value)]
    if len(lines) == 1:
        return [item for item in re.split(r"[,; ]+", value) if looks_random(item)]
    return [
        line
        for line in lines
        if len(line) >= MIN_SECRET_LENGTH and not line.startswith("-----") and not is_plain_word(line)
    ]
