"""The small sections that describe the agent: its name, instructions, skills and tools."""

import os
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field

from deephost_config.base import FabricBaseModel, PathText, Text
from deephost_config.errors import Fault
from deephost_config.tool_names import any_matches

NO_DEFINITIONS = "are not supported; offer your own tools through extensions.tools or an MCP server"


class MetadataConfig(FabricBaseModel):
    """How the agent is named in results and traces."""

    name: Text = "agent"
    """The agent's name."""
    description: str | None = None
    """For people who read the config."""


class InstructionConfig(FabricBaseModel):
    """One instruction."""

    content: str | None = None
    """The text."""
    file: PathText | None = None
    """A file that holds the text, in place of `content`. It is read when a runtime starts."""
    mode: Literal["replace"] = "replace"
    """The only mode, since Deep Agents has no prompt of its own to append to."""

    def faults(self) -> Iterator[Fault]:
        if (self.content is None) == (self.file is None):
            yield Fault(("content",), "give either this or file")


def _text_as_instruction(value: Any) -> Any:
    return {"content": value} if isinstance(value, str) else value


class InstructionsConfig(FabricBaseModel):
    """The instructions that the model is given."""

    system: Annotated[
        InstructionConfig | None,
        BeforeValidator(_text_as_instruction, json_schema_input_type=str | InstructionConfig | None),
    ] = None
    """The system prompt."""


class SkillConfig(FabricBaseModel):
    """Skills: folders that hold a `SKILL.md`."""

    paths: list[PathText] = Field(default_factory=list)
    """Each is a skill's own folder or a folder of skills, inside or outside the workspace."""

    def add_path(self, path: str | os.PathLike[str]) -> Self:
        self.paths = list(dict.fromkeys([*self.paths, os.fspath(path)]))
        return self

    def remove_path(self, path: str | os.PathLike[str]) -> Self:
        self.paths = [kept for kept in self.paths if kept != os.fspath(path)]
        return self


class ToolsConfig(FabricBaseModel):
    """The tools policy. A tool that it excludes is hidden from the model, and refused if called."""

    refused: ClassVar[Mapping[str, str]] = {"allowed": "unknown key; did you mean 'enabled'?"}

    enabled: list[Text] | None = None
    """Only these tools, by name or by a pattern with `*`. An empty list means none; left out, all."""
    blocked: list[Text] = Field(default_factory=list)
    """Never these tools, even if enabled. Also by name or pattern."""
    definitions: dict[str, Any] = Field(default_factory=dict)
    """Must be empty: offer your own tools through extensions.tools or an MCP server."""

    @property
    def restricts(self) -> bool:
        """Whether the policy excludes any tool."""
        return self.enabled is not None or bool(self.blocked)

    def allows(self, *names: str) -> bool:
        """Whether a tool may be used. `names` are all the names of that one tool."""
        enabled = self.enabled is None or any_matches(self.enabled, names)
        return enabled and not any_matches(self.blocked, names)

    def faults(self) -> Iterator[Fault]:
        if self.definitions:
            yield Fault(("definitions",), NO_DEFINITIONS)
