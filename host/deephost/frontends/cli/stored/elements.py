"""HTML that is built so that text is escaped unless it is marked as markup."""

from html import escape

from deephost.frontends.cli.output.terminal import escape_controls


class Markup(str):
    pass


def tag(name: str, *children: str, **attributes: str) -> Markup:
    """`class_` gives `class`."""
    written = "".join(
        f' {key.rstrip("_")}="{escape(escape_controls(value))}"' for key, value in attributes.items()
    )
    inside = "".join(
        child if isinstance(child, Markup) else escape(escape_controls(child)) for child in children
    )
    return Markup(f"<{name}{written}>{inside}</{name}>")
