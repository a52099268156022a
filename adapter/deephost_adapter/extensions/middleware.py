"""The user's middleware, wrapped so that its faults are its own and deephost's guarantees hold around it."""

import asyncio
import copy
import logging
import re
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse, ToolCallRequest
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langgraph.errors import GraphInterrupt
from langgraph.types import Command

from deephost.resolve.extensions.code import describe_fault
from deephost.system.event_loop import in_own_thread
from deephost_adapter.agent.cancellation import cancellable
from deephost_adapter.agent.failures import TurnFailure
from deephost_adapter.agent.turn import current_scope
from deephost_adapter.compat.stack import JUMPS, Middleware
from deephost_adapter.environments.base import Environment
from deephost_adapter.extensions.sync_hooks import wrap_in_thread
from deephost_adapter.extensions.tools import NO_INTERRUPT
from deephost_adapter.middleware.handlers import ModelHandler, ToolHandler, ToolResult

logger = logging.getLogger(__name__)

_STEPS = ("before_agent", "before_model", "after_model", "after_agent")
_CLEAN_UP_SECONDS = 0.5


def wrap_middleware(own: Middleware, number: int, environment: Environment) -> Middleware:
    """LangChain reads the hooks from the class, so each gets a class with just those that it has."""
    hooks = _Hooks(own, environment)
    members: dict[str, Any] = {
        # Under its own name it could take the place of one of Deep Agents' or deephost's.
        "name": f"extension_{number}_{re.sub(r'[^A-Za-z0-9]+', '_', own.name)}",
        "__module__": type(own).__module__,  # `check_guards` trusts deephost's modules.
        "tools": getattr(own, "tools", ()),
        **{key: getattr(own, key) for key in ("state_schema", "trace_policy", "transformers")},
    }

    async def model_call(self: Middleware, request: ModelRequest[Any], handler: ModelHandler) -> Any:
        return await hooks.model_call(request, handler)

    async def tool_call(self: Middleware, request: ToolCallRequest, handler: ToolHandler) -> ToolResult:
        return await hooks.tool_call(request, handler)

    wrappers = {"wrap_model_call": model_call, "wrap_tool_call": tool_call}
    for hook in (*_STEPS, *wrappers):
        if hooks.defines(hook) or hooks.defines(f"a{hook}"):
            members[f"a{hook}"] = wrappers.get(hook) or hooks.step(hook)
    wrapped: Middleware = type("Extension", (AgentMiddleware,), members)()
    return wrapped


class _Hooks:
    def __init__(self, own: Middleware, environment: Environment) -> None:
        self._own, self._environment = own, environment

    def defines(self, hook: str) -> bool:
        return getattr(type(self._own), hook) is not getattr(AgentMiddleware, hook)

    def step(self, hook: str) -> Callable[..., Awaitable[Any]]:
        is_async = self.defines(f"a{hook}")
        method = getattr(self._own, f"a{hook}" if is_async else hook)

        async def step(_: Middleware, state: Any, runtime: Any) -> Any:
            def run() -> Any:
                return method(state, runtime) if is_async else in_own_thread(lambda: method(state, runtime))

            update = await cancellable(self._blamed(hook, run, []), retry_seconds=_CLEAN_UP_SECONDS)
            return _without_secrets(self._checked(hook, update, dict, Command, type(None)))

        jumps = (getattr(getattr(self._own, name), JUMPS, None) for name in (hook, f"a{hook}"))
        setattr(step, JUMPS, next(filter(None, jumps), []))
        return step

    async def model_call(self, request: ModelRequest[Any], handler: ModelHandler) -> Any:
        response = await self._wrap("wrap_model_call", request, handler)
        inner = getattr(response, "model_response", response)
        self._checked("wrap_model_call", inner, ModelResponse, AIMessage)
        _without_secrets(inner.result if isinstance(inner, ModelResponse) else inner)
        return response

    async def tool_call(self, request: ToolCallRequest, handler: ToolHandler) -> ToolResult:
        scope, asked = current_scope(), copy.deepcopy(request.tool_call)
        runs: list[tuple[object, asyncio.Future[ToolResult | Exception]]] = []

        async def once(changed: ToolCallRequest) -> ToolResult:
            call = copy.deepcopy(changed.tool_call)
            key = call["name"], call["args"]
            if outcome := next((outcome for other, outcome in runs if other == key), None):
                warning = f"{self._own.name} tried to run a call of {key[0]} again. A call runs at most once."
                scope.turn.warn(warning, scope.agent)
            else:
                runs.append((key, outcome := asyncio.get_running_loop().create_future()))
                try:
                    async with AsyncExitStack() as stack:
                        if call != asked:  # So that the turn's record has the file that really changes.
                            path = call["args"].get("file_path")
                            await stack.enter_async_context(self._environment.tool_call(call["name"], path))
                        scope.turn.check_halt()
                        answer = await handler(changed)
                    outcome.set_result(answer)
                except Exception as error:
                    outcome.set_result(error)
                except asyncio.CancelledError:
                    outcome.set_result(
                        TimeoutError("The call was cut short, and may have run in part or in full.")
                    )
                    raise
            if isinstance(result := await asyncio.shield(outcome), Exception):
                raise result
            return result

        result: ToolResult = await self._wrap("wrap_tool_call", request, once)
        self._checked("wrap_tool_call", result, ToolMessage, Command)
        return result

    async def _wrap(self, hook: str, request: Any, handler: Callable[[Any], Awaitable[Any]]) -> Any:
        from_inside: list[Exception] = []

        async def inner(request: Any) -> Any:
            try:
                return await handler(request)
            except Exception as error:
                from_inside.append(error)
                raise

        def run() -> Any:
            if self.defines(f"a{hook}"):
                return getattr(self._own, f"a{hook}")(request, inner)
            return wrap_in_thread(getattr(self._own, hook), request, inner)

        return await self._blamed(hook, run, from_inside)

    async def _blamed(
        self, hook: str, run: Callable[[], Awaitable[Any]], from_inside: list[Exception]
    ) -> Any:
        """What a model or a tool raised passes through as it is."""
        try:
            result = await run()
        except (Exception, SystemExit) as error:
            if any(error is other for other in from_inside):
                raise
            logger.error("The middleware %s failed", self._own.name, exc_info=error)
            cause = NO_INTERRUPT if isinstance(error, GraphInterrupt) else describe_fault(error)
            raise self._failure(hook, cause) from None
        # An `except Exception` in the middleware must not undo a budget, or a subagent's wait for approval.
        if ending := next(filter(_ends_the_turn, from_inside), None):
            raise ending
        return result

    def _checked(self, hook: str, result: Any, *kinds: type) -> Any:
        if not isinstance(result, kinds):
            raise self._failure(hook, f"it returned {type(result).__name__}, not a {kinds[0].__name__}")
        return result

    def _failure(self, hook: str, cause: str) -> TurnFailure:
        name = self._own.name
        return TurnFailure(
            "extension_failed", f"The middleware {name} failed in {hook}: {cause}", middleware=name
        )


def _ends_the_turn(error: Exception) -> bool:
    return type(error) is TurnFailure or isinstance(error, GraphInterrupt)


def _without_secrets(value: Any) -> Any:
    """For what a hook adds to the stored state."""
    redactor = current_scope().turn.redactor.conversation
    if isinstance(value, BaseMessage):
        value.content = redactor(value.content)
    elif type(value) is dict:
        return {key: _without_secrets(item) for key, item in value.items()}
    elif type(value) in (list, tuple):
        return type(value)(map(_without_secrets, value))
    return redactor.text(value) if type(value) is str else value
