"""`harness`: the options that are passed on to Deep Agents."""

from collections import Counter, deque
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, ClassVar, Literal, get_args

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo

from deephost_config.agent import ToolsConfig
from deephost_config.base import FabricBaseModel, PathText, Text
from deephost_config.errors import Fault
from deephost_config.extensions import Reference
from deephost_config.permissions import PermissionConfig

DecisionType = Literal["approve", "edit", "reject", "respond"]
MAIN_AGENT = "main"
# A cache: checking a schema takes milliseconds, and every `read_settings` call validates again.
_valid_schemas = deque[str](maxlen=64)


def _check_schema(schema: dict[str, Any]) -> dict[str, Any]:
    text = repr(schema)
    if text in _valid_schemas:
        return schema
    import jsonschema  # Slow to import, and few configs hold a schema.
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    if not isinstance(schema.get("$schema", ""), str):
        raise ValueError("is not a JSON Schema: $schema must be a URL")
    try:
        jsonschema.validators.validator_for(schema).check_schema(schema)
    except jsonschema.SchemaError as error:
        raise ValueError(f"is not a JSON Schema: at {error.json_path}, {error.message}") from None
    resolver = Registry().resolver_with_root(DRAFT202012.create_resource(schema))
    for reference in _schema_references(schema):
        try:
            resolver.lookup(reference)
        except Unresolvable:
            raise ValueError(f"has a $ref to {reference!r}, which is not in this schema") from None
    if schema.get("type", "object") != "object":
        raise ValueError('must describe an object ("type": "object"); put other values in a property')
    _valid_schemas.append(text)
    return schema


def _schema_references(value: Any) -> Iterator[str]:
    """Yield every `$ref` in a JSON Schema."""
    if isinstance(value, dict):
        if isinstance(value.get("$ref"), str):
            yield value["$ref"]
        for item in value.values():
            yield from _schema_references(item)
    elif isinstance(value, list):
        for item in value:
            yield from _schema_references(item)


ObjectSchema = Annotated[dict[str, Any], AfterValidator(_check_schema)]


class ApprovalConfig(FabricBaseModel):
    """How calls of one tool are approved. `true` allows every decision, and `false` asks for none."""

    allowed_decisions: list[DecisionType] = Field(min_length=1)
    """The decisions that `decide` takes for this tool."""
    description: str | None = None
    """Shown to whoever decides."""
    args_schema: ObjectSchema | None = None
    """A JSON Schema that edited arguments must satisfy."""


def _flag_as_approval(value: Any) -> Any:
    if isinstance(value, bool):
        return {"allowed_decisions": list(get_args(DecisionType))} if value else None
    return value


InterruptOn = dict[
    str,
    Annotated[
        ApprovalConfig | None,
        BeforeValidator(_flag_as_approval, json_schema_input_type=bool | ApprovalConfig),
    ],
]


def _owned_by_host(**places: str) -> dict[str, str]:
    """Build the error messages for Deep Agents arguments that the host sets itself."""
    return {key: f"is set by the host; {place}" for key, place in places.items()}


class PromptFile(FabricBaseModel):
    """A prompt that is kept in a file."""

    file: PathText
    """It is read when a runtime starts. YAML front matter is left out."""


class SubagentExtensions(FabricBaseModel):
    """Your own code that only one subagent has. It is found as that of `extensions` is."""

    tools: list[Reference] = Field(default_factory=list)
    """Each `module:name` is a function, a LangChain tool, or a list of them."""
    middleware: list[Reference] = Field(default_factory=list)
    """Each `module:name` is a LangChain middleware, its class, or a list of them. They run inside the shared ones."""


class SubagentConfig(FabricBaseModel):
    """A subagent. It inherits the model, tools, skills, approvals and workspace of the main agent."""

    refused: ClassVar[Mapping[str, str]] = {
        "runnable": "a precompiled subagent cannot enter the host process or obey the tools policy; "
        "describe it with system_prompt",
        **_owned_by_host(middleware="use extensions.middleware"),
    }

    name: Text
    """What the `task` tool calls it. `general-purpose` replaces the built-in one."""
    description: Text
    """Tells the main agent when to use it."""
    system_prompt: str | PromptFile | None = None
    """Text, or `{"file": PATH}`. Required, unless the subagent is remote."""
    model: Text | None = None
    """A role from `models`, or `provider:name` for another model of a provider that a role sets up."""
    tools: ToolsConfig = Field(default_factory=ToolsConfig)
    """Narrows the main agent's tools."""
    extensions: SubagentExtensions = Field(default_factory=SubagentExtensions)
    """Tools and middleware that only this subagent has."""
    skills: list[PathText] | None = None
    """Skill paths to use in place of the main agent's."""
    interrupt_on: InterruptOn = Field(default_factory=dict)
    """Adds to the main agent's `interrupt_on`, and overrides it."""
    permissions: list[PermissionConfig] = Field(default_factory=list)
    """Narrows the main agent's `permissions`."""
    response_format: ObjectSchema | None = None
    """A JSON Schema for the subagent's report."""
    graph_id: Text | None = None
    """Makes it a remote subagent: a graph on an Agent Protocol server. Refused under a tools policy."""
    url: Text | None = None
    """A remote subagent's server. Without it, the server that serves this agent."""
    headers: dict[str, str] = Field(default_factory=dict)
    """HTTP headers for that server."""

    def faults(self) -> Iterator[Fault]:
        if self.name == MAIN_AGENT:
            yield Fault(("name",), f"{MAIN_AGENT!r} names the main agent; choose another name")
        given = self.model_dump(exclude_defaults=True).keys() - {"name", "description"}
        remote_keys = {"graph_id", "url", "headers"}
        if self.graph_id:
            yield from (Fault((key,), "does not apply to a remote subagent") for key in given - remote_keys)
            return
        yield from (Fault((key,), "applies only with graph_id") for key in given & remote_keys)
        if self.system_prompt is None:
            yield Fault(("system_prompt",), "is required")


