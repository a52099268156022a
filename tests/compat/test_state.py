"""What pruning assumes of the way that Deep Agents notes a summary in the state."""

from deepagents.backends import FilesystemBackend
from deepagents.middleware.summarization import SummarizationMiddleware
from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import AIMessage, HumanMessage

from deephost_adapter.compat.state import summarized_count, summary_without


def test_the_model_sees_the_same_without_the_summarized_messages(tmp_path):
    model, backend = FakeListChatModel(responses=["summary"]), FilesystemBackend(tmp_path, virtual_mode=True)
    middleware = SummarizationMiddleware(
        model, backend=backend, trigger=("messages", 7), keep=("messages", 2)
    )
    seen = []

    def ask(state):
        request = ModelRequest(model=model, messages=state["messages"], state=state)
        return middleware.wrap_model_call(
            request, lambda sent: seen.append(sent.messages) or ModelResponse([])
        )

    # Deep Agents takes the thinking out of the replies that are older than the summary, and of no others.
    reply = AIMessage([{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "Yes."}])
    messages = [HumanMessage("Well?"), reply] * 5
    state = {**ask({"messages": messages[:7]}).command.update, "messages": messages}
    assert summarized_count(state) == 5
    ask(state)
    ask({**summary_without(state, 5), "messages": messages[5:]})
    assert seen[1] == seen[2] and len(seen[2]) == 6
