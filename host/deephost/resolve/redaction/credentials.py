"""Find the credentials inside a text: a URL, a connection string, a header or a command line."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from urllib.parse import unquote, urlsplit

_SECRET_ENDING = re.compile(
    r"(key|token|secret|password|passwd|passphrase|credentials?|authorization|cookie|[_-](pat|pass|pwd|pw|auth))$",
    re.IGNORECASE,
)
# These mark a secret anywhere in a name, unless a later word says that the value only describes it.
_CREDENTIAL_WORD = re.compile(
    r"(password|passwd|passphrase|secret|token|(api|access|private|master|signing|encryption) ?key)\b"
    r"|(?<= )(pass|pwd|pw)( \d+)?$"
)
_DESCRIBING_WORD = re.compile(
    r"\b(url|uri|endpoint|host|domain|file|path|dir|name|id|arn|ref|env|var|variable|header|field|param|prefix"
    r"|type|format|mode|method|algorithm|alg|provider|backend|store|storage|strategy|policy|pattern|regex|issuer"
    r"|audience|scope|version|region|table|user|username|email|subject|template|command|cmd|helper|hashers?"
    r"|ttl|expir\w*|timeout|lifetime|duration|interval|age|seconds|minutes|hours|days|length|size|limit|count"
    r"|min|max|rounds|budget|enabled?|disabled?|required|reset|login)s?\b"
)
_PUBLIC_KEY = re.compile(r"\b(public|publishable) key$")
_VENDOR_TOKEN = (
    r"(?:sk-|[sr]k_(?:live|test)_|whsec_|gh[pousr]_|github_pat_|glpat-|xox[abpr]-|hf_|npm_|pypi-|nvapi-|gsk_"
    r"|AKIA|AIza|SG\.)[\w.-]{16,}"
)
_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----.*?(-----END [A-Z ]*-----|\Z)", re.DOTALL
)
_WEB_PATH = re.compile(r"(?:https?|wss?)://[^/\s]+(/[^\s?#]*)")
_COMMIT = re.compile(r"(.*@)?[0-9a-f]{40}")
_PASSWORD_FIELD = re.compile(r"pwd|pass|sig|.*(password|signature)", re.IGNORECASE)
# In each, `value` is the credential and `whole` is that with its surroundings.
_PASSWORDS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        # scheme://user:password@host. People leave / ? # unescaped, and @ too, but a port is no password.
        r"://[^\s:/?#]*(?P<whole>:(?P<value>[^\s/?#]+|(?!\d+[/?#])(?:(?!://)\S)+?)@[\w.-]*)",
        r"://[^\s:/?#]*(?P<whole>:(?P<value>[^\s/?#]+@(?:(?!://)[^\s=])+)@[\w.-]+)",
        # A token in place of the user.
        r"://(?P<whole>(?P<value>(?=[a-z_-]*(?-i:[\dA-Z]))[\w-]{16,}))(?::[^\s/@]*)?@",
        # Go's MySQL driver, and Oracle's for Java.
        r"(?:^|[\s=])[\w.-]+(?P<whole>:(?P<value>\S+)@(?:tcp|unix))\(",
        r"jdbc:oracle:\w+:[^\s/@]+(?P<whole>/(?P<value>[^\s@]+)@)",
        r"\b(?:authorization:\s*\w+|bearer)\s+(?P<whole>(?P<value>[\w.~+/=-]{8,}))",
    )
]
# The search for passwords is quadratic at worst, and an env file may come from anywhere.
_MAX_CONNECTION_STRING = 8192
_MAX_FIELDS = 100
_FIELD = re.compile(r"(?<![\w.-])(?P<name>[\w.-]+)(?:\s*=\s*|:\s+|(?P<space>\s+))")
_QUOTED = re.compile(r"""'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)"|\{((?:[^}]|\}\})*)\}""")
# A variable that is not set, or the next flag.
_UNFILLED = re.compile(r"\$(\{.*\}|[A-Z_][A-Z0-9_]*)|--[a-z-]+")
_IN_QUERY = re.compile(r"([^&#\s]*)")
_TO_SEMICOLON = re.compile(r"([^;]*)")
_TO_SPACE = re.compile(r"(\S*)")


