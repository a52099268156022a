"""What a turn's input may be."""

import json
from typing import Any

from deephost.types.errors import error_for

MAX_INPUT_BYTES = 16 * 1024 * 1024


def input_text(value: Any) -> str:
    """Return a turn's input as text, encoding other values as JSON. Raises if it is too large."""
    try:
        text = value if isinstance(value, str) else json.dumps(value, sort_keys=True, ensure_ascii=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise error_for(
            "config_invalid", f"The input must be text or JSON: {error}", stage="invoke"
        ) from None
    if len(text) > MAX_INPUT_BYTES or len(text.encode(errors="replace")) > MAX_INPUT_BYTES:
        message = "The input is over the limit of 16 MiB. Put it in a file of the workspace and name that."
        raise error_for("input_too_large", message, stage="invoke")
    return text


def looks_like_content_blocks(value: Any) -> bool:
    """Whether this is a message, or its parts, in a provider's format."""
    if isinstance(value, dict) and isinstance(value.get("content"), list):
        value = value["content"]
    kinds = ("text", "image", "image_url", "file", "document", "input_text", "input_image", "input_file")
    return any(
        isinstance(part, dict) and (part.get("type") in kinds or ("role" in part and "content" in part))
        for part in (value if isinstance(value, list | tuple) else [value])
    )
