"""The files that say what a run may do, and the places that the run can write to."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from deephost import FabricConfig, RunPlan
from deephost_config.files import read_config_file

_GRANTS_NOTHING = re.compile(r"\$schema|metadata\..*|instructions\.system(\.content)?")


@dataclass(frozen=True)
class Source:
    path: Path
    """With its symlinks kept, as the agent could have made one."""
    is_json: bool = True

    def places(self) -> set[Path]:
        """Whoever can write to one of these can change what the path gives."""
        real = {Path(os.path.realpath(step)) for step in (self.path, *self.path.parents)}
        return real.union(*(step.parents for step in real))

    def settings(self) -> dict[str, Any]:
        if not self.is_json:
            return {"its variables (SHA-256)": hashlib.sha256(self.path.read_bytes()).hexdigest()}
        data = read_config_file(self.path)[0]
        return {key: value for key, value in _leaves("", data) if not _GRANTS_NOTHING.fullmatch(key)}


def sources_of(file: Path, agent: FabricConfig, plan: RunPlan, env_file: Path | None) -> list[Source]:
    folder = str(plan.workspace or plan.base_dir)
    env_files = [
        _located(plan, re.sub(r"\$\{workspace(Folder|Root)\}", lambda _: folder, server.env_file))
        for server in plan.config.mcp.servers.values()
        if server.env_file
    ]
    env_files += [env_file.expanduser().absolute()] if env_file else []
    sources = [
        Source(file.absolute()),
        *(Source(_located(plan, path)) for path in agent.mcp.files),
        *(Source(path, is_json=False) for path in env_files),
    ]
    return [source for source in sources if os.path.isfile(source.path)]


def writable_places(plan: RunPlan) -> set[Path]:
    further = plan.config.environment.settings.get("writable_paths")
    named = [_located(plan, str(path)) for path in further] if isinstance(further, list) else []
    return {Path(os.path.realpath(place)) for place in (plan.workspace, *named) if place}


def _located(plan: RunPlan, path: str) -> Path:
    return plan.base_dir / os.path.expanduser(path)


def _leaves(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    if not isinstance(value, dict) or not value:
        yield key, value
        return
    for name, inner in value.items():
        step = name if re.fullmatch(r"[\w$*-]+", name) else json.dumps(name)
        yield from _leaves(f"{key}.{step}" if key else step, inner)
