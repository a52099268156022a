"""Wraps the private methods of Deep Agents' summarization that record a summary and archive the messages.

deephost decides itself when to summarize, as Deep Agents does not know the size of the whole prompt.
"""

from collections.abc import Mapping
from typing import Any

from deepagents.middleware.summarization import (
    SUMMARIZATION_EVENT_KEY,
    SUMMARIZATION_SESSION_ID_KEY,
    SummarizationMiddleware,
)
from langchain_core.messages import AnyMessage

from deephost_adapter.compat import stack

Event = dict[str, Any]
"""A summary as the state holds it: its `summary_message` stands for the messages before `cutoff_index`."""


class SummarizationBase(SummarizationMiddleware):
    """Deep Agents' summarization middleware, with public names for the private methods that deephost uses."""

    name = stack.SUMMARIZER

    def visible(self, messages: list[AnyMessage], event: Any) -> list[AnyMessage]:
        """What the model sees: the summary, if there is one, and the messages after it."""
        return self._apply_event_to_messages(messages, event)

    async def save_media(self, messages: list[AnyMessage]) -> list[AnyMessage]:
        """Writes the media to files that the agent can read, and returns messages that name those files."""
        saved, _failures = await self._aoffload_inline_media(self._backend, messages)
        return saved

    async def archive(self, messages: list[AnyMessage], summary: str, state: Mapping[str, Any]) -> Event:
        """Adds the messages to the agent's archive. Returns the state's update, with an event to complete."""
        session = self._get_session_id(state)
        path = await self._aoffload_to_backend(self._backend, messages, session)
        (message,) = self._build_new_messages_with_path(summary, path)
        event = {"summary_message": message, "file_path": path}
        return {SUMMARIZATION_EVENT_KEY: event, SUMMARIZATION_SESSION_ID_KEY: session}

    async def save_result(self, name: str, text: str) -> str | None:
        """Writes a tool's result to a file that the agent can read. Returns its path, or None if that failed."""
        path = f"{self._large_tool_results_prefix}/{name}"
        written = await self._backend.awrite(path, text)
        return None if written.error else path
