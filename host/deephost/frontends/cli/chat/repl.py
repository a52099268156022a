"""The loop of a chat."""

from functools import partial
from typing import Any

from prompt_toolkit.completion import ThreadedCompleter

from deephost import FabricError, InvokeStream, RunResult, Transcript
from deephost.frontends.cli.chat.completion import COMPLETABLE, ChatCompleter
from deephost.frontends.cli.chat.history import ChatHistory
from deephost.frontends.cli.chat.mentions import mentioned_files
from deephost.frontends.cli.chat.session import ChatSession
from deephost.frontends.cli.chat.slash_commands import COMMAND_LINE, run_command, run_in_sandbox
from deephost.frontends.cli.chat.steering import Steering
from deephost.frontends.cli.conversation.lifecycle import model_label
from deephost.frontends.cli.conversation.progress import Progress
from deephost.frontends.cli.conversation.prompts import Prompt
from deephost.frontends.cli.conversation.turns import interrupt_cancels_turn, run_with_approvals
from deephost.frontends.cli.errors import CommandError, report
from deephost.frontends.cli.output.formats import one_line, pluralize
from deephost.frontends.cli.output.markdown import TerminalMarkdown
from deephost.frontends.cli.output.terminal import Clipped, print_message, print_note, stderr
from deephost.frontends.cli.stored.outline import outline
from deephost.types.stored import RuntimeInfo

_LABEL = "> "


async def run_chat(session: ChatSession, stored: RuntimeInfo | None) -> None:
    """Returns at Ctrl-D."""
    await session.open(stored.runtime_id if stored else None)
    try:
        agent = session.agent
        resumed = f" · {pluralize(stored.turns, 'turn')} so far" if stored else ""
        print_note((agent.metadata.name, "bold not dim"), f" · {model_label(agent)}{resumed}")
        print_note("/help lists the commands. Ctrl-C cancels a turn, Ctrl-D leaves.\n")
        if stored:
            _print_last_exchange(await session.transcript())
        with interrupt_cancels_turn(lambda: session.runtime):
            await Repl(session).hold()
    finally:
        await session.close()


def _print_last_exchange(transcript: Transcript) -> None:
    """Show where the conversation left off."""
    inputs = [step.text for turn in transcript.turns for step in outline(turn) if step.kind == "input"]
    if inputs:
        stderr.print(Clipped((_LABEL + one_line(inputs[-1]), "dim")))
        stderr.print()
        if response := transcript.turns[-1].response:
            stderr.print(TerminalMarkdown(response), style="dim")
            stderr.print()


class Repl:
    def __init__(self, session: ChatSession) -> None:
        self._session, self._steering = session, Steering(session)
        completer = ThreadedCompleter(ChatCompleter(session))
        self._prompt = Prompt(ChatHistory(session), completer, COMPLETABLE)

    async def hold(self) -> None:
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
        if self._steering.postponed:
            print_message((_LABEL, "bold cyan"), text := self._steering.postponed.popleft())
            return text
        while True:
            draft, self._steering.draft = self._steering.draft, ""
            try:
                if (text := await self._prompt.read(_LABEL, draft)).strip():
                    return text
            except KeyboardInterrupt:
                print_note("Ctrl-D leaves.")

    async def _dispatch(self, text: str) -> None:
        session = self._session
        if command := COMMAND_LINE.fullmatch(text):
            await run_command(session, command[1], (command[2] or "").strip())
        elif text.startswith("!"):
            await run_in_sandbox(session, text[1:].strip())
        else:
            await self._run_turn(stream=self._send(text))

    def _send(self, text: str) -> InvokeStream:
        session = self._session
        self._steering.draft, unsent = text, self._steering.draft  # If it is refused, it can be mended.
        mentioned = mentioned_files(text, session.folder)
        attachments = [*session.attachments, *mentioned]
        try:
            stream = session.runtime.stream(input=text, attachments=attachments)
        except FabricError:
            if session.attachments and not mentioned:  # Else the one at fault would refuse every message.
                session.attachments.clear()
                print_note("The earlier attachments are dropped.")
            raise
        self._steering.draft, session.attachments = unsent, []
        for attachment in attachments:
            print_note(f"Attached {attachment['name'] if isinstance(attachment, dict) else attachment.name}")
        stderr.print()
        return stream

    async def _run_turn(self, **request: Any) -> None:
        session = self._session
        step = partial(self._step, Progress(session.plan, hold_answer=False, foot=self._steering.lines))
        outcome = await run_with_approvals(session.runtime, session.plan, step, session.always, **request)
        if outcome.status == "awaiting_approval":
            print_message(("The approval is left waiting.", "yellow"))
            raise EOFError
        cancelled = "Cancelled. " if outcome.status == "cancelled" else ""
        print_note((cancelled, "yellow not dim"), outcome.spending if outcome.results else "")

    async def _step(
        self, progress: Progress, stream: InvokeStream | None = None, **request: Any
    ) -> RunResult:
        stream = stream or self._session.runtime.stream(**request)
        with self._steering.listening():
            await progress.follow(stream)
        await self._steering.finish_sending()
        result = await stream.result()
        # Typed output is not streamed.
        if result.status == "succeeded" and result.output.response.strip() != progress.reply.strip():
            response = result.output.response
            stderr.print(
                TerminalMarkdown(
                    response if result.output.structured is None else f"```json\n{response}\n```"
                )
            )
            stderr.print()
        return result
