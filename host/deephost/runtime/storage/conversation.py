"""`Conversation`: the stored side of an open runtime, to which turns and rewinds are written."""

import secrets
import time
from contextlib import suppress
from functools import partial
from typing import Any

from deephost.process import wire
from deephost.resolve.redaction.redactor import Redactor, Secret
from deephost.resolve.redaction.sources import redactor_for
from deephost.runtime.storage import rewinds
from deephost.runtime.storage.uploads import Uploads, write_uploads
from deephost.runtime.turn.decisions import site_of
from deephost.runtime.turn.idempotency import receipt_for
from deephost.runtime.turn.request import QueuedTurn
from deephost.runtime.turn.steering import not_yet_in
from deephost.store.errors import describe_left_behind
from deephost.store.journal import Entry, Journal
from deephost.store.protocol import OwnedRuntime
from deephost.store.transcripts import relative_to
from deephost.system.blocking import finish_in_thread
from deephost.types.content import UserMessage
from deephost.types.errors import StorageError
from deephost.types.layout import WORKSPACE_FOLDER
from deephost.types.outcome import outcome_fields
from deephost.types.reports import RunPlan
from deephost.types.results import Approval, ErrorInfo, Message
from deephost.types.stored import Cursor, RewindResult
from deephost.workspace.record.markers import has_baseline

_UNFINISHED = "The turn has no recorded end: its caller died, or could not store it."


