"""Turns plain functions into tools, whether they run in the host or in the caller."""

import logging
from collections.abc import Awaitable, Callable, Collection
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ToolCallRequest
from langchain_core.tools import BaseTool
from langgraph.errors import GraphInterrupt
from langgraph.types import Command
from pydantic import Field

from deephost.resolve.extensions.context import context_class, with_typed_context
from deephost.resolve.extensions.functions import Function
from deephost.types.tools import ToolAnswer, ToolSpec
from deephost_adapter.agent.turn import current_scope
from deephost_adapter.mcp.schemas import portable_schema
from deephost_adapter.middleware.handlers import ToolHandler, ToolResult
from deephost_adapter.middleware.tool_calls import answer

logger = logging.getLogger(__name__)

NO_INTERRUPT = "it called interrupt(), which deephost cannot resume; ask for approvals with interrupt_on"

Run = Callable[[dict[str, Any], ToolCallRequest], Awaitable[ToolAnswer | Command[Any]]]
_request = ContextVar[ToolCallRequest]("request")


class FunctionTool(BaseTool):
    """A LangChain tool that calls a user's function."""

    run_function: Run = Field(repr=False)
    renamed: dict[str, str]
    """The function's name for each argument that was renamed for the model."""

    def _run(self, /, **arguments: Any) -> Any:
        raise NotImplementedError("A function is called only from the host's event loop.")

    async def _arun(self, /, **arguments: Any) -> ToolResult:
        """Call the function. This takes no named parameters, since LangChain would fill in those that it knows."""
        request = _request.get()
        arguments = {self.renamed.get(name, name): value for name, value in arguments.items()}
        current_scope().turn.check_halt()
        result = await self.run_function(arguments, request)
        if isinstance(result, Command):
            return result
        if result.traceback:
            logger.warning("The tool %s failed\n%s", self.name, result.traceback)
        return answer(request, result.text, "error" if result.failed else "success")


def host_tool(value: object) -> FunctionTool:
    """Make a tool of a function that runs in the host. Raises `ValueError` if it cannot be one."""
    function = Function(value)

    async def run(arguments: dict[str, Any], request: ToolCallRequest) -> ToolAnswer | Command[Any]:
        commands: list[Command[Any]] = []

        def keep_command(returned: object) -> object:
            if not isinstance(returned, Command):
                return returned
            commands.append(returned)
            return ""

        result = await function.call(arguments, request.runtime, lambda work: work(), keep_command)
        return commands[0] if commands else result

    return _tool(function.spec, run)


def caller_tool(spec: ToolSpec) -> FunctionTool:
    """Make a tool of a function that runs in the caller's process."""

    def run(arguments: dict[str, Any], request: ToolCallRequest) -> Awaitable[ToolAnswer]:
        return current_scope().turn.sink.call(spec.name, arguments, request.tool_call["id"] or "")

    return _tool(spec, run)


def _tool(spec: ToolSpec, run: Run) -> FunctionTool:
    schema, renamed = portable_schema(spec.to_mapping()["parameters"])
    return FunctionTool(
        name=spec.name, description=spec.description, args_schema=schema, run_function=run, renamed=renamed
    )


def _with_typed_context(request: ToolCallRequest) -> ToolCallRequest:
    """Give a LangChain tool the context in the class that its function names."""
    functions = (getattr(request.tool, name, None) for name in ("coroutine", "func", "_run", "_arun"))
    kind = next(filter(None, map(context_class, functions)), None)
    return replace(request, runtime=with_typed_context(request.runtime, kind))


class ExtensionToolContext(AgentMiddleware[Any, Any, Any]):
    """Gives a `FunctionTool` the running call, and turns a user tool's `interrupt()` into an error result."""

    def __init__(self, names: Collection[str]) -> None:
        self._names = names

    async def awrap_tool_call(self, request: ToolCallRequest, handler: ToolHandler) -> ToolResult:
        if request.tool_call["name"] in self._names:
            request = _with_typed_context(request)
        token = _request.set(request)
        try:
            return await handler(request)
        except GraphInterrupt:
            if request.tool_call["name"] not in self._names:
                raise
            return answer(request, f"Error: the tool was cut short, as {NO_INTERRUPT}.")
        finally:
            _request.reset(token)
