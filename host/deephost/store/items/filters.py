"""LangGraph's filters on values and on namespaces."""

import operator
from collections.abc import Callable, Iterable
from typing import Any

from deephost.types.items import ListNamespaces, Namespace

_ORDERINGS: dict[str, Callable[[Any, Any], bool]] = {
    "$gt": operator.gt,
    "$gte": operator.ge,
    "$lt": operator.lt,
    "$lte": operator.le,
}


def matches(value: Any, wanted: Any) -> bool:
    """Whether a value passes a filter. An object need only have the fields that the filter names."""
    if isinstance(wanted, dict):
        if any(name.startswith("$") for name in wanted):
            return all(_compare(value, name, operand) for name, operand in wanted.items())
        return isinstance(value, dict) and all(matches(value.get(name), wanted[name]) for name in wanted)
    if isinstance(wanted, list):
        return isinstance(value, list) and len(value) == len(wanted) and all(map(matches, value, wanted))
    return bool(value == wanted)


def check_filter(wanted: Any) -> Any:
    """Return a filter as it is. Raises `ValueError` if it has an unknown operator, whatever items there are."""
    if isinstance(wanted, dict) and any(name.startswith("$") for name in wanted):
        for name, operand in wanted.items():
            _compare(None, name, operand)
    elif isinstance(wanted, dict | list):
        for part in wanted.values() if isinstance(wanted, dict) else wanted:
            check_filter(part)
    return wanted


def _compare(value: Any, name: str, operand: Any) -> bool:
    if name == "$eq":
        return bool(value == operand)
    if name == "$ne":
        return bool(value != operand)
    if name not in _ORDERINGS:
        raise ValueError(f"A filter has no operator {name!r:.40}. Use $eq, $ne, {', '.join(_ORDERINGS)}.")
    try:
        return _ORDERINGS[name](float(value), float(operand))
    except (TypeError, ValueError, OverflowError):
        # Texts such as dates have an order too. A missing field passes no comparison.
        return isinstance(value, str) and isinstance(operand, str) and _ORDERINGS[name](value, operand)


def select_namespaces(namespaces: Iterable[Namespace], request: ListNamespaces) -> list[Namespace]:
    chosen = {
        namespace[: request.max_depth]
        for namespace in namespaces
        if all(_starts_with(namespace, prefix) for prefix in request.prefixes)
        and all(_starts_with(namespace[::-1], suffix[::-1]) for suffix in request.suffixes)
    }
    return sorted(chosen)[request.offset : request.offset + request.limit]


def _starts_with(namespace: Namespace, pattern: Namespace) -> bool:
    pairs = zip(namespace, pattern, strict=False)
    return len(namespace) >= len(pattern) and all(wanted in ("*", label) for label, wanted in pairs)
