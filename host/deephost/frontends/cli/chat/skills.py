"""Makes a slash command of each skill."""

import re
from contextlib import suppress
from dataclasses import dataclass

from deephost import RunPlan
from deephost.sdk import find_skills, read_prompt_file


@dataclass(frozen=True)
class SkillCommand:
    name: str
    description: str
    text: str
    """The content of its SKILL.md."""

    def instructions(self, argument: str) -> str:
        """Return the skill's text, with what the user typed after its name in place of `$ARGUMENTS`."""
        text = self.text.replace("$ARGUMENTS", argument)
        return f"The user has called the skill {self.name}. Follow its instructions:\n\n{text}"


def load_skill_commands(plan: RunPlan) -> list[SkillCommand]:
    """Read the skills now, since the agent could later replace one with a symlink to another file."""
    commands = []
    for name, skill in find_skills(plan.base_dir, plan.config.skills.paths).items():
        if str(skill.front_matter.get("user-invocable")).lower() != "false":
            with suppress(ValueError):
                text = read_prompt_file(skill.folder / skill.file_name)
                commands.append(SkillCommand(re.sub(r"[^\w-]", "-", name).lower(), skill.description, text))
    return commands