class LocalShellConfig(FabricBaseModel):
    """NeMo Fabric's way to ask for a shell."""

    type: Literal["local_shell"]
    """Means `environment.provider: shell`."""


def _only_local_shell(value: Any) -> Any:
    if value is not None and value != {"type": "local_shell"}:
        raise ValueError("is set by the host; choose environment.provider")
    return value


class DeepAgentsSettings(FabricBaseModel):
    """Options of the Deep Agents graph."""

    refused: ClassVar[Mapping[str, str]] = _owned_by_host(
        model="use models",
        tools="use extensions.tools or mcp, or pass functions as tools= in Python",
        skills="use skills.paths",
        system_prompt="use instructions.system",
        middleware="use extensions.middleware",
        checkpointer="state is kept under runtime.artifacts",
    )

    subagents: list[SubagentConfig] = Field(default_factory=list)
    """Subagents beside the general-purpose one."""
    interrupt_on: InterruptOn = Field(default_factory=dict)
    """Tools whose calls wait for a decision, by name or by a pattern with `*`. A name beats a pattern."""
    permissions: list[PermissionConfig] = Field(default_factory=list)
    """Which paths the file tools may read and write. Refused with a provider that has a shell."""
    response_format: ObjectSchema | None = None
    """A JSON Schema. The validated answer is in `output.structured`."""
    memory: list[PathText] = Field(default_factory=list)
    """Files, such as `AGENTS.md`, that are read into the prompt at each turn. Read-only outside the workspace."""
    user_memory: bool = False
    """The file tools see `/memories/`, kept for each user across runtimes. Its `AGENTS.md` is in the prompt."""
    todos: bool = False
    """Give the main agent `write_todos`, with which it keeps a plan."""
    current_date: bool = False
    """Tell every agent today's date. A new day does not spoil the prompt cache."""
    backend: Annotated[LocalShellConfig | None, BeforeValidator(_only_local_shell)] = None
    """Accepted for NeMo Fabric programs."""

    @property
    def prompt_files(self) -> list[str]:
        prompts = (subagent.system_prompt for subagent in self.subagents)
        return [prompt.file for prompt in prompts if isinstance(prompt, PromptFile)]

    @property
    def holds_schema(self) -> bool:
        """Whether any agent has a JSON Schema, for its answer or for an approval."""
        agents: list[DeepAgentsSettings | SubagentConfig] = [self, *self.subagents]
        schemas = [agent.response_format for agent in agents]
        schemas += [rule.args_schema for agent in agents for rule in agent.interrupt_on.values() if rule]
        return any(schema is not None for schema in schemas)

    def faults(self) -> Iterator[Fault]:
        for name, count in Counter(subagent.name for subagent in self.subagents).items():
            if count > 1:
                yield Fault(("subagents",), f"{count} are named {name!r}; give each its own name")


class HarnessSettings(FabricBaseModel):
    """Settings by harness."""

    deepagents: DeepAgentsSettings = Field(default_factory=DeepAgentsSettings)
    """Options of the Deep Agents graph."""


def _check_settings(value: Any, info: ValidationInfo) -> Any:
    HarnessSettings.model_validate(value, context=info.context)
    return value


class HarnessConfig(FabricBaseModel):
    """The agent harness, which is always Deep Agents."""

    adapter_id: Literal["deephost.deepagents", "nvidia.fabric.langchain.deepagents"] = "deephost.deepagents"
    """Both ids mean the same. Other harnesses are not supported."""
    resolution: Literal["preinstalled"] | None = None
    """deephost never installs anything."""
    # A plain dict, because programs fill it in with `settings["deepagents"] = ...`.
    settings: Annotated[
        dict[str, Any], BeforeValidator(_check_settings, json_schema_input_type=HarnessSettings)
    ] = Field(default_factory=dict)
    """Settings by harness."""

    def read_settings(self) -> DeepAgentsSettings:
        """Return a typed copy of `settings["deepagents"]`. Editing it changes nothing."""
        return HarnessSettings.model_validate(self.settings).deepagents

    def write_settings(self, settings: DeepAgentsSettings) -> None:
        """Replace `settings["deepagents"]` by an edited copy."""
        self.settings = {**self.settings, "deepagents": settings.model_dump(mode="json", exclude_unset=True)}
