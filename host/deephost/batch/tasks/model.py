"""The `Task` model, and `load_tasks`, which validates every task before any runs."""

import json
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, TypeAdapter, ValidationError

from deephost.batch.tasks.inline_files import InlineFiles
from deephost.batch.tasks.reader import read_rows
from deephost.types.content import MAX_ATTACHED_BYTES, MAX_ATTACHMENTS
from deephost.types.inputs import input_text
from deephost.types.reports import resolve
from deephost_config.base import Count, FabricBaseModel, PathText, Text, faults_of
from deephost_config.errors import FabricConfigError, FabricError, Fault
from deephost_config.limits import MAX_DEPTH, depth_of
from deephost_config.loader import PathLike

TaskSource = PathLike | Iterable[Mapping[str, Any]]

_MAX_FAULTS = 10
_MAX_COMMAND_BYTES = 128_000  # Linux takes at most 128 KiB as one argument.


def _validate_id(value: Any) -> Any:
    if type(value) is int or (isinstance(value, str) and value.strip()):
        return value
    raise ValueError("must be a text that is not blank, or a whole number")


def _as_turns(value: Any) -> list[str]:
    """Normalize `input` to one text for each turn."""
    turns = value if isinstance(value, list | tuple) else [value]
    if not turns or any(turn is None or (isinstance(turn, str) and not turn.strip()) for turn in turns):
        raise ValueError("is empty; give a text, or a list with a text for each turn")
    if any(isinstance(turn, Mapping) and {"role", "content"} <= turn.keys() for turn in turns):
        raise ValueError("holds chat messages; give just the user's text for each turn")
    try:
        return list(map(input_text, turns))
    except FabricError as error:
        raise ValueError(error.message) from None


def _as_json(value: Any) -> Any:
    """Return a JSON copy of `value`, so that writing the result cannot fail after the task has run."""
    if depth_of(value) > MAX_DEPTH:
        raise ValueError(f"is nested beyond the limit of {MAX_DEPTH} levels")
    try:
        return json.loads(json.dumps(value, allow_nan=False, ensure_ascii=False).encode())
    except (TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"must hold JSON values only, and so no NaN or Infinity ({error})") from None


def _validate_command(command: str) -> str:
    if not command.strip():
        raise ValueError("is blank, and so would always pass; give a command or leave it out")
    if len(command.encode(errors="replace")) > _MAX_COMMAND_BYTES:
        raise ValueError(f"is over the limit of {_MAX_COMMAND_BYTES:,} bytes; put its code in `files`")
    return command


def _as_check(value: Any) -> Any:
    """Expand a plain string to `{"command": ...}`."""
    return {"command": _COMMAND.validate_python(value)} if isinstance(value, str) else value


def _text_or_mapping(text: Any, mapping: Any) -> PlainValidator:
    """Validate a string or a mapping. A plain union would report each error once for each type."""
    as_text, as_mapping = (TypeAdapter[Any](kind).validate_python for kind in (text, mapping))
    return PlainValidator(lambda value: (as_mapping if isinstance(value, Mapping) else as_text)(value))


Command = Annotated[Text, AfterValidator(_validate_command)]
_COMMAND = TypeAdapter[str](Command)
JsonObject = Annotated[dict[str, Any], BeforeValidator(_as_json)]


class Check(FabricBaseModel):
    """A command that grades a task, once the agent has ended."""

    command: Command
    files: Annotated[str | dict[str, str], _text_or_mapping(PathText, InlineFiles)] = Field(
        default_factory=dict
    )
    """A folder, which is absolute once the task is loaded, or inline files."""
    timeout_seconds: Count | None = Field(default=None, le=3600)
    reward: bool = False
    in_agent_sandbox: bool = False
    """Run it beside the processes that the agent left, and not in a new sandbox."""


class Task(FabricBaseModel):
    """One row of a tasks file."""

    refused: ClassVar[Mapping[str, str]] = dict.fromkeys(
        ("prompt", "question", "messages"), "unknown key; did you mean 'input'?"
    )

    id: Annotated[int | str, BeforeValidator(_validate_id)]
    input: Annotated[list[str], BeforeValidator(_as_turns)]
    workspace: PathText | None = None
    """Absolute, once the task is loaded."""
    files: InlineFiles = Field(default_factory=dict)
    attachments: list[PathText] = Field(default_factory=list, max_length=MAX_ATTACHMENTS)
    """Files for the first input. Absolute, once the task is loaded."""
    setup: Command | None = None
    check: Annotated[Check | None, BeforeValidator(_as_check)] = None
    config: JsonObject = Field(default_factory=dict)
    metadata: JsonObject = Field(default_factory=dict)

    @property
    def check_folder(self) -> Path | None:
        files = self.check.files if self.check else None
        return Path(files) if isinstance(files, str) else None


def load_tasks(
    source: TaskSource, base_dir: Path, validate: Callable[[Task], object] = lambda task: None
) -> list[Task]:
    """Load and validate tasks from a file or from mappings, and report the bad ones together.

    Relative paths start at the file's folder, or without a file at `base_dir`. `validate` may raise `ValueError`.
    """
    rows: Iterable[tuple[str, Any]]
    if isinstance(source, str | os.PathLike):
        name = os.fspath(source)
        folder = Path(source).absolute().parent
        rows = read_rows(Path(source))
    else:
        name = "The list of tasks"
        folder = base_dir
        rows = ((f"task {number}", row) for number, row in enumerate(source, 1))
    tasks: list[Task] = []
    faults: list[Fault] = []
    first_at: dict[str, str] = {}
    for where, row in rows:
        try:
            task = _make_task(row, folder)
            first = first_at.setdefault(str(task.id), where)
            if first != where:
                raise ValueError(f"the id {task.id!r:.80} is already used by {first}")
            validate(task)
            tasks.append(task)
        except ValidationError as error:
            faults.append(Fault((), f"{where}: {'; '.join(map(str, faults_of(error)))}"))
        except ValueError as error:
            faults.append(Fault((), f"{where}: {error}"))
        if len(faults) == _MAX_FAULTS:
            name += f", up to {where},"
            break
    if faults or not tasks:
        raise FabricConfigError.from_faults(faults or [Fault((), "it holds no task")], name)
    return tasks


def _make_task(row: Any, folder: Path) -> Task:
    if isinstance(row, Fault):
        raise ValueError(row.message)
    if not isinstance(row, Mapping):
        raise ValueError(
            f'a task is one object such as {{"id": 1, "input": "..."}}, not {type(row).__name__}'
        )
    task = Task.model_validate(row)
    if task.workspace:
        task.workspace = _existing_folder("workspace", resolve(folder, task.workspace))
    if task.check and isinstance(task.check.files, str):
        task.check.files = _existing_folder("check.files", resolve(folder, task.check.files))
    if task.attachments:
        task.attachments = _validate_attachments(
            [folder / os.path.expanduser(path) for path in task.attachments]
        )
    return task


def _validate_attachments(paths: list[Path]) -> list[str]:
    for path in paths:
        if not os.path.isfile(path):
            raise ValueError(f"attachments: {path} is not a file")
    if sum(map(os.path.getsize, paths)) > MAX_ATTACHED_BYTES:
        raise ValueError(f"attachments: together they pass the limit of {MAX_ATTACHED_BYTES >> 20} MiB")
    return list(map(str, paths))


def _existing_folder(key: str, path: Path) -> str:
    if not os.path.isdir(path):
        raise ValueError(f"{key}: {path} is not a folder")
    return str(path)
