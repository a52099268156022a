"""Assembles tool calls from the fragments that a Chat Completions server sends.

Servers leave out indexes and ids, give one to every call or a new one to every fragment, repeat names, and
send whole calls twice.
"""

import json
import re
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from deephost.types.results import new_id

_STANDARD_FIELDS = ("index", "id", "type", "function")
_NOT_SPACE = re.compile(r"\S")


@dataclass
class ChatCall:
    id: str
    name: str
    arguments: str
    """The JSON text as it was sent, which may be truncated."""
    extras: dict[str, Any]


@dataclass
class _PartialCall:
    """The fragments that have arrived for one call."""

    index: int | None
    id: str
    name: str = ""
    times_named: int = 0
    pieces: list[str] = field(default_factory=list)
    extras: dict[str, Any] = field(default_factory=dict)

    def arguments(self) -> list[str]:
        """Return the JSON arguments. There are several if calls had no index or id of their own."""
        text = "".join(self.pieces).strip() or "{}"
        values = _json_values(text)
        if values:
            values = [value for value in values if value != "{}"] or ["{}"]
            return values if len(values) <= max(self.times_named, 1) else [text]
        grows = all(later.startswith(earlier) for earlier, later in pairwise(self.pieces))
        return [self.pieces[-1] if grows else text]


class ChatCalls:
    """Accumulates the tool call fragments of one reply."""

    def __init__(self) -> None:
        self._partials: list[_PartialCall] = []

    def add(self, fragment: dict[str, Any]) -> None:
        function = fragment.get("function") or {}
        name = function.get("name") or ""
        text = function.get("arguments") or ""
        if not isinstance(text, str):
            text = json.dumps(text, ensure_ascii=False)
        call_id = str(fragment.get("id") or "")
        partial = self._find_or_add(fragment.get("index"), call_id, name, text)
        partial.id = partial.id or call_id
        if name != partial.name:
            partial.name += name
        if name:
            partial.times_named += 1
        if text:
            partial.pieces.append(text)
        partial.extras |= {
            key: value for key, value in fragment.items() if value and key not in _STANDARD_FIELDS
        }

    def _find_or_add(self, index: int | None, call_id: str, name: str, text: str) -> _PartialCall:
        """Return the latest call that the fragment can belong to, or else a new one."""
        for partial in reversed(self._partials):
            same_place = index in (None, partial.index) and (not call_id or partial.id in ("", call_id))
            name_may_go_on = not partial.name or (index is not None and not partial.pieces)
            if same_place and (name in ("", partial.name) or name_may_go_on):
                return partial
        same_id = [partial for partial in self._partials if call_id and partial.id == call_id]
        same_index = [partial for partial in self._partials if partial.index == index]
        is_a_start = text.lstrip()[:1] in ("", "{") and (name or (call_id and not same_id and not same_index))
        if not is_a_start:
            for partial in reversed(same_id or same_index or self._partials):
                if name in ("", partial.name):
                    return partial
        self._partials.append(_PartialCall(index, call_id))
        return self._partials[-1]

    def calls(self) -> list[ChatCall]:
        """Return the assembled calls, without duplicates and with unique ids."""
        calls: list[ChatCall] = []
        by_id: dict[str, list[ChatCall]] = {}
        for partial in self._partials:
            if not partial.name and not partial.pieces:
                continue
            for text in partial.arguments():
                others = by_id.setdefault(partial.id, []) if partial.id else []
                duplicate = next((call for call in others if _is_repeat(call, partial.name, text)), None)
                if duplicate:
                    duplicate.arguments = max(duplicate.arguments, text, key=len)
                    duplicate.extras = duplicate.extras | partial.extras
                    continue
                call_id = partial.id if partial.id and not others else new_id("call")
                others.append(ChatCall(call_id, partial.name, text, partial.extras))
                calls.append(others[-1])
        return calls


def _is_repeat(call: ChatCall, name: str, text: str) -> bool:
    """Whether the name and arguments repeat `call`, possibly as a shorter or longer version."""
    shorter, longer = sorted((call.arguments, text), key=len)
    return call.name == name and (shorter == "{}" or longer.startswith(shorter))


def _json_values(text: str) -> list[str]:
    """Split concatenated JSON into its distinct values, normalized. Empty if the text is invalid."""
    decoder = json.JSONDecoder(strict=False)
    position = 0
    values: dict[str, None] = {}
    try:
        while start := _NOT_SPACE.search(text, position):
            value, position = decoder.raw_decode(text, start.start())
            values[json.dumps({} if value is None else value, ensure_ascii=False)] = None
    except (ValueError, RecursionError):
        return []
    return list(values)
