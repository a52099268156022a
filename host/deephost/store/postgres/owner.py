"""A runtime in Postgres that this process owns."""

import sqlite3
from collections.abc import Mapping

from deephost.store.errors import storage_errors
from deephost.store.journal import Line, Rewind
from deephost.store.postgres.leased_copy import LeasedCopy
from deephost.store.postgres.scanner import area_of
from deephost.store.workdir.blobs import write_blob
from deephost.store.workdir.branches import prepare_switch
from deephost.types.layout import BLOBS_FOLDER


class OwnedRow:
    """The Postgres store's `OwnedRuntime`. Each write goes to the working copy, and is then pushed."""

    def __init__(self, copy: LeasedCopy) -> None:
        self.lease = copy
        self.runtime_id = copy.runtime_id
        self.thread_id = copy.thread_id
        self.user = copy.user
        self.labels: Mapping[str, str] = copy.labels
        self.journal = copy.journal
        self.folder = copy.folder

    def confirm(self) -> None:
        self.lease.confirm()

    def append(self, line: Line, *, sync: bool) -> None:
        saved = []
        with self.lease.write_lock:
            if isinstance(line, Rewind) and not line.finished:
                self.confirm()
                with storage_errors(f"{self.folder} cannot be written", sqlite3.Error):
                    saved = prepare_switch(self.folder, self.journal.route_to(line.to_turn))
                line = line.model_copy(update={"saved": True})
            self.lease.push(line, map(area_of, saved))

    def sync(self) -> None:
        """Do nothing: the runtime was created by a commit, which is durable already."""

    def switch_checkpoints(self) -> None:
        self.lease.switch_checkpoints()

    def write_blob(self, data: bytes) -> str:
        with self.lease.write_lock:
            self.confirm()
            with storage_errors(f"{self.folder} cannot be written"):
                key = write_blob(self.folder, data, sync=False)
            self.lease.push(changed_areas=[BLOBS_FOLDER])
        return key

    def release(self) -> None:
        self.lease.release()

    def remove(self) -> None:
        self.lease.remove()
