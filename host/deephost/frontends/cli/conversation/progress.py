"""Shows a running turn on stderr. Finished output scrolls up, and the work in progress is redrawn below it."""

import asyncio
import time
from collections.abc import Callable

from rich.console import Group, RenderableType
from rich.live import Live
from rich.segment import SegmentLines
from rich.spinner import Spinner
from rich.text import Text

from deephost import InvokeStream, RunPlan, RunUsage
from deephost.frontends.cli.conversation.activity import RunningCall, todo_lines
from deephost.frontends.cli.conversation.diffs import Edits
from deephost.frontends.cli.conversation.keyboard import no_echo
from deephost.frontends.cli.output.formats import MARKS, format_duration, one_line, pluralize
from deephost.frontends.cli.output.markdown import TerminalMarkdown, split_finished
from deephost.frontends.cli.output.terminal import Clipped, live_display, screen, stderr, styled
from deephost.types.events import RetryEvent, StreamEvent, TextEvent, ToolEndEvent
from deephost.types.results import Todo
from deephost_config.sandbox_paths import workspace_root

_FRAME_SECONDS = 0.1
_MAX_RUNNING_SHOWN = 6
_MAX_DIFF_LINES = 40


class _RestartableLive(Live):
    def stop(self) -> None:
        """Clear the display first, since a restart erases as many lines as were last drawn."""
        self.update("")
        super().stop()


