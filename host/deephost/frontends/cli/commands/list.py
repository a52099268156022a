"""`deephost list`."""

import asyncio
import time
from typing import Annotated

import typer
from rich.filesize import decimal
from rich.text import Text

from deephost import Fabric
from deephost.frontends.cli import options
from deephost.frontends.cli.config.loader import load_config
from deephost.frontends.cli.output.formats import format_age, format_cost, one_line, short_id
from deephost.frontends.cli.output.terminal import print_json, print_message, stdout, styled
from deephost.frontends.cli.stored.lookup import matching_runtimes, thread_id_of, user_of
from deephost.types.stored import RuntimeInfo

_STATES = {
    "open": ("open", "green"),
    "stopped": ("stopped", "dim"),
    "awaiting_approval": ("approval", "yellow"),
    "unreadable": ("unreadable", "red"),
}
_NUMBERS = ("TURNS", "TOKENS", "COST", "SIZE")
_DROP_ORDER = ("AGENT", "SIZE", "TOKENS", "TURNS", "THREAD", "LAST USED", "COST", "USER")
_SHOWN_IF_ANY = ("THREAD", "USER", "COST")
_MAX_USER_WIDTH = 40
_GAP = "  "
_MIN_INPUT_WIDTH = 12


def list_runtimes(
    config: options.Config,
    prefix: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="Only runtimes or threads whose id starts so.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """List the stored runtimes, the latest first."""
    agent = load_config(config)
    runtimes = asyncio.run(matching_runtimes(agent, prefix) if prefix else Fabric().list_runtimes(agent))
    if as_json:
        print_json([info.to_mapping() for info in runtimes])
    elif runtimes:
        _print_table(runtimes)
    else:
        print_message(f"No id starts with {prefix!r}." if prefix else "There are no stored runtimes yet.")


def _cells(info: RuntimeInfo) -> dict[str, Text]:
    return {
        "ID": styled((short_id(info.runtime_id), "cyan")),
        "AGENT": styled(one_line(info.agent_name)),
        "THREAD": styled(thread_id_of(info)),
        "USER": styled(one_line(user_of(info))),
        "STATE": styled(_STATES[info.state]),
        "TURNS": styled(f"{info.turns:,}"),
        "TOKENS": styled(f"{info.usage.total_tokens:,}"),
        "COST": styled(format_cost(info.usage)),
        "SIZE": styled(decimal(info.size_bytes)),
        "LAST USED": styled(format_age(time.time() - info.last_used_at)),
        "FIRST INPUT": styled((one_line(info.first_input), "dim")),
    }


def _print_table(runtimes: list[RuntimeInfo]) -> None:
    """Print the runtimes, dropping columns on a narrow terminal. rich's table would squeeze the ids too."""
    rows = list(map(_cells, runtimes))
    rows.insert(0, {name: styled((name, "bold")) for name in rows[0]})
    widths = {name: max(row[name].cell_len for row in rows) for name in rows[0] if name != "FIRST INPUT"}
    if len({info.agent_name for info in runtimes if info.agent_name}) < 2:
        del widths["AGENT"]
    widths["USER"] = min(widths["USER"], _MAX_USER_WIDTH)
    for name in _SHOWN_IF_ANY:
        if not any(row[name] for row in rows[1:]):
            del widths[name]

    def spare_width() -> int:
        return stdout.width - sum(width + len(_GAP) for width in widths.values())

    for name in _DROP_ORDER:
        if stdout.file.isatty() and spare_width() + len(_GAP) < 0:
            widths.pop(name, None)
    if spare_width() >= _MIN_INPUT_WIDTH:
        widths["FIRST INPUT"] = spare_width()
    for row in rows:
        for name, width in widths.items():
            row[name].truncate(width, overflow="ellipsis")
            row[name].align("right" if name in _NUMBERS else "left", width)
        line = Text(_GAP).join(row[name] for name in widths)
        line.rstrip()
        stdout.print(line, soft_wrap=True)