def words_of_name(name: str) -> list[str]:
    """Split a name in any style into lower-case words: `apiKey2` has api, key and 2."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", name)]


@lru_cache(maxsize=1024)
def looks_secret(name: str) -> bool:
    """Whether the name of a variable, header or flag suggests a secret."""
    if names_a_credential(name):
        return True
    return bool(_SECRET_ENDING.search(name)) and not _PUBLIC_KEY.search(" ".join(words_of_name(name)))


def names_a_credential(name: str) -> bool:
    """Whether a name leaves no doubt, as DB_PASSWORD_PROD does and SORT_KEY does not."""
    words = " ".join(words_of_name(name))
    return any(not _DESCRIBING_WORD.search(words, found.end()) for found in _CREDENTIAL_WORD.finditer(words))


def looks_random(text: str) -> bool:
    """Whether a text has a long run of letters and digits that is neither words nor a number."""
    for run in re.findall(r"[A-Za-z0-9]{16,}", text):
        has_mixed_digits = not run.isdigit() and re.search(r"\d.*\d", run)
        if has_mixed_digits or len(re.findall(r"[a-z][A-Z]", run)) * 4 >= len(run):
            return True
    return False


def has_vendor_prefix(text: str) -> bool:
    """Whether a text has the shape of a well-known service's key."""
    return bool(re.fullmatch(_VENDOR_TOKEN, text)) and looks_random(text)


def credentials_in(text: str) -> Iterator[tuple[str, str, str]]:
    """Yield each credential as (before, value, after), with enough context to tell it from a plain word."""
    for pattern in _PASSWORDS:
        for match in pattern.finditer(text[:_MAX_CONNECTION_STRING]):
            yield from _with_context(text, match.span("value"), match.span("whole"))
    for match in _PRIVATE_KEY.finditer(text):
        yield "", match[0], ""
    for token in re.findall(rf"(?<![\w-]){_VENDOR_TOKEN}", text):
        if looks_random(token):
            yield "", token, ""
    for path in _WEB_PATH.findall(text):
        for segment in path.split("/"):
            if looks_random(segment) and "." not in segment and not _COMMIT.fullmatch(segment):
                yield "", segment, ""
    text = text[:_MAX_CONNECTION_STRING]
    for field in islice(_FIELD.finditer(text), _MAX_FIELDS):
        name = field["name"]
        if field["space"] and not name.startswith("--"):
            continue
        if looks_secret(name) or _PASSWORD_FIELD.fullmatch(name):
            value = _QUOTED.match(text, field.end()) or _value_pattern(text, field).match(text, field.end())
            assert value and value.lastindex
            span = value.span(value.lastindex)
            # A short `key=id` is no secret, while any password is.
            yield from _with_context(
                text, span, (field.start(), value.end()) if _PASSWORD_FIELD.fullmatch(name) else span
            )


def _value_pattern(text: str, field: re.Match[str]) -> re.Pattern[str]:
    """Choose the pattern for a field's value, by whether it is in a query, a `;` list or a command line."""
    before = text[max(0, field.start() - 2) : field.start()]
    if before.endswith(("?", "&")):
        return _IN_QUERY
    between_semicolons = ";" in before or (not before and text.find(";", field.end()) >= 0)
    return _TO_SEMICOLON if between_semicolons else _TO_SPACE


def _with_context(
    text: str, span: tuple[int, int], around: tuple[int, int]
) -> Iterator[tuple[str, str, str]]:
    """Yield a match with its context, both as written and URL-decoded, unless it is an unset variable."""
    value = text[span[0] : span[1]]
    if value and not _UNFILLED.fullmatch(value):
        for spelling in {value, unquote(value)}:
            yield text[around[0] : span[0]], spelling, text[span[1] : around[1]]


def without_credentials(url: str) -> str:
    """Return a URL that is safe to show: without user, password or query."""
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2], query="").geturl()
