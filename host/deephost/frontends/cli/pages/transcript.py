"""A transcript as one HTML page, with no script and nothing to fetch."""

from collections.abc import Iterable
from datetime import datetime
from pathlib import Path

from deephost import StoredTurn, Transcript
from deephost.frontends.cli.output.formats import (
    MARKS,
    format_argument,
    format_duration,
    format_usage,
    pluralize,
    status_label,
    summarize_args,
)
from deephost.frontends.cli.output.markdown import markdown_to_html
from deephost.frontends.cli.output.patches import patch_preview
from deephost.frontends.cli.stored.charts import badge, timeline, usage_table
from deephost.frontends.cli.stored.elements import Markup, tag
from deephost.frontends.cli.stored.outline import Step, all_turns, outline

_PATCH_LINES = 2000
# The policy is a second guard behind the escaping.
_META = Markup(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    '<meta name="referrer" content="no-referrer">'
    """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
)


def render_page(transcript: Transcript) -> str:
    info, turns = transcript.info, transcript.turns
    origin = [f"forked from {info.forked_from}"] if info.forked_from else []
    total = format_usage(info.usage, sum(turn.seconds for turn in turns))
    about = " · ".join([info.runtime_id, *origin, pluralize(info.turns, "turn"), total])
    parts = [
        tag("header", tag("h1", info.agent_name), tag("p", about, class_="about")),
        tag("section", tag("h2", "Usage"), usage_table(turns)),
        *(_turn(turn, is_undone) for turn, is_undone in all_turns(transcript)),
    ]
    return document(f"{info.agent_name} · {info.runtime_id}", parts)


def document(title: str, parts: Iterable[Markup], *more_styles: Path) -> str:
    sheets = (Path(__file__).with_name("page.css"), *more_styles)
    style = Markup("".join(sheet.read_text(encoding="utf-8") for sheet in sheets))
    head = tag("head", _META, tag("title", title), tag("style", style))
    return f"<!doctype html>\n{tag('html', head, tag('body', *parts), lang='en')}\n"


def _turn(turn: StoredTurn, is_undone: bool) -> Markup:
    when = f"{datetime.fromtimestamp(turn.started_at).astimezone():%Y-%m-%d %H:%M:%S %Z}"
    parts = [
        tag(
            "h2",
            f"Turn {turn.number} ",
            badge(turn.status),
            *[tag("span", "undone", class_="badge cancelled")] * is_undone,
        ),
        tag("p", f"{when} · {format_usage(turn.usage, turn.seconds)}", class_="about"),
    ]
    return tag("section", *parts, *turn_parts(turn), id=f"turn-{turn.number}")


def turn_parts(turn: StoredTurn) -> list[Markup]:
    parts = [
        *map(_step, outline(turn)),
        *(tag("p", warning, class_="note") for warning in turn.warnings),
    ]
    if turn.error:
        parts.append(tag("p", tag("b", turn.error.code), f" {turn.error.message}", class_="note failed"))
    if patch := patch_preview(turn, _PATCH_LINES):
        lines = tag("div", *(tag("div", line, class_=f"line-{kind}") for kind, line in patch), class_="patch")
        parts.append(tag("details", tag("summary", "Changes"), lines, class_="figure", open=""))
    if turn.calls:
        parts.append(
            tag("details", tag("summary", "Timeline"), timeline(turn.calls), class_="figure", open="")
        )
    return parts


def _step(step: Step) -> Markup:
    if step.kind == "input":
        return tag("div", step.text.strip(), class_="input")
    if step.kind == "reply":
        return tag("div", Markup(markdown_to_html(step.text)), class_="reply")
    summary = tag(
        "summary",
        tag("span", MARKS[step.status][0], class_=f"mark {step.status}", title=status_label(step.status)),
        tag("span", tag("b", step.tool), f" {summarize_args(step.args)}", class_="label"),
        tag("span", "" if step.seconds is None else format_duration(step.seconds), class_="took"),
    )
    texts = {name: format_argument(value) for name, value in step.args.items()}
    fields = [*texts.items(), *([("result", step.text)] if step.text else [])]
    listed = tag("dl", *(part for name, text in fields for part in (tag("dt", name), tag("dd", text))))
    call = tag(
        "details", summary, listed, class_="call", **({} if step.status == "succeeded" else {"open": ""})
    )
    return Markup(call + tag("div", *map(_step, step.children), class_="children")) if step.children else call
