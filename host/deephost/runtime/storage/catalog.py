"""The methods of `Fabric` that work on stored runtimes, and need no host."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeVar

from deephost.resolve.plan import make_plan
from deephost.runtime.storage import files
from deephost.runtime.storage.patches import patch_of_stored
from deephost.store import store_for
from deephost.store.labels import check_labels
from deephost.store.open_request import identify
from deephost.store.protocol import Query, Store
from deephost.system.blocking import finish_in_thread
from deephost.types.patch import Patch
from deephost.types.reports import RunPlan
from deephost.types.stored import RuntimeInfo, Transcript
from deephost_config.loader import ConfigSource, PathLike

T = TypeVar("T")


class StoredRuntimes:
    """The base class that gives `Fabric` its methods for stored runtimes."""

    async def list_runtimes(
        self,
        config: ConfigSource,
        *,
        base_dir: PathLike | None = None,
        prefix: str = "",
        labels: Mapping[str, str] | None = None,
        limit: int | None = None,
        offset: int = 0,
    ) -> list[RuntimeInfo]:
        """The stored runtimes that have all of `labels` and whose id starts with `prefix`, the latest first."""
        query = Query(prefix, {} if labels is None else labels, limit, offset)
        plan = make_plan(config, base_dir)
        return await finish_in_thread(lambda: store_for(plan).list(query))

    async def read_runtime(
        self,
        config: ConfigSource,
        runtime_id: str | None = None,
        *,
        name: str | None = None,
        base_dir: PathLike | None = None,
        measure: bool = True,
    ) -> Transcript:
        """A stored runtime's turns, by its id or its name. It may be open elsewhere.

        Without `measure`, `info.size_bytes` is 0, which spares a look at every file of its own workspace.
        """
        return await read_stored(make_plan(config, base_dir), runtime_id, name, measure=measure)

    async def read_patch(
        self,
        config: ConfigSource,
        runtime_id: str | None = None,
        *,
        turn: int | None = None,
        name: str | None = None,
        base_dir: PathLike | None = None,
    ) -> Patch:
        """What a stored runtime's turns changed in the workspace, or what one turn did."""
        return await _on_stored(
            make_plan(config, base_dir), runtime_id, name, partial(patch_of_stored, turn=turn)
        )

    async def read_attachment(
        self,
        config: ConfigSource,
        runtime_id: str | None = None,
        *,
        key: str,
        name: str | None = None,
        base_dir: PathLike | None = None,
    ) -> bytes:
        """The bytes of an attachment, by the `key` that it has in the runtime's messages."""
        plan = make_plan(config, base_dir)
        return await _on_stored(plan, runtime_id, name, lambda store, id: store.read_blob(id, key))

    async def list_files(
        self,
        config: ConfigSource,
        runtime_id: str | None = None,
        *,
        folder: str = "",
        name: str | None = None,
        base_dir: PathLike | None = None,
    ) -> list[str]:
        """The names in one folder of a stored runtime's workspace. Those of folders end in a slash."""
        plan = make_plan(config, base_dir)
        return await _on_stored(plan, runtime_id, name, partial(files.list_files, plan, folder))

    async def read_file(
        self,
        config: ConfigSource,
        runtime_id: str | None = None,
        *,
        path: str,
        name: str | None = None,
        base_dir: PathLike | None = None,
        env: Mapping[str, str] | None = None,
    ) -> bytes:
        """A file of a stored runtime's workspace, without secrets. No symlink is followed."""
        plan = make_plan(config, base_dir, env)
        return await _on_stored(plan, runtime_id, name, partial(files.read_file, plan, path))

    async def label_runtime(
        self,
        config: ConfigSource,
        runtime_id: str | None = None,
        *,
        labels: Mapping[str, str | None],
        name: str | None = None,
        base_dir: PathLike | None = None,
    ) -> dict[str, str]:
        """Set labels, or with None remove them, and return all that it then has. It may be open elsewhere."""
        check_labels(labels, removals=True)
        plan = make_plan(config, base_dir)
        return await _on_stored(plan, runtime_id, name, lambda store, id: store.relabel(id, labels))

    async def remove_runtime(
        self,
        config: ConfigSource,
        runtime_id: str | None = None,
        *,
        name: str | None = None,
        base_dir: PathLike | None = None,
    ) -> None:
        """Delete a stored runtime, by its id or its name. Raises `runtime_locked` if it is open."""
        await _on_stored(make_plan(config, base_dir), runtime_id, name, lambda store, id: store.remove(id))


async def read_stored(
    plan: RunPlan, runtime_id: str | None, name: str | None, *, measure: bool
) -> Transcript:
    """`Fabric.read_runtime`, for a caller that has the plan."""
    return await _on_stored(plan, runtime_id, name, lambda store, id: store.read(id, measure=measure))


async def _on_stored(
    plan: RunPlan, runtime_id: str | None, name: str | None, work: Callable[[Store, str], T]
) -> T:
    def blocking() -> T:
        store = store_for(plan)
        return work(store, identify(store, runtime_id, name))

    return await finish_in_thread(blocking)
