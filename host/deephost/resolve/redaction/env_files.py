"""Find the secrets in a workspace's env files, and keep up with the files as they change."""

import io
import os
import re
import stat
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from deephost.resolve.redaction.credentials import has_vendor_prefix
from deephost.resolve.redaction.redactor import Secret
from deephost.resolve.redaction.values import secrets_among
from deephost_config.text import decode_text

# Each refresh looks at this many folders, the nearest to the top first, and lists this much of one that changed.
WATCHED_FOLDERS = 200
_WATCHED_ENTRIES = 2000
MAX_ENV_FILE_BYTES = 1 << 20
# A folder that changed this recently may change again without a new time.
_CLOCK_TICK_NS = 50_000_000

_ENV_FILE = re.compile(r"\.env([._-].+)?|.+\.env|env\.(example|sample)|\.(envrc|flaskenv|dev\.vars)")
_EXAMPLE = re.compile(r"example|sample|template|\.(dist|tpl|tmpl|defaults?|schema)\b", re.IGNORECASE)
_SKIPPED = {".git", ".deephost", "node_modules", ".venv", "venv", "site-packages", "__pycache__"}
_ASSIGNMENT = re.compile(r"""(?<![A-Z0-9_])([A-Z][A-Z0-9_]{2,80})=["']?([^\s"'\\]{1,500})""")
# A quick first test, as a tool's result may hold thousands of assignments.
_MAY_BE_SECRET = re.compile(r"KEY|TOKEN|SECRET|PASS|PW|PAT|AUTH|CRED|HOOK|://|[A-Za-z0-9]{16}")


class _Listing(NamedTuple):
    modified_ns: int
    folders: list[str]
    env_files: list[str]


class WorkspaceSecrets:
    """A `Redactor`'s source for the secrets in a workspace's env files.

    A call costs the same in a workspace of any size. The whole workspace is searched only when the text to be
    redacted assigns a secret that no known file holds, and only once for that secret.
    """

    def __init__(self, workspace: Path, declared: Collection[str] = (), exempt: Collection[str] = ()) -> None:
        self._workspace = str(workspace)
        self._declared = declared
        self._exempt = exempt
        self._listings: dict[str, _Listing] = {}
        self._files: set[str] = set()
        self._contents: dict[str, bytes] = {}
        self._in_examples: set[str] = set()
        self._assignments: set[tuple[str, str]] = set()
        self._accounted_for: set[str] = set()

    def __call__(self, text: str) -> dict[str, Secret]:
        for listing in islice(self._walk(self._cached_listing), WATCHED_FOLDERS):
            self._files.update(listing.env_files)
        found = self._read_changed_files()
        if self._assigns_unknown_secret(text):
            for listing in self._walk(_list):
                self._files.update(listing.env_files)
            found |= self._read_changed_files()
        return found

    def watch(self, paths: Iterable[str]) -> None:
        """Read the env files among these relative paths from now on, however deep they lie."""
        likely = (
            path for path in paths if "env" in path or path.endswith(".vars")
        )  # There may be very many.
        self._files.update(os.path.join(self._workspace, path) for path in filter(is_env_file, likely))

    def in_copy(self, text: str, read_env_files: Callable[[], Mapping[str, bytes]]) -> dict[str, Secret]:
        """Find new secrets in a remote copy of the workspace, which is read only if `text` has an unknown
        one.
        """
        return self._secrets_in_changed(read_env_files()) if self._assigns_unknown_secret(text) else {}

    def _walk(self, list_folder: Callable[[str], _Listing]) -> Iterator[_Listing]:
        """Yield each folder's listing, breadth first."""
        folders = deque([self._workspace])
        while folders:
            folder = folders.popleft()
            try:
                listing = list_folder(folder)
            except OSError:
                continue
            folders += listing.folders
            yield listing

    def _cached_listing(self, folder: str) -> _Listing:
        listing = self._listings.get(folder)
        if listing is None or listing.modified_ns != os.stat(folder).st_mtime_ns:
            listing = _list(folder, _WATCHED_ENTRIES)
            self._listings[folder] = listing
        return listing

    def _read_changed_files(self) -> dict[str, Secret]:
        return self._secrets_in_changed({path: _read(path) for path in self._files})

    def _secrets_in_changed(self, files: Mapping[str, bytes]) -> dict[str, Secret]:
        """Return the secrets in those of `files` that have changed."""
        found: dict[str, Secret] = {}
        for path, content in files.items():
            if content == self._contents.get(path, b""):
                continue
            self._contents[path] = content
            for name, value in _variables_in(content):
                secrets = secrets_among({name: value}, self._declared, self._exempt)
                self._accounted_for.update(secrets)
                if _EXAMPLE.search(os.path.basename(path)):
                    self._in_examples.update(secrets)
                else:
                    found |= secrets
        # A value that was copied from `.env.example` is a default, which the project's source and docs quote too.
        return {
            text: secret._replace(in_workspace=True)
            for text, secret in found.items()
            if text not in self._in_examples or has_vendor_prefix(text) or not secret.can_be_overruled
        }

    def _assigns_unknown_secret(self, text: str) -> bool:
        unknown: set[str] = set()
        for name, value in set(_ASSIGNMENT.findall(text)) - self._assignments:
            if name not in self._declared and not _MAY_BE_SECRET.search(f"{name}={value}"):
                continue
            secrets = secrets_among({name: value}, self._declared, self._exempt)
            if secrets:
                self._assignments.add((name, value))
                unknown |= secrets.keys() - self._accounted_for
        return bool(unknown)


def is_env_file(relative_path: str) -> bool:
    *folders, name = relative_path.split("/")
    return bool(_ENV_FILE.fullmatch(name)) and _SKIPPED.isdisjoint(folders)


def _list(folder: str, max_entries: int | None = None) -> _Listing:
    modified_ns = os.stat(folder).st_mtime_ns
    is_settled = time.time_ns() - modified_ns > _CLOCK_TICK_NS
    with os.scandir(folder) as scan:
        entries = list(islice(scan, max_entries))
    folders = [
        entry.path for entry in entries if entry.is_dir(follow_symlinks=False) and entry.name not in _SKIPPED
    ]
    env_files = [entry.path for entry in entries if _ENV_FILE.fullmatch(entry.name)]
    if len(entries) == max_entries:
        env_files.append(os.path.join(folder, ".env"))
    return _Listing(modified_ns if is_settled else -1, sorted(folders), env_files)


def _read(path: str) -> bytes:
    """Read a regular file. Anything else, such as a venv named `.env` or a pipe, counts as empty."""
    with suppress(OSError):
        if stat.S_ISREG(os.stat(path).st_mode):
            with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                return file.read(MAX_ENV_FILE_BYTES) or b""
    return b""


def _variables_in(content: bytes) -> Iterator[tuple[str, str]]:
    """Yield each name and value, even from a line that is commented out or that dotenv cannot parse."""
    from dotenv.parser import parse_stream  # Most workspaces have no env file.

    text = decode_text(content, errors="replace")
    for binding in parse_stream(io.StringIO(text, newline=None)):
        if binding.key and binding.value:
            yield binding.key, binding.value
        else:
            yield from _ASSIGNMENT.findall(binding.original.string)
