"""The routes for the store, which holds the items that the caller's agents read and write."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Response
from pydantic import AfterValidator, Field

from deephost.frontends.server.bodies import Body
from deephost.frontends.server.errors import ApiError, invalid
from deephost.frontends.server.graph_api.bodies import MAX_TTL_MINUTES, Limit, Metadata, Offset
from deephost.frontends.server.graph_api.states import timestamp
from deephost.frontends.server.json_lists import json_object
from deephost.frontends.server.service import ApiRequest, StrictRoute
from deephost.frontends.server.views import Json
from deephost.sdk import check_filter
from deephost.types.items import Get, Item, ItemTooLarge, ListNamespaces, Put, Quota, Search

router = APIRouter(route_class=StrictRoute, tags=["Store"])


def _check_label(label: str) -> str:
    if "." in label or "\0" in label:
        raise ValueError("a label of a namespace cannot hold a period or NUL")
    return label


Label = Annotated[str, Field(min_length=1, max_length=1000), AfterValidator(_check_label)]
Labels = Annotated[tuple[Label, ...], Field(max_length=32)]


class ItemName(Body):
    namespace: Labels
    key: str


class NewItem(Body):
    namespace: Annotated[Labels, Field(min_length=1)]
    key: Annotated[str, Field(max_length=4096)]
    value: Json
    ttl: Annotated[float, Field(gt=0, le=MAX_TTL_MINUTES)] | None = None
    """In minutes."""
    index: bool | list[str] | None = None
    """There are no embeddings, so this changes nothing."""


class ItemSearch(Body):
    namespace_prefix: Labels = ()
    filter: Annotated[Metadata, AfterValidator(check_filter)]
    limit: Limit = 10
    offset: Offset = 0
    refresh_ttl: bool = True
    query: str | None = None
    """There are no embeddings, so this changes nothing."""


class NamespaceSearch(Body):
    prefix: Labels = ()
    suffix: Labels = ()
    max_depth: Annotated[int, Field(ge=1, le=1000)] | None = None
    limit: Limit = 100
    offset: Offset = 0


def _user(request: ApiRequest) -> str | None:
    return request.caller.id or None


def _serialize(item: Item) -> Json:
    return {
        "namespace": item.namespace,
        "key": item.key,
        "value": item.value,
        "created_at": timestamp(item.created_at),
        "updated_at": timestamp(item.updated_at),
    }


def _store(request: ApiRequest, item: NewItem) -> None:
    """Store an item with its secrets hidden, as an agent's would be. It blocks."""
    service = request.service
    names = [*item.namespace, item.key]
    if service.hide_secrets(request.caller, names) != names:  # Redacting a name would make two items one.
        raise invalid("The item's namespace or key holds a secret, so it was not stored.")
    value = service.hide_secrets(request.caller, item.value)
    put = Put(namespace=item.namespace, key=item.key, value=value, ttl=item.ttl)
    limits = service.limits
    quota = Quota(limits.store_items_per_user, limits.store_bytes_per_user) if request.caller.id else None
    try:
        service.items.put(_user(request), put, quota)
    except ItemTooLarge as error:
        raise ApiError(413, "input_too_large", str(error)) from None


@router.put("/store/items", status_code=204)
async def put_item(request: ApiRequest, item: NewItem) -> Response:
    if item.namespace[0] == "langgraph":
        raise invalid('A namespace cannot begin with "langgraph".')
    await asyncio.to_thread(_store, request, item)
    return Response(status_code=204)


@router.get("/store/items")
async def get_item(request: ApiRequest, key: str, namespace: str = "", refresh_ttl: bool = True) -> Response:
    """Get an item, or null. Periods join the labels of `namespace`."""
    get = Get(namespace=tuple(namespace.split(".")), key=key, refresh_ttl=refresh_ttl)
    item = await asyncio.to_thread(request.service.items.get, _user(request), get)
    return await json_object(_serialize(item) if item else None)


@router.delete("/store/items", status_code=204)
async def delete_item(request: ApiRequest, name: ItemName) -> Response:
    removal = Put(namespace=name.namespace, key=name.key, value=None)
    await asyncio.to_thread(request.service.items.put, _user(request), removal)
    return Response(status_code=204)


@router.post("/store/items/search")
async def search_items(request: ApiRequest, body: ItemSearch) -> Response:
    """Find the items at or below a namespace, the latest first."""
    search = Search(
        prefix=body.namespace_prefix, **body.model_dump(include={"filter", "limit", "offset", "refresh_ttl"})
    )
    found = request.service.items.search(_user(request), search)
    return await json_object({"items": ({**_serialize(item), "score": None} for item in found)})


@router.post("/store/namespaces")
async def list_namespaces(request: ApiRequest, body: NamespaceSearch) -> Response:
    """List namespaces in order. In `prefix` and `suffix`, `*` stands for any one label."""
    listing = ListNamespaces(
        prefixes=[body.prefix],
        suffixes=[body.suffix],
        **body.model_dump(include={"max_depth", "limit", "offset"}),
    )
    namespaces = await asyncio.to_thread(request.service.items.namespaces, _user(request), listing)
    return await json_object({"namespaces": namespaces})
