"""Turns a LangGraph project into a config: its `langgraph.json`, or a graph named as `file.py:name`."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple, NoReturn, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from deephost_config.errors import FabricConfigError, Fault
from deephost_config.files import read_config_file

PROJECT_FILE = "langgraph.json"
_ROOT_MARKERS = (PROJECT_FILE, "pyproject.toml")


class Location(NamedTuple):
    """A config's file, and the name after the colon in `agent.py:agent` or `langgraph.json:research`."""

    file: Path
    graph: str | None = None

    @classmethod
    def of(cls, path: str | os.PathLike[str]) -> Self:
        match = re.fullmatch(r"(.+\.(?:py|json)):([^/]+)", os.fspath(path))
        if match and not os.path.exists(path):
            return cls(Path(match[1]), match[2])
        return cls(Path(path))

    @property
    def is_code(self) -> bool:
        return self.file.suffix == ".py"

    @property
    def base_dir(self) -> Path:
        """The file's folder. For code it is the project's root, which imports and relative paths start at."""
        folder = self.file.absolute().parent
        if not (self.is_code and os.path.exists(self.file)):
            return folder
        folder = folder.resolve()
        for parent in (folder, *folder.parents):
            if parent.stat().st_uid != folder.stat().st_uid:
                break  # Anyone can put a file in a shared folder such as /tmp.
            if any(os.path.isfile(parent / marker) for marker in _ROOT_MARKERS):
                return parent
        return folder


class _Graph(BaseModel):
    model_config = ConfigDict(defer_build=True)

    path: str
    description: str | None = None


def _as_graph(entry: object) -> object:
    return {"path": entry} if isinstance(entry, str) else entry


class Project(BaseModel):
    """The keys of `langgraph.json` that deephost applies. `model_extra` has the others."""

    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True, defer_build=True)

    graphs: dict[str, Annotated[_Graph, BeforeValidator(_as_graph)]] = Field(min_length=1)
    dependencies: list[str] = Field(default_factory=list)
    env: str | dict[str, str] | None = None

    @classmethod
    def read(cls, file: Path) -> Self | None:
        """Read a project file. Returns None if the file is a deephost config or code."""
        return None if Location(file).is_code else cls.parse(file, read_config_file(file)[0])

    @classmethod
    def parse(cls, file: Path, data: Any) -> Self | None:
        if not (isinstance(data, dict) and ("graphs" in data or file.name == PROJECT_FILE)):
            return None
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            faults = [Fault(fault["loc"][:2], fault["msg"].lower()) for fault in error.errors()]
            raise FabricConfigError.from_faults(faults, str(file)) from None

    @property
    def other_keys(self) -> list[str]:
        """The keys that are set and have no effect here."""
        return [key for key, value in (self.model_extra or {}).items() if value and key != "$schema"]

    def packages(self, folder: Path) -> list[str]:
        """Return the dependencies that name packages rather than folders."""
        return [entry for entry in self.dependencies if not _is_local(entry, folder)]

    def config_data(self, file: Path, name: str | None) -> dict[str, Any]:
        """Return the config of one graph. `name` may be left out if there is only one."""
        names = ", ".join(self.graphs)
        if name is None and len(self.graphs) > 1:
            example = f"{file.name}:{next(iter(self.graphs))}"
            _refuse(file, f"it has the graphs {names}; choose one with --graph NAME, or as in {example}")
        name = name or next(iter(self.graphs))
        if name not in self.graphs:
            _refuse(file, f"it has no graph {name!r}, only {names}")
        graph = self.graphs[name]
        if re.search(r"\.[cm]?[jt]s(:|$)", graph.path):
            _refuse(file, f"the graph {name!r} is JavaScript, and deephost runs only Python")
        local = [entry for entry in self.dependencies if _is_local(entry, file.parent)]
        data: dict[str, Any] = {
            "metadata": {"name": name, "description": graph.description},
            "extensions": {"graph": graph.path, "path": _import_path(file.parent, [".", *local])},
        }
        if isinstance(self.env, dict):
            data["environment"] = {"env": self.env}
        elif self.env:
            data["environment"] = {"env_file": self.env}
        return data


def project_among(sources: Sequence[Path]) -> Project | None:
    """Return the `langgraph.json` that a config with these sources was made from, if any."""
    is_json = sources and sources[0].suffix == ".json" and os.path.isfile(sources[0])
    return Project.read(sources[0]) if is_json else None


def read_config(location: Location) -> tuple[Any, list[Fault]]:
    """Return the config that a location stands for, and a fault for each repeated key."""
    if location.is_code:
        return _code_config(location), []
    data, faults = read_config_file(location.file)
    project = Project.parse(location.file, data)
    if project:
        return project.config_data(location.file, location.graph), faults
    if location.graph:
        _refuse(location.file, f"it is no {PROJECT_FILE}, so it has no graph {location.graph!r} to choose")
    return data, faults


def _code_config(location: Location) -> dict[str, Any]:
    file = location.file
    if not os.path.isfile(file):
        _refuse(file, "there is no such file; check the path")
    if location.graph is None:
        _refuse(file, f"name its graph, or the function that makes one, as in {file.name}:agent")
    root = location.base_dir
    inner = file.absolute().parent.resolve().relative_to(root)
    return {
        "metadata": {"name": location.graph},
        "extensions": {
            "graph": f"{inner / file.name}:{location.graph}",
            "path": _import_path(root, [".", str(inner)]),
        },
    }


def _is_local(dependency: str, folder: Path) -> bool:
    return dependency.startswith((".", "/")) or os.path.isdir(folder / dependency)


def _import_path(root: Path, folders: list[str]) -> list[str]:
    """Return the folders, and the `src` folder of each that has one, as installing it would add that."""
    path = []
    for folder in map(Path, folders):
        path.append(str(folder))
        if os.path.isdir(root / folder / "src"):
            path.append(str(folder / "src"))
    return list(dict.fromkeys(path))


def _refuse(file: Path, message: str) -> NoReturn:
    fault = {"path": "", "message": message}
    raise FabricConfigError(
        f"{file} cannot be used: {message}",
        stage="config",
        code="config_invalid",
        details={"faults": [fault]},
    )
