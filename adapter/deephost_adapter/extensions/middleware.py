"""Wraps the user's middleware, so that its errors are reported as its own and deephost's guarantees hold."""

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

_NODE_HOOKS = ("before_agent", "before_model", "after_model", "after_agent")
_CLEAN_UP_SECONDS = 0.5


def wrap_middleware(middleware: Middleware, number: int, environment: Environment) -> Middleware:
    """Wrap one of the user's middleware.

    LangChain reads the hooks from the class, so each wrapper gets a class with only the hooks that the
    original defines.
    """
    hooks = _Hooks(middleware, environment)
    members: dict[str, Any] = {
        # Under its own name it could take the place of one of Deep Agents' or deephost's.
        "name": f"extension_{number}_{re.sub(r'[^A-Za-z0-9]+', '_', middleware.name)}",
        "__module__": type(middleware).__module__,  # `check_guards` trusts deephost's modules.
        "tools": getattr(middleware, "tools", ()),
        **{key: getattr(middleware, key) for key in ("state_schema", "trace_policy", "transformers")},
    }

    async def model_call(self: Middleware, request: ModelRequest[Any], handler: ModelHandler) -> Any:
        return await hooks.model_call(request, handler)

    async def tool_call(self: Middleware, request: ToolCallRequest, handler: ToolHandler) -> ToolResult:
        return await hooks.tool_call(request, handler)

    wrappers = {"wrap_model_call": model_call, "wrap_tool_call": tool_call}
    for hook in (*_NODE_HOOKS, *wrappers):
        if hooks.defines(hook) or hooks.defines(f"a{hook}"):
            members[f"a{hook}"] = wrappers.get(hook) or hooks.step(hook)
    wrapped: Middleware = type("Extension", (AgentMiddleware,), members)()
    return wrapped


class _Hooks:
    """Calls one middleware's hooks, sync or async, and checks what they return."""

    def __init__(self, middleware: Middleware, environment: Environment) -> None:
        self._middleware = middleware
        self._environment = environment

    def defines(self, hook: str) -> bool:
        return getattr(type(self._middleware), hook) is not getattr(AgentMiddleware, hook)

    def step(self, hook: str) -> Callable[..., Awaitable[Any]]:
        """Return an async version of a hook that runs as a graph node, such as `before_model`."""
        is_async = self.defines(f"a{hook}")
        method = getattr(self._middleware, f"a{hook}" if is_async else hook)

        async def step(_: Middleware, state: Any, runtime: Any) -> Any:
            def run() -> Any:
                return method(state, runtime) if is_async else in_own_thread(lambda: method(state, runtime))

            update = await cancellable(self._run_hook(hook, run, []), retry_seconds=_CLEAN_UP_SECONDS)
            return _redact_update(self._check_type(hook, update, dict, Command, type(None)))

        jumps = (getattr(getattr(self._middleware, name), JUMPS, None) for name in (hook, f"a{hook}"))
        setattr(step, JUMPS, next(filter(None, jumps), []))
        return step

    async def model_call(self, request: ModelRequest[Any], handler: ModelHandler) -> Any:
        response = await self._wrap("wrap_model_call", request, handler)
        inner = getattr(response, "model_response", response)
        self._check_type("wrap_model_call", inner, ModelResponse, AIMessage)
        _redact_update(inner.result if isinstance(inner, ModelResponse) else inner)
        return response

    async def tool_call(self, request: ToolCallRequest, handler: ToolHandler) -> ToolResult:
        """Run the `wrap_tool_call` hook. If it repeats a call, it gets the first result, and the tool runs once."""
        scope = current_scope()
        original = copy.deepcopy(request.tool_call)
        runs: list[tuple[object, asyncio.Future[ToolResult | Exception]]] = []

        async def run_once(changed: ToolCallRequest) -> ToolResult:
            call = copy.deepcopy(changed.tool_call)
            key = call["name"], call["args"]
            outcome = next((future for other, future in runs if other == key), None)
            if outcome is not None:
                warning = f"{self._middleware.name} tried to run a call of {key[0]} again. A call runs at most once."
                scope.turn.warn(warning, scope.agent)
            else:
                outcome = asyncio.get_running_loop().create_future()
                runs.append((key, outcome))
                try:
                    async with AsyncExitStack() as stack:
                        if call != original:  # So that the turn's record has the file that really changes.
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
            result = await asyncio.shield(outcome)
            if isinstance(result, Exception):
                raise result
            return result

        result: ToolResult = await self._wrap("wrap_tool_call", request, run_once)
        self._check_type("wrap_tool_call", result, ToolMessage, Command)
        return result

    async def _wrap(self, hook: str, request: Any, handler: Callable[[Any], Awaitable[Any]]) -> Any:
        """Run a `wrap_` hook around `handler`."""
        handler_errors: list[Exception] = []

        async def inner(request: Any) -> Any:
            try:
                return await handler(request)
            except Exception as error:
                handler_errors.append(error)
                raise

        def run() -> Any:
            if self.defines(f"a{hook}"):
                return getattr(self._middleware, f"a{hook}")(request, inner)
            return wrap_in_thread(getattr(self._middleware, hook), request, inner)

        return await self._run_hook(hook, run, handler_errors)

    async def _run_hook(
        self, hook: str, run: Callable[[], Awaitable[Any]], handler_errors: list[Exception]
    ) -> Any:
        """Run a hook, and report its exceptions as `extension_failed`. Those of a model or a tool pass unchanged."""
        try:
            result = await run()
        except (Exception, SystemExit) as error:
            if any(error is other for other in handler_errors):
                raise
            logger.error("The middleware %s failed", self._middleware.name, exc_info=error)
            cause = NO_INTERRUPT if isinstance(error, GraphInterrupt) else describe_fault(error)
            raise self._failure(hook, cause) from None
        # An `except Exception` in the middleware must not undo a budget, or a subagent's wait for approval.
        for handler_error in handler_errors:
            if _ends_the_turn(handler_error):
                raise handler_error
        return result

    def _check_type(self, hook: str, result: Any, *kinds: type) -> Any:
        if not isinstance(result, kinds):
            raise self._failure(hook, f"it returned {type(result).__name__}, not a {kinds[0].__name__}")
        return result

    def _failure(self, hook: str, cause: str) -> TurnFailure:
        name = self._middleware.name
        return TurnFailure(
            "extension_failed", f"The middleware {name} failed in {hook}: {cause}", middleware=name
        )


def _ends_the_turn(error: Exception) -> bool:
    return type(error) is TurnFailure or isinstance(error, GraphInterrupt)


def _redact_update(value: Any) -> Any:
    """Redact the secrets in what a hook adds to the stored state."""
    redactor = current_scope().turn.redactor.conversation
    if isinstance(value, BaseMessage):
        value.content = redactor(value.content)
    elif type(value) is dict:
        return {key: _redact_update(item) for key, item in value.items()}
    elif type(value) in (list, tuple):
        return type(value)(map(_redact_update, value))
    return redactor.text(value) if type(value) is str else value
