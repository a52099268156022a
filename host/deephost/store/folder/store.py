"""The `Store` over an artifacts folder."""

import errno
import shutil
import sqlite3
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path

from deephost.store.errors import locked, storage_errors
from deephost.store.folder.forks import copy_runtime
from deephost.store.folder.journal_file import JOURNAL_FILE, JournalFile
from deephost.store.folder.listing import describe, list_runtimes
from deephost.store.folder.owner import OwnedFolder
from deephost.store.journal import Line
from deephost.store.labels import changed_labels
from deephost.store.protocol import NewRuntime, Query
from deephost.store.record import RUNTIME_ID, RuntimeRecord, id_for
from deephost.store.transcripts import Summary, transcript_of
from deephost.store.workdir.blobs import read_blob
from deephost.store.workdir.runtime_folder import RECORD_FILE, RuntimeFolder, temporary_folder
from deephost.types.errors import error_for
from deephost.types.stored import RuntimeInfo, Transcript
from deephost.workspace.artifacts import make_artifacts_folder


class FolderStore:
    """Keeps each runtime in a subfolder of the artifacts folder."""

    request_handover = None

    def __init__(self, artifacts: Path) -> None:
        self._artifacts = artifacts

    def create(self, new: NewRuntime, lines: Sequence[Line] = ()) -> OwnedFolder:
        return self._make(RuntimeRecord.of(new), lambda folder, thread_id: lines)

    def fork(self, source_id: str, at_turn: int | None, new: NewRuntime) -> OwnedFolder:
        source = self._folder(source_id)
        record = RuntimeRecord.of(new, source_id, source.read_record().user)
        return self._make(record, lambda folder, thread: copy_runtime(source, at_turn, folder, thread))

    def _make(self, record: RuntimeRecord, fill: Callable[[Path, str], Sequence[Line]]) -> OwnedFolder:
        """Build a runtime in a temporary folder, and rename that into place."""
        draft = temporary_folder(self._artifacts)
        folder = RuntimeFolder(self._artifacts / id_for(record.name))
        file = JournalFile()
        with (
            storage_errors(f"A runtime cannot be made in {self._artifacts}", sqlite3.Error),
            ExitStack() as on_failure,
        ):
            make_artifacts_folder(self._artifacts)
            draft.mkdir(mode=0o700)
            on_failure.callback(shutil.rmtree, draft, ignore_errors=True)
            lock = on_failure.enter_context(RuntimeFolder(draft).lock())
            (draft / RECORD_FILE).write_bytes(record.encode())
            (draft / JOURNAL_FILE).touch()
            for line in fill(draft, record.thread_id):
                file.append(draft, line, sync=False)
            try:
                draft.rename(folder.path)
            except OSError as error:
                if error.errno in (errno.ENOTEMPTY, errno.EEXIST):
                    raise locked(folder.runtime_id) from None
                raise
            on_failure.pop_all()
        owned = OwnedFolder(folder, lock, record, file)
        owned.summarize()
        return owned

    def own(self, runtime_id: str) -> OwnedFolder:
        folder = self._folder(runtime_id)
        with ExitStack() as on_failure:
            try:
                folder.read_record()  # Before a lock file is added to a folder that is not ours to change.
                with storage_errors(f"{folder.path} cannot be written"):
                    lock = on_failure.enter_context(folder.lock())
                owned = OwnedFolder(
                    folder, lock, folder.read_record(), self._load(folder, from_snapshot=True)
                )
            except Exception:
                self._folder(runtime_id)  # Its removal meanwhile would be the true cause.
                raise
            on_failure.pop_all()
        return owned

    def find(self, name: str) -> str | None:
        folder = RuntimeFolder(self._artifacts / id_for(name))
        with storage_errors(f"{self._artifacts} cannot be read"):
            return folder.runtime_id if folder.path.is_dir() else None

    def read(self, runtime_id: str, *, measure: bool = True) -> Transcript:
        folder = self._folder(runtime_id)
        record = folder.read_record()
        journal = self._load(folder).journal
        info = describe(folder, record, Summary.of(journal, record.created_at), measure)
        return transcript_of(journal, info, folder.path)

    def read_blob(self, runtime_id: str, key: str) -> bytes:
        return read_blob(self._folder(runtime_id).path, key)

    def view(
        self, runtime_id: str, paths: Sequence[str], *, max_bytes: int | None = None
    ) -> AbstractContextManager[Path]:
        return nullcontext(self._folder(runtime_id).path)

    def list(self, query: Query) -> list[RuntimeInfo]:
        with storage_errors(f"{self._artifacts} cannot be read"):
            return list_runtimes(self._artifacts, query)

    def relabel(self, runtime_id: str, changes: Mapping[str, str | None]) -> dict[str, str]:
        folder = self._folder(runtime_id)
        with storage_errors(f"The labels in {folder.path} cannot be written"):
            return folder.change_record(lambda old: {"labels": changed_labels(old.labels, changes)}).labels

    def remove(self, runtime_id: str) -> None:
        if isinstance(runtime_id, str) and RUNTIME_ID.fullmatch(runtime_id):
            with storage_errors(f"{runtime_id} cannot be removed"):
                RuntimeFolder(self._artifacts / runtime_id).delete_remains()
        folder = self._folder(runtime_id)
        with storage_errors(f"{folder.path} cannot be removed"), folder.lock():
            folder.delete()

    def _folder(self, runtime_id: str) -> RuntimeFolder:
        if isinstance(runtime_id, str) and RUNTIME_ID.fullmatch(runtime_id):
            path = self._artifacts / runtime_id
            with storage_errors(f"{self._artifacts} cannot be read"):
                if path.is_dir() and not path.is_symlink():
                    return RuntimeFolder(path)
        raise error_for(
            "runtime_not_found",
            f"There is no runtime {runtime_id!r:.80} in {self._artifacts}. "
            "Give a whole id, which starts with 'runtime-'.",
        )

    def _load(self, folder: RuntimeFolder, *, from_snapshot: bool = False) -> JournalFile:
        file = JournalFile()
        if from_snapshot:
            file.skip_to_snapshot(folder.path)
        with folder.reading():
            file.read_new_lines(folder.path)
        return file
