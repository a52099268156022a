"""A stand-in for a model, so that the example needs no key."""

import re
import uuid

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult


class OfflineModel(BaseChatModel):
    """Orders the number of litres that the customer names, and then repeats the receipt."""

    @property
    def _llm_type(self):
        return "offline"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        last = messages[-1]
        litres = re.search(r"\d+", last.text)
        if last.type == "tool":
            reply = AIMessage(last.text)
        elif litres:
            call = {"name": "order_paint", "args": {"litres": int(litres[0])}, "id": uuid.uuid4().hex}
            reply = AIMessage("", tool_calls=[call])
        else:
            reply = AIMessage("How many litres?")
        return ChatResult(generations=[ChatGeneration(message=reply)])
