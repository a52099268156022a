"""Why deephost has its own approvals: what LangChain's `HumanInTheLoopMiddleware` does in their place.

When one of these tests fails, LangChain has changed, and that reason no longer holds.
"""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.language_models import FakeMessagesListChatModel
from langchain_core.messages import AIMessage
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

THREAD = {"configurable": {"thread_id": "1"}}
PLAIN_SCHEMA = {"type": "object", "properties": {"to": {"type": "string"}}}
SCHEMA_WITH_REF = {
    "type": "object",
    "properties": {"to": {"$ref": "#/$defs/Address"}},
    "$defs": {"Address": {"type": "string"}},
}


class Model(FakeMessagesListChatModel):
    def bind_tools(self, tools, **kwargs):
        return self


class Mailer:
    """An agent that calls `send` once. Each `agent()` is a new start on the same stored thread."""

    def __init__(self, schema):
        self.sent = []
        self._tool = StructuredTool(name="send", description="Send.", args_schema=schema, func=self._send)
        call = {"name": "send", "args": {"to": "ann"}, "id": "1"}
        self._model = Model(responses=[AIMessage("", tool_calls=[call]), AIMessage("Done.")])
        self._checkpointer = InMemorySaver()

    def _send(self, to):
        self.sent.append(to)
        return "Sent."

    def agent(self, interrupt_on, mode="per_call"):
        approvals = HumanInTheLoopMiddleware(interrupt_on, interrupt_mode=mode)
        return create_agent(
            self._model, [self._tool], middleware=[approvals], checkpointer=self._checkpointer
        )

    async def pause(self, mode="per_call"):
        state = await self.agent({"send": True}, mode).ainvoke({"messages": "go"}, THREAD)
        (pause,) = state["__interrupt__"]
        return pause.id


@pytest.mark.parametrize("mode", ["per_call", "batched"])
@pytest.mark.parametrize(("interrupt_on", "sent"), [({"send": True}, []), ({}, ["ann"])])
async def test_langchain_runs_a_rejected_call_if_its_rule_is_gone_on_resume(mode, interrupt_on, sent):
    mailer = Mailer(PLAIN_SCHEMA)
    pause_id = await mailer.pause(mode)
    rejection = {"type": "reject"} if mode == "per_call" else {"decisions": [{"type": "reject"}]}
    await mailer.agent(interrupt_on, mode).ainvoke(Command(resume={pause_id: rejection}), THREAD)
    assert mailer.sent == sent


async def test_langchain_cannot_pause_a_tool_whose_json_schema_has_a_ref():
    with pytest.raises(KeyError, match="Address"):
        await Mailer(SCHEMA_WITH_REF).pause()
