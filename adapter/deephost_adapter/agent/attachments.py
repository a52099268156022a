"""Puts the content of attachments into a model request. The history holds only references to them."""

import base64
from collections.abc import Callable, Sequence
from typing import Any

from langchain_core.messages import AnyMessage, HumanMessage

from deephost.types.content import Attachment, attachments_in, text_for_model
from deephost.types.errors import StorageError
from deephost_adapter.agent.failures import ModelFailure
from deephost_adapter.agent.turn import current_scope
from deephost_adapter.models.build import Model
from deephost_adapter.models.requests.content import matches_type
from deephost_adapter.models.requests.edits import unanswered


def with_attached_text(messages: Sequence[AnyMessage]) -> list[AnyMessage]:
    """Inline the text attachments. Call it before the history is measured, since text fills the window."""
    return [_inline_attachments(message, lambda file: file.is_text) for message in messages]


def with_attached_media(messages: Sequence[AnyMessage]) -> list[AnyMessage]:
    """Inline all attachments. Call it last, since an image's size in bytes says nothing of its tokens."""
    return [_inline_attachments(message, lambda file: True) for message in messages]


def check_attachments(messages: Sequence[AnyMessage], model: Model) -> None:
    """Raise `ModelFailure` if the model cannot take a file attached to this turn's input.

    Otherwise an answer from a model that never saw the image would look like a real one.
    """
    given = current_scope().turn.request.message
    media = [file for file in given.attachments if not file.is_text]
    if not media:
        return
    for message in model.endpoint.edited(
        [message for message in unanswered(messages) if message.id == given.id]
    ):
        kept = [block for block in message.content if isinstance(block, dict) and "base64" in block]
        refused = [file for file in media if not matches_type(model.endpoint.form.media, file.media_type)]
        if not refused and len(kept) < len(media):
            refused = media
        if refused:
            raise ModelFailure(
                "model_rejected",
                f"The model {model.config.model!r} cannot take {', '.join(map(str, refused))}. "
                "Use a model that can, or go on without it: later turns give the model a note in its place.",
                role=model.role,
            )


def _inline_attachments(message: AnyMessage, wanted: Callable[[Attachment], bool]) -> AnyMessage:
    if isinstance(message.content, str) or not isinstance(message, HumanMessage):
        return message
    content = []
    for part in message.content:
        files = attachments_in([part])
        content.append(_content_block(files[0]) if files and wanted(files[0]) else part)
    return message.model_copy(update={"content": content})


def _content_block(file: Attachment) -> dict[str, Any]:
    turn = current_scope().turn
    try:
        data = turn.read_blob(file.key)
    except StorageError:
        turn.warn(f"The attachment {file} is no longer in the runtime's store.")
        return {"type": "text", "text": f"[The attachment {file} is no longer available.]"}
    if file.is_text:
        return {"type": "text", "text": text_for_model(file, data)}
    kind = "image" if file.media_type.startswith("image/") else "file"
    encoded = base64.b64encode(data).decode()
    return {"type": kind, "base64": encoded, "mime_type": file.media_type, "filename": file.name}
