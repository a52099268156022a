"""The `doctor` checks that need LangChain: context windows, profiles, tools and, with `live`, real calls."""

import asyncio
import os
import uuid
from collections.abc import Iterator
from contextlib import AsyncExitStack

from deepagents.backends import StateBackend
from langgraph.store.memory import InMemoryStore

from deephost.process.wire import Inspect, Inspected
from deephost.resolve.checks.preflight import checks_for_error
from deephost.resolve.redaction.redactor import Redactor
from deephost.types.reports import DoctorCheck, RunPlan
from deephost_adapter.agent.startup import silence_langsmith
from deephost_adapter.agent.tool_registry import ToolRegistry, open_tool_registry
from deephost_adapter.agent.user_graph.agent import UserGraph
from deephost_adapter.agent.user_graph.bindings import KEY, check_bindings, describe_bindings
from deephost_adapter.mcp.caller import Caller
from deephost_adapter.models.build import Model, open_model
from deephost_adapter.models.context.window import ask_endpoint_for_window, can_ask_endpoint
from deephost_adapter.models.errors import classify
from deephost_config.errors import FabricError
from deephost_config.models import ModelConfig

_CALL_SECONDS = 60


async def inspect(request: Inspect, redactor: Redactor) -> Inspected:
    """Open the plan's models and tools without building a graph, and report on each."""
    plan = request.plan
    checks: list[DoctorCheck] = []
    models: list[Model] = []
    silence_langsmith()
    async with AsyncExitStack() as stack:
        for role, config in plan.config.models_in_use().items():
            try:
                model = await open_model(role, config, plan.base_dir, stack)
            except FabricError as error:
                if config.traits.real and not _reported_by_preflight(error, config):
                    checks += checks_for_error(f"models.{role}", error)
                continue
            models.append(model)
            if not config.traits.real:
                continue
            if request.live and (not config.key_variable or os.environ.get(config.key_variable)):
                await ask_endpoint_for_window(model)
                checks.append(await _check_model_answers(model, redactor))
            checks += _check_window_and_profile(model, request.live)
        registry = await open_tool_registry(
            plan, models, stack, request.functions, caller=Caller(redactor) if request.live else None
        )
        tools = registry.known_names
        if plan.config.extensions.graph:
            graph_checks, graph_tools = await _inspect_graph(request, models, registry)
            checks += graph_checks
            tools |= graph_tools
    checks += [*registry.problems, *_check_tool_count(plan, models, registry)]
    if request.live:
        checks += _check_started_servers(plan, registry.problems)
    redacted = [DoctorCheck.from_mapping(redactor(check.to_mapping())) for check in checks]
    return Inspected(checks=redacted, tools=sorted(tools))


async def _inspect_graph(
    request: Inspect, models: list[Model], registry: ToolRegistry
) -> tuple[list[DoctorCheck], set[str]]:
    """Make the user's graph, with a stand-in for the sandbox. Returns the checks, and the names of its tools."""
    config = request.plan.config
    parts = {
        "model": models[0].chat if models else None,
        "tools": registry.tools,
        "backend": StateBackend(),
        "middleware": [],
    }
    try:
        graph = UserGraph(request.plan)
        takes = graph.source.takes
        checks = list(check_bindings(config, takes, bool(request.functions)))
        if "model" in takes and not models:
            return checks, set()
        graph.attach(lambda: parts, None, InMemoryStore())
        await graph.graph_for({"configurable": {"thread_id": str(uuid.uuid4())}}, None)
        await graph.source.close()
    except FabricError as error:
        message = error.message.removeprefix(f"{KEY}: ")
        fix = "Then try again." if error.code == "dependency_missing" else "Mend that code."
        return [DoctorCheck.failed(KEY, error.code or "internal", message, fix)], set()
    checks += graph.check_tool_nodes()
    checks += describe_bindings(graph.source.reference, takes, bool(graph.tool_nodes))
    return checks, graph.tool_names()


def _reported_by_preflight(error: FabricError, config: ModelConfig) -> bool:
    return error.code == "dependency_missing" and bool(config.traits.modules)


def _check_window_and_profile(model: Model, asked_endpoint: bool) -> Iterator[DoctorCheck]:
    name = f"models.{model.role}"
    if model.window:
        yield DoctorCheck.passed(f"{name}.context_window", f"The context window is {model.window:,} tokens.")
    else:
        unless = (
            ", unless the endpoint lists it at start"
            if can_ask_endpoint(model) and not asked_endpoint
            else ""
        )
        message = (
            f"The context window is unknown{unless}, so a long run may overflow before it is summarized."
        )
        yield DoctorCheck.warned(f"{name}.context_window", message, f"Set {name}.context_window.")
    profile = model.profile
    adds = f" It adds the tools {', '.join(profile.tool_names)}." if profile.tool_names else ""
    applies = (
        f"The harness profile {profile.key!r} applies.{adds}"
        if profile.key
        else "No harness profile applies."
    )
    yield DoctorCheck.passed(f"{name}.profile", applies)


async def _check_model_answers(model: Model, redactor: Redactor) -> DoctorCheck:
    name = f"models.{model.role}.live"
    try:
        async with asyncio.timeout(min(_CALL_SECONDS, model.config.timeout_seconds)):
            await model.endpoint.ask("Reply with the one word OK.", lambda _: None, redactor)
    except Exception as error:
        failure = classify(error, model.role, model.config, redactor).error
        return DoctorCheck.failed(name, failure.code, failure.message, "Then run the live check again.")
    return DoctorCheck.passed(name, "The model answered.")


def _check_tool_count(plan: RunPlan, models: list[Model], registry: ToolRegistry) -> Iterator[DoctorCheck]:
    config = plan.config
    present = registry.taken if config.sandbox_provider.has_shell else registry.taken - {"execute"}
    count = sum(config.tools.allows(*registry.names_of(name)) for name in present)
    if config.harness.read_settings().response_format is not None:
        count += 1  # The tool that takes the structured answer.
    for model in models:
        warning = model.endpoint.tool_limit_warning(count)
        if warning and model.role == config.main_role:
            yield DoctorCheck.warned(f"models.{model.role}.tools", warning)


def _check_started_servers(plan: RunPlan, problems: list[DoctorCheck]) -> Iterator[DoctorCheck]:
    for server in plan.config.mcp.servers:
        if all(problem.name != f"mcp.{server}" for problem in problems):
            yield DoctorCheck.passed(f"mcp.{server}.live", "The server started and listed its tools.")
