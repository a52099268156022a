"""Records each turn with NeMo Relay, as one Agent scope."""

import asyncio
import json
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import ExitStack, asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any

import nemo_relay
from nemo_relay.integrations.deepagents import NemoRelayDeepAgentsCallbackHandler

from deephost.resolve.redaction.redactor import Redactor
from deephost.types.errors import error_for, root_cause
from deephost.types.reports import RunPlan
from deephost.types.results import ArtifactRef, TelemetryRef
from deephost_adapter.telemetry.base import ObservedTurn, as_warning
from deephost_adapter.telemetry.relay.activation import Activation
from deephost_adapter.telemetry.relay.middleware import RelayMiddleware
from deephost_adapter.telemetry.relay.scopes import close_scope, stack_for
from deephost_adapter.telemetry.relay.settings import RelaySettings

SCOPE_NAME = "deepagents-request"
WRITE_SECONDS = 5
_MEDIA_TYPES = {"atof": "application/x-ndjson", "atif": "application/json"}


class RelayObserver:
    """The `Observer` for NeMo Relay."""

    def __init__(self, plan: RunPlan, runtime_folder: Path, redactor: Redactor) -> None:
        self.late_warnings: list[str] = []
        self._redactor = redactor
        self._settings = RelaySettings(plan, runtime_folder)
        self._activation = Activation(self._settings, redactor)
        self._config_file = runtime_folder / "relay-config.json"
        self._faults: list[str] = []
        with as_warning(self._faults, "Relay's config was not saved", redactor):
            self._config_file.write_text(json.dumps(redactor(self._settings.document()), indent=2))

    async def start(self) -> None:
        """Activate Relay. A failure is fatal only if a component may be there to block calls."""
        faults: list[str] = []  # Each turn reports those that still hold.
        if not await self._activation.prepare(faults) and self._settings.guards_calls:
            message = f"NeMo Relay did not start, so relay.components would not apply. {faults[-1]}"
            raise error_for("config_invalid", message)

    def instrument(self, agent_arguments: dict[str, Any]) -> dict[str, Any]:
        subagents = agent_arguments.get("subagents") or []
        # Not Relay's own summary, which holds each model's repr.
        summary = [
            {"type": "subagent", "name": spec["name"], "description": spec["description"]}
            for spec in subagents
        ]
        return {
            **self._with_middleware(agent_arguments, subagents=summary),
            "subagents": [spec if "graph_id" in spec else self._with_middleware(spec) for spec in subagents],
        }

    def _with_middleware(self, agent: Mapping[str, Any], **description: Any) -> dict[str, Any]:
        relay = RelayMiddleware(
            self._note_unrecorded,
            may_bypass=not self._settings.guards_calls,
            agent_name=agent.get("name"),
            skills=agent.get("skills"),
            **description,
        )
        return {**agent, "middleware": [*(agent.get("middleware") or ()), relay]}

    def _note_unrecorded(self, fault: Exception) -> None:
        self._faults.append(
            self._redactor.text(f"Telemetry: Relay could not record a call: {root_cause(fault)}")
        )

    @asynccontextmanager
    async def turn(self, turn: ObservedTurn) -> AsyncIterator[None]:
        await self._activation.prepare(turn.warnings)
        try:
            with ExitStack() as stack:
                with as_warning(turn.warnings, "Relay did not record this turn", self._redactor):
                    stack.enter_context(self._scope(turn))
                yield
        finally:
            with as_warning(turn.warnings, "Relay's files are not complete yet", self._redactor):
                # Relay uploads on the thread that a flush waits for, so a slow server would hold up the turn.
                if not self._settings.uploads:
                    await asyncio.wait_for(nemo_relay.subscribers.flush_async(), WRITE_SECONDS)
            self._report(turn)

    async def close(self, seconds: float) -> None:
        await self._activation.deactivate(seconds, self.late_warnings)

    @contextmanager
    def _scope(self, turn: ObservedTurn) -> Iterator[None]:
        # A stack for each turn: whatever one turn leaves open cannot spoil the next.
        with nemo_relay.use_scope_stack(stack_for(turn)):
            # The keys that readers of NeMo Fabric's records look for.
            ids = {
                f"nemo_fabric_{name}": getattr(turn, name)
                for name in ("runtime_id", "invocation_id", "request_id")
            }
            project = {"project": self._settings.config.project} if self._settings.config.project else {}
            handle = nemo_relay.scope.push(
                SCOPE_NAME,
                nemo_relay.ScopeType.Agent,
                input=self._redactor.text(turn.input),
                metadata=self._redactor(ids | project),
            )
            turn.callbacks.append(NemoRelayDeepAgentsCallbackHandler())
            turn.telemetry.append(
                TelemetryRef(
                    provider="relay",
                    kind="trace",
                    uri=str(self._settings.folder),
                    trace_id=nemo_relay.capture_traceparent().split("-")[1],
                    metadata={"scope_uuid": handle.uuid, **project},
                )
            )
            try:
                yield
            finally:
                with as_warning(turn.warnings, "Relay's record of this turn is incomplete", self._redactor):
                    self._end(handle, turn)

    def _end(self, handle: nemo_relay.ScopeHandle, turn: ObservedTurn) -> None:
        failed = turn.status == "failed"
        outcome: dict[str, Any] = {
            "deephost_status": turn.status,
            "otel.status_code": "ERROR" if failed else "OK",
        }
        if failed and turn.error:
            outcome |= {"error.type": turn.error.code, "otel.status_description": turn.error.message}
        close_scope(handle, output=self._redactor.text(turn.response), metadata=self._redactor(outcome))

    def _report(self, turn: ObservedTurn) -> None:
        """Add Relay's warnings and files to the turn's result."""
        faults = self._faults
        self._faults = []
        turn.warnings += dict.fromkeys([*faults, *self._activation.new_warnings()])
        files = list(self._settings.files())
        turn.output["telemetry"] = {"enabled": True, "provider": "relay"}
        turn.output["relay_artifacts"] = [{"kind": kind, "path": str(path)} for kind, path in files]
        turn.artifacts.append(
            ArtifactRef(
                name="relay_config",
                kind="telemetry_config",
                path=self._config_file,
                media_type="application/json",
            )
        )
        turn.artifacts += [
            ArtifactRef(name=f"relay_{kind}", kind=kind, path=path, media_type=_MEDIA_TYPES[kind])
            for kind, path in files
        ]
