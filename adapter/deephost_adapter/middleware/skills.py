"""Offers the skills found at this start. Deep Agents' own middleware keeps those that a thread first saw."""

import re
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any

from deepagents.middleware.skills import SkillMetadata, SkillsMiddleware

from deephost.resolve.knowledge.skillfile import MAX_DESCRIPTION_LENGTH, Skill
from deephost_adapter.compat import stack
from deephost_adapter.environments.base import Environment

_TOOL = re.compile(r"[^\s,(]+(?:\([^()]*\))?")
"""Matches one entry of an `allowed-tools` list such as `Read, Bash(git status:*)`."""


class PreloadedSkills(SkillsMiddleware):
    """Lists in the prompt the skills that the preflight found."""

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
