"""Tool calls, from the fragments that a Chat Completions server sends.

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
    """As they were sent, so they may be cut off."""
    extras: dict[str, Any]


@dataclass
class _Slot:
    index: int | None
    id: str
    name: str = ""
    times_named: int = 0
    pieces: list[str] = field(default_factory=list)
    extras: dict[str, Any] = field(default_factory=dict)

    def arguments(self) -> list[str]:
        """Several, if calls came one after the other with nothing to tell them apart."""
        text = "".join(self.pieces).strip() or "{}"
        if values := _json_values(text):
            values = [value for value in values if value != "{}"] or ["{}"]
            return values if len(values) <= max(self.times_named, 1) else [text]
        grows = all(later.startswith(earlier) for earlier, later in pairwise(self.pieces))
        return [self.pieces[-1] if grows else text]


class ChatCalls:
    def __init__(self) -> None:
        self._slots: list[_Slot] = []

    def add(self, fragment: dict[str, Any]) -> None:
        function = fragment.get("function") or {}
        name, text = function.get("name") or "", function.get("arguments") or ""
        text = text if isinstance(text, str) else json.dumps(text, ensure_ascii=False)
        call_id = str(fragment.get("id") or "")
        slot = self._slot_for(fragment.get("index"), call_id, name, text)
        slot.id = slot.id or call_id
        slot.name += name if name != slot.name else ""
        slot.times_named += bool(name)
        slot.pieces += [text] if text else []
        slot.extras |= {
            key: value for key, value in fragment.items() if value and key not in _STANDARD_FIELDS
        }

    def _slot_for(self, index: int | None, call_id: str, name: str, text: str) -> _Slot:
        """The latest call that the fragment can be part of, or else a new one."""
        for slot in reversed(self._slots):
            same_place = index in (None, slot.index) and (not call_id or slot.id in ("", call_id))
            name_may_go_on = not slot.name or (index is not None and not slot.pieces)
            if same_place and (name in ("", slot.name) or name_may_go_on):
                return slot
        same_id = [slot for slot in self._slots if call_id and slot.id == call_id]
        same_index = [slot for slot in self._slots if slot.index == index]
        is_a_start = text.lstrip()[:1] in ("", "{") and (name or (call_id and not same_id and not same_index))
        for slot in reversed([] if is_a_start else same_id or same_index or self._slots):
            if name in ("", slot.name):
                return slot
        self._slots.append(_Slot(index, call_id))
        return self._slots[-1]

    def calls(self) -> list[ChatCall]:
        """Each once, and with an id of its own."""
        calls: list[ChatCall] = []
        by_id: dict[str, list[ChatCall]] = {}
        for slot in self._slots:
            for text in slot.arguments() if slot.name or slot.pieces else ():
                others = by_id.setdefault(slot.id, []) if slot.id else []
                twin = next((call for call in others if _is_repeat(call, slot.name, text)), None)
                if twin:
                    twin.arguments, twin.extras = (
                        max(twin.arguments, text, key=len),
                        twin.extras | slot.extras,
                    )
                    continue
                call_id = slot.id if slot.id and not others else new_id("call")
                others.append(ChatCall(call_id, slot.name, text, slot.extras))
                calls.append(others[-1])
        return calls


def _is_repeat(call: ChatCall, name: str, text: str) -> bool:
    """Whether this is `call` again, perhaps more or less of it."""
    shorter, longer = sorted((call.arguments, text), key=len)
    return call.name == name and (shorter == "{}" or longer.startswith(shorter))


def _json_values(text: str) -> list[str]:
    """The distinct JSON values that make up `text`, each written in one way. None if anything is left over."""
    decoder, position = json.JSONDecoder(strict=False), 0
    values: dict[str, None] = {}
    try:
        while start := _NOT_SPACE.search(text, position):
            value, position = decoder.raw_decode(text, start.start())
            values[json.dumps({} if value is None else value, ensure_ascii=False)] = None
    except (ValueError, RecursionError):
        return []
    return list(values)
