"""`deephost memory`."""

import json
import time
from typing import Annotated

import typer
from rich.filesize import decimal

from deephost import Fabric
from deephost.frontends.cli import options
from deephost.frontends.cli.config.loader import load_config
from deephost.frontends.cli.errors import CommandError
from deephost.frontends.cli.output.formats import format_age, one_line, pluralize
from deephost.frontends.cli.output.terminal import print_json, print_message, stdout, styled
from deephost.sdk import items_for
from deephost.types.items import MEMORY_FOLDER, MEMORY_NAMESPACE, Item, Put, Search


def memory(
    config: options.Config,
    user: Annotated[
        str | None,
        typer.Option("--user", metavar="NAME", help="Only this user's. '' is for runtimes without a user."),
    ] = None,
    item: Annotated[
        str | None, typer.Option("--item", metavar="NAME", help="Only this item, named as in the list.")
    ] = None,
    remove: Annotated[bool, typer.Option("--remove", help="Remove them. Needs --user.")] = False,
    as_json: options.Json = False,
) -> None:
    """List or remove what is kept for users across conversations. With --json, the list has the values."""
    if remove and user is None:
        raise CommandError("Say whose memory to remove, with --user NAME.")
    store = items_for(Fabric().plan(load_config(config)))
    if remove and item is None:
        print_message(f"Removed {pluralize(store.clear(user or None), 'item')}.")
        return
    found = [
        (owner, each)
        for owner in (store.users() if user is None else [user or None])
        for each in sorted(store.batch(owner, [Search()])[0].items, key=_name)
        if item in (None, _name(each))
    ]
    if item is not None and not found:
        raise CommandError(f"There is no item {item!r}. See: deephost memory CONFIG")
    if remove:
        store.batch(
            user or None, [Put(namespace=each.namespace, key=each.key, value=None) for _, each in found]
        )
        print_message(f"Removed {pluralize(len(found), 'item')}.")
    elif as_json:
        print_json([{"user": owner, **each.model_dump(exclude={"version"})} for owner, each in found])
    elif found:
        _print_table(found)
    else:
        print_message("Nothing is stored.")


def _name(item: Item) -> str:
    if item.namespace == MEMORY_NAMESPACE:
        return MEMORY_FOLDER + item.key
    return f"{'.'.join(item.namespace)}/{item.key}"


def _print_table(found: list[tuple[str | None, Item]]) -> None:
    rows = [("USER", "SIZE", "CHANGED", "ITEM")]
    for user, item in found:
        size = decimal(len(json.dumps(item.value)))
        rows.append(
            (one_line(user or "''"), size, format_age(time.time() - item.updated_at), one_line(_name(item)))
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        stdout.print(styled("  ".join(map(str.ljust, row, widths)).rstrip()), soft_wrap=True)
