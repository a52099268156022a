"""Read one SKILL.md as leniently as the agents that it was written for."""

import os
import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from deephost_config.text import decode_text, explain_undecodable

MAX_DESCRIPTION_LENGTH = 1024
"""The limit in the Agent Skills specification."""
_MAX_FILE_BYTES = 10 * 1024 * 1024
_MAX_FRONT_MATTER_LENGTH = 64 * 1024
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^---", re.DOTALL | re.MULTILINE)
_KEY = re.compile(r"^([\w-]+)[ \t]*:", re.MULTILINE)


@dataclass(frozen=True)
class Skill:
    """A parsed SKILL.md."""

    folder: Path
    file_name: str
    name: str
    description: str
    when_to_use: str
    offered: bool
    """False for a skill that the model is to use only when told to."""
    front_matter: dict[str, Any]


def skill_file(folder: Path) -> Path | None:
    """Find a folder's SKILL.md. One that was made on a case-insensitive disk may be `skill.md`."""
    return next(
        filter(os.path.isfile, (folder / name for name in ("SKILL.md", "skill.md", "Skill.md"))), None
    )


def read_front_matter(file: Path) -> tuple[dict[str, Any], str]:
    """Return a Markdown file's front matter, and the text below it. Raises `ValueError` with the cause."""
    text = _read(file)
    match = _FRONT_MATTER.match(text)
    if not match:
        raise ValueError(f"{file} does not start with a name and a description between two lines of ---.")
    if len(match[1]) > _MAX_FRONT_MATTER_LENGTH:
        raise ValueError(f"The front matter of {file} is over the limit of 64 KiB.")
    return _parse(match[1]), text[match.end() :]


def read_skill(file: Path) -> Skill:
    """Parse a SKILL.md. Raises `ValueError` with the cause."""
    folder = file.parent
    fields, body = read_front_matter(file)
    description = fields.get("description", "").strip() or _first_paragraph(body)
    if not description:
        raise ValueError(f"{file} has no description.")
    manual_only = str(fields.get("disable-model-invocation")).lower() in ("true", "yes", "on")
    return Skill(
        folder=folder.resolve(),
        file_name=file.name,
        name=fields.get("name", "").strip() or folder.name,
        description=description,
        when_to_use=fields.get("when_to_use", "").strip(),
        offered=not (manual_only or _codex_forbids(folder)),
        front_matter=fields,
    )


def _read(file: Path) -> str:
    try:
        if file.stat().st_size > _MAX_FILE_BYTES:
            raise ValueError(f"{file} is over the limit of 10 MiB.")
        return "\n".join(decode_text(file.read_bytes()).splitlines())
    except OSError as error:
        raise ValueError(f"{file} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        raise ValueError(f"{file} cannot be read: {explain_undecodable(error)}.") from None


@lru_cache(maxsize=1024)
def _parse(front_matter: str) -> dict[str, Any]:
    """Parse front matter.

    An entry that is not YAML, such as `description: Use for: imports`, is read as text.
    """
    parts = _KEY.split(front_matter)
    raw = dict(zip(parts[1::2], parts[2::2], strict=True))
    fields = _parse_yaml(front_matter)
    for key, text in raw.items():
        if key not in fields:
            fields[key] = _parse_yaml(f"{key}:{text}").get(key, _as_text(text))
    for key in ("name", "description", "when_to_use"):
        if not isinstance(fields.get(key, ""), str):
            fields[key] = _as_text(raw.get(key, ""))
    for key in ("description", "when_to_use"):
        # To YAML, "#12" in an unquoted sentence starts a comment. Only a line that starts with # is one here.
        prose = re.sub(r"\n#.*", "", raw.get(key, ""))
        if "#" in prose and not prose.lstrip().startswith(("'", '"', "|", ">")):
            fields[key] = _as_text(prose)
    return fields


def _as_text(raw: str) -> str:
    return " ".join(re.sub(r"\A *[|>][+-]? *\n", "", raw).split())


def _parse_yaml(text: str) -> dict[str, Any]:
    """Parse a YAML mapping, or return an empty one. Scalars stay text, so a name such as `no` is kept."""
    import yaml  # Slow to import, and not every config has skills.

    try:
        value = yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def _first_paragraph(body: str) -> str:
    prose = re.sub(r"(?m)^#.*", "", body).strip()
    return " ".join(prose.partition("\n\n")[0].split())


def _codex_forbids(folder: Path) -> bool:
    """Whether `agents/openai.yaml` has Codex's equivalent of `disable-model-invocation`."""
    file = folder / "agents" / "openai.yaml"
    policy = _parse_yaml(_read(file)).get("policy") if os.path.isfile(file) else None
    return isinstance(policy, dict) and str(policy.get("allow_implicit_invocation")).lower() == "false"
