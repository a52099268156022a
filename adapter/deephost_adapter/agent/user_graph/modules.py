"""Tells a host's own modules from its template's. A look at each of those would copy their pages."""

import sys
from itertools import takewhile

_last_of_template = ""


def mark_template_modules() -> None:
    """Note that the modules imported so far are the template's."""
    global _last_of_template
    _last_of_template = next(reversed(sys.modules))


def modules_of_host() -> list[str]:
    """List the modules imported since the mark, or all of them if there is none."""
    return list(takewhile(_last_of_template.__ne__, reversed(sys.modules)))
