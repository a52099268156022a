"""List runtimes from their records and summaries. Only those on the page are looked at closely."""

import os
import stat
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from deephost.store.folder.journal_file import JournalFile
from deephost.store.folder.summaries import Stamp, journal_stamp, read_json, read_summary, write_summary
from deephost.store.protocol import Query
from deephost.store.record import RUNTIME_ID, RuntimeRecord
from deephost.store.transcripts import Summary
from deephost.store.workdir.runtime_folder import RECORD_FILE, RuntimeFolder
from deephost.types.layout import SCRATCH_FOLDER
from deephost.types.stored import RuntimeInfo
from deephost.workspace import tree
from deephost.workspace.files import MODE, SIZE
from deephost_config.errors import FabricError


def list_runtimes(artifacts: Path, query: Query) -> list[RuntimeInfo]:
    found = []
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(artifacts) as entries:
        for entry in entries:
            if _is_wanted(entry, query):
                with suppress(OSError):  # It was removed meanwhile.
                    found.append((-_last_used_at(entry.path), entry.name))
    found.sort()
    infos = []
    for negated_time, name in found[query.offset :][: query.limit]:
        folder = RuntimeFolder(artifacts / name)
        try:
            summary = Summary.model_validate(_summary(str(folder.path)))
            infos.append(describe(folder, folder.read_record(), summary))
        except (FabricError, ValueError):
            if folder.path.is_dir():
                infos.append(_describe_unreadable(folder, -negated_time))
    return infos


def describe(
    folder: RuntimeFolder, record: RuntimeRecord, summary: Summary, measure: bool = True
) -> RuntimeInfo:
    return RuntimeInfo(
        **_on_disk(folder, measure),
        **summary.info_fields(folder.is_open()),
        **record.info_fields(folder.runtime_id),
    )


def _describe_unreadable(folder: RuntimeFolder, used_at: float) -> RuntimeInfo:
    return RuntimeInfo(
        **_on_disk(folder), state="open" if folder.is_open() else "unreadable", last_used_at=used_at
    )


def _is_wanted(entry: os.DirEntry[str], query: Query) -> bool:
    return (
        entry.name.startswith(query.prefix)
        and RUNTIME_ID.fullmatch(entry.name) is not None
        and entry.is_dir(follow_symlinks=False)
        and (not query.labels or _has_labels(entry.path, query.labels))
    )


def _has_labels(folder: str, wanted: Mapping[str, str]) -> bool:
    try:
        labels = read_json(f"{folder}/{RECORD_FILE}")["labels"]
        return all(labels[key] == value for key, value in wanted.items())
    except (OSError, ValueError, LookupError, TypeError):
        return False


def _last_used_at(folder: str) -> float:
    try:
        return _last_used_while(folder, journal_stamp(folder))
    except (OSError, FabricError):
        return os.stat(folder).st_mtime


@lru_cache(maxsize=2**16)
def _last_used_while(folder: str, stamp: Stamp) -> float:
    """Read a runtime's last use. It is cached, so that repeated listings open only the summaries that changed."""
    return float(_summary(folder)["last_used_at"])


def _summary(folder: str) -> dict[str, Any]:
    return read_summary(folder) or dict(_summarize(RuntimeFolder(Path(folder))))


def _summarize(folder: RuntimeFolder) -> Summary:
    """Rebuild a summary from the journal: for format 1, or after an owner died between two writes."""
    record = folder.read_record()
    file = JournalFile()
    with folder.reading():
        stamp = journal_stamp(folder.path)
        file.read_new_lines(folder.path)
    summary = Summary.of(file.journal, record.created_at)
    write_summary(folder.path, summary, stamp)
    return summary


def _on_disk(folder: RuntimeFolder, measure: bool = True) -> dict[str, Any]:
    size = 0
    for listed in tree.walk(os.path.realpath(folder.path)) if measure else ():
        # It holds hard links to the workspace's files, and goes when the runtime stops.
        if not listed.path and SCRATCH_FOLDER in listed.subfolders:
            listed.subfolders.remove(SCRATCH_FOLDER)
        size += sum(stamp[SIZE] for stamp in listed.entries.values() if not stat.S_ISDIR(stamp[MODE]))
    return {"runtime_id": folder.runtime_id, "path": folder.path, "size_bytes": size}
