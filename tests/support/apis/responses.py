"""OpenAI's Responses API, on a server that stores nothing."""

from tests.support.apis.sdk_types import check_type, require
from tests.support.apis.shared import (
    check_functions,
    check_image_url,
    check_name,
    check_pdf,
    new_id,
    parts_of,
    words_of,
)

PATH = "/responses"


def messages_of(body):
    """As Chat Completions would have them."""
    messages = []
    for item in body["input"]:
        if item.get("type") == "function_call":
            if not messages or messages[-1]["role"] != "assistant":
                messages.append({"role": "assistant"})
            messages[-1].setdefault("tool_calls", []).append({"id": item["call_id"], "function": item})
        elif item.get("type") == "function_call_output":
            messages.append({"role": "tool", "tool_call_id": item["call_id"], "content": item["output"]})
        elif "role" in item:
            messages.append(dict(item))
    return messages


def tool_names(body):
    return {tool["name"] for tool in body.get("tools", ())}


def check(body, server):
    from openai.types.responses import response_create_params as params

    if "openrouter" in server.quirks:
        body = {key: value for key, value in body.items() if key != "cache_control"}
    streams = body.get("stream")
    check_type(
        body, params.ResponseCreateParamsStreaming if streams else params.ResponseCreateParamsNonStreaming
    )
    check_functions(body.get("tools", ()))
    for item, following in zip(body["input"], [*body["input"][1:], {"role": "user"}], strict=True):
        if item.get("type") == "reasoning":
            require("encrypted_content" in item, f"Item with id '{item['id']}' not found.", 404)
            fault = f"The encrypted content for item {item['id']} could not be verified."
            require(item["encrypted_content"] in server.given, fault)
            fault = (
                f"Item '{item['id']}' of type 'reasoning' was provided without its required following item."
            )
            require(following.get("role") != "user", fault)
        elif item.get("type") == "function_call":
            check_name(item["name"])
            require(len(item["call_id"]) <= 64, "Invalid 'call_id': string too long.")
    for message in messages_of(body):
        for part in parts_of(message.get("content")):
            if part["type"] == "input_image":
                check_image_url(part["image_url"])
            elif part["type"] == "input_file":
                check_pdf(part["file_data"])
            else:
                require(part["text"].strip(), "Invalid 'input': empty string.")


def answer(body, reply, server):
    """The whole reply, the events of its stream up to the end of the text, and the events after that."""
    items = []
    if reply.reasoning:
        summary = [{"type": "summary_text", "text": reply.reasoning}]
        items.append({"type": "reasoning", "id": new_id("rs_"), "summary": summary})
        if "reasoning.encrypted_content" in body.get("include", ()):
            items[0]["encrypted_content"] = new_id("sealed")
            server.given.append(items[0]["encrypted_content"])
    if reply.text or not reply.calls:
        content = [{"type": "output_text", "text": reply.text, "annotations": []}]
        items.append(
            {
                "type": "message",
                "id": new_id("msg_"),
                "role": "assistant",
                "status": "completed",
                "content": content,
            }
        )
    spoken = len(items)
    items += [
        {
            "type": "function_call",
            "id": new_id("fc_"),
            "call_id": new_id("call_"),
            "status": "completed",
            **function,
        }
        for function in reply.calls
    ]
    sent, received = reply.usage.get("prompt_tokens", 10), reply.usage.get("completion_tokens", 5)
    head = {"id": new_id("resp_"), "object": "response", "created_at": 1, "model": body["model"]}
    whole = {**head, "status": "completed", "output": items}
    whole["usage"] = {"input_tokens": sent, "output_tokens": received, "total_tokens": sent + received}
    if reply.finish_reason:
        whole.update(status="incomplete", incomplete_details={"reason": reply.finish_reason})
    events = [list(_events_of(index, item)) for index, item in enumerate(items)]
    created = {"type": "response.created", "response": {**head, "status": "in_progress", "output": []}}
    ended = {"type": f"response.{whole['status']}", "response": whole}
    early, late = (
        [event for group in groups for event in group] for groups in (events[:spoken], events[spoken:])
    )
    return whole, [created, *early], [*late, ended]


def _events_of(index, item):
    def event(kind, **fields):
        return {"type": f"response.{kind}", "output_index": index, "item_id": item["id"], **fields}

    blank = {"reasoning": {"summary": []}, "message": {"content": []}, "function_call": {"arguments": ""}}
    begun = {key: value for key, value in item.items() if key != "encrypted_content"}
    yield event("output_item.added", item={**begun, **blank[item["type"]]})
    if item["type"] == "reasoning":
        yield event(
            "reasoning_summary_part.added", summary_index=0, part={"type": "summary_text", "text": ""}
        )
        yield event("reasoning_summary_text.delta", summary_index=0, delta=item["summary"][0]["text"])
    elif item["type"] == "message":
        text = item["content"][0]["text"]
        yield from (event("output_text.delta", content_index=0, delta=word) for word in words_of(text))
        yield event("output_text.done", content_index=0, text=text)
    else:
        yield event("function_call_arguments.delta", delta=item["arguments"])
    yield event("output_item.done", item=item)
