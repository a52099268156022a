"""Read-only values that read both as objects and as mappings."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NoReturn, Self

from pydantic import BaseModel, ConfigDict
from pydantic_core import from_json


class Record(BaseModel, Mapping[str, Any]):
    """`record.status` and `record["status"]` are the same; `to_mapping()` is plain JSON."""

    model_config = ConfigDict(frozen=True, extra="allow", defer_build=True)

    @classmethod
    def from_mapping(cls, mapping: Mapping[str, Any]) -> Self:
        return cls.model_validate(dict(mapping))

    def to_mapping(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    def to_dict(self) -> dict[str, Any]:
        return self.to_mapping()

    @property
    def extra_fields(self) -> dict[str, Any]:
        return dict(self.model_extra or {})

    def __getitem__(self, key: str) -> Any:
        return self.__dict__[key] if key in self.__dict__ else self.extra_fields[key]

    def __iter__(self) -> Iterator[str]:  # type: ignore[override]
        return iter([*self.__dict__, *self.extra_fields])

    def __len__(self) -> int:
        return len(self.__dict__) + len(self.extra_fields)

    def __eq__(self, other: object) -> bool:
        return Mapping.__eq__(self, other)


def _refuse(*args: Any, **kwargs: Any) -> NoReturn:
    raise TypeError("Results are read-only; to_mapping() gives a copy that you can change.")


class _FrozenDict(dict[str, Any]):
    __slots__ = ()
    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class _FrozenList(list[Any]):
    __slots__ = ()
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse
    append = clear = extend = insert = pop = remove = reverse = sort = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


_UNCHANGING = frozenset({str, int, type(None), _FrozenDict, _FrozenList})


def freeze(value: Any) -> Any:
    """Return a read-only version of a JSON value, so that many results can share it."""
    if type(value) in _UNCHANGING:
        return value
    if isinstance(value, dict):
        # Testing here spares a call for most items, of which a resumed conversation has very many.
        return _FrozenDict(
            {key: item if type(item) in _UNCHANGING else freeze(item) for key, item in value.items()}
        )
    return _FrozenList(map(freeze, value)) if isinstance(value, list) else value


def parse_frozen(texts: Sequence[bytes]) -> list[Any]:
    """Many JSON texts as frozen values. `json` can freeze objects as it parses, which is quicker, but not arrays."""
    without_arrays = b",".join(text for text in texts if b"[" not in text)
    quick = iter(json.loads(b"[%b]" % without_arrays, object_hook=_FrozenDict))
    return [freeze(from_json(text)) if b"[" in text else next(quick) for text in texts]
