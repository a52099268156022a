"""A paint shop's Deep Agent. It imports nothing from deephost."""

import os
from dataclasses import dataclass
from typing import NotRequired

from deepagents import create_deep_agent
from langchain.agents.middleware import AgentMiddleware, AgentState
from langchain.tools import ToolRuntime, tool
from langchain_core.messages import ToolMessage
from langgraph.types import Command, interrupt
from offline_model import OfflineModel


@dataclass
class Customer:
    name: str = "a guest"


class ShopState(AgentState):
    basket: NotRequired[list[str]]


class Basket(AgentMiddleware):
    state_schema = ShopState


@tool
def order_paint(litres: int, runtime: ToolRuntime[Customer | None]) -> Command:
    """Put paint in the basket. The customer chooses the colour of an order over 10 litres."""
    colour = interrupt(f"Which colour for the {litres} litres?") if litres > 10 else "white"
    runtime.stream_writer({"mixing": colour})
    item = f"{litres} l of {colour}"
    customer = runtime.context or Customer()
    receipt = ToolMessage(f"Ordered {item} for {customer.name}.", tool_call_id=runtime.tool_call_id)
    return Command(update={"basket": [*runtime.state.get("basket", []), item], "messages": [receipt]})


agent = create_deep_agent(
    model=os.environ.get("SHOP_MODEL") or OfflineModel(),
    system_prompt="You take orders in a paint shop.",
    tools=[order_paint],
    middleware=[Basket()],
    context_schema=Customer,
)
