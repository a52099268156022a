"""The script that the `scripted` provider replays."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from deephost_config.base import FabricBaseModel, Text
from deephost_config.errors import FabricConfigError
from deephost_config.files import read_config_file
from deephost_config.models import ModelConfig


class ScriptedCall(FabricBaseModel):
    """A tool call in a scripted reply."""

    name: Text
    args: dict[str, Any] = Field(default_factory=dict)


class ScriptedStep(FabricBaseModel):
    """One scripted reply."""

    text: str = ""
    reasoning: str = ""
    tool_calls: list[ScriptedCall] = Field(default_factory=list)
    delay_seconds: float = Field(default=0, ge=0)


Step = Annotated[
    ScriptedStep, BeforeValidator(lambda step: {"text": step} if isinstance(step, str) else step)
]


class Script(FabricBaseModel):
    """The replies of the main agent and of each subagent."""

    steps: list[Step] = Field(min_length=1)
    subagents: dict[str, list[Step]] = Field(default_factory=dict)
    repeat: bool = False


def load_script(model: ModelConfig, base_dir: Path) -> Script:
    """Load the script from `settings.script`, or else from the file that `model` names."""
    data = model.settings.get("script")
    if data is None:
        path = base_dir / model.model
        data, duplicates = read_config_file(path)
        if duplicates:
            raise FabricConfigError.from_faults(duplicates, str(path))
    return Script.from_mapping({"steps": data} if isinstance(data, list) else data)
