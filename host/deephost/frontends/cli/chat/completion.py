"""Completion of `/commands` and `@files`."""

import os
import re
from collections import deque
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document

from deephost.frontends.cli.chat.session import ChatSession
from deephost.frontends.cli.chat.slash_commands import commands
from deephost.frontends.cli.output.terminal import escape_controls

COMPLETABLE = re.compile(r"\A/(?P<command>[\w:-]*)\Z|\A/model +(?P<role>\S*)\Z|(?<![^\s(])@(?P<file>\S*)\Z")

_MAX_SEARCHED = 20_000
_MAX_COMPLETIONS = 50
_NOT_SEARCHED = (".", "node_modules", "__pycache__", "venv")


class ChatCompleter(Completer):
    def __init__(self, session: ChatSession) -> None:
        self._session = session

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        match = COMPLETABLE.search(document.text_before_cursor)
        if not match:
            return
        typed = match[match.lastgroup or 0]
        offers: dict[str, str | None]
        if match.lastgroup == "command":
            table = commands(self._session)
            offers = {name: escape_controls(table[name].help) for name in table if name.startswith(typed)}
        elif match.lastgroup == "role":
            models = self._session.agent.models
            offers = {
                role: escape_controls(model.model) for role, model in models.items() if role.startswith(typed)
            }
        else:
            paths = islice(_matching_paths(typed, self._session.folder), _MAX_COMPLETIONS)
            offers = {f'"{path}"' if " " in path else path: None for path in paths if path.isprintable()}
        for text, meaning in offers.items():
            yield Completion(text, -len(typed), display_meta=meaning)


def _matching_paths(typed: str, top: Path) -> Iterator[str]:
    """Yield the paths that a shell would offer, then the workspace's files with `typed` anywhere in their path."""
    folder = typed[: typed.rfind("/") + 1]
    wants_hidden = typed.startswith(".", len(folder))
    for name in _list_folder(top / os.path.expanduser(folder)):
        path = folder + name
        if path.startswith(typed) and (wants_hidden or not name.startswith(".")):
            yield path
    if typed and not typed.startswith(("/", "~", "..")):
        yield from (path for path in islice(_walk(top), _MAX_SEARCHED) if typed.lower() in path.lower())


def _walk(top: Path) -> Iterator[str]:
    """Yield the files under `top`, breadth first.

    git is not used: the agent could configure it to run a program.
    """
    folders = deque([""])
    while folders:
        folder = folders.popleft()
        for name in _list_folder(top / folder):
            if not name.endswith("/"):
                yield folder + name
            elif not name.startswith(_NOT_SEARCHED):
                folders.append(folder + name)


def _list_folder(folder: Path) -> list[str]:
    """Return a folder's sorted names, with a slash after each subfolder. Empty if it cannot be read."""
    try:
        with os.scandir(folder) as entries:
            return sorted(
                f"{entry.name}/" if entry.is_dir(follow_symlinks=False) else entry.name for entry in entries
            )
    except (OSError, ValueError):
        return []
