"""The chat's loop: read an input, run it and print the result."""

import time
from functools import partial
from typing import Any

from prompt_toolkit.completion import ThreadedCompleter

from deephost import FabricError, InvokeStream, RunResult
from deephost.frontends.cli.chat.completion import COMPLETABLE, ChatCompleter
from deephost.frontends.cli.chat.history import ChatHistory
from deephost.frontends.cli.chat.mentions import mentioned_files
from deephost.frontends.cli.chat.resume import print_last_exchange
from deephost.frontends.cli.chat.session import ChatSession
from deephost.frontends.cli.chat.slash_commands import COMMAND_LINE, run_command, run_in_sandbox
from deephost.frontends.cli.chat.steering import Steering
from deephost.frontends.cli.conversation.lifecycle import model_label
from deephost.frontends.cli.conversation.progress import Progress
from deephost.frontends.cli.conversation.prompts import Prompt
from deephost.frontends.cli.conversation.turns import interrupt_cancels_turn, run_with_approvals
from deephost.frontends.cli.errors import CommandError, report
from deephost.frontends.cli.mcp.login import offer_sign_ins
from deephost.frontends.cli.output.formats import pluralize
from deephost.frontends.cli.output.markdown import TerminalMarkdown
from deephost.frontends.cli.output.terminal import print_message, print_note, stderr
from deephost.types.stored import RuntimeInfo

_LABEL = "> "


async def run_chat(session: ChatSession, stored: RuntimeInfo | None, message: str | None) -> None:
    """Open a new or stored runtime, and chat until the user leaves."""
    await session.open(stored.runtime_id if stored else None)
    try:
        agent = session.agent
        resumed = f" · {pluralize(stored.turns, 'turn')} so far" if stored else ""
        print_note((agent.metadata.name, "bold not dim"), f" · {model_label(agent)}{resumed}")
        print_note("/help lists the commands. Esc cancels a turn, Ctrl-D leaves.\n")
        if stored:
            print_last_exchange(await session.transcript())
        with interrupt_cancels_turn(lambda: session.runtime):
            await Repl(session).run(message)
    finally:
        await session.close()


class Repl:
    """Reads inputs, and runs each as a message, a slash command or a shell command."""

    def __init__(self, session: ChatSession) -> None:
        self._session = session
        self._steering = Steering(session)
        completer = ThreadedCompleter(ChatCompleter(session))
        self._prompt = Prompt(ChatHistory(session), completer, COMPLETABLE)

    async def run(self, first_input: str | None) -> None:
        if first_input and first_input.strip():
            self._steering.postponed.append(first_input)
        while True:
            try:
                if self._steering.late_turns:
                    await self._run_turn(stream=self._steering.late_turns.popleft())
                elif self._session.runtime.approvals:
                    await self._run_turn()
                else:
                    await self._dispatch(await self._read())
            except EOFError:
                return
            except (CommandError, FabricError) as error:
                if self._session.runtime.status != "active":
                    raise
                report(error)
            stderr.print()

    async def _read(self) -> str:
        """Return the next input: one that was typed during the last turn, or else a new one."""
        if self._steering.postponed:
            text = self._steering.postponed.popleft()
            print_message((_LABEL, "bold cyan"), text)
            return text
        while True:
            draft = self._steering.draft
            self._steering.draft = ""
            try:
                text = await self._prompt.read(_LABEL, draft)
                if text.strip():
                    return text
            except KeyboardInterrupt:
                print_note("Ctrl-D leaves.")

    async def _dispatch(self, text: str) -> None:
        session = self._session
        command = COMMAND_LINE.fullmatch(text)
        if command:
            message = await run_command(session, command[1], (command[2] or "").strip())
            if message:
                await self._run_turn(stream=self._send(message))
        elif text.startswith("!"):
            await run_in_sandbox(session, text[1:].strip())
        else:
            await self._run_turn(stream=self._send(text))

    def _send(self, text: str) -> InvokeStream:
        """Start a turn with a message and its attachments."""
        session = self._session
        unsent = self._steering.draft
        self._steering.draft = text  # If the message is refused, the next prompt offers it for editing.
        mentioned = mentioned_files(text, session.folder)
        attachments = [*session.attachments, *mentioned]
        try:
            stream = session.runtime.stream(input=text, attachments=attachments)
        except FabricError:
            # A bad attachment that stayed would make every later message fail too.
            if session.attachments and not mentioned:
                session.attachments.clear()
                print_note("The earlier attachments are dropped.")
            raise
        self._steering.draft = unsent
        session.attachments = []
        for attachment in attachments:
            print_note(f"Attached {attachment['name'] if isinstance(attachment, dict) else attachment.name}")
        stderr.print()
        return stream

    async def _run_turn(self, **request: Any) -> None:
        session = self._session
        step = partial(self._step, Progress(session.plan, hold_answer=False, footer=self._steering.lines))
        started_at = time.time()
        outcome = await run_with_approvals(session.runtime, session.plan, step, session.always, **request)
        if outcome.status == "awaiting_approval":
            print_message(("The approval is left waiting.", "yellow"))
            raise EOFError
        cancelled = "Cancelled. " if outcome.status == "cancelled" else ""
        print_note((cancelled, "yellow not dim"), outcome.spending if outcome.results else "")
        await offer_sign_ins(session.plan, started_at)

    async def _step(
        self, progress: Progress, stream: InvokeStream | None = None, **request: Any
    ) -> RunResult:
        """Run and show one turn, while the user can type to steer it."""
        stream = stream or self._session.runtime.stream(**request)
        with self._steering.listening():
            await progress.follow(stream)
        await self._steering.finish_sending()
        result = await stream.result()
        # Typed output is not streamed.
        if result.status == "succeeded" and result.output.response.strip() != progress.reply.strip():
            response = result.output.response
            if result.output.structured is not None:
                response = f"```json\n{response}\n```"
            stderr.print(TerminalMarkdown(response))
            stderr.print()
        return result
