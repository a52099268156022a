"""`Runtime.compact`: have the summarizer do now what it would do at a full window."""

from typing import Any

from deepagents.backends.protocol import BackendProtocol
from langchain_core.runnables import RunnableConfig, RunnableLambda

from deephost_adapter.middleware.summarization import Summarization
from deephost_adapter.models.build import Model


async def compaction(
    model: Model, backend: BackendProtocol, state: dict[str, Any], config: RunnableConfig
) -> dict[str, Any]:
    """The update of the graph's state. Empty if there is nothing but the last reply to summarize."""
    # Run as a chain, so that the summary's model call reaches the turn's callbacks.
    return dict(await RunnableLambda(Summarization(model, backend).compact).ainvoke(state, config))
