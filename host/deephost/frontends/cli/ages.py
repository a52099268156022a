"""Reads the length of time that an option gives."""

import re

from deephost.frontends.cli.errors import CommandError

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def age_in_seconds(age: str, option: str) -> float:
    match = re.fullmatch(r"(\d{1,6}(?:\.\d+)?) ?([smhdw])", age)
    if match:
        return float(match[1]) * _SECONDS[match[2]]
    raise CommandError(f"{option} takes a number and a unit, such as 30m, 12h, 7d or 2w, not {age!r}.")
