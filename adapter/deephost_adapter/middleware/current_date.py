"""Tells the model today's date, in a way that keeps the provider's prompt cache valid."""

from datetime import date
from typing import Annotated, Any, NotRequired, TypedDict

from langchain.agents.middleware import AgentMiddleware, ExtendedModelResponse, ModelRequest
from langchain.agents.middleware.types import PrivateStateAttr
from langchain_core.messages import AnyMessage, HumanMessage, SystemMessage
from langgraph.types import Command

from deephost_adapter.middleware.handlers import ModelHandler

_KEY = "_dates"


class _State(TypedDict):
    _dates: Annotated[NotRequired[dict[str, str]], PrivateStateAttr]
    """Each day of the conversation, with the id of the user's first message on it."""


class CurrentDate(AgentMiddleware[Any, Any, Any]):
    """Puts a conversation's first day in the system prompt, and each later day in that day's first input.

    So a request always begins as the one before it did.
    """

    state_schema = _State

    async def awrap_model_call(self, request: ModelRequest[Any], handler: ModelHandler) -> Any:
        state: dict[str, Any] = dict(request.state)
        known: dict[str, str] = state.get(_KEY) or {}
        today = f"{date.today():%A, %Y-%m-%d}"
        last = request.messages[-1]
        is_new_day = not known or (today not in known and isinstance(last, HumanMessage))
        dates = {**known, today: last.id or ""} if is_new_day else known
        response = await handler(_with_dates(request, dates))
        if not is_new_day:
            return response
        return ExtendedModelResponse(model_response=response, command=Command(update={_KEY: dates}))


def _with_dates(request: ModelRequest[Any], dates: dict[str, str]) -> ModelRequest[Any]:
    first_day, *later_days = dates
    visible = {message.id for message in request.messages}
    notes: dict[str | None, str] = {}
    for day in later_days:
        if dates[day] in visible:
            notes[dates[day]] = f"\n\n(Today's date is now {day}.)"
        else:  # A summary has replaced that message.
            first_day = day
            notes.clear()
    system = _append(request.system_message or SystemMessage(""), f"\n\nToday's date is {first_day}.")
    messages = [_append(each, notes[each.id]) if each.id in notes else each for each in request.messages]
    return request.override(system_message=system, messages=messages)


def _append(message: AnyMessage, text: str) -> Any:
    if isinstance(message.content, str):
        return message.model_copy(update={"content": message.content + text})
    return message.model_copy(update={"content": [*message.content, {"type": "text", "text": text}]})
