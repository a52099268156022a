"""Builds what a graph's function can take from the config, and the middleware around every tool call."""

from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, TodoListMiddleware, ToolCallRequest
from langchain_core.messages import SystemMessage

from deephost.resolve.knowledge.skills import find_skills
from deephost.resolve.protection.rules import Protection
from deephost.resolve.redaction.redactor import REDACTED
from deephost.types.reports import RunPlan
from deephost_adapter.agent.guards import Guards
from deephost_adapter.agent.tool_registry import ToolRegistry
from deephost_adapter.agent.turn import current_scope, is_in_turn
from deephost_adapter.compat.stack import Middleware
from deephost_adapter.compat.tool_nodes import Wrapper
from deephost_adapter.environments.base import Environment
from deephost_adapter.environments.protection.guard import Guard
from deephost_adapter.environments.workspace import READING_TOOLS
from deephost_adapter.extensions.middleware import wrap_middleware
from deephost_adapter.extensions.tools import ExtensionToolContext
from deephost_adapter.middleware.handlers import ModelHandler, ToolHandler, ToolResult
from deephost_adapter.middleware.loops import LoopDetector
from deephost_adapter.middleware.mcp import CurrentServerTools, ServerInstructions
from deephost_adapter.middleware.memory import ReloadingMemory
from deephost_adapter.middleware.model_calls import ModelCallRunner
from deephost_adapter.middleware.redaction_guard import MARKER_REFUSAL, RedactionGuard
from deephost_adapter.middleware.request_renderer import RequestRenderer
from deephost_adapter.middleware.skills import PreloadedSkills
from deephost_adapter.middleware.stale_writes import FileVersionTracker
from deephost_adapter.middleware.steering import Steering
from deephost_adapter.middleware.tool_calls import ToolCallRunner, answer
from deephost_adapter.models.build import Model
from deephost_adapter.telemetry.base import Observer
from deephost_config.harness import MAIN_AGENT, SubagentConfig


class Parts:
    """The model, tools, backend and middleware for a graph whose function takes those in `takes`."""

    def __init__(
        self,
        plan: RunPlan,
        takes: Collection[str],
        model: Model | None,
        registry: ToolRegistry,
        environment: Environment,
        workspace: Path,
        observers: Sequence[Observer],
        user_memory: Middleware | None = None,
    ) -> None:
        self._user_memory = user_memory
        self._plan = plan
        self._takes = takes
        self._model = model
        self._registry = registry
        self._environment = environment
        self._observers = observers
        self._settings = plan.config.harness.read_settings()
        main = SubagentConfig(name="graph", description="The user's graph.", system_prompt="")
        self._guards = Guards(plan.config.tools, self._settings, main, registry.names_of, workspace)
        self._around_tools = [
            *self._guards.outer,
            ToolCallRunner(environment, answers_errors=False),
            RedactionGuard(environment.backend) if "backend" in takes else _MarkerGuard(),
            ExtensionToolContext(registry.extensions.names),
        ]
        if user_memory:  # Other runtimes write there too, so a stale write must be refused.
            self._around_tools.append(FileVersionTracker(environment, self._guards.needs_approval))

    def arguments(self) -> dict[str, Any]:
        """Return the parts by the names of their parameters."""
        parts: dict[str, Any] = {
            "model": self._model.chat if self._model else None,
            "tools": list(self._registry.tools),
            "backend": self._guards.backend(self._environment.backend),
            "middleware": [],
        }
        if "middleware" in self._takes:
            parts.update(name=MAIN_AGENT, middleware=self._middleware())
            for observer in self._observers:
                parts = observer.instrument(parts)
        return parts

    async def run_tool_call(self, request: ToolCallRequest, handler: ToolHandler) -> ToolResult:
        """Run a call with the guards, events and redaction that a config's agent has as middleware."""
        if is_in_turn():
            for middleware in reversed(self._around_tools):
                handler = partial(middleware.awrap_tool_call, handler=handler)
        return await handler(request)

    def _middleware(self) -> list[Middleware]:
        config = self._plan.config
        environment = self._environment
        middleware: list[Middleware] = [Steering()]
        if self._user_memory:
            middleware.append(self._user_memory)
        if self._settings.todos:
            middleware.append(TodoListMiddleware())
        if self._registry.uses_mcp:
            middleware += [CurrentServerTools(self._registry), ServerInstructions(self._registry)]
        for number, each in enumerate(self._registry.extensions.middleware, 1):
            middleware.append(wrap_middleware(each, number, environment))
        if "backend" in self._takes:
            middleware += self._backend_middleware()
        if config.runtime.loop_detection.enabled:
            middleware.append(LoopDetector(config.runtime.loop_detection))
        if config.tools.restricts:
            middleware.append(_HiddenTools(self._guards.outer[0]))
        if self._model:
            middleware += [ModelCallRunner(self._model, None), RequestRenderer(self._model)]
        return middleware

    def _backend_middleware(self) -> list[Middleware]:
        environment = self._environment
        middleware = list(environment.middleware)
        if environment.instructions:
            middleware.append(_EnvironmentInstructions(environment.instructions))
        skills = find_skills(self._plan.base_dir, self._plan.config.skills.paths)
        if skills:
            middleware.append(PreloadedSkills(skills, environment))
        if self._settings.memory:
            can_read = partial(self._guards.can_read, environment.backend)
            middleware.append(ReloadingMemory(self._plan, environment, can_read))
        return middleware


class UnconfinedTools(Guard):
    """Logs each tool call as a time in which any file could change, for a graph that has no backend of ours.

    Its own tools ignore the protected paths, so the next start must not take their changes for the user's.
    """

    def _find_protection(self) -> Protection:
        return Protection(self.places)

    def around(self, wrapper: Wrapper) -> Wrapper:
        async def logged(request: ToolCallRequest, handler: ToolHandler) -> Any:
            async with self.awriting():
                return await wrapper(request, handler)

        return logged


class _HiddenTools(AgentMiddleware[Any, Any, Any]):
    """Hides blocked tools from the model. `run_tool_call` refuses them."""

    def __init__(self, policy: Middleware) -> None:
        self._policy = policy

    async def awrap_model_call(self, request: ModelRequest[Any], handler: ModelHandler) -> Any:
        return await self._policy.awrap_model_call(request, handler)


class _EnvironmentInstructions(AgentMiddleware[Any, Any, Any]):
    """Adds the text about the sandbox's paths and shell to the system prompt."""

    def __init__(self, text: str) -> None:
        self._text = text

    async def awrap_model_call(self, request: ModelRequest[Any], handler: ModelHandler) -> Any:
        blocks: list[Any] = request.system_message.content_blocks if request.system_message else []
        system = SystemMessage([*blocks, {"type": "text", "text": f"\n\n{self._text}"}])
        return await handler(request.override(system_message=system))


class _MarkerGuard(AgentMiddleware[Any, Any, Any]):
    """Refuses a call that has the marker in place of a secret, for a graph whose files deephost cannot read."""

    async def awrap_tool_call(self, request: ToolCallRequest, handler: ToolHandler) -> ToolResult:
        call = request.tool_call
        has_hidden = current_scope().turn.redactor.conversation.has_hidden
        if has_hidden and call["name"] not in READING_TOOLS and REDACTED in str(call["args"]):
            return answer(request, MARKER_REFUSAL)
        return await handler(request)
