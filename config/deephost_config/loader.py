"""Loads a config from a file, a mapping or a `FabricConfig`, and finds its base folder."""

import copy
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from deephost_config.base import faults_of
from deephost_config.errors import FabricConfigError, Fault
from deephost_config.limits import check_limits
from deephost_config.project import Location, read_config
from deephost_config.root import FabricConfig

PathLike = str | os.PathLike[str]
ConfigSource = FabricConfig | Mapping[str, Any] | PathLike


def load_config(source: ConfigSource) -> FabricConfig:
    """Return a validated copy of plain JSON values, which later edits of `source` do not affect."""
    if isinstance(source, str | os.PathLike):
        return FabricConfig.from_file(source)
    config = source if isinstance(source, FabricConfig) else FabricConfig.from_mapping(source)
    try:
        mapping = config.to_mapping()
    except ValueError as error:
        raise FabricConfigError.from_faults([Fault((), f"it must hold JSON values only ({error})")]) from None
    return FabricConfig.from_mapping(mapping)


def find_base_dir(source: ConfigSource, base_dir: PathLike | None) -> Path:
    """Return the folder that relative paths start at: `base_dir`, the file's, or the current one."""
    if base_dir is None and isinstance(source, str | os.PathLike):
        base_dir = Location.of(source).base_dir
    elif base_dir is None and isinstance(source, FabricConfig):
        base_dir = source.folder
    folder = os.path.expanduser(base_dir or ".")
    if not os.path.isabs(folder) and not os.access(".", os.X_OK):
        message = "this user may not enter the current folder; go to another, or give an absolute base_dir"
        raise FabricConfigError.from_faults([Fault(("base_dir",), message)])
    if not os.path.isdir(folder):
        raise FabricConfigError.from_faults([Fault(("base_dir",), f"{folder!r} is not a folder")])
    return Path(folder).resolve()


def salvage_config(source: ConfigSource) -> FabricConfig | None:
    """Return an invalid config without its faulty parts, so that the rest can still be checked."""
    try:
        if isinstance(source, str | os.PathLike):
            data = read_config(Location.of(source))[0]
        else:
            data = source.to_mapping() if isinstance(source, FabricConfig) else copy.deepcopy(dict(source))
        check_limits(data)
    except (FabricConfigError, TypeError, ValueError, RecursionError):
        return None
    placeholder_models = {"default": {"provider": "scripted", "model": "none", "settings": {"script": [""]}}}
    while isinstance(data, dict):
        try:
            return FabricConfig.model_validate({**data, "models": data.get("models") or placeholder_models})
        except ValidationError as error:
            if not _drop(data, faults_of(error)[0].path):
                break
    return None


def _drop(data: Any, path: tuple[str | int, ...]) -> bool:
    """Remove the deepest part of `path` that exists."""
    try:
        if not _drop(data[path[0]], path[1:]):
            del data[path[0]]
    except (LookupError, TypeError):
        return False
    return True
