"""Lossless changes to a request's format, and the error texts that call for each."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from deephost_adapter.models.requests.edits import CALLS_AS_TEXT, EDITS, NO_REASONING, Edit
from deephost_config.providers import BLANK_REASONING, NO_SIGNATURE, RequestFormat


@dataclass(frozen=True)
class FormatChange:
    """A change to the form of all later requests to an endpoint."""

    name: str
    """Stored with replies, so it must not change."""
    how: str
    """Ends the sentence "It was sent again ..."."""
    hint: str
    """A pattern in the refusals that call for it."""
    change: Callable[[RequestFormat], RequestFormat]


Remedy = FormatChange | Edit


def _other_max_tokens_field(form: RequestFormat) -> RequestFormat:
    other = "max_completion_tokens" if form.max_tokens_field == "max_tokens" else "max_tokens"
    return replace(form, max_tokens_field=other)


def _omit_field(field: str, hint: str) -> FormatChange:
    return FormatChange(
        f"no_{field}", f"without `{field}`", hint, lambda form: replace(form, without=(*form.without, field))
    )


def _unsupported_pattern(field: str) -> str:
    """Return a pattern for an error that names the field as unsupported."""
    refused = r"unsupported|not (supported|permitted|allowed)|extra_forbidden|unknown|unrecognized|unexpected"
    return rf"^(?=.*({field}))(?=.*({refused}))"


UNFORCED = FormatChange(
    "unforced",
    "without forcing a tool call",
    r"tool[_ ]choice|forced tool",
    lambda form: replace(form, forced_choice=False),
)
STRICT_ORDER = FormatChange(
    "strict_order",
    "with the roles taking turns and short call ids",
    r"after role|must alternate|tool call id|roles? (must|should)|successive user",
    lambda form: replace(form, strict_order=True),
)
NO_EXTRA_FIELDS = FormatChange(
    "no_extra_fields",
    "without the fields that it had added to its replies",
    _unsupported_pattern("reasoning_content|reasoning_details|extra_content|.reasoning."),
    lambda form: replace(form, extra_fields=False),
)
NO_CACHE_MARKS = FormatChange(
    "no_cache_marks",
    "without asking for prompt caching",
    r"cache_control|prompt caching",
    lambda form: replace(form, cache_marks=False),
)

_FORMAT_CHANGES = (
    FormatChange(
        "max_tokens_field",
        "with the other name for max_tokens",
        _unsupported_pattern(r"\bmax_(completion_)?tokens"),
        _other_max_tokens_field,
    ),
    _omit_field("stream_options", "stream_options"),
    _omit_field(
        "include", r"encrypted content is not supported|" + _unsupported_pattern(r"['\"`]include['\"`]")
    ),
    UNFORCED,
    STRICT_ORDER,
    FormatChange(
        "single_calls",
        "with one tool call in each reply",
        r"only supports single tool.calls",
        lambda form: replace(form, single_calls=True),
    ),
    FormatChange(
        "blank_reasoning",
        "with blank reasoning on the replies that have none",
        r"reasoning_content.{0,40}(passed back|missing)|missing.{0,10}reasoning_content",
        lambda form: replace(form, reply_needs=BLANK_REASONING),
    ),
    FormatChange(
        "no_signature",
        "with the stand-in signature on the calls that have none",
        r"missing.{0,10}thought_signature",
        lambda form: replace(form, call_needs=NO_SIGNATURE),
    ),
    NO_EXTRA_FIELDS,
    FormatChange(
        "text_only",
        "with notes in place of media, as it takes only text",
        r"(not|n't) support (image input|images|vision|multi-?modal)|that support image input|not a multimodal"
        r"|required for image input"
        r"|(image|vision) inputs? (is|are) not supported|image_url is only supported|unknown variant .image_url",
        lambda form: replace(form, media=()),
    ),
    NO_CACHE_MARKS,  # Last, as a refusal of something else may quote a marked message.
)
_REASONING_HINT = r"signature|encrypted.content|`thinking`|type .reasoning."
_MEDIA_HINT = (
    r"\b(images?|image_url|input_image|media|media_type|base64"
    r"|file|input_file|file_data|pdf|document|audio|input_audio|video)\b"
)

BY_NAME: dict[str, Remedy] = {remedy.name: remedy for remedy in _FORMAT_CHANGES}
BY_NAME.update((edit.name, edit) for edit in EDITS)

GUESSES: tuple[tuple[Remedy, ...], ...] = (
    (STRICT_ORDER,),
    (UNFORCED,),
    (NO_EXTRA_FIELDS,),
    (NO_REASONING,),
    (NO_CACHE_MARKS,),
    (CALLS_AS_TEXT,),
    (STRICT_ORDER, UNFORCED, NO_REASONING, NO_CACHE_MARKS, CALLS_AS_TEXT),
)
"""For a refusal that hints at nothing. Each is tried on its own first, so that only what is needed is kept."""


def hinted_at(text: str) -> Iterator[Remedy]:
    """Yield the remedies that an error's text calls for, best first."""
    yield from (change for change in _FORMAT_CHANGES if _mentions(text, change.hint))
    if _mentions(text, _REASONING_HINT):
        yield NO_REASONING


def mentions_media(text: str) -> bool:
    return _mentions(text, _MEDIA_HINT)


def _mentions(text: str, pattern: str) -> bool:
    return bool(re.search(pattern, text, re.IGNORECASE | re.DOTALL))
