"""Renders a model's Markdown for a terminal or a page. HTML in it stays text, and no image is fetched."""

from collections.abc import Iterable
from typing import ClassVar

from markdown_it import MarkdownIt
from markdown_it.token import Token
from rich.console import Console, ConsoleOptions, RenderResult
from rich.markdown import CodeBlock, Heading, Markdown, MarkdownElement, TableElement
from rich.segment import SegmentLines
from rich.syntax import Syntax
from rich.table import Table

from deephost.frontends.cli.output.terminal import escape_controls

# Without `reference`, a line such as `[note]: text` stays in sight, and each block stands by itself.
_parser = MarkdownIt("js-default").disable(["image", "reference"])


class _Code(CodeBlock):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        code = self.text.plain.rstrip()
        yield Syntax(code, self.lexer_name, theme="ansi_dark", word_wrap=True, padding=(0, 0, 0, 2))


class _Heading(Heading):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield self.text


class _Table(TableElement):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            for column in table.columns if isinstance(table, Table) else ():
                column.overflow = "fold"  # rich would cut a long word short.
            yield table


class _Block(Markdown):
    elements: ClassVar[dict[str, type[MarkdownElement]]] = {
        **Markdown.elements,
        "fence": _Code,
        "code_block": _Code,
        "heading_open": _Heading,
        "table_open": _Table,
    }

    def __init__(self) -> None:
        super().__init__("", hyperlinks=False, justify="default")


class TerminalMarkdown:
    """Markdown for rich, with one empty line between blocks.

    It looks the same printed whole or block by block.
    """

    def __init__(self, text: str) -> None:
        self._blocks: list[_Block] = []
        for token in _parse(text):  # rich's own parser drops HTML tags, and with them `List<int>`.
            if token.level == 0 and token.nesting >= 0:
                self._blocks.append(_Block())
            self._blocks[-1].parsed.append(token)

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for index, block in enumerate(self._blocks):
            lines = console.render_lines(block, options.update(height=None), pad=False)
            filled = [number for number, line in enumerate(lines) if any(part.text.strip() for part in line)]
            if filled:
                trimmed = lines[filled[0] : filled[-1] + 1]
                if index:
                    trimmed.insert(0, [])
                yield SegmentLines(trimmed, new_lines=True)


def markdown_to_html(text: str) -> str:
    return str(_parser.renderer.render(_parse(text), _parser.options, {}))


def split_finished(text: str) -> tuple[str, str]:
    """Split streaming Markdown into the blocks that further text cannot change, and the rest."""
    # A line that is still arriving may yet turn out to belong to the block before it.
    lines = text.split("\n")
    tokens = _parser.parse(escape_controls("\n".join(lines[:-1])))
    starts = [token.map[0] for token in tokens if token.level == 0 and token.map]
    cut = 0
    if len(starts) > 1:
        cut = starts[-1]
    elif starts and tokens[0].type in ("paragraph_open", "heading_open") and not lines[-2]:
        cut = len(lines) - 1
    return "\n".join(lines[:cut]), "\n".join(lines[cut:])


def _parse(text: str) -> list[Token]:
    tokens = _parser.parse(escape_controls(text))
    _escape_tokens(tokens)
    return tokens


def _escape_tokens(tokens: Iterable[Token]) -> None:
    """Escape control characters again, since parsing decodes `&#x202e;` and an autolink's `%1B`."""
    for token in tokens:
        token.content = escape_controls(token.content)
        _escape_tokens(token.children or ())
