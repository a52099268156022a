"""`FabricConfig`: the whole config, with the helpers that edit it."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, Literal, NoReturn, Self

from pydantic import Field, PrivateAttr, ValidationError

from deephost_config.agent import NO_DEFINITIONS, InstructionsConfig, MetadataConfig, SkillConfig, ToolsConfig
from deephost_config.base import WHOLE, FabricBaseModel, Text, faults_of
from deephost_config.environment import EnvironmentConfig
from deephost_config.errors import FabricConfigError, Fault
from deephost_config.extensions import ExtensionsConfig
from deephost_config.harness import HarnessConfig, SubagentConfig, SubagentExtensions
from deephost_config.mcp import McpConfig
from deephost_config.models import ModelConfig
from deephost_config.project import Location, read_config
from deephost_config.relay import RelayConfig
from deephost_config.runtime import RuntimeConfig
from deephost_config.sandboxes import SandboxProvider, provider_named
from deephost_config.telemetry import TelemetryConfig

_DEEPAGENTS = ("harness", "settings", "deepagents")
_SHELL_BYPASSES_PERMISSIONS = (
    "bind only the file tools, and this environment.provider has a shell that would get around them; "
    "remove them, or use provider 'local'"
)


class FabricConfig(FabricBaseModel):
    """One agent. It needs `models` or `extensions.graph`. Relative paths start at the base folder."""

    refused: ClassVar[Mapping[str, str]] = {
        "workflow": "workflows are not supported; deephost runs Deep Agents only",
        "discovery": "other adapters are not supported; deephost runs Deep Agents only",
        "mcpServers": "unknown key; put these entries under mcp.servers",
        "middleware": "unknown key; did you mean extensions.middleware?",
        "workspace": "unknown key; did you mean environment.workspace?",
        "sandbox": "unknown key; did you mean environment.provider?",
        "system_prompt": "unknown key; did you mean instructions.system?",
        **{
            key: f"unknown key; did you mean harness.settings.deepagents.{key}?"
            for key in ("interrupt_on", "permissions", "subagents", "memory", "response_format")
        },
    }

    schema_version: Literal["fabric.agent/v1alpha1"] = "fabric.agent/v1alpha1"
    """The version of this format."""
    metadata: MetadataConfig = Field(default_factory=MetadataConfig)
    """The agent's name."""
    models: dict[Text, ModelConfig] = Field(default_factory=dict)
    """Models by role. The agent uses `default`, or the only role. Required without `extensions.graph`."""
    instructions: InstructionsConfig = Field(default_factory=InstructionsConfig)
    """The system prompt."""
    environment: EnvironmentConfig = Field(default_factory=EnvironmentConfig)
    """The workspace and the sandbox."""
    skills: SkillConfig = Field(default_factory=SkillConfig)
    """Skill folders."""
    tools: ToolsConfig = Field(default_factory=ToolsConfig)
    """Allow and block lists."""
    mcp: McpConfig = Field(default_factory=McpConfig)
    """MCP servers."""
    extensions: ExtensionsConfig = Field(default_factory=ExtensionsConfig)
    """Your own graph, tools and middleware."""
    runtime: RuntimeConfig = Field(default_factory=RuntimeConfig)
    """Storage, deadlines and budgets."""
    harness: HarnessConfig = Field(default_factory=HarnessConfig)
    """Subagents, approvals, memory and typed output."""
    telemetry: TelemetryConfig = Field(default_factory=TelemetryConfig)
    """Tracing."""
    relay: RelayConfig | None = None
    """NeMo Relay's settings."""

    _folder: Path | None = PrivateAttr(default=None)
    _sources: list[Path] = PrivateAttr(default_factory=list)
    _cli_arguments: list[str] = PrivateAttr(default_factory=list)

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> Self:
        """Load a config, a `langgraph.json` or `file.py:name`. Its folder becomes the default base folder."""
        location = Location.of(path)
        file = location.file
        data, faults = read_config(location)
        try:
            config = cls.model_validate(data, context=WHOLE)
        except ValidationError as error:
            faults += faults_of(error)
        if faults:
            raise FabricConfigError.from_faults(faults, str(file))
        config._folder = location.base_dir
        config._sources = [file.absolute()]
        config._cli_arguments = [str(Path(path).absolute())]
        return config

    @classmethod
    def normalize(cls, data: dict[str, Any]) -> dict[str, Any]:
        data.pop("$schema", None)
        return data

    @property
    def folder(self) -> Path | None:
        """The folder of the file that this config was loaded from."""
        return self._folder

    @property
    def sources(self) -> list[Path]:
        """The files that this config was made from. Add any that you read for it, and they are protected too."""
        return self._sources

    @property
    def cli_arguments(self) -> list[str]:
        """The arguments that give a `deephost` command this config. Empty if it is not from a file."""
        return self._cli_arguments

    @property
    def main_role(self) -> str:
        """The role of the model that the main agent uses."""
        return "default" if "default" in self.models else next(iter(self.models), "default")

    @property
    def main_model(self) -> ModelConfig:
        """The main agent's model. For a graph that makes its own, a stand-in that has the graph's name."""
        if self.models:
            return self.models[self.main_role]
        return ModelConfig(provider="graph", model=self.extensions.graph or "unknown", auth="none")

    @property
    def environment_provider(self) -> str:
        """`environment.provider`, with NeMo Fabric's `local_shell` backend read as `shell`."""
        return "shell" if self.harness.read_settings().backend else self.environment.provider

    @property
    def sandbox_provider(self) -> SandboxProvider:
        """The description of `environment_provider`."""
        return provider_named(self.environment_provider)

    def model_for(self, name: str | None) -> ModelConfig | None:
        """Resolve a subagent's `model`: a role, or `provider:name` with a role's credentials."""
        if not self.models:
            return None
        main = self.models[self.main_role]
        if name is None or name in self.models:
            return self.models[name] if name else main
        provider, _, model = name.partition(":")
        for role in (main, *self.models.values()):
            if model and role.provider == provider:
                return role.model_copy(update={"model": model, "context_window": None, "price": None})
        return None

    def models_in_use(self) -> dict[str, ModelConfig]:
        """Return the models of the main agent and the subagents, by the name that each is given as."""
        subagents = self.harness.read_settings().subagents
        names = [self.main_role, *(subagent.model for subagent in subagents if subagent.model)]
        models = {name: self.model_for(name) for name in names}
        return {name: model for name, model in models.items() if model}

    def code_references(self) -> list[tuple[str, str]]:
        """Return each `module:name` of a tool or a middleware, of any agent, after the key that holds it."""
        sections: dict[str, ExtensionsConfig | SubagentExtensions] = {"extensions": self.extensions}
        for subagent in self.harness.read_settings().subagents:
            sections[f"subagents.{subagent.name}.extensions"] = subagent.extensions
        references = []
        for key, section in sections.items():
            references += [(f"{key}.tools", reference) for reference in section.tools]
            references += [(f"{key}.middleware", reference) for reference in section.middleware]
        return references

    @property
    def has_own_code(self) -> bool:
        """Whether the host runs a graph, a tool or a middleware of the user's."""
        return bool(self.extensions.graph or self.code_references())

    def faults(self) -> Iterator[Fault]:
        if not self.models and not self.extensions.graph:
            yield Fault(("models",), "is required")
        if len(self.models) > 1 and "default" not in self.models:
            yield Fault(("models",), f"name one of the roles 'default'; they are {', '.join(self.models)}")
        settings = self.harness.read_settings()
        named = provider_named(self.environment.provider)
        if settings.backend and named.has_shell and named.confined:
            yield Fault((*_DEEPAGENTS, "backend"), "contradicts environment.provider; remove it")
        if settings.permissions and self.sandbox_provider.has_shell:
            yield Fault((*_DEEPAGENTS, "permissions"), _SHELL_BYPASSES_PERMISSIONS)
        if self.extensions.graph:
            yield from self._graph_faults()
            return
        for index, subagent in enumerate(settings.subagents):
            for key, message in self._subagent_faults(subagent):
                yield Fault((*_DEEPAGENTS, "subagents", index, key), message)

    def _graph_faults(self) -> Iterator[Fault]:
        """Refuse the keys that only the graph's own code can set."""
        settings = self.harness.read_settings()
        given = [
            (("instructions", "system"), self.instructions.system, "system_prompt"),
            ((*_DEEPAGENTS, "subagents"), settings.subagents or None, "subagents"),
            ((*_DEEPAGENTS, "response_format"), settings.response_format, "response_format"),
        ]
        for path, value, argument in given:
            if value is not None:
                yield Fault(
                    path, f"cannot reach extensions.graph; pass {argument}= to create_deep_agent there"
                )

    def _subagent_faults(self, subagent: SubagentConfig) -> Iterator[tuple[str, str]]:
        if self.models and self.model_for(subagent.model) is None:
            yield "model", f"{subagent.model!r} is no role; add it to models, or use {', '.join(self.models)}"
        if subagent.permissions and self.sandbox_provider.has_shell:
            yield "permissions", _SHELL_BYPASSES_PERMISSIONS
        if subagent.graph_id and self.tools.restricts:
            yield (
                "graph_id",
                f"remote subagent {subagent.name!r} cannot be held to tools.enabled or tools.blocked",
            )

    def block_tools(self, *names: str) -> Self:
        self.tools.blocked = list(dict.fromkeys([*self.tools.blocked, *names]))
        return self

    def add_skill_path(self, path: str | os.PathLike[str]) -> Self:
        self.skills.add_path(path)
        return self

    def remove_skill_path(self, path: str | os.PathLike[str]) -> Self:
        self.skills.remove_path(path)
        return self

    def add_mcp_server(self, name: str, **fields: Any) -> Self:
        """Add or replace a server. `fields` are those of `McpServerConfig`."""
        self.mcp.add_server(name, **fields)
        return self

    def remove_mcp_server(self, name: str) -> Self:
        self.mcp.remove_server(name)
        return self

    def add_tool_definition(self, name: str, **fields: Any) -> NoReturn:
        raise FabricConfigError.from_faults([Fault(("tools", "definitions", name), NO_DEFINITIONS)])

    def enable_relay(self, **fields: Any) -> Self:
        """Turn NeMo Relay on. `fields` are those of `RelayConfig`; the ones left out stay as they are."""
        given = {name: value for name, value in fields.items() if value is not None}
        self.relay = RelayConfig.model_validate({**dict(self.relay or {}), **given}).model_copy(deep=True)
        self.telemetry.enable_relay()
        return self
