"""The runtime's SQLite checkpointer: compressed, synced to disk once a turn, and quick to read."""

import asyncio
import sqlite3
import zlib
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, asynccontextmanager
from pathlib import Path
from typing import Any

import aiosqlite
import ormsgpack
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple, DeltaChannelHistory, PendingWrite
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from deephost.process.wire import Start
from deephost.resolve.redaction.redactor import Redactor
from deephost.store.errors import storage_errors
from deephost.store.workdir.checkpoints import (
    CHECKPOINTS_FILE,
    LAST_ROWS_QUERY,
    cursor_at,
    verify_checkpoints,
)
from deephost.system.files import sync_paths
from deephost.types.stored import Cursor
from deephost_adapter.agent.pruning import PRUNED_KEY
from deephost_adapter.agent.run_config import public_thread_id
from deephost_adapter.agent.turn import current_scope, is_in_turn
from deephost_adapter.compat.sqlite import QuickConnection

_COMPRESSED = "+zlib"
_ADDRESS_KEYS = ("thread_id", "checkpoint_ns", "checkpoint_id")


class CompressingSerializer(JsonPlusSerializer):
    """LangGraph's serializer, with zlib compression for all but small values."""

    def __init__(self, redactor: Redactor | None = None, classes: Iterable[type] = ()) -> None:
        # A stored file must not be able to name code to run, so only `classes` are revived.
        super().__init__(
            allowed_msgpack_modules=[(each.__module__, each.__name__) for each in classes] or None
        )
        self._redactor = redactor

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        kind, data = super().dumps_typed(obj)
        if self._redactor and self._redactor.secrets_in(data.decode(errors="replace")):
            data = _redact_packed(data, self._redactor) if kind == "msgpack" else self._redactor.data(data)
        if len(data) <= 200:
            return kind, data
        # Most values are small, and the default tables would cost each host a quarter of a megabyte.
        compressor = zlib.compressobj(1, wbits=12, memLevel=4)
        return kind + _COMPRESSED, compressor.compress(data) + compressor.flush()

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        kind, payload = data
        if kind.endswith(_COMPRESSED):
            kind = kind.removesuffix(_COMPRESSED)
            payload = zlib.decompress(payload)
        return super().loads_typed((kind, payload))


def _redact_packed(data: bytes, redactor: Redactor) -> bytes:
    """Redact MessagePack. LangGraph packs each object as an extension whose data is MessagePack too."""

    def extension(code: int, inner: bytes) -> ormsgpack.Ext:
        return ormsgpack.Ext(code, _redact_packed(inner, redactor))

    def redacted(value: Any) -> Any:
        if isinstance(value, dict):
            return {
                key if isinstance(key, tuple) else redacted(key): redacted(item)
                for key, item in value.items()
            }
        if isinstance(value, list):
            return list(map(redacted, value))
        return redactor.data(value) if isinstance(value, bytes) else redactor(value)

    value = ormsgpack.unpackb(data, ext_hook=extension, option=ormsgpack.OPT_NON_STR_KEYS)
    return ormsgpack.packb(redacted(value), option=ormsgpack.OPT_NON_STR_KEYS)


