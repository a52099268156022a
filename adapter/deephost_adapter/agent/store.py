"""`UserStore`: the LangGraph store that tools and graphs get. It holds the items of the runtime's user."""

import secrets
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from functools import lru_cache, partial
from typing import Any

from langgraph.config import get_config
from langgraph.store.base import (
    BaseStore,
    GetOp,
    Item,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
    validate_op_namespace,
)
from pydantic_core import to_jsonable_python

from deephost.process.adapter import Sink
from deephost.process.wire import Start
from deephost.resolve.redaction.redactor import Redactor
from deephost.store.items.sqlite import SqliteItems
from deephost.types import items
from deephost.types.items import NO_ITEM, Found, Get, ListNamespaces, Namespace, Operation, Put, Search
from deephost_adapter.environments.threads import in_thread

Versions = dict[tuple[Namespace, str], str]

_MAX_OPEN_TASKS = 1024


class UserStore(BaseStore):
    """Opens nothing until it is used.

    If a node or a tool call gets an item and then puts it, the put raises `WriteConflict` when another
    runtime has changed the item in between.
    """

    supports_ttl = True

    def __init__(self, start: Start, sink: Sink, redactor: Redactor) -> None:
        self._redactor = redactor
        self._writer = secrets.token_hex(8)
        self._read_by: Callable[[str], Versions] = lru_cache(_MAX_OPEN_TASKS)(lambda task: {})
        self._run: Callable[[Sequence[Operation]], list[Found]]
        if start.lease_seconds:
            self._run = sink.use_store  # Only the caller has the database's password.
        else:
            self._run = partial(SqliteItems(start.plan.artifacts).batch, start.user)

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        return self._batch(list(ops), self._versions_read())

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return await in_thread(self._batch, list(ops), self._versions_read())

    def execute(self, operations: Sequence[Operation]) -> list[Found]:
        """Run deephost's own form of operations, with secrets kept out of what is stored. It blocks."""
        return self._run([self._redacted(each) if isinstance(each, Put) else each for each in operations])

    def _versions_read(self) -> Versions:
        """Return the versions of the items that the graph's running task has got."""
        try:
            task = get_config()["configurable"]["checkpoint_ns"]
        except (RuntimeError, KeyError):
            return {}
        return self._read_by(task)

    def _batch(self, ops: list[Op], versions: Versions) -> list[Result]:
        operations = [self._operation(op, versions) for op in ops]
        results = self.execute(operations)
        for operation, found in zip(operations, results, strict=True):
            if isinstance(operation, Get):
                versions[operation.namespace, operation.key] = (
                    found.items[0].version if found.items else NO_ITEM
                )
        for operation in operations:
            if isinstance(operation, Put) and operation.value is None:
                versions.pop((operation.namespace, operation.key), None)
        return list(map(_result, operations, results))

    def _operation(self, op: Op, versions: Versions) -> Operation:
        validate_op_namespace(op)
        if isinstance(op, GetOp):
            return Get(namespace=op.namespace, key=op.key, refresh_ttl=op.refresh_ttl)
        if isinstance(op, PutOp):
            return Put(
                namespace=op.namespace,
                key=op.key,
                value=None if op.value is None else _as_json(dict(op.value)),
                ttl=op.ttl,
                expected=versions.get((tuple(op.namespace), op.key)),
                writer=self._writer,
            )
        if isinstance(op, SearchOp):
            wanted = _as_json(op.filter or {})
            return Search(
                prefix=op.namespace_prefix,
                filter=wanted,
                limit=op.limit,
                offset=op.offset,
                refresh_ttl=op.refresh_ttl,
            )
        conditions = op.match_conditions or ()
        return ListNamespaces(
            prefixes=[each.path for each in conditions if each.match_type == "prefix"],
            suffixes=[each.path for each in conditions if each.match_type == "suffix"],
            max_depth=op.max_depth,
            limit=op.limit,
            offset=op.offset,
        )

    def _redacted(self, put: Put) -> Put:
        if put.value is None:
            return put
        redactor = self._redactor.conversation
        # Redacting a name would make two items one.
        if any(map(redactor.secrets_in, [*put.namespace, put.key])):
            raise ValueError("The item's namespace or key holds a secret, so it was not stored.")
        return put.model_copy(update={"value": redactor(put.value)})


def _as_json(value: dict[str, Any]) -> Any:
    return to_jsonable_python(value, inf_nan_mode="null")


def _result(operation: Operation, found: Found) -> Result:
    if isinstance(operation, Search):
        return [SearchItem(**_fields(item)) for item in found.items]
    if isinstance(operation, ListNamespaces):
        return found.namespaces
    return Item(**_fields(found.items[0])) if found.items else None


def _fields(item: items.Item) -> dict[str, Any]:
    return {
        "namespace": item.namespace,
        "key": item.key,
        "value": item.value,
        "created_at": datetime.fromtimestamp(item.created_at, UTC),
        "updated_at": datetime.fromtimestamp(item.updated_at, UTC),
    }
