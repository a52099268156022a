"""Compiles a config into one Deep Agents graph."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any, NotRequired, Required

from deepagents import DeepAgentState, create_deep_agent
from deepagents.middleware.subagents import GENERAL_PURPOSE_SUBAGENT
from langchain.agents.middleware import TodoListMiddleware
from langchain.agents.middleware.types import PrivateStateAttr
from langchain_core.messages import AnyMessage
from langchain_core.runnables import RunnableConfig, RunnableLambda
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.base import BaseCheckpointSaver

from deephost.resolve.knowledge.skills import find_skills
from deephost.types.reports import RunPlan
from deephost_adapter.agent.guards import Guards
from deephost_adapter.agent.pruning import PrunedHistory
from deephost_adapter.agent.subagents import lazy_subagent
from deephost_adapter.agent.tool_registry import ToolRegistry
from deephost_adapter.compat.stack import Graph, Middleware
from deephost_adapter.compat.state import messages_reducer
from deephost_adapter.environments.base import Environment
from deephost_adapter.middleware.call_order import CallOrder, CallTracker
from deephost_adapter.middleware.current_date import CurrentDate
from deephost_adapter.middleware.loops import LoopDetector
from deephost_adapter.middleware.mcp import CurrentServerTools, ServerInstructions
from deephost_adapter.middleware.memory import ReloadingMemory
from deephost_adapter.middleware.model_calls import ModelCallRunner
from deephost_adapter.middleware.optimizations import CachedToolSchemas, NoHistoryRewrite
from deephost_adapter.middleware.redaction_guard import RedactionGuard
from deephost_adapter.middleware.replies import response_strategy
from deephost_adapter.middleware.request_renderer import RequestRenderer
from deephost_adapter.middleware.skills import PreloadedSkills
from deephost_adapter.middleware.stale_writes import FileVersionTracker
from deephost_adapter.middleware.steering import Steering
from deephost_adapter.middleware.summarization import Summarization
from deephost_adapter.middleware.tool_calls import ToolCallRunner
from deephost_adapter.middleware.turn_instructions import TurnInstructions
from deephost_adapter.models.build import Model
from deephost_adapter.telemetry.base import Observer
from deephost_config.harness import MAIN_AGENT, SubagentConfig
from deephost_config.variables import expand_values


class State(DeepAgentState):
    """Deep Agents' state, plus a record of the pruned messages."""

    # Deep Agents stores the whole history again every 50 messages, which makes a store grow quadratically.
    messages: Required[
        Annotated[list[AnyMessage], DeltaChannel(messages_reducer(), snapshot_frequency=10**9)]
    ]
    _shed: Annotated[NotRequired[PrunedHistory], PrivateStateAttr]  # The key is `pruning.PRUNED_KEY`.


