"""Handles an editor's requests. Each session is a runtime, and has that runtime's id."""

import asyncio
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from acp import PROTOCOL_VERSION, Client, RequestError, schema

from deephost import Fabric, FabricConfig, FabricError, __version__
from deephost.frontends.acp.errors import invalid_params, request_error
from deephost.frontends.acp.mcp_servers import EditorServer, add_servers
from deephost.frontends.acp.prompts import Block
from deephost.frontends.acp.session import EditorSession
from deephost.frontends.acp.workspace import EditorWorkspace

ConfigFor = Callable[[Path | None], FabricConfig]
"""Loads a fresh config with this workspace. None is passed when no agent will run."""

_ACP_LABELS = {"frontend": "acp"}
_PAGE_SIZE = 100
_CAPABILITIES = schema.AgentCapabilities(
    load_session=True,
    prompt_capabilities=schema.PromptCapabilities(image=True, embedded_context=True),
    mcp_capabilities=schema.McpCapabilities(http=True, sse=True),
    session_capabilities=schema.SessionCapabilities(
        list=schema.SessionListCapabilities(),
        resume=schema.SessionResumeCapabilities(),
        close=schema.SessionCloseCapabilities(),
    ),
)


@contextmanager
def _as_request_errors() -> Iterator[None]:
    """Convert a `FabricError` to the protocol's error."""
    try:
        yield
    except FabricError as error:
        raise request_error(error.code, error.message) from None


class EditorAgent:
    """The agent side of the protocol. The ACP SDK calls one method for each request."""

    def __init__(self, config_for: ConfigFor) -> None:
        self._config_for = config_for
        self._sessions: dict[str, EditorSession] = {}

    def on_connect(self, conn: Client) -> None:
        self._editor = conn

    async def initialize(self, protocol_version: int, **_: Any) -> schema.InitializeResponse:
        return schema.InitializeResponse(
            protocol_version=PROTOCOL_VERSION,
            agent_capabilities=_CAPABILITIES,
            agent_info=schema.Implementation(name="deephost", version=__version__),
            auth_methods=[],
        )

    async def new_session(self, cwd: str, **entries: Any) -> schema.NewSessionResponse:
        session = await self._open(cwd, None, **entries)
        return schema.NewSessionResponse(session_id=session.runtime.runtime_id)

    async def load_session(self, cwd: str, session_id: str, **entries: Any) -> schema.LoadSessionResponse:
        session = await self._open(cwd, session_id, **entries)
        with _as_request_errors():
            await session.replay()
        return schema.LoadSessionResponse()

    async def resume_session(self, cwd: str, session_id: str, **entries: Any) -> schema.ResumeSessionResponse:
        await self._open(cwd, session_id, **entries)
        return schema.ResumeSessionResponse()

    async def list_sessions(
        self, cwd: str | None = None, cursor: str | None = None, **_: Any
    ) -> schema.ListSessionsResponse:
        if cursor and not (cursor.isdecimal() and len(cursor) < 10):
            raise invalid_params("The cursor is not one that this agent gave out.")
        offset = int(cursor or 0)
        labels = _labels(cwd) if cwd else _ACP_LABELS
        with _as_request_errors():
            found = await Fabric().list_runtimes(
                self._config_for(None), labels=labels, limit=_PAGE_SIZE, offset=offset
            )
        sessions = [
            schema.SessionInfo(
                session_id=info.runtime_id,
                cwd=info.labels["cwd"],
                title=info.first_input or None,
                updated_at=datetime.fromtimestamp(info.last_used_at, UTC).isoformat(),
            )
            for info in found
            if info.turns and "cwd" in info.labels
        ]
        next_cursor = str(offset + _PAGE_SIZE) if len(found) == _PAGE_SIZE else None
        return schema.ListSessionsResponse(sessions=sessions, next_cursor=next_cursor)

    async def prompt(self, session_id: str, prompt: Sequence[Block], **_: Any) -> schema.PromptResponse:
        if session_id not in self._sessions:
            raise RequestError(RequestError.resource_not_found().code, f"No session {session_id} is open.")
        with _as_request_errors():
            return await self._sessions[session_id].prompt(prompt)

    async def cancel(self, session_id: str, **_: Any) -> None:
        session = self._sessions.get(session_id)
        if session:
            session.cancel()

    async def close_session(self, session_id: str, **_: Any) -> schema.CloseSessionResponse:
        session = self._sessions.pop(session_id, None)
        if session:
            with _as_request_errors():
                await session.close()
        return schema.CloseSessionResponse()

    async def close_all(self) -> None:
        await asyncio.gather(*map(self.close_session, list(self._sessions)))

    async def _open(
        self,
        cwd: str,
        session_id: str | None,
        mcp_servers: Sequence[EditorServer] | None = None,
        additional_directories: Sequence[str] | None = None,
        system_prompt: object = None,
        config_options: object = None,
        **_: Any,
    ) -> EditorSession:
        """Start or resume a session's runtime. Settings of the editor that cannot be used become notices."""
        if not (os.path.isabs(cwd) and os.path.isdir(cwd)):
            raise invalid_params(f"cwd must be the absolute path of a folder, and {cwd!r} is not.")
        notes = [
            f"The agent cannot reach the editor's further folder {path}."
            for path in additional_directories or ()
        ]
        if system_prompt:
            notes.append(
                "The editor's system prompt is not used. Put it in the config's instructions.system."
            )
        if config_options:
            notes.append("The editor's session options are not used. Change the agent's config instead.")
        fabric = Fabric()
        with _as_request_errors():
            config = self._config_for(Path(cwd))
            notes += add_servers(config, mcp_servers or (), cwd)
            plan = fabric.plan(config)
            # Editors load a session that is open, as after a reload of their window.
            earlier = self._sessions.pop(session_id or "", None)
            if earlier:
                earlier.cancel()
                await earlier.runtime.stop()
            runtime = await fabric.start_runtime(config, resume=session_id, labels=_labels(cwd))
        session = EditorSession(self._editor, config, runtime, EditorWorkspace(Path(cwd), plan), notes)
        self._sessions[runtime.runtime_id] = session
        return session


def _labels(cwd: str) -> dict[str, str]:
    return {**_ACP_LABELS, "cwd": os.path.normpath(cwd)}
