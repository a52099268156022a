"""`ItemUnion`: several stores of items, used as one."""

import heapq
import sys
from collections.abc import Iterator, Sequence
from itertools import islice

from deephost.store.items.filters import matches, select_namespaces
from deephost.store.items.table import ItemStore
from deephost.types.items import Get, Item, ListNamespaces, Namespace, Put, Quota, Search


class ItemUnion:
    """A write goes to every store. Of the items that stores have under one name, a read finds the latest.

    The methods block, and raise as those of `ItemStore` do.
    """

    def __init__(self, stores: Sequence[ItemStore]) -> None:
        self._stores = stores

    def put(self, user: str | None, put: Put, quota: Quota | None = None) -> None:
        for store in self._stores:
            store.batch(user, [put], quota)

    def get(self, user: str | None, get: Get) -> Item | None:
        items = [item for store in self._stores for item in store.batch(user, [get])[0].items]
        return max(items, key=lambda item: item.updated_at, default=None)

    def search(self, user: str | None, search: Search) -> Iterator[Item]:
        """Yield what a search finds, with only a few items in memory at a time."""
        passing = (item for item in self._latest(user, search.prefix) if matches(item.value, search.filter))
        end = None if search.limit is None else search.offset + search.limit
        expiring = []
        for item in islice(passing, search.offset, end):
            if search.refresh_ttl and item.ttl:
                expiring.append(item.model_copy(update={"value": {}}))
            yield item
        for store in self._stores:
            store.refresh(user, expiring)

    def _latest(self, user: str | None, prefix: Namespace) -> Iterator[Item]:
        seen: set[tuple[Namespace, str]] = set()
        scans = [store.scan(user, prefix) for store in self._stores]
        for item in heapq.merge(*scans, key=lambda item: item.updated_at, reverse=True):
            if (item.namespace, item.key) not in seen:
                seen.add((item.namespace, item.key))
                yield item

    def namespaces(self, user: str | None, request: ListNamespaces) -> list[Namespace]:
        everything = request.model_copy(update={"max_depth": None, "offset": 0, "limit": sys.maxsize})
        found = [name for store in self._stores for name in store.batch(user, [everything])[0].namespaces]
        return select_namespaces(found, request)

    def remove_expired(self) -> None:
        for store in self._stores:
            store.remove_expired()
