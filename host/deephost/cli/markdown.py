"""A model's Markdown, parsed so that HTML stays text and nothing is fetched or hidden behind a label."""

from collections.abc import Iterable

from markdown_it import MarkdownIt
from markdown_it.token import Token
from rich.markdown import Markdown

from deephost.cli.terminal import safe

# Without `reference`, a line such as `[note]: text` stays in sight, and each block stands by itself.
_parser = MarkdownIt("js-default").disable(["image", "reference"])


def for_terminal(text: str) -> Markdown:
    markdown = Markdown("", code_theme="ansi_dark", hyperlinks=False)
    markdown.parsed = _parse(text)  # rich's own parser drops HTML tags, and with them `List<int>`.
    return markdown


def for_page(text: str) -> str:
    return str(_parser.renderer.render(_parse(text), _parser.options, {}))


def split_finished(text: str) -> tuple[str, str]:
    """The blocks that no further text can change, and the rest."""
    # A line that is still arriving may yet turn out to belong to the block before it.
    lines = text.split("\n")
    tokens = _parser.parse(safe("\n".join(lines[:-1])))
    starts = [token.map[0] for token in tokens if token.level == 0 and token.map]
    cut = starts[-1] if len(starts) > 1 else 0
    if (
        not cut
        and len(starts) == 1
        and tokens[0].type in ("paragraph_open", "heading_open")
        and not lines[-2]
    ):
        cut = len(lines) - 1
    return "\n".join(lines[:cut]), "\n".join(lines[cut:])


def _parse(text: str) -> list[Token]:
    tokens = _parser.parse(safe(text))
    _make_safe(tokens)
    return tokens


def _make_safe(tokens: Iterable[Token]) -> None:
    """Parsing decodes `&#x202e;` and an autolink's `%1B`."""
    for token in tokens:
        token.content = safe(token.content)
        _make_safe(token.children or ())
