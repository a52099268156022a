"""Reads several small text files of a stored runtime at once, for a client to show."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from deephost.resolve.redaction.sources import redactor_for
from deephost.store import store_for
from deephost.store.open_request import identify
from deephost.system.blocking import finish_in_thread
from deephost.types.layout import WORKSPACE_FOLDER
from deephost.types.reports import RunPlan
from deephost.workspace import files
from deephost.workspace.hidden import Hidden


async def read_text_files(
    plan: RunPlan, name: str, paths: Sequence[str], *, max_file_bytes: int, max_bytes: int
) -> dict[str, str]:
    """Return the text of these files of the workspace, without secrets.

    A file is left out if it is gone, is not text, or is over a limit. The first paths get the room.
    """
    return await finish_in_thread(lambda: _read(plan, name, paths, max_file_bytes, max_bytes))


def _read(plan: RunPlan, name: str, paths: Sequence[str], max_file_bytes: int, room: int) -> dict[str, str]:
    store = store_for(plan)
    hidden = Hidden.within(plan.workspace, plan) if plan.workspace else Hidden()
    shown = [path for path in paths if ".." not in path.split("/") and not hidden.covers(path)]
    stored = [f"{WORKSPACE_FOLDER}/{path}" for path in shown]
    found = {}
    with store.view(identify(store, None, name), stored, max_bytes=max_file_bytes) as folder:
        root = str(plan.workspace or folder / WORKSPACE_FOLDER)
        for path in shown:
            with suppress(OSError, UnicodeError), files.open_file(root, path) as (file, size):
                if size <= min(max_file_bytes, room):
                    text = file.read(size).decode()
                    if "\0" not in text:
                        found[path] = text
                        room -= size
        redactor = redactor_for(plan, Path(root)).refresh("\n".join(found.values()))
    return {path: redactor.conversation.text(text) for path, text in found.items()}
