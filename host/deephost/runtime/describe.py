"""Asks a host what an agent's compiled graph looks like."""

import asyncio
import tempfile
from pathlib import Path

from deephost.process import wire
from deephost.process.handle import HostProcess
from deephost.resolve.checks.preflight import run_checks
from deephost.runtime.host.startup import await_reply, features_of, start_seconds
from deephost.types.graphs import GraphDescription
from deephost.types.reports import RunPlan, raise_failures
from deephost.types.results import RunRequest, new_id


async def describe_graph(
    plan: RunPlan, user: str | None, request: RunRequest, xray: int | bool
) -> GraphDescription:
    """Describe the graph that would run `request`. No sandbox or MCP server starts, and nothing is stored."""
    raise_failures(await asyncio.to_thread(run_checks, plan))
    turn = wire.Turn(
        invocation_id=new_id("invocation"),
        request_id=request.request_id,
        context=request.context if plan.config.has_own_code else None,
        configurable=request.configurable,
    )
    with tempfile.TemporaryDirectory(prefix="deephost-") as folder:
        start = wire.Start(
            plan=plan,
            folder=Path(folder),
            runtime_id=new_id("runtime"),
            thread_id=new_id("thread"),
            user=user,
        )
        question = wire.Describe(start=start, turn=turn, xray=xray)
        host = await HostProcess.launch(plan, features_of(plan), None, question)
        try:
            reply = await await_reply(host, start_seconds(plan), [])
        finally:
            await host.stop(2)
    assert isinstance(reply, wire.Described)
    return reply.description
