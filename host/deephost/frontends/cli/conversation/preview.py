"""Shows what a call that waits for approval would do. Nothing is truncated, since the user decides from it."""

from rich import box
from rich.panel import Panel
from rich.text import Text

from deephost import RunPlan
from deephost.frontends.cli.conversation.diffs import current_text, diff_lines
from deephost.frontends.cli.output.formats import format_argument, one_line
from deephost.frontends.cli.output.terminal import styled
from deephost.types.interrupts import question_of
from deephost.types.results import Approval


def preview(approval: Approval, plan: RunPlan) -> Panel:
    rest = dict(approval.args)
    lines = [styled((approval.description, "italic"))] if approval.description else []
    if approval.is_interrupt:
        lines = [styled(question_of(approval))]
    match approval.tool, approval.args:
        case "execute", {"command": str(command)}:
            lines.append(styled(("$ ", "dim"), (command, "bold")))
            del rest["command"]
        case "edit_file", {"file_path": str(path), "old_string": str(old), "new_string": str(new)}:
            before = current_text(path, plan)
            if before is not None and old and old in before:
                new = before.replace(old, new, -1 if rest.get("replace_all") else 1)
                old = before
            lines += _diff(path, old, new)
            del rest["file_path"], rest["old_string"], rest["new_string"]
        case "write_file", {"file_path": str(path), "content": str(content)}:
            before = current_text(path, plan)
            lines += _diff(path, before or "", content)
            if before is None:
                lines.append(styled(("This is the whole file. It replaces any at that path.", "dim")))
            del rest["file_path"], rest["content"]
    for name, value in rest.items():
        lines.append(styled((f"{name}: ", "dim"), format_argument(value)))
    asker = "" if approval.agent == "main" else f" by {one_line(approval.agent)}"
    return Panel(
        Text("\n").join(lines) if lines else "No arguments.",
        box.ROUNDED,
        title=styled((one_line(approval.tool), "bold"), asker),
        title_align="left",
        border_style="yellow",
    )


def _diff(path: str, before: str, after: str) -> list[Text]:
    return [styled((path, "bold")), *(diff_lines(before, after) or [styled(("No line changes.", "dim"))])]
