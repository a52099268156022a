"""Handles the model calls that a user's graph makes itself, which deephost sees only through callbacks."""

from collections.abc import Collection, Mapping
from typing import Any

from langchain_core.messages import AIMessage
from langgraph.constants import TAG_NOSTREAM

from deephost_adapter.agent.turn import Scope
from deephost_adapter.models.replies.call_ids import make_call_ids_unique
from deephost_adapter.models.replies.chat_completion import without_tokens
from deephost_adapter.models.replies.finish_reasons import finish_reason_of
from deephost_config.models import ModelConfig
from deephost_config.root import FabricConfig

_HOOK_NODES = (".before_agent", ".before_model", ".after_model", ".after_agent")


def model_of_call(config: FabricConfig, metadata: Mapping[str, Any]) -> ModelConfig:
    """Return the role that names the called model, and so has its price, or else a stand-in."""
    name = metadata.get("ls_model_name") or config.main_model.model
    for role in config.models.values():
        if name in (role.model, role.model.partition("/")[2]):
            return role
    return ModelConfig(provider="graph", model=name, auth="none")


def is_for_reply(scope: Scope, metadata: Mapping[str, Any], tags: Collection[str]) -> bool:
    """Whether a call is for an agent's reply, and not for a tool, a summary or a middleware's own use."""
    is_in_hook = str(metadata.get("langgraph_node")).endswith(_HOOK_NODES)
    is_summary = metadata.get("lc_source") == "summarization"
    return not (scope.call or is_in_hook or is_summary or TAG_NOSTREAM in tags)


def adopt_reply(reply: AIMessage, scope: Scope) -> None:
    """Give a reply the id that its events had and unique call ids, and redact it, before the graph gets it."""
    turn = scope.turn
    reply.id = scope.message_id
    for name in ("content", "tool_calls", "additional_kwargs"):
        redacted = turn.redactor.conversation(getattr(reply, name))
        if redacted != getattr(reply, name):
            setattr(reply, name, redacted)
            reply.response_metadata = without_tokens(reply.response_metadata)
    make_call_ids_unique(reply, [], turn.call_ids)
    scope.set_finish_reason(finish_reason_of(reply))
    if scope.parent_id:
        scope.notes.messages = [*scope.notes.messages, reply]
    else:
        turn.streamed.clear()
