"""Skills and memory as they are today. Deep Agents' own middleware keeps for ever what a thread first saw."""

import asyncio
import re
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from deepagents.backends.protocol import BackendProtocol
from deepagents.middleware.memory import MemoryMiddleware
from deepagents.middleware.skills import SkillMetadata, SkillsMiddleware

from deephost.resolve.prompts import read_prompt_file
from deephost.resolve.skillfile import MAX_DESCRIPTION_LENGTH, Skill
from deephost_adapter.agent.turn import current_scope
from deephost_adapter.compat import stack
from deephost_adapter.environments.base import Environment
from deephost_config.text import decode_text

_TOOL = re.compile(r"[^\s,(]+(?:\([^()]*\))?")
"""One of `Read, Bash(git status:*)`."""


class KnownSkills(SkillsMiddleware):
    """Offers the skills that the preflight found."""

    name = stack.SKILLS

    def __init__(self, skills: Mapping[str, Skill], environment: Environment) -> None:
        folders = {name: PurePosixPath(environment.skill_path(name)) for name in skills}
        sources = dict.fromkeys(f"{folder.parent}/" for folder in folders.values())
        super().__init__(backend=environment.backend, sources=list(sources))
        self._skills = [_metadata(skill, folders[name]) for name, skill in skills.items() if skill.offered]

    async def abefore_agent(self, state: Any, runtime: Any, config: Any) -> Any:  # type: ignore[override]
        return None if state.get("skills_metadata") == self._skills else {"skills_metadata": self._skills}


def _metadata(skill: Skill, folder: PurePosixPath) -> SkillMetadata:
    fields = skill.front_matter
    texts = {key: value for key, value in fields.items() if isinstance(value, str)}
    tools = fields.get("allowed-tools")
    if not isinstance(tools, list):
        tools = _TOOL.findall(texts.get("allowed-tools", ""))
    parts = (skill.description, skill.when_to_use)
    return SkillMetadata(
        path=str(folder / skill.file_name),
        name=skill.name,
        description=" ".join(part[:MAX_DESCRIPTION_LENGTH] for part in parts if part),
        license=texts.get("license") or None,
        compatibility=texts.get("compatibility") or None,
        metadata={},
        allowed_tools=[tool for tool in tools if isinstance(tool, str)],
    )


class FreshMemory(MemoryMiddleware):
    """Reads the memory files at the start of every turn."""

    name = stack.MEMORY

    def __init__(self, backend: BackendProtocol, inside: list[str], outside: list[Path]) -> None:
        self._outside = {f"{path} (read-only, and out of your tools' reach)": path for path in outside}
        super().__init__(backend=backend, sources=[*self._outside, *inside], add_cache_control=True)
        self._files, self._inside = backend, inside

    async def abefore_agent(self, state: Any, runtime: Any, config: Any) -> Any:  # type: ignore[override]
        turn, contents = current_scope().turn, {}
        for label, real_path in self._outside.items():
            try:
                contents[label] = turn.redactor.conversation.text(
                    await asyncio.to_thread(read_prompt_file, real_path)
                )
            except ValueError as error:
                turn.warn(f"A memory file is left out. {error}")
        files = await self._files.adownload_files(self._inside) if self._inside else []
        for path, file in zip(self._inside, files, strict=True):
            if file.content is not None:
                contents[path] = turn.redactor.conversation.text(decode_text(file.content, errors="replace"))
            elif file.error != "file_not_found":
                turn.warn(f"The memory file {path} cannot be read: {file.error}.")
        turn.tell_of_hidden_secrets()
        return None if state.get("memory_contents") == contents else {"memory_contents": contents}
