"""`environment`: the agent's workspace and the sandbox that its commands run in."""

from typing import Any, Literal

from pydantic import Field

from deephost_config.base import FabricBaseModel, PathText
from deephost_config.models import VariableName


class EnvironmentConfig(FabricBaseModel):
    """Where the agent works."""

    provider: Literal["local", "shell", "bubblewrap", "b3os"] = "local"
    """`local` has file tools only, `shell` adds an unconfined shell, and the others are sandboxes."""
    workspace: PathText | None = None
    """The folder that the agent may read and change. Left out, each runtime gets an empty one."""
    artifacts: PathText | None = None
    """Used when `runtime.artifacts` is not set."""
    env: dict[VariableName, str] = Field(default_factory=dict)
    """Variables for the agent's commands."""
    env_names: list[VariableName] = Field(default_factory=list)
    """Variables of the caller that are passed on to the agent's commands."""
    settings: dict[str, Any] = Field(default_factory=dict)
    """Options of the provider."""
    metadata: dict[str, Any] = Field(default_factory=dict)
    """Your own notes."""
    connection: dict[str, Any] = Field(default_factory=dict, max_length=0)
    """Must be empty: deephost makes its own sandboxes."""
    ownership: Literal["caller_owned"] = "caller_owned"
    """Accepted for NeMo Fabric programs."""
    control_location: Literal["in_env_control"] = "in_env_control"
    """Accepted for NeMo Fabric programs."""
