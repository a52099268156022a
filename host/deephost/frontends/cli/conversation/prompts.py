"""Line editing. Slow to import, so it is loaded only when there is something to ask."""

import re
import sys
import termios
from itertools import islice

from prompt_toolkit import PromptSession
from prompt_toolkit.application import get_app
from prompt_toolkit.completion import CompleteEvent, Completer
from prompt_toolkit.filters import Condition, has_completions
from prompt_toolkit.history import History
from prompt_toolkit.input.typeahead import clear_typeahead
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.output import create_output


class Prompt:
    """Reads a line, drawing on stderr. Ctrl-C raises `KeyboardInterrupt`, and Ctrl-D `EOFError`."""

    def __init__(
        self,
        history: History | None = None,
        completer: Completer | None = None,
        completable: re.Pattern[str] | None = None,
    ) -> None:
        """The completion menu opens by itself only after text that matches `completable`.

        A prompt without a `history` is a question, where Esc does what Ctrl-C does.
        """
        keys = KeyBindings()

        @keys.add("escape", filter=history is None)
        def cancel(event: KeyPressEvent) -> None:
            event.app.exit(exception=KeyboardInterrupt, style="class:aborting")

        @keys.add("escape", "enter")
        def new_line(event: KeyPressEvent) -> None:
            event.current_buffer.insert_text("\n")

        @Condition
        def wants_menu() -> bool:
            return bool(
                completable and completable.search(get_app().current_buffer.document.text_before_cursor)
            )

        @Condition
        def is_choosing_file() -> bool:
            menu = get_app().current_buffer.complete_state
            return bool(menu and menu.current_completion and not menu.original_document.text.startswith("/"))

        @keys.add("enter", filter=is_choosing_file)
        def take_file(event: KeyPressEvent) -> None:
            event.current_buffer.complete_state = None
            if not event.current_buffer.document.text_before_cursor.endswith("/"):
                event.current_buffer.insert_text(" ")

        @keys.add("tab", filter=~has_completions)
        def complete_at_once(event: KeyPressEvent) -> None:
            """Apply the first completion. The default Tab is lost while the menu is loading."""
            buffer = event.current_buffer
            offers = completer.get_completions(buffer.document, CompleteEvent()) if completer else ()
            for offer in islice(offers, 1):
                buffer.apply_completion(offer)

        self._session = PromptSession[str](
            history=history,
            key_bindings=keys,
            completer=completer,
            complete_while_typing=wants_menu,
            output=create_output(sys.stderr),
        )
        if history is None:  # Alt keys and arrows begin with Esc too, but the rest of them follows at once.
            self._session.app.ttimeoutlen = 0.1
            self._session.app.timeoutlen = 0.1

    async def read(self, label: str, default: str = "") -> str:
        return await self._session.prompt_async(
            [("bold ansicyan", label)], default=default, handle_sigint=False
        )

    def discard_typeahead(self) -> None:
        """Drop the keys typed so far, so that they cannot answer a question that was not yet shown."""
        termios.tcflush(sys.stdin, termios.TCIFLUSH)
        clear_typeahead(self._session.input)
