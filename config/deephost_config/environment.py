"""`environment`: the agent's workspace and the sandbox that its commands run in."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError

from deephost_config.base import Argument, FabricBaseModel, PathText, Text, faults_of
from deephost_config.errors import Fault
from deephost_config.models import VariableName
from deephost_config.sandboxes import (
    B3OSSettings,
    BubblewrapSettings,
    FactorySettings,
    ShellSettings,
    provider_named,
)


def _settings_as_dict(value: Any) -> Any:
    return value.model_dump(exclude_unset=True) if isinstance(value, ShellSettings) else value


def _known_provider(name: str) -> str:
    provider_named(name)
    return name


class EnvironmentConfig(FabricBaseModel):
    """Where the agent works."""

    provider: Annotated[str, AfterValidator(_known_provider)] = "local"
    """`local` (file tools only), `shell` (unconfined), or a sandbox: `bubblewrap`, `b3os` or `module:name`."""
    workspace: PathText | None = None
    """The folder that the agent may read and change. Left out, each runtime gets an empty one."""
    unprotected: list[PathText] = Field(default_factory=list)
    """Paths in the workspace that the agent may change, although they are read-only by default."""
    artifacts: PathText | None = None
    """Used when `runtime.artifacts` is not set."""
    env: dict[VariableName, Argument] = Field(default_factory=dict)
    """Variables for the runtime and for the agent's commands. `${NAME}` is expanded."""
    env_file: PathText | None = None
    """A file of `NAME=value` lines for the runtime. They replace the caller's variables, but not those of `env=`."""
    env_names: list[VariableName] = Field(default_factory=list)
    """Variables of the caller that are passed on to the agent's commands."""
    secrets: list[Text] = Field(default_factory=list)
    """Variables whose values are hidden from the model and from all that is stored, whatever their names."""
    not_secrets: list[Text] = Field(default_factory=list)
    """Variables whose values are not hidden, although they look like secrets."""
    settings: Annotated[
        dict[str, Any],
        BeforeValidator(
            _settings_as_dict,
            json_schema_input_type=ShellSettings | BubblewrapSettings | B3OSSettings | FactorySettings,
        ),
    ] = Field(default_factory=dict)
    """Options of the provider. `local` has none."""
    metadata: dict[str, Any] = Field(default_factory=dict)
    """Your own notes."""
    connection: dict[str, Any] = Field(default_factory=dict, max_length=0)
    """Must be empty: deephost makes its own sandboxes."""
    ownership: Literal["caller_owned"] = "caller_owned"
    """Accepted for NeMo Fabric programs."""
    control_location: Literal["in_env_control"] = "in_env_control"
    """Accepted for NeMo Fabric programs."""

    def faults(self) -> Iterator[Fault]:
        for name in set(self.secrets).intersection(self.not_secrets):
            yield Fault(("not_secrets",), f"{name} is in secrets too; keep it in one of the two")
        for name, value in self.env.items():
            if "\0" in value:
                yield Fault(("env", name), "must not hold a NUL character")
        accepted = provider_named(self.provider).settings
        if accepted is None:
            message = f"provider {self.provider!r} has no settings; set environment.provider"
            yield from (Fault(("settings", key), message) for key in self.settings)
        elif self.settings:
            try:
                accepted.model_validate(self.settings)
            except ValidationError as error:
                yield from (Fault(("settings", *fault.path), fault.message) for fault in faults_of(error))
