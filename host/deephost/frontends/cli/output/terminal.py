"""The stdout and stderr consoles. Text from users and models is escaped before it is printed on them."""

import asyncio
import json
import re
import sys
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager, nullcontext
from typing import Any, Protocol

from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.text import Text

# Control codes, lone surrogates, and the marks that reorder or break a line.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

Part = str | tuple[str, str] | Text
"""Plain text, text with a style, or what `styled` has made."""

stdout = Console(markup=False, emoji=False, highlight=False)
stderr = Console(markup=False, emoji=False, highlight=False, stderr=True)


def escape_controls(text: str) -> str:
    """Spell out each character that a terminal would act on, as in `\\x1b[2J`."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def styled(*parts: Part) -> Text:
    """Join parts into one rich `Text`, escaping their control characters."""
    text = Text()
    for part in parts:
        if isinstance(part, tuple):
            text.append(escape_controls(part[0]), part[1])
        else:
            text.append(escape_controls(part) if isinstance(part, str) else part)
    return text


class Clipped:
    """A renderable line that is truncated to the terminal's width, keeping `end` visible."""

    def __init__(self, *parts: Part, end: Part = "") -> None:
        self._text = styled(*parts)
        self._end = styled(end)

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        line = self._text.copy()
        line.truncate(max(1, options.max_width - self._end.cell_len), overflow="ellipsis")
        yield line + self._end


def print_message(*parts: Part) -> None:
    """Print a message on stderr. It is not wrapped, so a path or a command in it can be copied."""
    stderr.print(styled(*parts), soft_wrap=True)


def print_note(*parts: Part) -> None:
    """Print a dimmed remark on stderr, wrapped between words."""
    stderr.print(styled(*parts), style="dim")


def warn(message: str) -> None:
    print_message(("warning: ", "bold yellow"), message)


def spinner(what: str) -> AbstractContextManager[object]:
    """Show a spinner for the length of a `with` block, if stderr is a terminal."""
    if not stderr.file.isatty():
        return nullcontext()
    return live_display(stderr.status(styled((what, "dim")), spinner_style="cyan"))


class Display(Protocol):
    """Something that is redrawn in place, such as a spinner."""

    def start(self) -> None: ...

    def stop(self) -> None: ...


_displays: dict[Display, Callable[[], Iterable[RenderableType]]] = {}
screen = asyncio.Lock()
"""Held while a prompt is open. Code that draws during a turn must hold it too."""


@contextmanager
def live_display(display: Display, context: Callable[[], Iterable[RenderableType]] = list) -> Iterator[None]:
    """Run a display that pauses for any prompt. `context` returns the lines to print above the prompt."""
    display.start()
    _displays[display] = context
    try:
        yield
    finally:
        del _displays[display]
        display.stop()


@asynccontextmanager
async def exclusive_prompt() -> AsyncIterator[None]:
    """Pause the live displays and lock the terminal, in order to prompt in the middle of other work."""
    async with screen:
        for display, context in _displays.items():
            display.stop()
            for line in context():
                stderr.print(line)
        try:
            yield
        finally:
            for display in _displays:
                display.start()


def print_unpadded(renderable: RenderableType) -> None:
    """Print on stdout without the trailing spaces that rich adds to a table or a tree."""
    for segments in stdout.render_lines(renderable, pad=False):
        line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
        line.rstrip()
        stdout.print(line, soft_wrap=True)


def print_json(value: Any, *, indent: int | None = 2) -> None:
    """Print JSON on stdout, escaping the characters that a terminal would act on."""
    text = json.dumps(value, indent=indent, ensure_ascii=not stdout.encoding.startswith("utf"))
    print(_UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", text))


def is_interactive() -> bool:
    """Check whether stdin and stderr are terminals, so that the user can be prompted."""
    return all(stream and stream.isatty() for stream in (sys.stdin, sys.stderr))
