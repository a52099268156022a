"""Copy a runtime into a new folder, while its owner may be taking turns."""

import shutil
from pathlib import Path

from deephost.store.folder.journal_file import JournalFile
from deephost.store.fork import ForkPoint
from deephost.store.journal import Entry, Rewind
from deephost.store.workdir.branches import add_saved, require_saved
from deephost.store.workdir.checkpoints import CHECKPOINTS_FILE, copy_checkpoints
from deephost.store.workdir.runtime_folder import RuntimeFolder


def copy_runtime(source: RuntimeFolder, at_turn: int | None, target: Path, thread_id: str) -> list[Entry]:
    """Copy the checkpoints and files, and return the entries for the new journal."""
    point = _copy_conversation(source, at_turn, target, thread_id)
    for name in point.folders:
        if (source.path / name).is_dir():
            shutil.copytree(source.path / name, target / name, symlinks=True)
    return point.entries


def _copy_conversation(source: RuntimeFolder, at_turn: int | None, target: Path, thread_id: str) -> ForkPoint:
    """Copy the checkpoints, starting over if the source's owner changed them meanwhile."""
    file = JournalFile()
    with source.reading():
        file.read_new_lines(source.path)
    while True:
        point = ForkPoint.of(file.journal, at_turn, source.runtime_id)
        require_saved(source.path, point.route)
        copy_checkpoints(source.path, target, thread_id, point.cursor, beyond=point.beyond)
        add_saved(source.path, target, point.route, thread_id)
        # A turn or a rewind is in the journal before it touches a checkpoint.
        with source.reading():
            meanwhile = file.read_new_lines(source.path)
        if not any(point.beyond or isinstance(line, Rewind) for line in meanwhile):
            return point
        (target / CHECKPOINTS_FILE).unlink(missing_ok=True)
