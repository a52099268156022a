"""The page's two figures: usage by turn, and a turn's timeline."""

from collections.abc import Sequence

from deephost import RunUsage, StoredTurn
from deephost.frontends.cli.output.formats import (
    format_cost,
    format_duration,
    pluralize,
    status_label,
    summarize_args,
)
from deephost.frontends.cli.stored.elements import Markup, tag
from deephost.types.results import Call


def badge(status: str) -> Markup:
    return tag("span", status_label(status), class_=f"badge {status}")


def usage_table(turns: Sequence[StoredTurn]) -> Markup:
    total = RunUsage.total(turn.usage for turn in turns)
    most = max((turn.usage.total_tokens for turn in turns), default=0)
    priced = total.cost_usd is not None

    def figures(usage: RunUsage, seconds: float) -> list[Markup]:
        counts = (usage.model_calls, usage.input_tokens, usage.cached_input_tokens, usage.output_tokens)
        texts = [
            *(f"{count:,}" for count in counts),
            *[format_cost(usage)] * priced,
            format_duration(seconds),
        ]
        return [tag("td", text) for text in texts]

    headings = ("Turn", "Tokens", "Model calls", "Input", "Cached", "Output", *["Cost"] * priced, "Time")
    rows = [
        tag(
            "tr",
            tag("td", tag("a", str(turn.number), href=f"#turn-{turn.number}"), " ", badge(turn.status)),
            tag("td", _track(0, turn.usage.total_tokens, most, "model"), class_="share"),
            *figures(turn.usage, turn.seconds),
        )
        for turn in turns
    ]
    sums = (
        tag("td", "Total"),
        tag("td", f"{total.total_tokens:,}"),
        *figures(total, sum(t.seconds for t in turns)),
    )
    head = tag("thead", tag("tr", *(tag("th", heading) for heading in headings)))
    return tag("div", tag("table", head, tag("tbody", *rows), tag("tfoot", tag("tr", *sums))), class_="usage")


def timeline(calls: Sequence[Call]) -> Markup:
    start = min(call.started_at for call in calls)
    length = max(call.started_at + call.seconds for call in calls) - start
    cells = []
    for call in sorted(calls, key=lambda call: call.started_at):
        detail = (
            pluralize(call.usage.total_tokens, "token") if call.usage else summarize_args(call.args or {})
        )
        agent = [tag("span", f"{call.agent} ", class_="agent")] if call.parent_id else []
        kind = "subagent" if call.name == "task" and call.kind == "tool" else call.kind
        cells += [
            tag(
                "div",
                *agent,
                tag("b", call.name),
                f" {detail}",
                title=f"{call.name} {detail}",
                class_="label",
            ),
            _track(call.started_at - start, call.seconds, length, f"{kind} {call.status}"),
            tag("div", format_duration(call.seconds), class_="took"),
        ]
    legend = (tag("span", tag("i", class_=kind), kind) for kind in ("model", "tool", "subagent", "failed"))
    return tag("div", tag("div", *cells, class_="timeline"), tag("p", *legend, class_="legend"))


def _track(offset: float, length: float, whole: float, classes: str) -> Markup:
    left, width = (100 * value / whole if whole else 0 for value in (offset, length))
    return tag("div", tag("i", class_=classes, style=f"left:{left:.2f}%;width:{width:.2f}%"), class_="track")
