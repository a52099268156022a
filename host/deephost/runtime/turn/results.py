"""Assemble the `RunResult` that a caller sees."""

import time
from typing import Any

from deephost.process import wire
from deephost.resolve.redaction.credentials import without_credentials
from deephost.runtime.turn.request import QueuedTurn
from deephost.store.protocol import OwnedRuntime
from deephost.types.layout import HOST_LOG
from deephost.types.outcome import outcome_fields
from deephost.types.reports import RunPlan
from deephost.types.results import (
    ArtifactManifest,
    ArtifactRef,
    FabricEvent,
    Message,
    RunOutput,
    RunResult,
    new_id,
    output_usage,
)


def lifecycle_event(kind: str, message: str, at: float | None = None, **metadata: Any) -> FabricEvent:
    millis = int((at or time.time()) * 1000)
    return FabricEvent(
        event_id=new_id("event"), timestamp_millis=millis, kind=kind, message=message, metadata=metadata
    )


def make_result(
    plan: RunPlan,
    stored: OwnedRuntime,
    host_pid: int | None,
    turn: QueuedTurn,
    done: wire.Done,
    history: list[Message],
    started_at: float,
) -> RunResult:
    model = plan.config.main_model
    shown = outcome_fields(done, RunOutput)
    shown["usage"] = output_usage(done.usage)
    output = RunOutput(
        **shown,
        message_count=len(history),
        events=done.steps,
        event_count=len(done.steps),
        model=model.model if model.traits.real else f"{model.provider}:{model.model}",
        base_url=model.endpoint and without_credentials(model.endpoint),
        runtime_id=stored.runtime_id,
        thread_id=stored.thread_id,
        resumed=turn.wire.number > 1,
        completed=done.status == "succeeded",
        **done.extra_output,
    )
    ids = {"runtime_id": stored.runtime_id, "invocation_id": turn.wire.invocation_id}
    events = [
        lifecycle_event("invocation_start", "The turn began.", started_at, **ids),
        lifecycle_event("invocation_end", f"The turn ended: {done.status}.", None, **ids),
    ]
    if done.artifacts:
        events.append(lifecycle_event("artifact_collect", "The turn left artifacts.", None, **ids))
    # The host has one log for both streams, listed under the name that NeMo Fabric programs look for.
    log = ArtifactRef(name="stdout", kind="log", path=stored.folder / HOST_LOG, media_type="text/plain")
    return RunResult(
        agent_name=plan.agent_name,
        harness=plan.adapter.adapter_id,
        adapter_id=plan.adapter.adapter_id,
        runtime_id=stored.runtime_id,
        invocation_id=turn.wire.invocation_id,
        request_id=turn.wire.request_id,
        **outcome_fields(done, RunResult),
        # Validating would copy every message. They are frozen, so results share them.
        output=output.model_copy(update={"messages": list(history)}),
        artifacts=ArtifactManifest(root=plan.artifacts, artifacts=[log, *done.artifacts]),
        telemetry=done.telemetry,
        events=events,
        metadata={
            "host_pid": host_pid,
            "turn": turn.wire.number or None,
            "seconds": time.time() - started_at,
            "environment_provider": plan.config.environment_provider,
            "context": turn.request.run_request.context,
        },
    )
