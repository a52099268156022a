"""The request body that starts a run."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from deephost.frontends.server.bodies import Body
from deephost.frontends.server.graph_api.bodies import CheckpointName, Metadata
from deephost.frontends.server.state.assistants import Assistant
from deephost.frontends.server.state.records import Strategy
from deephost.frontends.server.views import Json

_ID_KEYS = ("thread_id", "checkpoint_id", "run_id", "assistant_id", "graph_id", "deepagents_parent")


class GraphInput(BaseModel):
    """The messages, and in `model_extra` the other keys of a graph's state."""

    model_config = ConfigDict(extra="allow")

    messages: Any = Field(default_factory=list, examples=[[{"role": "user", "content": "Hello."}]])


class Send(Body):
    where: ClassVar[str] = "command.goto."

    node: str
    input: Any = None


class Command(Body):
    where: ClassVar[str] = "command."

    resume: Any = None
    update: Json | list[tuple[str, Any]] | None = None
    goto: str | Send | list[str | Send] = Field(default_factory=list)

    @property
    def nodes(self) -> list[str | Json]:
        """Where `goto` leads, other than to the end."""
        targets = self.goto if isinstance(self.goto, list) else [self.goto]
        return [each if isinstance(each, str) else each.model_dump() for each in targets if each != "__end__"]


class RunConfig(Body):
    where: ClassVar[str] = "config."

    recursion_limit: Annotated[int, Field(ge=1)] | None = None
    tags: list[Annotated[str, Field(max_length=200)]] = Field(default_factory=list, max_length=100)
    metadata: Metadata
    configurable: Metadata

    @property
    def own_values(self) -> Json:
        """`configurable` without the ids and a calling graph's bookkeeping, which ask nothing of this server."""
        return {
            name: value
            for name, value in self.configurable.items()
            if name not in _ID_KEYS and not name.startswith(("__", "langgraph_"))
        }


class NewRun(Body):
    assistant_id: str
    input: GraphInput = GraphInput()
    command: Command = Command()
    context: Metadata
    config: RunConfig = Field(default_factory=lambda: RunConfig(metadata={}, configurable={}))
    metadata: Metadata
    checkpoint: CheckpointName = CheckpointName()
    checkpoint_id: str | None = None
    stream_mode: str | list[str] = Field("values", examples=[["values", "messages-tuple"]])
    stream_subgraphs: bool = False
    interrupt_before: list[str] | Literal["*"] = Field(default_factory=list, max_length=100)
    interrupt_after: list[str] | Literal["*"] = Field(default_factory=list, max_length=100)
    multitask_strategy: Strategy = "enqueue"
    if_not_exists: Literal["create", "reject"] = "reject"
    on_disconnect: Literal["cancel", "continue"] = "continue"
    on_completion: Literal["delete", "keep"] | None = None
    after_seconds: Annotated[float, Field(ge=0, le=366 * 24 * 3600)] = 0
    webhook: Annotated[str, Field(max_length=4096)] | None = None
    # Every run gets the most that these can ask for.
    stream_resumable: bool = True
    durability: Literal["sync", "async", "exit"] = "sync"
    checkpoint_during: bool = True
    strict_resume: bool = True

    @property
    def stream_modes(self) -> list[str]:
        if isinstance(self.stream_mode, str):
            return [self.stream_mode]
        return self.stream_mode or ["values"]

    @property
    def graph_context(self) -> Json:
        """`context` and `configurable` as one, without the keys in which a server names the user."""
        given = {**self.config.own_values, **self.context}
        return {
            name: given[name] for name in given if name != "deephost" and not name.startswith("langgraph_")
        }

    def over(self, assistant: Assistant) -> Self:
        """Return the request with its assistant's config, context and metadata under its own."""
        defaults = assistant.config
        config: Json = {name: defaults[name] for name in ("recursion_limit", "tags") if name in defaults}
        config |= self.config.model_dump(include={"recursion_limit", "tags"}, exclude_unset=True)
        config["metadata"] = {**defaults.get("metadata", {}), **assistant.metadata, **self.config.metadata}
        context = {**assistant.whole_context, **self.config.own_values, **self.context}
        return self.model_copy(update={"config": self.config.model_copy(update=config), "context": context})
