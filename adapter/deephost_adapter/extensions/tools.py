"""Plain functions as the model's tools, whether they run here or in the caller."""

import logging
from collections.abc import Awaitable, Callable, Collection
from contextvars import ContextVar
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ToolCallRequest
from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool
from langgraph.errors import GraphInterrupt
from pydantic import Field

from deephost.resolve.extensions.functions import Function
from deephost.types.tools import ToolAnswer, ToolSpec
from deephost_adapter.agent.turn import current_scope
from deephost_adapter.mcp.schemas import portable_schema
from deephost_adapter.middleware.handlers import ToolHandler, ToolResult
from deephost_adapter.middleware.tool_calls import answer

logger = logging.getLogger(__name__)

NO_INTERRUPT = "it called interrupt(), which deephost cannot resume; ask for approvals with interrupt_on"

Run = Callable[[dict[str, Any], ToolCallRequest], Awaitable[ToolAnswer]]
_request = ContextVar[ToolCallRequest]("request")


class FunctionTool(BaseTool):
    run_function: Run = Field(repr=False)
    renamed: dict[str, str]
    """The function's own names of the arguments that the model knows by others."""

    def _run(self, /, **arguments: Any) -> Any:
        raise NotImplementedError("A function is called only from the host's event loop.")

    async def _arun(self, /, **arguments: Any) -> ToolMessage:
        """LangChain fills in the parameters that it knows by name, so this has none."""
        request = _request.get()
        arguments = {self.renamed.get(name, name): value for name, value in arguments.items()}
        current_scope().turn.check_halt()
        given = await self.run_function(arguments, request)
        if given.traceback:
            logger.warning("The tool %s failed\n%s", self.name, given.traceback)
        return answer(request, given.text, "error" if given.failed else "success")


def host_tool(function: Function) -> FunctionTool:
    def run(arguments: dict[str, Any], request: ToolCallRequest) -> Awaitable[ToolAnswer]:
        return function.call(arguments, request.runtime, lambda work: work())

    return _tool(function.spec, run)


def caller_tool(spec: ToolSpec) -> FunctionTool:
    def run(arguments: dict[str, Any], request: ToolCallRequest) -> Awaitable[ToolAnswer]:
        return current_scope().turn.sink.call(spec.name, arguments, request.tool_call["id"] or "")

    return _tool(spec, run)


def _tool(spec: ToolSpec, run: Run) -> FunctionTool:
    schema, renamed = portable_schema(spec.to_mapping()["parameters"])
    return FunctionTool(
        name=spec.name, description=spec.description, args_schema=schema, run_function=run, renamed=renamed
    )


class ExtensionToolContext(AgentMiddleware[Any, Any, Any]):
    """Tells a function which call it serves, and keeps a tool from pausing a turn that nobody could resume."""

    def __init__(self, names: Collection[str]) -> None:
        self._names = names

    async def awrap_tool_call(self, request: ToolCallRequest, handler: ToolHandler) -> ToolResult:
        token = _request.set(request)
        try:
            return await handler(request)
        except GraphInterrupt:
            if request.tool_call["name"] not in self._names:
                raise
            return answer(request, f"Error: the tool was cut short, as {NO_INTERRUPT}.")
        finally:
            _request.reset(token)
