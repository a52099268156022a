"""The lines that show a tool call and the agent's plan."""

import re
from dataclasses import dataclass

from deephost.frontends.cli.output.formats import one_line, summarize_args
from deephost.frontends.cli.output.terminal import Clipped, Part
from deephost.types.events import ToolEndEvent, ToolProgressEvent, ToolStartEvent
from deephost.types.results import Todo

_TAIL_LINES = 5
_TAIL_CHARACTERS = 4000
_MAX_UNTRUNCATED_OUTPUT = 1999
_SUCCESS_FOOTER = re.compile(r"\[Command succeeded.*\]\s*\Z")
_MAX_STEPS_SHOWN = 8
_STEPS = {"completed": ("☑", "dim"), "in_progress": ("▸", "bold cyan"), "pending": ("☐", "")}


@dataclass
class RunningCall:
    start: ToolStartEvent
    _output: str = ""

    def advance(self, event: ToolProgressEvent) -> None:
        text = event.text
        if event.progress is not None:
            text = f"{event.progress:g}{f' of {event.total:g}' if event.total else ''} {text}\n"
        self._output = (self._output + text)[-_TAIL_CHARACTERS:]

    def finish(self, event: ToolEndEvent) -> None:
        """A quick command reports no progress. The event has the start of its output, which is often all."""
        if self.start.tool != "execute" or event.status == "cancelled":
            return
        if len(event.output) <= _MAX_UNTRUNCATED_OUTPUT:
            self._output = _SUCCESS_FOOTER.sub("", event.output)
        elif not self._output:
            self._output = "\n".join([*event.output.split("\n")[: _TAIL_LINES - 1], "…"])

    def heading(self, mark: Part, end: Part = "") -> Clipped:
        start = self.start
        return Clipped(
            *self._indent(), mark, (f" {one_line(start.tool)} ", "bold"), summarize_args(start.args), end=end
        )

    def detail(self, part: Part) -> Clipped:
        return Clipped(*self._indent(), "  ", part)

    def tail(self) -> list[Clipped]:
        """A progress bar redraws its line, so only the last form of each line counts."""
        lines = (line.rstrip().rpartition("\r")[2].expandtabs() for line in self._output.split("\n"))
        return [self.detail((f"│ {line}", "dim")) for line in [*filter(None, lines)][-_TAIL_LINES:]]

    def _indent(self) -> list[Part]:
        return [] if self.start.agent == "main" else [(f"  {one_line(self.start.agent)} ", "magenta")]


def todo_lines(todos: list[Todo]) -> list[Clipped]:
    """Of a long plan, the steps around the first that is not done."""
    done = [todo.status == "completed" for todo in todos]
    first = max(0, min([*done, False].index(False) - 1, len(todos) - _MAX_STEPS_SHOWN))
    lines = [Clipped(("Plan", "bold"), (f" {sum(done)} of {len(todos)} done", "dim"))] if todos else []
    for todo in todos[first : first + _MAX_STEPS_SHOWN]:
        mark, style = _STEPS[todo.status]
        lines.append(Clipped((f"  {mark} {one_line(todo.content)}", style)))
    return lines
