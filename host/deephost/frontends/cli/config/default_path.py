"""Completes a command's CONFIG argument: with the default config if it is left out, and with `--graph`."""

import inspect
import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperArgument

from deephost_config.files import CONFIG_SUFFIXES
from deephost_config.jsonfile import first_character
from deephost_config.project import PROJECT_FILE, Location
from deephost_config.text import decode_text

CONFIG_NAME = "agent.json"
_Graph = Annotated[
    str | None, typer.Option("--graph", metavar="NAME", help="Which graph of a langgraph.json.")
]


def default_config_path(folder: Path) -> Path:
    """Return the first of `agent.json`, `.jsonc`, `.yaml`, `.yml` and `langgraph.json`, or else `agent.json`."""
    default = folder / CONFIG_NAME
    candidates = [*map(default.with_suffix, CONFIG_SUFFIXES), folder / PROJECT_FILE]
    return next(filter(os.path.exists, candidates), default)


def nearest_config_path() -> Path:
    """Return the config of the current folder, or else of the nearest folder above it that has one."""
    default = default_config_path(Path())
    if os.path.exists(default):
        return default
    with suppress(OSError):
        below = Path.cwd()
        for folder in below.parents:
            if os.path.lexists(below / ".git"):
                break  # A config outside a repository is for another project.
            path = default_config_path(folder)
            # Anyone can put a file in a shared folder such as /tmp.
            if os.path.exists(path) and path.lstat().st_uid == os.geteuid():
                return Path(os.path.relpath(path))
            below = folder
    return default


def make_config_optional(command: Any) -> None:
    for config in _arguments(command)[:1]:
        config.required = False


def with_graph_option(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command that takes a CONFIG the option `--graph NAME`, which stands for `CONFIG:NAME`."""
    signature = inspect.signature(command)
    argument = next(iter(signature.parameters), None)
    if argument not in ("config", "configs"):
        return command

    def choose(path: Path, graph: str) -> Path:
        return Path(f"{default_config_path(path) if path.is_dir() else path}:{graph}")

    def call(graph: _Graph, **values: Any) -> None:
        if graph and argument == "configs":
            values["configs"] = [choose(path, graph) for path in values["configs"]]
        elif graph:
            values["config"] = choose(values["config"], graph)
        command(**values)

    option = inspect.Parameter("graph", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=_Graph)
    call.__doc__ = command.__doc__
    call.__dict__["__signature__"] = signature.replace(parameters=[*signature.parameters.values(), option])
    return call


def insert_default_config(command: Any, parent: Any, words: list[str]) -> list[str]:
    """Return a command's arguments, with the default config in front if they name none."""
    return [str(nearest_config_path()), *words] if _omits_config(command, parent, words) else words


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
    if not others or os.path.isdir(first) or Location.of(first).graph:
        return False
    if arguments[1].name == "message":
        return not others[0] and _is_message(first)
    missing = [argument for argument, given in zip(arguments[1:], others, strict=True) if not given]
    if first.endswith(CONFIG_SUFFIXES):
        # Tasks may be a JSON file too.
        return any(argument.name == "tasks" for argument in missing) and _is_array(first)
    if any(argument.required for argument in missing):
        return True
    takes_many = arguments[-1].nargs == -1
    return takes_many and not os.path.exists(first) and bool(re.fullmatch(r"(runtime-)?[0-9a-f]+", first))


def _is_message(word: str) -> bool:
    """Tell a message from a config's path, even a mistyped one."""
    if os.path.exists(Location.of(word).file):
        return False
    looks_like_path = re.fullmatch(r"\S*(/|\.\w)\S*", word)
    is_slash_command = re.fullmatch(r"/[\w:-]+", word)
    return bool(is_slash_command or not looks_like_path)


def _is_array(path: str) -> bool:
    """Check whether a file starts like a JSON array."""
    try:
        with open(path, "rb") as file:
            return first_character(decode_text(file.read(4096), "replace")) == "["
    except OSError:
        return False
