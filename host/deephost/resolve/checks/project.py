"""Check a LangGraph project: its packages, its env file, and the keys of `langgraph.json` that do nothing here."""

import os
import re
import shlex
from collections.abc import Iterator

from deephost.resolve.paths import as_written
from deephost.types.reports import DoctorCheck, RunPlan
from deephost_config.project import project_among

_REMEDIES = {
    "auth": "`deephost serve` does not start with it.",
    "checkpointer": "deephost keeps the checkpoints, in SQLite or in runtime.store.",
    "encryption": "Checkpoints are stored unencrypted.",
    "http": "Its routes and middleware are not served. For CORS, use --cors.",
    "store": "The graph gets a store with no index or expiry.",
}


def check_project(plan: RunPlan) -> Iterator[DoctorCheck]:
    env_file = plan.config.environment.env_file
    if env_file and not os.path.exists(as_written(plan, env_file)):
        message = f"{as_written(plan, env_file)} does not exist, so no variables come from it."
        yield DoctorCheck.warned("environment.env_file", message)
    project = project_among(plan.sources) if plan.config.extensions.graph else None
    if project is None:
        return
    file = plan.sources[0]
    if project.other_keys:
        message = f"These keys are not applied: {', '.join(project.other_keys)}."
        remedies = [_REMEDIES[key] for key in project.other_keys if key in _REMEDIES]
        yield DoctorCheck.warned(file.name, message, " ".join(remedies) or None)
    missing = [package for package in project.packages(file.parent) if _is_missing(package)]
    if missing:
        message = f"These dependencies are not installed: {', '.join(missing)}."
        fix = f"Run this where deephost is installed: pip install {shlex.join(missing)}"
        yield DoctorCheck.failed(file.name, "dependency_missing", message, fix)


def _is_missing(requirement: str) -> bool:
    """Whether no version of a package is installed. A URL, or a line with a marker, is not judged."""
    from importlib.metadata import distributions  # Slow to import.

    match = re.fullmatch(r"([\w.-]+)\s*([\[<>=!~@(][^;]*)?", requirement.strip())
    return match is not None and not any(distributions(name=match[1]))
