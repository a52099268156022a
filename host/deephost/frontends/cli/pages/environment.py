"""The jinja2 environment of the pages, and the filters that their templates use."""

from datetime import datetime

from jinja2 import Environment, PackageLoader, StrictUndefined, Undefined
from markupsafe import Markup

from deephost.frontends.cli.output import formats
from deephost.frontends.cli.output.markdown import markdown_to_html
from deephost.frontends.cli.output.patches import patch_preview
from deephost.frontends.cli.output.terminal import escape_controls
from deephost.frontends.cli.stored.outline import outline


def render(template: str, **variables: object) -> Markup:
    """Render a file of `templates/`. The result can be placed in another template as it is."""
    return Markup(_environment.get_template(template).render(variables))


def _finalize(value: object) -> object:
    """Spell out the control characters in a printed value, which HTML escaping would leave in."""
    if isinstance(value, Markup | Undefined):
        return value
    return escape_controls(str(value))


def _local_time(timestamp: float) -> str:
    return f"{datetime.fromtimestamp(timestamp).astimezone():%Y-%m-%d %H:%M:%S %Z}"


_environment = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    finalize=_finalize,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
    auto_reload=False,
)
_environment.globals["MARKS"] = formats.MARKS
_environment.filters.update(
    argument=formats.format_argument,
    cost=formats.format_cost,
    duration=formats.format_duration,
    end_time=lambda call: call.started_at + call.seconds,
    local_time=_local_time,
    markdown=lambda text: Markup(markdown_to_html(text)),
    number="{:,}".format,
    outline=outline,
    patch_preview=patch_preview,
    percent="{:.1%}".format,
    pluralize=formats.pluralize,
    status_label=formats.status_label,
    summarize_args=formats.summarize_args,
    usage=formats.format_usage,
)
