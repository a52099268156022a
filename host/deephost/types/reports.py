"""What `doctor` and `plan` return, and what describes a runtime."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, PrivateAttr

from deephost.types.environ import runtime_environ
from deephost.types.errors import error_for
from deephost.types.record import Record
from deephost_config.root import FabricConfig

CheckStatus = Literal["pass", "warn", "fail"]


class DoctorCheck(Record):
    name: str
    status: CheckStatus
    message: str
    fix: str | None = None
    metadata: dict[str, Any] = Field(default_factory=dict)
    """For a failure, `code` is the error that a start would raise."""

    @classmethod
    def passed(cls, name: str, message: str) -> Self:
        return cls(name=name, status="pass", message=message)

    @classmethod
    def warned(cls, name: str, message: str, fix: str | None = None) -> Self:
        return cls(name=name, status="warn", message=message, fix=fix)

    @classmethod
    def failed(cls, name: str, code: str, message: str, fix: str) -> Self:
        return cls(name=name, status="fail", message=message, fix=fix, metadata={"code": code})

    def __str__(self) -> str:
        return f"{self.name}: {self.message} {self.fix or ''}".rstrip()


class DoctorReport(Record):
    agent_name: str
    status: CheckStatus
    checks: list[DoctorCheck]


class AdapterInfo(Record):
    adapter_id: str
    adapter_kind: str = "python"
    harness: str = "deepagents"


class RuntimeCapabilities(Record):
    service: bool = False
    streaming: bool = True
    updates: bool = False
    cancellation: bool = True


class RunPlan(Record):
    """A checked config with its folders worked out."""

    agent_name: str
    base_dir: Path
    config: FabricConfig
    adapter: AdapterInfo
    capabilities: RuntimeCapabilities = Field(default_factory=RuntimeCapabilities)
    artifacts: Path
    workspace: Path | None
    sources: list[Path] = Field(default_factory=list)
    """The files that the config was made from, with their symlinks kept."""
    cli_arguments: list[str] = Field(default_factory=list)
    """The arguments that give a `deephost` command this config. Empty if it is not from a file."""
    state_folder: Path | None = None
    """The user's own, which holds the record of what agents could have changed."""

    _given_variables: Mapping[str, str] = PrivateAttr(default_factory=dict)
    _environ: Mapping[str, str] | None = PrivateAttr(default=None)

    @property
    def environ(self) -> Mapping[str, str]:
        """The runtime's own variables. A host is started with them, so there they are the process's."""
        return os.environ if self._environ is None else self._environ

    @property
    def given_variables(self) -> Mapping[str, str]:
        """What the caller passed as `env=`."""
        return self._given_variables

    def __getstate__(self) -> dict[Any, Any]:
        """The variables hold keys, so they stay in this process."""
        return {**super().__getstate__(), "__pydantic_private__": {"_given_variables": {}, "_environ": None}}

    @classmethod
    def of(cls, config: FabricConfig, base_dir: Path, state_folder: Path | None = None) -> Self:
        workspace = config.environment.workspace
        return cls(
            agent_name=config.metadata.name,
            base_dir=base_dir,
            config=config,
            adapter=AdapterInfo(adapter_id=config.harness.adapter_id),
            artifacts=resolve(
                base_dir, config.runtime.artifacts or config.environment.artifacts or ".deephost"
            ),
            workspace=resolve(base_dir, workspace) if workspace else None,
            sources=config.sources,
            cli_arguments=config.cli_arguments,
            state_folder=state_folder,
        )


def resolve_environ(plan: RunPlan, given_variables: Mapping[str, str] | None = None) -> None:
    """Work out the runtime's variables. It is called for each host, so that a new one sees a changed key."""
    if given_variables is not None:
        plan._given_variables = dict(given_variables)
    plan._environ = runtime_environ(plan.config, plan._given_variables)


def resolve(base_dir: Path, path: str) -> Path:
    """Return the real path that a path in a config names."""
    return Path(os.path.realpath(base_dir / os.path.expanduser(path)))


class RuntimeHandle(Record):
    runtime_id: str
    runtime_binding: str
    agent_name: str
    harness: str
    adapter_kind: str = "python"
    adapter_id: str
    service_id: str | None = None
    environment: dict[str, Any]


def raise_failures(checks: list[DoctorCheck]) -> None:
    """Raise one error that lists every failed check, with the code of the first."""
    failures = [check for check in checks if check.status == "fail"]
    if len(failures) == 1:
        raise error_for(failures[0].metadata["code"], str(failures[0]))
    if failures:
        listed = "".join(f"\n  - {failure}" for failure in failures)
        raise error_for(failures[0].metadata["code"], f"The runtime cannot start:{listed}")
