"""Imports `extensions.graph`, and gets a compiled graph from what it names."""

import asyncio
import inspect
import logging
import os
import sys
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, AbstractContextManager, AsyncExitStack, contextmanager
from dataclasses import is_dataclass
from enum import Enum
from typing import Any, cast

from langgraph.graph import StateGraph
from langgraph.pregel import Pregel
from pydantic import BaseModel

from deephost.resolve.extensions.code import describe_fault, import_code, place_of_definition
from deephost.resolve.extensions.locations import graph_module
from deephost.resolve.extensions.rewritable import OWN_PACKAGES, RewritableCode, is_library
from deephost.system.event_loop import in_own_thread
from deephost.types.errors import error_for
from deephost.types.reports import RunPlan
from deephost_adapter.agent.user_graph.modules import modules_of_host
from deephost_adapter.compat.stack import Graph
from deephost_config.errors import FabricError

logger = logging.getLogger(__name__)

PARTS = ("model", "tools", "backend", "middleware")
_PARAMETERS = ("config", "runtime", *PARTS)


class GraphSource:
    """A compiled graph, or the function that makes one."""

    def __init__(self, plan: RunPlan) -> None:
        self.reference = plan.config.extensions.graph or ""
        self._plan = plan
        self._package = graph_module(plan).partition(".")[0]
        self._is_preloaded = self._package in sys.modules
        os.chdir(plan.base_dir)  # As under `langgraph dev`: projects open their files by relative paths.
        # In a thread, as a module may call `asyncio.run` while it is imported.
        with self._reporting("could not be imported"), ThreadPoolExecutor(1) as thread:
            self._value = thread.submit(import_code, plan, self.reference).result()
        self.is_function = callable(self._value) and not isinstance(self._value, Pregel | StateGraph)
        self._parameters = self._read_parameters() if self.is_function else {}
        self.takes = set(self._parameters.values())
        """Which of `config`, `runtime` and `PARTS` the function is given."""
        self._holder: asyncio.Task[None] | None = None
        self._released = asyncio.Event()

    async def make(self, arguments: Mapping[str, Any]) -> Graph:
        """Return the graph. If the function is a context manager, it stays open until the next call."""
        await self.close()
        made = asyncio.get_running_loop().create_future()
        self._released = asyncio.Event()
        self._holder = asyncio.create_task(self._hold(arguments, made))
        try:
            return cast(Graph, await made)
        except asyncio.CancelledError:
            self._holder.cancel()
            raise

    async def close(self) -> None:
        if self._holder:
            self._released.set()
            await asyncio.wait([self._holder])

    async def _hold(self, arguments: Mapping[str, Any], made: asyncio.Future[Graph]) -> None:
        """Enter and leave the function's context in one task, as an MCP session requires."""
        try:
            async with AsyncExitStack() as stack:
                with self._reporting("failed"):
                    value = await self._call(arguments, stack) if self.is_function else self._value
                    graph = value.compile() if isinstance(value, StateGraph) else value
                made.set_result(self._checked(graph))
                await self._released.wait()
        except Exception as error:
            if made.done():
                logger.error("%s failed to close", self.reference, exc_info=error)
            else:
                made.set_exception(error)

    async def _call(self, arguments: Mapping[str, Any], stack: AsyncExitStack) -> Any:
        given = {name: arguments[role] for name, role in self._parameters.items()}
        value = await in_own_thread(lambda: self._value(**given))  # It may call `asyncio.run`.
        if isinstance(value, AbstractAsyncContextManager):
            return await stack.enter_async_context(value)
        if isinstance(value, AbstractContextManager):
            return stack.enter_context(value)
        return await value if inspect.isawaitable(value) else value

    def _read_parameters(self) -> dict[str, str]:
        """Return what to pass for each parameter. As under `langgraph dev`, the config's may have any name."""
        roles: dict[str, str] = {}
        for name, parameter in inspect.signature(self._value).parameters.items():
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                continue
            if "ServerRuntime" in str(parameter.annotation) or "_ExecutionRuntime" in str(parameter):
                roles[name] = "runtime"
            elif "RunnableConfig" in str(parameter.annotation):
                roles[name] = "config"
            elif (
                name == "model" and not self._plan.config.models and parameter.default is not parameter.empty
            ):
                continue
            elif name in _PARAMETERS:
                roles[name] = name
            elif parameter.default is not parameter.empty:
                continue
            elif len(inspect.signature(self._value).parameters) == 1:
                roles[name] = "config"
            else:
                raise self._invalid(f"has the parameter {name!r}. It may take {', '.join(_PARAMETERS)}")
        return roles

    def _checked(self, graph: Any) -> Graph:
        if not isinstance(graph, Pregel):
            verb = "returned" if self.is_function else "is"
            raise self._invalid(
                f"{verb} a {type(graph).__name__}, not a graph. Name what create_deep_agent() or "
                "StateGraph.compile() returns, or a function that returns that"
            )
        if "messages" not in graph.channels:
            raise self._invalid("has no `messages` in its state. Add that key, as MessagesState does")
        return cast(Graph, graph)

    def _invalid(self, fault: str) -> FabricError:
        place = place_of_definition(self._plan, self.reference)
        return error_for("config_invalid", f"extensions.graph: {self.reference} ({place}) {fault}.")

    @contextmanager
    def _reporting(self, what: str) -> Iterator[None]:
        try:
            yield
        except FabricError:
            raise
        except (Exception, SystemExit) as error:
            logger.error("%s %s", self.reference, what, exc_info=error)
            code = "config_invalid" if isinstance(error, RewritableCode) else "extension_failed"
            message = f"extensions.graph: {self.reference} {what}: {describe_fault(error)}"
            if isinstance(error, ModuleNotFoundError):
                code = "dependency_missing"
                message += ". Install the project's dependencies beside deephost, with pip install."
            raise error_for(code, message) from None

    def data_classes(self) -> list[type]:
        """List the data classes and enums of the user's own modules, which a checkpoint may hold."""
        classes: list[type] = []
        for name in list(sys.modules) if self._is_preloaded else modules_of_host():
            members = getattr(sys.modules.get(name), "__dict__", {})
            file = members.get("__file__")
            top = name.partition(".")[0]
            if not isinstance(file, str) or top in OWN_PACKAGES:
                continue
            if top == self._package or not is_library(file):
                classes += [
                    value for value in members.values() if _is_data_class(value) and value.__module__ == name
                ]
        return classes


def _is_data_class(value: Any) -> bool:
    if type(value) is type and is_dataclass(value):
        return True
    return inspect.isclass(value) and any(base in (BaseModel, Enum, tuple) for base in value.__mro__[1:])
