"""Handles what the user types while a turn runs."""

import asyncio
import re
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from prompt_toolkit.input import create_input
from prompt_toolkit.input.typeahead import get_typeahead
from prompt_toolkit.key_binding import KeyPress
from prompt_toolkit.keys import Keys
from rich.console import RenderableType

from deephost import FabricError, InvokeStream
from deephost.frontends.cli.chat.mentions import MENTION
from deephost.frontends.cli.chat.session import ChatSession
from deephost.frontends.cli.chat.slash_commands import COMMAND_LINE
from deephost.frontends.cli.conversation.keyboard import unbuffered_keys
from deephost.frontends.cli.errors import report
from deephost.frontends.cli.output.formats import one_line
from deephost.frontends.cli.output.terminal import Clipped, escape_controls, print_message, stderr

_ESCAPE_SECONDS = 0.1
"""How long an Esc must stand alone. Arrow keys and Alt begin with the same byte."""


class Steering:
    """A small line editor whose messages go to the running turn."""

    def __init__(self, session: ChatSession) -> None:
        self._session = session
        self._input = create_input()
        self._sending: list[asyncio.Task[None]] = []
        self._after_escape = False
        self._escape_timer: asyncio.TimerHandle | None = None
        self.draft = ""
        """Typed and not yet sent. The next prompt begins with it."""
        self.postponed = deque[str]()
        """Commands, and messages with files, which a running turn cannot take."""
        self.late_turns = deque[InvokeStream]()
        """Messages that came as the turn ended, and so became turns of their own."""

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Read keys for the length of a `with` block."""
        with unbuffered_keys(), self._input.attach(self._read_keys):
            self._handle_keys(get_typeahead(self._input))
            try:
                yield
            finally:
                self._stop_escape_timer()
                self._input.flush_keys()  # A late Esc must not join the next turn's first key.

    async def finish_sending(self) -> None:
        sending = self._sending
        self._sending = []
        await asyncio.gather(*sending)

    def lines(self) -> list[RenderableType]:
        """Return the postponed inputs and the draft, for the footer of the live display."""
        lines: list[RenderableType] = [
            Clipped((f"> {one_line(text)}", "dim"), end=("  after this turn", "dim"))
            for text in self.postponed
        ]
        if self.draft:
            room = max(10, stderr.width - 18)
            shown = escape_controls(self.draft[-room:]).replace("\n", "↵").replace("\t", " ")
            lines.append(Clipped(("> ", "bold cyan"), shown, (" ", "reverse"), end=("  Enter steers", "dim")))
        return lines[-3:]

    def _read_keys(self) -> None:
        self._handle_keys(self._input.read_keys())
        self._stop_escape_timer()
        self._escape_timer = asyncio.get_running_loop().call_later(_ESCAPE_SECONDS, self._cancel_on_escape)

    def _stop_escape_timer(self) -> None:
        if self._escape_timer:
            self._escape_timer.cancel()

    def _cancel_on_escape(self) -> None:
        if any(press.key == Keys.Escape for press in self._input.flush_keys()):
            self._after_escape = False
            self._sending.append(asyncio.create_task(self._session.runtime.cancel()))

    def _handle_keys(self, presses: list[KeyPress]) -> None:
        for press in presses:
            match press.key:
                case Keys.ControlM | Keys.ControlJ if self._after_escape:
                    self.draft += "\n"
                case Keys.ControlM | Keys.ControlJ:
                    self._send()
                case Keys.Backspace:
                    self.draft = self.draft[:-1]
                case Keys.ControlW:
                    self.draft = re.sub(r"\S+\Z", "", self.draft.rstrip())
                case Keys.ControlU:
                    self.draft = ""
                case Keys.BracketedPaste:
                    self.draft += re.sub("\r\n?", "\n", press.data)
                case key if not isinstance(key, Keys):
                    self.draft += press.data
            self._after_escape = press.key == Keys.Escape

    def _send(self) -> None:
        text = self.draft
        self.draft = ""
        if COMMAND_LINE.fullmatch(text) or text.startswith("!") or MENTION.search(text):
            self.postponed.append(text)
        elif text.strip():
            self._sending.append(asyncio.create_task(self._steer(text)))

    async def _steer(self, text: str) -> None:
        try:
            turn = await self._session.runtime.steer(text)
            if turn:
                self.late_turns.append(turn)
        except FabricError as error:
            report(error)
        else:
            print_message(("> ", "bold cyan"), text)