class Progress:
    """The live display for one input, through all its approvals.

    With `hold_answer`, the last reply is only previewed, and the caller prints it on stdout.
    """

    def __init__(
        self, plan: RunPlan, *, hold_answer: bool, footer: Callable[[], list[RenderableType]] = list
    ) -> None:
        self._hold_answer = hold_answer
        self._root = workspace_root(plan.config, plan.workspace) if plan.workspace else "/"
        self._footer = footer
        self._edits = Edits(plan)
        self._started_at = time.monotonic()
        self._usage = RunUsage()
        self._running: dict[tuple[str, str], RunningCall] = {}
        self._todos: list[Todo] = []
        self._activity = "waiting for the model"
        self._held: list[str] = []
        """Finished Markdown blocks that have not been printed yet."""
        self._draft = ""
        """The block that is still arriving."""
        self._message_id = ""
        self._after_tool = False
        self._spinner = Spinner("dots", style="cyan")
        self.reply = ""
        """The text of the main agent's latest reply, unless a tool call has followed."""

    async def follow(self, stream: InvokeStream) -> None:
        """Show a turn's events until it ends."""
        self._live = _RestartableLive(
            console=stderr, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False
        )
        self._running.clear()
        self.reply = ""
        with no_echo(), live_display(self._live, self._running_calls):
            redrawing = asyncio.create_task(self._redraw_loop())
            try:
                async for event in stream:
                    async with screen:
                        self._handle_event(event)
            finally:
                redrawing.cancel()
        result = await stream.result()
        if not self._hold_answer or result.status != "succeeded":
            self._print_reply()
        self._print_lines(*_truncate_diff(self._edits.remaining_diffs(result)))
        if result.status != "awaiting_approval":
            self._print_lines(*todo_lines(self._todos))
        if self._after_tool:
            stderr.print()
            self._after_tool = False

    def _running_calls(self) -> list[RenderableType]:
        return [call.heading(("▸", "cyan")) for call in self._running.values() if call.start.tool != "task"]

    def _handle_event(self, event: StreamEvent) -> None:
        if event.type == "usage":
            self._usage = RunUsage.total([self._usage, event.usage])
            self._activity = "waiting for the model"
        elif event.type == "reasoning":
            self._activity = "thinking"
        elif event.type == "text" and event.agent == "main":
            self._add_text(event)
        elif event.type == "retry":
            self._show_retry(event)
        elif event.type == "todos":
            self._todos = event.todos
        elif event.type == "tool_start":
            self._end_reply()
            call = RunningCall(event, self._root)
            self._running[event.agent, event.id] = call
            if event.tool == "task":
                self._print_lines(call.heading(("▸", "magenta")))
        elif event.type == "tool_progress" and (event.agent, event.id) in self._running:
            self._running[event.agent, event.id].advance(event)
        elif event.type == "tool_end" and (event.agent, event.id) in self._running:
            self._print_end(self._running.pop((event.agent, event.id)), event)

    def _add_text(self, event: TextEvent) -> None:
        if event.message_id != self._message_id:  # A steered turn has replies with no tool call between.
            self._end_reply()
        self._activity = "writing"
        self._message_id = event.message_id
        self._draft += event.text
        self.reply += event.text

    def _show_retry(self, event: RetryEvent) -> None:
        """Mark where a reply starts again, since the text that has scrolled up cannot be erased."""
        restarts = bool(self.reply) and event.agent == "main" and event.message_id == self._message_id
        if restarts:
            self._held = []
            self._draft = ""
            self.reply = ""
            self._live.update("", refresh=True)
        what = "The reply starts over" if restarts else "Asking the model again"
        self._print_lines(Clipped((f"↻ {what}", "yellow"), (f"  {one_line(event.reason)}", "dim")))

    def _print_end(self, call: RunningCall, end: ToolEndEvent) -> None:
        start = call.start
        if start.tool == "write_todos" and end.status == "succeeded":
            return
        if start.tool == "task":
            if end.status == "cancelled":  # Also how a subagent pauses for an approval.
                return
            call.start = start.model_copy(update={"args": {"subagent_type": start.args.get("subagent_type")}})
        call.finish(end)
        details = call.tail()
        if end.status == "succeeded":
            details += map(call.detail, _truncate_diff(self._edits.diff_for_call(start, end.replaced)))
        elif end.status == "failed" and not (details and start.tool == "execute"):
            details.append(call.detail((one_line(end.output), "red")))
        self._print_lines(
            call.heading(MARKS[end.status], (f"  {format_duration(end.seconds)}", "dim")), *details
        )

    def _print_lines(self, *lines: RenderableType) -> None:
        if lines:
            self._live.update("")  # Otherwise a call that has ended is drawn once more as running.
            stderr.print(Group(*lines))
            self._after_tool = True

    def _end_reply(self) -> None:
        self._print_reply()
        self.reply = ""

    def _print_reply(self) -> None:
        self._held.append(self._draft)
        self._draft = ""
        self._print_held()

    def _print_held(self) -> None:
        text = "\n".join(self._held)
        self._held = []
        if text.strip():
            if self._live.is_started:
                self._live.update("", refresh=True)  # Or the preview would be drawn twice.
            if self._after_tool:
                stderr.print()
            stderr.print(TerminalMarkdown(text))
            stderr.print()
            self._after_tool = False

    async def _redraw_loop(self) -> None:
        while True:
            async with screen:
                self._redraw()
            await asyncio.sleep(_FRAME_SECONDS)

    def _redraw(self) -> None:
        finished, self._draft = split_finished(self._draft)
        if finished:
            self._held.append(finished)
        if not self._hold_answer:
            self._print_held()
        # What is taller than the screen could not be redrawn.
        below = [*self._status_lines(), *self._footer()][-max(1, stderr.height - 2) :]
        self._live.update(Group(*self._preview(stderr.height - 3 - len(below)), *below), refresh=True)

    def _preview(self, room: int) -> list[RenderableType]:
        """Render the last `room` lines of the reply."""
        text = "\n".join([*self._held[-room:], self._draft])
        if room < 1 or not text.strip():
            return []
        lines = stderr.render_lines(TerminalMarkdown(text), pad=False)[-room:]
        preview = SegmentLines(lines, new_lines=True)
        return ["", preview] if self._after_tool else [preview]

    def _status_lines(self) -> list[RenderableType]:
        """Render the running calls, the plan and the status line."""
        now = time.monotonic()
        frame = styled((str(self._spinner.render(now)), "cyan"))
        calls = [call for call in self._running.values() if call.start.tool != "task"]
        subagents = len(self._running) - len(calls)
        activity = " and ".join(
            pluralize(number, noun)
            for number, noun in ((subagents, "subagent"), (len(calls), "tool"))
            if number
        )
        status = (
            f"running {activity}" if activity else self._activity,
            pluralize(self._usage.total_tokens, "token"),
            f"{now - self._started_at:.0f}s",
            "Ctrl-C cancels",
        )
        return [
            *(line for call in calls[:_MAX_RUNNING_SHOWN] for line in (call.heading(frame), *call.tail())),
            *todo_lines(self._todos),
            Clipped(frame, (f" {' · '.join(status)}", "dim")),
        ]


def _truncate_diff(lines: list[Text]) -> list[Text]:
    if len(lines) <= _MAX_DIFF_LINES + 1:
        return lines
    return [*lines[:_MAX_DIFF_LINES], styled((f"… {len(lines) - _MAX_DIFF_LINES:,} more lines", "dim"))]
