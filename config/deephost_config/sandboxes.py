"""The sandbox providers and their settings. Other code reads this table, and never compares names."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, ConfigDict, Field

from deephost_config.base import Count, FabricBaseModel, PathText, Text
from deephost_config.extensions import is_reference
from deephost_config.network import NetworkSetting

WORKSPACE = "/workspace"
SKILLS = "/skills"
_CANNOT_LIMIT_NETWORK = "this provider cannot limit the network; only bubblewrap can"


def _check_absolute_path(path: str) -> str:
    parts = PurePosixPath(path).parts
    if len(parts) < 2 or parts[0] != "/" or ".." in parts:
        raise ValueError("must be an absolute path below /")
    return path


class ShellSettings(FabricBaseModel):
    """`environment.settings` for the `shell` provider."""

    refused: ClassVar[Mapping[str, str]] = {"network": _CANNOT_LIMIT_NETWORK}

    command_timeout_seconds: Count = Field(default=1800, le=3600)
    """How long a command may run when the agent gives no timeout."""
    setup: Text | None = None
    """A command that prepares each new sandbox, such as `pip install -e .`. If it fails, so does the start."""


class BubblewrapSettings(ShellSettings):
    """`environment.settings` for the `bubblewrap` provider."""

    network: NetworkSetting = False
    """The hosts that commands may reach. `true` shares the machine's network, its loopback services included."""
    read_only_paths: list[PathText] = Field(default_factory=list)
    """Further files and folders that commands may read, each at its own path."""
    writable_paths: list[PathText] = Field(default_factory=list)
    """Further files and folders that commands may change, each at its own path, such as a package cache."""
    scratch_paths: list[Annotated[Text, AfterValidator(_check_absolute_path)]] = Field(default_factory=list)
    """Empty, writable folders that exist only in the sandbox and in memory, as `/tmp` does."""
    real_path: bool = False
    """Show the workspace at its own path, not at `/workspace`, so that a virtual environment in it works."""
    memory_mb: Count | None = Field(default=None, ge=32, le=1 << 30)
    """The most memory, in MiB, that one process may allocate. Also the size of `/tmp`."""
    max_processes: Count | None = Field(default=None, ge=8, le=1 << 22)
    """The most processes and threads at once. Refused for root, since Linux does not limit root."""


class B3OSSettings(ShellSettings):
    """`environment.settings` for the `b3os` provider."""

    template: Text = "base"
    """The image to start from. It needs `bash` and `python3`."""
    lifetime_seconds: Count = 3600
    """B3OS ends the sandbox this long after it was made, even if the host was killed."""
    user: Text = "root"
    """The user that commands run as."""


class FactorySettings(ShellSettings):
    """`environment.settings` for a `module:name` provider. Any further keys are for its function."""

    model_config = ConfigDict(extra="allow")

    sandbox_root: str = Field(default="/", pattern=r"^/$|^(/[\w-][\w.-]*)+$")
    """The sandbox's folder in which `workspace` and `skills` are made, such as its user's home."""

    @classmethod
    def normalize(cls, data: dict[str, Any]) -> dict[str, Any]:
        known = set(cls.model_fields)
        if isinstance(data.get("network"), Mapping) and "allow" in data["network"]:
            known.add("network")  # So that it is refused: nothing here would enforce the list.
        return {key: value for key, value in data.items() if key in known}


@dataclass(frozen=True)
class SandboxProvider:
    """What deephost needs to know about a value of `environment.provider`."""

    module: str
    """The adapter's module whose `open_environment` makes it."""
    settings: type[ShellSettings] | None = ShellSettings
    """What `environment.settings` may hold. None for a provider that runs no commands."""
    confined: bool = True
    """False if the agent can reach all that the user can."""
    root: str | None = WORKSPACE
    """Where the agent finds the workspace. None means at its real path."""
    package: str | None = None
    """A package that it needs, which is also the name of the extra that installs it."""
    key_variable: str | None = None
    """The variable with the service's key, which is a secret and never reaches a command."""
    checks: str | None = None
    """A module whose `check_sandbox(plan)` reports other problems that would prevent a start."""

    @property
    def has_shell(self) -> bool:
        return self.settings is not None


SANDBOX_PROVIDERS = {
    "local": SandboxProvider("deephost_adapter.environments.local", settings=None, root="/"),
    "shell": SandboxProvider("deephost_adapter.environments.shell", confined=False, root=None),
    "bubblewrap": SandboxProvider(
        "deephost_adapter.environments.bubblewrap",
        BubblewrapSettings,
        checks="deephost.resolve.checks.bubblewrap",
    ),
    "b3os": SandboxProvider(
        "deephost_adapter.environments.b3os", B3OSSettings, package="b3os", key_variable="B3OS_API_KEY"
    ),
}
_FACTORY = SandboxProvider(
    "deephost_adapter.environments.factory", FactorySettings, checks="deephost.resolve.extensions.code"
)


def provider_named(name: str) -> SandboxProvider:
    if is_reference(name):
        return _FACTORY
    if name not in SANDBOX_PROVIDERS:
        raise ValueError(
            f"must be {', '.join(map(repr, SANDBOX_PROVIDERS))} or 'module:name', not {name!r:.40}"
        )
    return SANDBOX_PROVIDERS[name]


def is_confined(provider: str) -> bool:
    """Whether a stored runtime's provider is a sandbox. An unknown name counts as one."""
    return provider not in SANDBOX_PROVIDERS or SANDBOX_PROVIDERS[provider].confined