class GraphBuilder:
    """Assembles the main agent and its subagents, each with its model, guards and middleware."""

    def __init__(
        self,
        plan: RunPlan,
        models: dict[str, Model],
        registry: ToolRegistry,
        environment: Environment,
        workspace: Path,
        user_memory: Middleware | None = None,
    ) -> None:
        self._user_memory = user_memory
        self._plan = plan
        self._config = plan.config
        self._settings = plan.config.harness.read_settings()
        self._models = models
        self._registry = registry
        self._environment = environment
        self._workspace = workspace
        self._main_model = models[plan.config.main_role]

    def build(self, checkpointer: BaseCheckpointSaver[str], observers: Sequence[Observer]) -> Graph:
        """Compile the main agent. Each subagent is compiled when it gets its first task."""
        system = self._config.instructions.system
        main = SubagentConfig(
            name=MAIN_AGENT,
            description="The agent that the caller talks to.",
            system_prompt=system.content if system else None,
            response_format=self._settings.response_format,
        )
        subagents = self._subagents()
        guards = {spec.name: self._guards(spec) for spec in (main, *subagents)}
        arguments = self._agent_arguments(main, guards[MAIN_AGENT])
        del arguments["description"]
        if self._settings.todos:
            arguments["middleware"].insert(0, TodoListMiddleware())
        arguments["middleware"].insert(0, TurnInstructions())
        if self._user_memory:
            arguments["middleware"].insert(0, self._user_memory)
        arguments["middleware"].insert(0, Steering())
        if self._settings.memory:
            can_read = partial(guards[MAIN_AGENT].can_read, self._environment.backend)
            arguments["middleware"].append(ReloadingMemory(self._plan, self._environment, can_read))
        arguments["subagents"] = [
            self._remote_subagent(spec) if spec.graph_id else self._agent_arguments(spec, guards[spec.name])
            for spec in subagents
        ]
        for observer in observers:
            arguments = observer.instrument(arguments)
        shared: dict[str, Any] = {"state_schema": State}
        arguments["subagents"] = [
            spec if "graph_id" in spec else lazy_subagent(spec, shared, guards[spec["name"]])
            for spec in arguments["subagents"]
        ]
        graph = create_deep_agent(**arguments, **shared, checkpointer=checkpointer)
        guards[MAIN_AGENT].check(graph, [spec.name for spec in subagents])
        return graph

    async def compact(self, state: dict[str, Any], config: RunnableConfig) -> dict[str, Any]:
        """Summarize the conversation now. Returns the state update, which is empty if there is too little."""
        summarization = Summarization(self._main_model, self._environment.backend)
        # Run as a chain, so that the summary's model call reaches the turn's callbacks.
        return dict(await RunnableLambda(summarization.compact).ainvoke(state, config))

    def _guards(self, spec: SubagentConfig) -> Guards:
        return Guards(self._config.tools, self._settings, spec, self._registry.names_of, self._workspace)

    def _subagents(self) -> list[SubagentConfig]:
        """Return the declared subagents, plus a general-purpose one: the built-in one would lack our middleware."""
        declared = self._settings.subagents
        profile = self._main_model.profile.general_purpose
        if profile.enabled is False or any(
            spec.name == GENERAL_PURPOSE_SUBAGENT["name"] for spec in declared
        ):
            return declared
        general = SubagentConfig(
            name=GENERAL_PURPOSE_SUBAGENT["name"],
            description=profile.description or GENERAL_PURPOSE_SUBAGENT["description"],
            system_prompt=profile.system_prompt or GENERAL_PURPOSE_SUBAGENT["system_prompt"],
        )
        return [general, *declared]

    @staticmethod
    def _remote_subagent(spec: SubagentConfig) -> dict[str, Any]:
        address = spec.model_dump(include={"url", "headers"}, exclude_defaults=True)
        identity = spec.model_dump(include={"name", "description", "graph_id"})
        return {**identity, **expand_values(address, os.environ)}

    def _agent_arguments(self, spec: SubagentConfig, guards: Guards) -> dict[str, Any]:
        """Return one agent's description, and its arguments for `create_deep_agent`."""
        assert isinstance(spec.system_prompt, str | None)  # The plan holds a prompt file's text.
        model = self._models[spec.model] if spec.model else self._main_model
        return {
            "name": spec.name,
            "description": spec.description,
            "model": model.chat,
            "tools": self._registry.tools_for(spec.name),
            "system_prompt": "\n\n".join(filter(None, [spec.system_prompt, self._environment.instructions])),
            "middleware": self._middleware(spec, model, guards),
            "backend": guards.backend(self._environment.backend),
            "response_format": response_strategy(spec.response_format),
        }

    def _middleware(self, spec: SubagentConfig, model: Model, guards: Guards) -> list[Middleware]:
        """Return one agent's middleware, outermost first. See `compat.stack` for those placed by name."""
        environment = self._environment
        tracker = CallTracker()
        middleware: list[Middleware] = [
            CachedToolSchemas(),
            RequestRenderer(model),
            Summarization(model, environment.backend),
            NoHistoryRewrite(),
            *([CurrentServerTools(self._registry)] if self._registry.servers else ()),
            tracker,
            *guards.around(
                *([ServerInstructions(self._registry)] if self._registry.uses_mcp else ()),
                CallOrder(tracker),
                ToolCallRunner(environment),
                FileVersionTracker(environment, guards.needs_approval),
                *self._registry.extensions.for_agent(spec.name).stack(environment, self._workspace),
                *environment.middleware,
                RedactionGuard(environment.backend),
            ),
        ]
        if self._settings.current_date:
            middleware.append(CurrentDate())
        if self._config.runtime.loop_detection.enabled:
            middleware.append(LoopDetector(self._config.runtime.loop_detection))
        may_execute = all(tools.allows("execute") for tools in (self._config.tools, spec.tools))
        middleware += model.fitted_middleware(may_execute and self._config.sandbox_provider.has_shell)
        paths = self._config.skills.paths if spec.skills is None else spec.skills
        if skills := find_skills(self._plan.base_dir, paths):
            middleware.append(PreloadedSkills(skills, environment))
        return [*middleware, ModelCallRunner(model, spec.response_format)]
