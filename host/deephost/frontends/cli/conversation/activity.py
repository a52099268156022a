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
    """A tool call in progress, with the end of its output so far."""

    start: ToolStartEvent
    root: str = "/"
    """Where the agent sees its workspace. Paths are shown from there."""
    _output: str = ""

    def advance(self, event: ToolProgressEvent) -> None:
        """Add a progress event to the output."""
        text = event.text
        if event.progress is not None:
            total = f" of {event.total:g}" if event.total else ""
            text = f"{event.progress:g}{total} {text}\n"
        self._output = (self._output + text)[-_TAIL_CHARACTERS:]

    def finish(self, event: ToolEndEvent) -> None:
        """Take a command's output from its end event, since a quick command reports no progress."""
        if self.start.tool != "execute" or event.status == "cancelled":
            return
        if len(event.output) <= _MAX_UNTRUNCATED_OUTPUT:
            self._output = _SUCCESS_FOOTER.sub("", event.output)
        elif not self._output:
            self._output = "\n".join([*event.output.split("\n")[: _TAIL_LINES - 1], "…"])

    def heading(self, mark: Part, end: Part = "") -> Clipped:
        start = self.start
        args = dict(start.args)
        for name in ("file_path", "path"):
            if self.root != "/" and isinstance(args.get(name), str):
                args[name] = args[name].removeprefix(f"{self.root}/")
        return Clipped(
            *self._indent(), mark, (f" {one_line(start.tool)} ", "bold"), summarize_args(args), end=end
        )

    def detail(self, part: Part) -> Clipped:
        return Clipped(*self._indent(), "  ", part)

    def tail(self) -> list[Clipped]:
        """Return the last lines of output. A line that a progress bar redrew shows only its final form."""
        lines = (line.rstrip().rpartition("\r")[2].expandtabs() for line in self._output.split("\n"))
        return [self.detail((f"│ {line}", "dim")) for line in [*filter(None, lines)][-_TAIL_LINES:]]

    def _indent(self) -> list[Part]:
        return [] if self.start.agent == "main" else [(f"  {one_line(self.start.agent)} ", "magenta")]


def todo_lines(todos: list[Todo]) -> list[Clipped]:
    """Render the agent's plan. A long one shows only the steps around the first unfinished one."""
    done = [todo.status == "completed" for todo in todos]
    first_unfinished = [*done, False].index(False)
    first = max(0, min(first_unfinished - 1, len(todos) - _MAX_STEPS_SHOWN))
    lines = [Clipped(("Plan", "bold"), (f" {sum(done)} of {len(todos)} done", "dim"))] if todos else []
    for todo in todos[first : first + _MAX_STEPS_SHOWN]:
        mark, style = _STEPS[todo.status]
        lines.append(Clipped((f"  {mark} {one_line(todo.content)}", style)))
    return lines
