"""What deephost assumes of `ToolNode`'s private methods, and of Deep Agents' file tools."""

import asyncio

import pytest
from deepagents import create_deep_agent
from deepagents.backends import CompositeBackend, StateBackend
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode

from deephost_adapter.compat.file_tools import default_backend
from deephost_adapter.compat.tool_nodes import track_tool_nodes, wrap_tool_calls


def double(number: int) -> int:
    """Double a number."""
    return 2 * number


@pytest.mark.parametrize("is_sync", [False, True])
async def test_every_call_passes_the_wrapper_inside_the_graphs_own(monkeypatch, is_sync):
    for name in ("__init__", "invoke", "_execute_tool_async", "_execute_tool_sync"):
        monkeypatch.setattr(ToolNode, name, getattr(ToolNode, name))  # Restored after the test.
    order = []

    def own(request, handler):
        order.append("own")
        return handler(request)

    async def wrapper(request, handler):
        order.append("wrapper")
        return await handler(request.override(tool_call={**request.tool_call, "args": {"number": 5}}))

    nodes = track_tool_nodes()
    node = ToolNode([double], wrap_tool_call=own, awrap_tool_call=own)
    graph = StateGraph(MessagesState).add_node("tools", node).add_edge(START, "tools").compile()
    wrap_tool_calls(wrapper)
    state = {"messages": [AIMessage("", tool_calls=[{"id": "1", "name": "double", "args": {"number": 1}}])]}
    result = await (asyncio.to_thread(graph.invoke, state) if is_sync else graph.ainvoke(state))
    assert result["messages"][-1].content == "10"
    assert order == ["own", "wrapper"]
    assert list(nodes) == [node]


def test_a_compiled_agents_backend_is_found():
    backend = StateBackend()
    graph = create_deep_agent(FakeListChatModel(responses=[""]), backend=CompositeBackend(backend, {}))
    assert default_backend(graph) is backend
