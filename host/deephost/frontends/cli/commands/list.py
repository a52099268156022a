"""`deephost list`."""

import asyncio
import time

from rich.filesize import decimal
from rich.text import Text

from deephost import Fabric
from deephost.frontends.cli import options
from deephost.frontends.cli.config.loader import load_config
from deephost.frontends.cli.output.formats import format_age, one_line, short_id
from deephost.frontends.cli.output.terminal import print_json, print_message, stdout, styled
from deephost.types.stored import RuntimeInfo

_STATES = {
    "open": ("open", "green"),
    "stopped": ("stopped", "dim"),
    "awaiting_approval": ("approval", "yellow"),
    "unreadable": ("unreadable", "red"),
}
_NUMBERS = ("TURNS", "TOKENS", "SIZE")
_DROP_ORDER = ("AGENT", "SIZE", "TOKENS", "TURNS", "LAST USED")
_GAP = "  "
_MIN_INPUT_WIDTH = 12


def list_runtimes(config: options.Config, as_json: options.Json = False) -> None:
    """List the stored runtimes, the latest first."""
    runtimes = asyncio.run(Fabric().list_runtimes(load_config(config)))
    if as_json:
        print_json([info.to_mapping() for info in runtimes])
    elif runtimes:
        _print_table(runtimes)
    else:
        print_message("There are no stored runtimes yet.")


def _cells(info: RuntimeInfo) -> dict[str, Text]:
    return {
        "ID": styled((short_id(info.runtime_id), "cyan")),
        "AGENT": styled(one_line(info.agent_name)),
        "STATE": styled(_STATES[info.state]),
        "TURNS": styled(f"{info.turns:,}"),
        "TOKENS": styled(f"{info.usage.total_tokens:,}"),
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