class Checkpointer(AsyncSqliteSaver):
    """Stores the graph's checkpoints. The methods that the agent uses raise `StorageError`, not SQLite's errors."""

    def __init__(self, connection: aiosqlite.Connection, path: Path, redactor: Redactor | None) -> None:
        """`redactor` is given for a user's graph, whose nodes deephost does not wrap."""
        super().__init__(connection, serde=CompressingSerializer(redactor))
        self._redactor = redactor
        self._path = path
        self._cached_history: tuple[str, Mapping[str, DeltaChannelHistory]] | None = None
        self._files_synced = False
        self.aliases: dict[str, str] = {}
        """The stored thread's id, by the id that a server's clients know and a served run's config holds."""

    def _stored(self, config: RunnableConfig) -> RunnableConfig:
        thread_id = self.aliases.get(config["configurable"].get("thread_id", ""))
        if thread_id is None:
            return config
        return {**config, "configurable": {**config["configurable"], "thread_id": thread_id}}

    def _as_storage_errors(self) -> AbstractContextManager[None]:
        return storage_errors(f"{self._path} cannot be used", sqlite3.Error)

    def allow_classes(self, classes: Iterable[type]) -> None:
        """Read stored objects of these classes back as such."""
        self.serde = CompressingSerializer(self._redactor, classes)

    async def aput(self, config: RunnableConfig, *args: Any, **kwargs: Any) -> RunnableConfig:
        # LangGraph would store the rest of the config, which may hold a client's keys.
        address = {key: value for key, value in config["configurable"].items() if key in _ADDRESS_KEYS}
        with self._as_storage_errors():
            stored = await super().aput(self._stored({"configurable": address}), *args, **kwargs)
        if self._redactor and is_in_turn():  # Any node of a user's graph may act as a tool does.
            await current_scope().turn.save()
        return stored

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        if any(channel == PRUNED_KEY for channel, _ in writes):
            # Skip a pruning step's writes: the next checkpoint holds the result. If a crash came first, the
            # write of the messages would be replayed and the write of their count would not.
            return
        with self._as_storage_errors():
            await super().aput_writes(self._stored(config), writes, task_id, task_path)

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        with self._as_storage_errors():
            return await super().aget_tuple(self._stored(config))

    async def alist(self, config: RunnableConfig | None, **kwargs: Any) -> AsyncIterator[CheckpointTuple]:
        async for saved in super().alist(config and self._stored(config), **kwargs):
            yield saved

    def get_next_version(self, current: str | None, channel: None) -> str:
        """Return a plain counter, without the usual random suffix, which does not compress.

        The suffix tells branches apart, and the file holds only one: a fork is a copy, and a rewind moves out
        what it undoes.
        """
        return f"{int(current or 0) + 1:010}"

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        """Return the writes that make up the messages, reading only those added since the last call."""
        config = self._stored(config)
        target = config["configurable"].get("checkpoint_id")
        with self._as_storage_errors():
            if not target or config["configurable"].get("checkpoint_ns"):
                return await super().aget_delta_channel_history(config=config, channels=channels)
            history = await self._extend_cached_history(config, channels)
            if history is None:
                history = await super().aget_delta_channel_history(config=config, channels=channels)
        self._cached_history = target, history
        return history

    async def _extend_cached_history(
        self, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory] | None:
        """Return the cached history plus the writes made since, or None if the cache cannot be used."""
        if self._cached_history is None or self._cached_history[1].keys() != set(channels):
            return None
        cached_id, cached = self._cached_history
        writes: list[PendingWrite] = []
        saved = await self.aget_tuple(config)
        while saved and saved.checkpoint["id"] != cached_id:
            saved = await self.aget_tuple(saved.parent_config) if saved.parent_config else None
            if saved is None or cached.keys() & saved.checkpoint["channel_values"].keys():
                return None  # A snapshot, from which the library's own walk is short.
            writes[:0] = saved.pending_writes or ()
        extended: dict[str, DeltaChannelHistory] = {}
        for channel, history in cached.items():
            added = [write for write in writes if write[1] == channel]
            extended[channel] = {**history, "writes": [*history["writes"], *added]}
        return extended

    async def cursor(self) -> Cursor | None:
        """Return the position of the latest checkpoint, or None if there is none."""
        with self._as_storage_errors():
            async with self.lock:
                (last_rows,) = await self.conn.execute_fetchall(LAST_ROWS_QUERY)
        return cursor_at(last_rows)

    async def sync(self) -> Cursor | None:
        """Flush the checkpoints to disk, and return the cursor.

        Each step is already committed, which survives a killed process. This makes it survive a power cut.
        """
        paths = [self._path.with_name(f"{CHECKPOINTS_FILE}-wal")]
        if not self._files_synced:
            paths.append(self._path.parent)
        with self._as_storage_errors():
            await asyncio.to_thread(sync_paths, *paths)
        self._files_synced = True
        return await self.cursor()

    async def roll_back(self) -> None:
        """Drop a write that failed halfway."""
        with self._as_storage_errors():
            async with self.lock:
                await self.conn.rollback()


@asynccontextmanager
async def open_checkpointer(start: Start, redactor: Redactor) -> AsyncIterator[Checkpointer]:
    path = start.folder / CHECKPOINTS_FILE
    if start.cursor:
        await asyncio.to_thread(verify_checkpoints, start.folder, start.cursor, quickly=True)
    async with QuickConnection(path) as connection:
        checkpointer = Checkpointer(
            connection, path, redactor.conversation if start.plan.config.extensions.graph else None
        )
        checkpointer.aliases[public_thread_id(start)] = start.thread_id
        await connection.executescript("PRAGMA synchronous=NORMAL; PRAGMA wal_autocheckpoint=250")
        await checkpointer.setup()
        yield checkpointer
