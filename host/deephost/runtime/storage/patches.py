"""Build a patch from a runtime's stored turns. All of this blocks."""

from collections.abc import Collection, Iterable
from pathlib import Path

from deephost.store.protocol import OwnedRuntime, Store
from deephost.types.errors import error_for
from deephost.types.layout import turn_path
from deephost.types.patch import Patch
from deephost.types.stored import StoredTurn


def patch_of_owned(stored: OwnedRuntime, turn: int | None) -> Patch:
    journal = stored.journal
    return _patch(stored.folder, _folders(stored.runtime_id, journal.kept, journal.entries, turn))


def patch_of_stored(store: Store, runtime_id: str, turn: int | None) -> Patch:
    stored = store.read(runtime_id, measure=False)
    numbers = {each.number for each in (*stored.turns, *stored.undone)}
    folders = _folders(runtime_id, stored.turns, numbers, turn)
    with store.view(runtime_id, folders) as root:
        return _patch(root, folders)


def _folders(
    runtime_id: str, kept: Iterable[StoredTurn], numbers: Collection[int], turn: int | None
) -> list[str]:
    """List the folder of `turn`, which must be among `numbers`, or else those of the `kept` turns."""
    if turn is not None and (type(turn) is not int or turn not in numbers):
        raise error_for("config_invalid", f"{runtime_id} has no turn {turn!r:.40}.", stage="read")
    selected = [each.number for each in kept] if turn is None else [turn]
    return [f"{turn_path(number)}/" for number in selected]


def _patch(root: Path, folders: list[str]) -> Patch:
    from deephost.workspace.patch import patch_of  # Most programs never need it.

    return patch_of([root / folder for folder in folders])
