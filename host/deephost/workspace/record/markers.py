"""The files by which a host shows its caller that it has changes yet to record."""

from pathlib import Path

from deephost.types.layout import SCRATCH_FOLDER

BASELINE_FOLDER = "baseline"
TOOL_AT_WORK, JOBS_AT_WORK = "tool-at-work", "jobs-at-work"
"""In the baseline's folder. The host touches them as its heartbeat."""


def has_baseline(runtime_folder: Path) -> bool:
    return (runtime_folder / SCRATCH_FOLDER / BASELINE_FOLDER).exists()


def is_marked(runtime_folder: Path, *markers: str) -> bool:
    return any((runtime_folder / SCRATCH_FOLDER / BASELINE_FOLDER / marker).exists() for marker in markers)
