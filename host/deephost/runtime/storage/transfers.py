"""Move files into and out of a named runtime that this process does not have open. No host is started."""

from collections.abc import AsyncGenerator
from contextlib import closing

from deephost.runtime.storage import files
from deephost.runtime.storage.acquire import acquire_runtime
from deephost.runtime.storage.conversation import Conversation
from deephost.runtime.storage.uploads import Uploads
from deephost.store import store_for
from deephost.store.open_request import OpenRequest, identify
from deephost.system.blocking import finish_in_thread
from deephost.types.reports import RunPlan


async def upload_to_stored(plan: RunPlan, request: OpenRequest, uploads: Uploads) -> None:
    """Own the runtime, which is created if need be, for as long as it takes to write the files."""
    opened = await acquire_runtime(plan, request)
    try:
        conversation = Conversation(plan, opened.runtime)
        await finish_in_thread(opened.runtime.sync)
        await conversation.record_leftovers(just_ended=False)
        await conversation.write_files(uploads)
    except BaseException:
        await finish_in_thread(opened.undo)
        raise
    await finish_in_thread(opened.runtime.release)


async def download_from_stored(plan: RunPlan, name: str, path: str) -> AsyncGenerator[bytes, None]:
    """Yield a file of the workspace in pieces, without secrets. There is at least one, which may be empty."""
    store = await finish_in_thread(lambda: store_for(plan))
    runtime_id = await finish_in_thread(lambda: identify(store, None, name))
    with closing(files.stream_file(plan, path, files.view_of_file(store, runtime_id, path))) as chunks:
        while (chunk := await finish_in_thread(lambda: next(chunks, None))) is not None:
            yield chunk