class Conversation:
    """Writes an open runtime's turns to its store, and hides whether that store uses a lease."""

    def __init__(self, plan: RunPlan, stored: OwnedRuntime) -> None:
        self._plan = plan
        self.stored = stored
        self.host_history: list[Message] | None = None
        """The messages as the latest host reported them. They may be ahead of the journal."""
        self.secrets_seen: dict[str, Secret] = {}
        """The secrets that the caller's variables have held while the runtime was open."""
        self._reported_left_behind: set[tuple[str, str]] = set()

    @property
    def journal(self) -> Journal:
        return self.stored.journal

    @property
    def history(self) -> list[Message]:
        return self.journal.history if self.host_history is None else self.host_history

    @property
    def approvals(self) -> list[Approval]:
        return list(self.journal.last.approvals) if self.journal.last else []

    @property
    def lease_seconds(self) -> float | None:
        return self.stored.lease.seconds if self.stored.lease else None

    async def begin_turn(self, turn: QueuedTurn, started_at: float, redactor: Redactor) -> Entry:
        """Store a turn before it runs. It reads as crashed until `end_turn` replaces the entry."""
        request = turn.request
        is_update_only = request.update and not turn.wire.message.content
        has_input = request.decisions is None and not request.compact and not is_update_only
        number = self.journal.next_number
        previous = self.journal.last_number
        entry = Entry(
            number=number,
            follows=None if previous == number - 1 else previous,
            input=redactor.text(turn.wire.message.text) if has_input else None,
            update=turn.wire.update,
            attachments=turn.wire.message.attachments,
            unread=turn.wire.unread,
            invocation_id=turn.wire.invocation_id,
            request_id=turn.wire.request_id,
            status="failed",
            error=ErrorInfo.of("host_crashed", _UNFINISHED),
            started_at=started_at,
            keep=0,
            cursor=self.journal.cursor,
            finished=False,
            receipt=receipt_for(turn),
        )
        for _, data in request.attachments:
            await finish_in_thread(partial(self.stored.write_blob, data))
        # Decisions and keys are spent before any call runs, so that no crash can let it run a second time.
        await self._append(entry, sync=request.decisions is not None or entry.receipt is not None)
        return entry

    async def end_turn(self, entry: Entry, turn: QueuedTurn, done: wire.Done, redactor: Redactor) -> None:
        """Store how the turn that `begin_turn` gave `entry` for has ended."""
        unread = not_yet_in(self.history, [*turn.wire.unread, *turn.steering.accepted])
        await self._append(
            entry,
            **outcome_fields(done),
            recording=self.journal.recordings.additions_in(done.recording),
            artifacts=relative_to(self.stored.folder, done.artifacts),
            seconds=time.time() - entry.started_at,
            cursor=done.cursor or entry.cursor,
            finished=True,
            unread=[_redacted(message, redactor) for message in unread],
            receipt=receipt_for(turn, done),
            place=site_of(self._plan) if done.approvals else None,
        )

    async def catch_up(self, cursor: Cursor | None) -> None:
        """Add to the last turn whatever the host recovered or closed after that turn ended."""
        last = self.journal.last
        if last and (not last.finished or cursor != last.cursor or self.history != self.journal.history):
            with suppress(StorageError):  # The next entry carries the same change.
                await self._append(last, cursor=cursor, finished=True, revision=secrets.token_hex(8))

    async def queue_for_next_turn(self, message: UserMessage) -> None:
        """Store a steering message that arrived while the last turn awaits approval."""
        last = self.journal.last
        assert last is not None
        redactor = redactor_for(self._plan).conversation
        await self._append(last, unread=[*last.unread, _redacted(message, redactor)])

    async def cancel_last_turn(self) -> None:
        """Turn the turn that awaits approval into a cancelled one."""
        assert self.journal.last is not None
        await self._append(self.journal.last, status="cancelled", approvals=[])

    async def _append(self, entry: Entry, *, sync: bool = True, **changes: Any) -> None:
        """Append a changed copy of `entry`, with the messages that the journal lacks."""
        keep = wire.shared_length(self.journal.history, self.history)
        if entry.number < self.journal.next_number:
            changes.setdefault("recording", None)  # Stored once, with the turn's end.
            changes["input"] = None  # The journal has it from the turn's first line.
        entry = entry.model_copy(update={**changes, "keep": keep, "messages": self.history[keep:]})
        # New messages are synced, as the next turn may leave the journal with their only copy.
        # A write under a lease crosses the network, so it never runs on the event loop.
        if sync or entry.messages or self.stored.lease:
            await finish_in_thread(lambda: self.stored.append(entry, sync=True))
        else:
            self.stored.append(entry, sync=False)

    async def finish_rewind(self, *, files: bool = True) -> RewindResult | None:
        """Carry out the journal's unfinished rewind, if it has one. No host may be running."""
        unfinished = self.journal.unfinished_rewind
        if unfinished is None:
            return None
        rewind = unfinished.model_copy(update={"files": unfinished.files and files})
        self.mark_workspace_changed()
        return await finish_in_thread(lambda: rewinds.finish_rewind(self._plan, self.stored, rewind))

    async def record_leftovers(self, *, just_ended: bool) -> None:
        """Record the file changes that the last host left unrecorded. No host may be running."""

        def record() -> None:
            rewinds.record_leftovers(self._plan, self.stored, just_ended=just_ended)
            self.mark_workspace_changed()

        if has_baseline(self.stored.folder):
            await finish_in_thread(record)

    async def write_files(self, uploads: Uploads) -> None:
        """Write the caller's files into the workspace, and store them. No tool may be running."""
        await self.finish_rewind()
        self.stored.confirm()
        workspace = self._plan.workspace or self.stored.folder / WORKSPACE_FOLDER
        self.mark_workspace_changed()
        await finish_in_thread(lambda: write_uploads(self._plan, workspace, uploads))
        if self.stored.lease:
            self.stored.lease.keep_uploads(path for path, source in uploads.items() if source is not None)
        await self.save()

    def mark_workspace_changed(self) -> None:
        if self.stored.lease:
            self.stored.lease.mark_workspace_changed()

    async def save(self) -> None:
        """Send a working copy's changes to its store. A folder store has nothing to send."""
        if self.stored.lease:
            await finish_in_thread(self.stored.lease.save)

    def take_left_behind_warnings(self) -> list[str]:
        """Return a warning about the files that could not be stored. Each file is reported once."""
        if self.stored.lease is None:
            return []
        new = sorted(self.stored.lease.left_behind.items() - self._reported_left_behind)
        self._reported_left_behind.update(new)
        return [describe_left_behind(dict(new))] if new else []


def _redacted(message: UserMessage, redactor: Redactor) -> UserMessage:
    return message.model_copy(update={"text": redactor.text(message.text)})
