"""Adds middleware to the tool calls of graphs that are compiled already.

A compiled graph takes no further middleware, and hides its subagents in closures. Each of them runs its tools
in a `ToolNode`, so that class is patched. A host has one runtime, so no other graph is affected.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any
from weakref import WeakSet

from langchain.agents.middleware import ToolCallRequest
from langgraph.prebuilt import ToolNode

from deephost.system.event_loop import in_own_thread
from deephost_adapter.compat.private_api import incompatible

Wrapper = Callable[[ToolCallRequest, Callable[[ToolCallRequest], Awaitable[Any]]], Awaitable[Any]]


def _original(name: str) -> Any:
    if not hasattr(ToolNode, name):
        raise incompatible(f"ToolNode.{name} is gone")
    return getattr(ToolNode, name)


def track_tool_nodes() -> WeakSet[ToolNode]:
    """Return a set that gains every `ToolNode` made from now on."""
    nodes = WeakSet[ToolNode]()
    initialize = _original("__init__")

    def tracked(node: ToolNode, *args: Any, **kwargs: Any) -> None:
        initialize(node, *args, **kwargs)
        nodes.add(node)

    setattr(ToolNode, "__init__", tracked)  # noqa: B010
    return nodes


def wrap_tool_calls(wrapper: Wrapper) -> None:
    """Run every tool call through `wrapper`, inside the graph's own middleware."""
    loop = asyncio.get_running_loop()
    run_async = _original("_execute_tool_async")
    run_sync = _original("_execute_tool_sync")

    async def wrapped_async(node: ToolNode, request: ToolCallRequest, *args: Any) -> Any:
        return await wrapper(request, lambda changed: run_async(node, changed, *args))

    def wrapped_sync(node: ToolNode, request: ToolCallRequest, *args: Any) -> Any:
        async def run() -> Any:
            return await wrapper(
                request, lambda changed: in_own_thread(lambda: run_sync(node, changed, *args))
            )

        return asyncio.run_coroutine_threadsafe(run(), loop).result()

    def refuse_to_block(node: ToolNode, *args: Any, **kwargs: Any) -> Any:
        try:
            is_on_loop = asyncio.get_running_loop() is loop
        except RuntimeError:
            is_on_loop = False
        if is_on_loop:
            raise RuntimeError("invoke() cannot run tools from async code: write `await ....ainvoke()`")
        return invoke(node, *args, **kwargs)

    invoke = ToolNode.invoke
    patches = {
        "_execute_tool_async": wrapped_async,
        "_execute_tool_sync": wrapped_sync,
        "invoke": refuse_to_block,
    }
    for name, function in patches.items():
        setattr(ToolNode, name, function)
