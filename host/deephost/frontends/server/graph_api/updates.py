"""Updates a thread's state. An update is queued like a run, and stored as a turn."""

from typing import Any

from deephost.frontends.server.errors import ApiError, conflict, invalid, not_found
from deephost.frontends.server.graph_api.states import read_checkpoint
from deephost.frontends.server.graph_api.submission import add_values
from deephost.frontends.server.service import ApiRequest
from deephost.frontends.server.state.records import Checkpoint, Run, RunInput, Thread


def prepare_update(
    request: ApiRequest, thread: Thread, values: Any, as_node: str | None, checkpoint_id: str | None = None
) -> tuple[Run, RunInput]:
    """Check an update, and return the run that makes it."""
    agent = request.service.agent_of(thread)
    checkpoint = read_checkpoint(checkpoint_id) if checkpoint_id else None
    run_input = RunInput(then="stop", as_node=as_node, checkpoint=checkpoint)
    for each in values if isinstance(values, list) else [values or {}]:
        if not isinstance(each, dict):
            raise invalid("An update's values must be an object, or a list of objects.")
        add_values(run_input, each, agent)
    return Run(thread_id=thread.thread_id, assistant_id=agent.name, is_update=True), run_input


async def apply_update(request: ApiRequest, run: Run, run_input: RunInput) -> Checkpoint:
    """Queue an update, wait for it, and return the checkpoint after it."""
    state = request.service.state
    await request.submit(run, run_input)
    async for _batch in state.follow(run, -1):
        pass
    ended = await state.run(run.thread_id, run.run_id)
    if ended is None:
        raise not_found("thread or update", run.thread_id)
    if ended.is_active:
        raise ApiError(503, "server_stopping", "The server is stopping. The update stays queued.")
    await state.delete_run(run.thread_id, run.run_id)
    if ended.failure:
        raise ApiError.of(ended.failure.error, ended.failure.message)
    if ended.cancel or ended.turn is None:
        raise conflict("The update was cancelled.")
    return Checkpoint(ended.turn)
