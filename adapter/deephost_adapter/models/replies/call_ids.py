"""Gives each tool call an id that is unique in its conversation.

Some servers count from `call_0` in every reply, but approvals, events and result files are keyed by the id.
"""

from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from deephost.types.results import new_id


def make_call_ids_unique(reply: AIMessage, results: list[BaseMessage], taken: set[str]) -> None:
    """Replace missing and `taken` ids in `reply` and in its `results`, in place."""
    renamed: dict[str, str] = {}
    for call in reply.tool_calls:
        given = call["id"] or ""
        unique = given if given and given not in taken else new_id("call")
        call["id"] = unique
        taken.add(unique)
        renamed.setdefault(given, unique)
    if all(given == unique for given, unique in renamed.items()):
        return
    # A provider's own blocks and signatures name the calls too.
    reply.additional_kwargs = _renamed_within(reply.additional_kwargs, renamed)
    if isinstance(reply.content, list):
        for block in reply.content:
            if isinstance(block, dict):
                block.update(_renamed_fields(block, renamed))
    for result in results:
        if isinstance(result, ToolMessage):
            result.tool_call_id = renamed.get(result.tool_call_id or "", result.tool_call_id)


def _renamed_fields(block: dict[str, Any], renamed: dict[str, str]) -> dict[str, str]:
    ids = {key: block[key] for key in ("id", "call_id") if isinstance(block.get(key), str)}
    return {key: renamed.get(given, given) for key, given in ids.items()}


def _renamed_within(value: Any, renamed: dict[str, str]) -> Any:
    if isinstance(value, dict):
        items = {renamed.get(key, key): _renamed_within(item, renamed) for key, item in value.items()}
        return items | _renamed_fields(value, renamed)
    return [_renamed_within(item, renamed) for item in value] if isinstance(value, list) else value
