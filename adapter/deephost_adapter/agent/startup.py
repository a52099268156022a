"""Opens everything that a runtime needs, on one exit stack, so that a failed start cleans up as a stop does."""

import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from contextvars import Context
from dataclasses import replace
from typing import Any

import langsmith
from langgraph.constants import START

from deephost.process.adapter import Sink
from deephost.process.wire import Start
from deephost.resolve.checks.tools import check_tools
from deephost.resolve.knowledge.skills import check_skills, find_skills, skill_paths
from deephost.resolve.redaction.redactor import Redactor
from deephost.types.layout import OFFLOAD_FOLDER, WORKSPACE_FOLDER
from deephost.types.reports import RunPlan, raise_failures
from deephost_adapter.agent.checkpoints import open_checkpointer
from deephost_adapter.agent.graph import GraphBuilder
from deephost_adapter.agent.runner import CompiledAgent, TurnRunner
from deephost_adapter.agent.store import UserStore
from deephost_adapter.agent.tool_registry import open_tool_registry
from deephost_adapter.agent.user_graph.agent import UserGraph
from deephost_adapter.agent.user_graph.bindings import check_bindings
from deephost_adapter.agent.user_graph.parts import Parts, UnconfinedTools
from deephost_adapter.agent.user_graph.state_files import StateFiles
from deephost_adapter.compat.stack import MODEL_NODE
from deephost_adapter.compat.tool_nodes import wrap_tool_calls
from deephost_adapter.environments import local, open_environment
from deephost_adapter.environments.base import EnvironmentSpec
from deephost_adapter.mcp.caller import Caller
from deephost_adapter.middleware.user_memory import open_user_memory
from deephost_adapter.models.build import Model, open_model
from deephost_adapter.models.context.window import ask_endpoint_for_window
from deephost_adapter.telemetry import open_observers


def silence_langsmith() -> None:
    """Remove the LangSmith variables, which would send traces or reroute model calls behind the config's back."""
    for name in list(os.environ):
        if name.startswith(("LANGSMITH_TRACING", "LANGCHAIN_TRACING", "LANGSMITH_GATEWAY")):
            del os.environ[name]
    # With nothing to send, LangSmith need not switch to a thread before and after every middleware.
    langsmith.set_runtime_overrides(aio_to_thread=_run_inline)


async def _run_inline(default: Any, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return context.run(function, *args, **kwargs)


async def open_models(plan: RunPlan, stack: AsyncExitStack) -> dict[str, Model]:
    silence_langsmith()
    in_use = plan.config.models_in_use()
    return {name: await open_model(name, config, plan.base_dir, stack) for name, config in in_use.items()}


async def _compile_user_graph(user_graph: UserGraph, start: Start) -> CompiledAgent:
    return CompiledAgent(
        graph=await user_graph.graph_for({"configurable": {"thread_id": start.thread_id}}, None),
        model_node=START,  # The one node that every graph has.
        model=start.plan.config.main_model,
        tools=user_graph.offered_tools(),
        has_structured_output=True,
        compact=None,
        graph_for=user_graph.graph_for,
        depends_on_run=bool(user_graph.source.takes & {"config", "runtime"}),
    )


@asynccontextmanager
async def open_agent(
    start: Start, sink: Sink, redactor: Redactor, *, dry: bool = False
) -> AsyncIterator[TurnRunner]:
    """Open the checkpointer, models, tools, environment and observers, and compile the graph.

    A `dry` agent is only to be looked at. It gets an empty folder for a sandbox, and no MCP server or observer.
    """
    plan = start.plan
    async with AsyncExitStack() as stack:
        checkpointer = await stack.enter_async_context(open_checkpointer(start, redactor))
        models = await open_models(plan, stack)
        user_graph = UserGraph(plan) if plan.config.extensions.graph else None
        if user_graph:
            raise_failures(list(check_bindings(plan.config, user_graph.source.takes, bool(start.functions))))
        for model in () if dry else models.values():
            await ask_endpoint_for_window(model)
        caller = None if dry else Caller.of(start, sink, redactor)
        registry = await open_tool_registry(plan, models.values(), stack, start.functions, caller=caller)
        all_started = len(registry.servers) == len(plan.config.mcp.servers)
        checks = [*check_skills(plan), *registry.problems]
        if not user_graph:
            checks += check_tools(plan.config, registry.known_names, complete=all_started)
        raise_failures(checks)

        skills = find_skills(plan.base_dir, skill_paths(plan))
        workspace = plan.workspace if plan.workspace and not dry else start.folder / WORKSPACE_FOLDER
        workspace.mkdir(exist_ok=True)
        folders = {name: skill.folder for name, skill in skills.items()}
        spec = EnvironmentSpec(plan, workspace, start.folder / OFFLOAD_FOLDER, folders, ask=sink.ask)
        opening = local.open_environment(spec) if dry else open_environment(spec)
        environment = await stack.enter_async_context(opening)
        for model in models.values():
            model.fit_profile(workspace, environment.workspace_path("."))
        observers = (
            [] if dry else await stack.enter_async_context(open_observers(plan, start.folder, redactor))
        )

        store = UserStore(start, sink, redactor)
        user_memory = open_user_memory(spec, environment, store, redactor)
        if user_graph:
            main = models.get(plan.config.main_role) if "model" in user_graph.source.takes else None
            parts = Parts(
                plan, user_graph.source.takes, main, registry, environment, workspace, observers, user_memory
            )
            if "backend" in user_graph.source.takes:
                wrap_tool_calls(parts.run_tool_call)
            else:
                unconfined = UnconfinedTools(spec)
                stack.push_async_callback(unconfined.close)
                wrap_tool_calls(unconfined.around(parts.run_tool_call))
            user_graph.attach(parts.arguments, checkpointer, store)
            stack.push_async_callback(user_graph.source.close)
            agent = await _compile_user_graph(user_graph, start)
            if "backend" not in user_graph.source.takes:
                agent = replace(agent, state_files=StateFiles(start, checkpointer, environment))
            checks += user_graph.check_tool_nodes()
            checks += check_tools(
                plan.config, registry.known_names | user_graph.tool_names(), complete=all_started
            )
            raise_failures(checks)
        else:
            builder = GraphBuilder(plan, models, registry, environment, workspace, user_memory)
            graph = builder.build(checkpointer, observers)
            graph.store = store
            agent = CompiledAgent(
                graph=graph,
                model_node=MODEL_NODE,
                model=plan.config.main_model,
                tools=registry.offered(graph, plan.config),
                has_structured_output=plan.config.harness.read_settings().response_format is not None,
                compact=builder.compact,
            )
        warnings = [str(check) for check in checks if check.status == "warn"]
        yield TurnRunner(
            start, agent, checkpointer, environment, observers, sink, redactor, warnings, registry
        )
