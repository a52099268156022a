"""Prints a transcript on the terminal, each turn as a tree."""

from collections.abc import Iterable
from datetime import datetime

from rich.console import Group, RenderableType
from rich.text import Text
from rich.tree import Tree

from deephost import StoredTurn, Transcript
from deephost.frontends.cli.output.formats import (
    MARKS,
    format_cost,
    format_duration,
    format_usage,
    one_line,
    pluralize,
    status_label,
    summarize_args,
)
from deephost.frontends.cli.output.markdown import TerminalMarkdown
from deephost.frontends.cli.output.patches import STYLES, patch_preview
from deephost.frontends.cli.output.terminal import Clipped, print_unpadded, stdout, styled
from deephost.frontends.cli.stored.lookup import thread_id_of, user_of
from deephost.frontends.cli.stored.outline import Step, all_turns, outline

_RESULT_LINES = 3
_PATCH_LINES = 40


def print_transcript(transcript: Transcript) -> None:
    info = transcript.info
    origin = f" · forked from {info.forked_from}" if info.forked_from else ""
    about = f"{info.runtime_id} · {info.state.replace('_', ' ')} · {pluralize(info.turns, 'turn')}{origin}"
    stdout.print(styled((info.agent_name, "bold"), (f" · {about}", "dim")))
    facts = {"thread": thread_id_of(info), "user": one_line(user_of(info)), "cost": format_cost(info.usage)}
    if any(facts.values()):
        stdout.print(styled((" · ".join(f"{name} {text}" for name, text in facts.items() if text), "dim")))
    for turn, is_undone in all_turns(transcript):
        stdout.print()
        print_turn(turn, _heading(turn, is_undone))


def _heading(turn: StoredTurn, is_undone: bool) -> Text:
    status = "" if turn.status == "succeeded" else f" {status_label(turn.status)}"
    about = f" · {datetime.fromtimestamp(turn.started_at):%Y-%m-%d %H:%M} · {format_usage(turn.usage, turn.seconds)}"
    return styled(
        (f"Turn {turn.number}", "bold"),
        (status, MARKS[turn.status][1]),
        (" (undone)" if is_undone else "", "yellow"),
        (about, "dim"),
    )


def print_turn(turn: StoredTurn, heading: Text) -> None:
    tree = Tree(heading, guide_style="dim")
    _add_steps(tree, outline(turn))
    for warning in turn.warnings:
        tree.add(styled(("warning: ", "yellow"), warning))
    if turn.error:
        tree.add(styled((f"error ({turn.error.code}): ", "red"), turn.error.message))
    print_unpadded(tree)
    for kind, line in patch_preview(turn, _PATCH_LINES):
        print_unpadded(Clipped("    ", (line.expandtabs(4), STYLES[kind])))


def _add_steps(tree: Tree, steps: Iterable[Step]) -> None:
    for step in steps:
        if step.kind == "input":
            tree.add(styled((f"> {step.text.strip()}", "bold cyan")))
        elif step.kind == "reply":
            tree.add(TerminalMarkdown(step.text))
        elif step.children:
            branch = tree.add(_call(step), guide_style="magenta")
            _add_steps(branch, step.children)
            if step.text:
                branch.add(Group(*_result(step, "")))
        else:
            tree.add(Group(_call(step), *_result(step, "  ")))


def _call(step: Step) -> RenderableType:
    took = "" if step.seconds is None else f"  {format_duration(step.seconds)}"
    return Clipped(
        MARKS[step.status], (f" {one_line(step.tool)} ", "bold"), summarize_args(step.args), end=(took, "dim")
    )


def _result(step: Step, indent: str) -> list[RenderableType]:
    lines = step.text.strip().split("\n") if step.text.strip() else []
    if len(lines) > _RESULT_LINES + 1:
        lines[_RESULT_LINES:] = [f"… {len(lines) - _RESULT_LINES:,} more lines"]
    style = "red" if step.status == "failed" else "dim"
    return [Clipped((indent + one_line(line), style)) for line in lines]
