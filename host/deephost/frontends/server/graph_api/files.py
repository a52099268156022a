"""The routes for a thread's files and its patch."""

import asyncio
import tempfile
import time
from typing import IO
from urllib.parse import quote
from uuid import UUID

from fastapi import APIRouter, Response
from starlette.requests import ClientDisconnect

from deephost import FabricError
from deephost.frontends.server.agents import WAIT_FOR_RUNTIME_SECONDS, Agent, fabric
from deephost.frontends.server.errors import ApiError, conflict, invalid, not_found
from deephost.frontends.server.json_lists import json_list
from deephost.frontends.server.service import ApiRequest, StreamResponse, StrictRoute, starting_with
from deephost.frontends.server.state.records import Thread
from deephost.sdk import check_upload_path, download_from_stored

router = APIRouter(route_class=StrictRoute, tags=["Files"])

_BINARY = "application/octet-stream"


def _agent_with_files(request: ApiRequest, name: str) -> Agent:
    agent = request.agent(name)
    if agent.hides_files:
        raise ApiError(
            403, "forbidden", "The agent's permissions keep files from being read, so none is served."
        )
    return agent


async def _readable(request: ApiRequest, thread_id: UUID) -> tuple[Agent, str]:
    """Return the agent and runtime name of a thread whose files may be read."""
    thread = await request.thread(thread_id)
    if thread.agent is None:
        raise not_found("workspace yet in the thread", thread_id)
    return _agent_with_files(request, thread.agent), thread.runtime_name


async def _writable(request: ApiRequest, thread_id: UUID, path: str) -> tuple[Agent, Thread]:
    """Return a thread whose file at `path` may be changed now, and its agent."""
    thread = await request.thread(thread_id)
    agent = _agent_with_files(request, request.service.agent_of(thread).name)
    if not agent.takes_uploads:
        raise ApiError(403, "forbidden", "The shared workspace has permissions, so no client may change it.")
    check_upload_path(path)
    if thread.status == "busy":
        raise conflict("The thread is busy with a run. Change its files when that has ended.")
    return agent, thread


def _download_headers(name: str) -> dict[str, str]:
    """Mark a response as a download. An agent may have written it, so no browser may render it."""
    return {
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(name, safe='', errors='replace')}",
        "X-Content-Type-Options": "nosniff",
    }


@router.get("/threads/{thread_id}/patch")
async def get_patch(request: ApiRequest, thread_id: UUID, turn: int | None = None) -> Response:
    """Download what the thread or one turn changed in the workspace, for `git apply`."""
    agent, name = await _readable(request, thread_id)
    patch = await fabric.read_patch(agent.config, name=name, turn=turn)
    return Response(patch.data, headers=_download_headers(f"{thread_id}.patch"), media_type=_BINARY)


@router.get("/threads/{thread_id}/files")
async def list_files(request: ApiRequest, thread_id: UUID, folder: str = "") -> Response:
    """List one folder of the thread's workspace. The names of folders end in a slash."""
    agent, name = await _readable(request, thread_id)
    return await json_list(await fabric.list_files(agent.config, name=name, folder=folder))


@router.get("/threads/{thread_id}/files/{path:path}")
async def get_file(request: ApiRequest, thread_id: UUID, path: str) -> Response:
    agent, name = await _readable(request, thread_id)
    rest = download_from_stored(agent.plan_for(request.caller), name, path)
    first = await anext(rest)  # Before the response begins, so that an error gets its status.
    return StreamResponse(starting_with(first, rest), _BINARY, _download_headers(path.rpartition("/")[2]))


@router.put("/threads/{thread_id}/files/{path:path}", status_code=204)
async def put_file(request: ApiRequest, thread_id: UUID, path: str) -> Response:
    """Write the request's body to a file of the thread's workspace, and make the folders above it."""
    agent, thread = await _writable(request, thread_id, path)
    if request.headers.get("content-type", "").startswith("multipart/form-data"):
        raise invalid("Send the file itself as the body, not a form.")
    # The body is collected first, so that a slow client does not hold up the thread's runs.
    with tempfile.TemporaryFile() as body:
        try:
            async for chunk in request.stream():
                await asyncio.to_thread(body.write, chunk)
        except ClientDisconnect:
            raise invalid("The upload was broken off.") from None
        except OSError as error:
            raise ApiError.of("storage_failed", f"The upload cannot be kept: {error.strerror}.") from None
        await _change(request, agent, thread, path, body)
    return Response(status_code=204)


@router.delete("/threads/{thread_id}/files/{path:path}", status_code=204)
async def delete_file(request: ApiRequest, thread_id: UUID, path: str) -> Response:
    agent, thread = await _writable(request, thread_id, path)
    await _change(request, agent, thread, path, None)
    return Response(status_code=204)


async def _change(
    request: ApiRequest, agent: Agent, thread: Thread, path: str, body: IO[bytes] | None
) -> None:
    """Write or delete a file, through the thread's runtime if this server has it open."""
    service = request.service
    thread = await service.state.write(
        lambda tables: tables.note_upload(thread, agent.name, [path] if body else [])
    )
    deadline = time.monotonic() + WAIT_FOR_RUNTIME_SECONDS
    while True:
        runtime = service.scheduler.open_runtime(thread)
        try:
            if runtime:
                await runtime.write_files({path: body})
            else:
                await agent.upload(thread, request.caller, {path: body})
            break
        except FabricError as error:  # A worker may be opening or closing the runtime just now.
            if error.code not in ("runtime_locked", "runtime_stopped") or time.monotonic() > deadline:
                raise
        await asyncio.sleep(0.05)
    stored = await service.state.thread(thread.thread_id)
    if stored is None or stored.nonce != thread.nonce:  # It was deleted meanwhile.
        await agent.remove(thread)
        raise not_found("thread", thread.thread_id)
