"""Read and check the files that go into the prompt: the system prompt and memory."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from deephost.resolve.paths import symlink_escape
from deephost.types.reports import DoctorCheck, RunPlan, resolve
from deephost_config.errors import FabricConfigError, Fault
from deephost_config.harness import PromptFile
from deephost_config.limits import MAX_BYTES
from deephost_config.text import decode_text, explain_undecodable

_FRONT_MATTER = re.compile(r"\A---[ \t]*\n(?=[\w-]+:).*?^---[ \t]*$\n*", re.DOTALL | re.MULTILINE)


def read_prompt_file(path: Path) -> str:
    """Read a prompt file as text. Raises `ValueError` with the cause."""
    try:
        if not path.is_file():
            raise ValueError(f"{path} is not a file.")
        with path.open("rb") as file:
            return decode_prompt(file.read(MAX_BYTES + 1), str(path))
    except OSError as error:
        raise ValueError(f"{path} cannot be read: {error.strerror}.") from None


def decode_prompt(content: bytes, name: str) -> str:
    """Decode the content of the file `name`. Raises `ValueError` with the cause."""
    check_prompt_size(len(content), name)
    try:
        return decode_text(content).replace("\r\n", "\n")
    except UnicodeDecodeError as error:
        raise ValueError(f"{name}, {explain_undecodable(error)}.") from None


def check_prompt_size(size: int, name: str) -> None:
    if size > MAX_BYTES:
        raise ValueError(f"{name} is over the limit of {MAX_BYTES >> 20} MiB.")


def inline_system_prompt(plan: RunPlan) -> None:
    """Replace the system prompt's file by its text, so that the plan needs no file elsewhere."""
    system = plan.config.instructions.system
    if system and system.file is not None:
        try:
            system.content = read_prompt_file(resolve_unlinked(plan, system.file))
            system.file = None
        except ValueError as error:
            raise FabricConfigError.from_faults(
                [Fault(("instructions", "system", "file"), str(error))]
            ) from None


def inline_subagent_prompts(plan: RunPlan) -> None:
    """Replace each subagent's prompt file by its text, less the front matter that agent files begin with."""
    harness = plan.config.harness
    settings = harness.read_settings()
    for index, subagent in enumerate(settings.subagents):
        if isinstance(subagent.system_prompt, PromptFile):
            try:
                text = read_prompt_file(resolve_unlinked(plan, subagent.system_prompt.file))
            except ValueError as error:
                key = ("harness", "settings", "deepagents", "subagents", index, "system_prompt", "file")
                raise FabricConfigError.from_faults([Fault(key, str(error))]) from None
            subagent.system_prompt = _FRONT_MATTER.sub("", text)
            harness.write_settings(settings)


def resolve_unlinked(plan: RunPlan, path: str) -> Path:
    """Resolve a config's path. Raises `ValueError` if it follows a symlink that the agent could have made."""
    link = symlink_escape(plan, path)
    if link:
        raise ValueError(link)
    return resolve(plan.base_dir, path)


def memory_path(plan: RunPlan, path: str) -> str | None:
    """Return a memory file's path relative to the workspace, or None if it lies outside.

    It may be given from the base folder, like other paths, or from the workspace, as Deep Agents takes it.
    """
    from_base = resolve(plan.base_dir, path)
    if plan.workspace and from_base.is_relative_to(plan.workspace):
        return from_base.relative_to(plan.workspace).as_posix()
    inside = os.path.normpath(path.lstrip("/"))
    if plan.workspace and os.path.exists(plan.workspace / inside) and not inside.startswith(".."):
        return inside
    return None if inside.startswith(("..", "~")) or os.path.exists(from_base) else inside


def check_memory(plan: RunPlan) -> Iterator[DoctorCheck]:
    for path in plan.config.harness.read_settings().memory:
        yield _check_memory(plan, path)


def _check_memory(plan: RunPlan, path: str) -> DoctorCheck:
    inside = memory_path(plan, path)
    if inside is None:
        try:
            read_prompt_file(resolve_unlinked(plan, path))
        except ValueError as error:
            return DoctorCheck.failed("memory", "config_invalid", str(error), "Correct or remove the path.")
        return DoctorCheck.passed(
            "memory", f"Found {path} outside the workspace, so the agent cannot change it."
        )
    if plan.workspace and os.path.isfile(plan.workspace / inside):
        try:
            read_prompt_file(plan.workspace / inside)
        except ValueError as error:  # The agent may have written it, which must not keep it from starting.
            return DoctorCheck.warned("memory", str(error), "The model does not get it until that is mended.")
        return DoctorCheck.passed("memory", f"Found {inside} in the workspace.")
    return DoctorCheck.warned(
        "memory", f"{inside} is not in the workspace yet.", "Create it, or let the agent."
    )
