"""The items that a user keeps across runtimes, and the operations on them. They mirror LangGraph's store."""

from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

Namespace = tuple[str, ...]

MEMORY_FOLDER = "/memories"
MEMORY_NAMESPACE = ("deephost", "memories")
"""Holds the files of `MEMORY_FOLDER`, in the form of Deep Agents' `StoreBackend`."""
NO_ITEM = ""
"""The version of an item that does not exist."""


class _Model(BaseModel):
    model_config = ConfigDict(defer_build=True, frozen=True, hide_input_in_errors=True)


class Item(_Model):
    namespace: Namespace
    key: str
    value: dict[str, Any]
    version: str
    """Changes whenever the value does."""
    created_at: float
    updated_at: float
    ttl: float | None = None


class Get(_Model):
    type: Literal["get"] = "get"
    namespace: Namespace
    key: str
    refresh_ttl: bool = False


class Put(_Model):
    """Stores a value, or with None removes the item."""

    type: Literal["put"] = "put"
    namespace: Namespace
    key: str
    value: dict[str, Any] | None
    ttl: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    """The minutes for which the item outlives its last write, or its last read with `refresh_ttl`."""
    expected: str | None = None
    """If given, the batch fails with `WriteConflict` unless the item has this version."""
    writer: str = ""
    """If given, a change that this writer made is no conflict."""


class Search(_Model):
    """Finds the items at or below a namespace, the latest first."""

    type: Literal["search"] = "search"
    prefix: Namespace = ()
    filter: dict[str, Any] = Field(default_factory=dict)
    limit: int | None = Field(default=None, ge=0)
    offset: int = Field(default=0, ge=0)
    refresh_ttl: bool = False


class ListNamespaces(_Model):
    """Lists namespaces in order. In a prefix or a suffix, `*` stands for any one label."""

    type: Literal["namespaces"] = "namespaces"
    prefixes: list[Namespace] = Field(default_factory=list)
    suffixes: list[Namespace] = Field(default_factory=list)
    max_depth: int | None = Field(default=None, ge=0)
    limit: int = Field(default=100, ge=0)
    offset: int = Field(default=0, ge=0)


Operation = Annotated[Get | Put | Search | ListNamespaces, Field(discriminator="type")]


class Found(_Model):
    """The result of one operation. That of a `Put` is empty."""

    items: list[Item] = Field(default_factory=list)
    namespaces: list[Namespace] = Field(default_factory=list)


class Quota(NamedTuple):
    """How much one user may keep in a store."""

    items: int
    size: int
    """In bytes of JSON."""


class ItemTooLarge(ValueError):
    """An item is past the limit on its size, or on its user's quota. Nothing was written."""


class WriteConflict(Exception):
    """An item changed between a read and the write that was based on it. Nothing was written."""
