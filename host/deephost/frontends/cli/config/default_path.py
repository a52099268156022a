"""Supplies the default config when a command's CONFIG argument is left out."""

import os
import re
from pathlib import Path
from typing import Any

from typer.core import TyperArgument

from deephost_config.files import CONFIG_SUFFIXES
from deephost_config.jsonfile import first_character
from deephost_config.text import decode_text

CONFIG_NAME = "agent.json"


def default_config_path(folder: Path) -> Path:
    """Return the first of `agent.json`, `.jsonc`, `.yaml` and `.yml` in a folder, or else `agent.json`."""
    default = folder / CONFIG_NAME
    return next(filter(os.path.exists, map(default.with_suffix, CONFIG_SUFFIXES)), default)


def make_config_optional(command: Any) -> None:
    for config in _arguments(command)[:1]:
        config.required = False


def insert_default_config(command: Any, parent: Any, words: list[str]) -> list[str]:
    """Return a command's arguments, with the default config in front if they name none."""
    return [str(default_config_path(Path())), *words] if _omits_config(command, parent, words) else words


def _arguments(command: Any) -> list[TyperArgument]:
    """Return a command's positional arguments, or an empty list if the first is not CONFIG."""
    arguments = [parameter for parameter in command.params if isinstance(parameter, TyperArgument)]
    return arguments if arguments and arguments[0].name in ("config", "configs") else []


def _omits_config(command: Any, parent: Any, words: list[str]) -> bool:
    """Decide whether the first positional word is missing or belongs to an argument after CONFIG."""
    arguments = _arguments(command)
    if not arguments:
        return False
    context = command.context_class(command, parent=parent, resilient_parsing=True)
    parsed = command.make_parser(context).parse_args(list(words))[0]
    first, *others = (parsed.get(argument.name) for argument in arguments)
    if not first:
        return True
    if not others or os.path.isdir(first):
        return False
    missing = [argument for argument, given in zip(arguments[1:], others, strict=True) if not given]
    if first.endswith(CONFIG_SUFFIXES):
        # Tasks may be a JSON file too.
        return any(argument.name == "tasks" for argument in missing) and _is_array(first)
    if any(argument.required for argument in missing):
        return True
    takes_many = arguments[-1].nargs == -1
    return takes_many and not os.path.exists(first) and bool(re.fullmatch(r"(runtime-)?[0-9a-f]+", first))


def _is_array(path: str) -> bool:
    """Check whether a file starts like a JSON array."""
    try:
        with open(path, "rb") as file:
            return first_character(decode_text(file.read(4096), "replace")) == "["
    except OSError:
        return False
