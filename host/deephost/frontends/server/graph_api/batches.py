"""The routes that start or cancel many runs at once."""

from typing import Annotated, Any, Literal
from uuid import UUID

from fastapi import APIRouter, Response
from pydantic import Field, model_validator
from pydantic.alias_generators import to_snake

from deephost.frontends.server.bodies import Body
from deephost.frontends.server.errors import conflict, invalid, not_found
from deephost.frontends.server.graph_api.bodies import MAX_PAGE
from deephost.frontends.server.graph_api.run_bodies import NewRun
from deephost.frontends.server.graph_api.runs import serialize_run
from deephost.frontends.server.graph_api.submission import prepare_run
from deephost.frontends.server.json_lists import json_list
from deephost.frontends.server.service import ApiRequest, StrictRoute
from deephost.frontends.server.state.records import CancelAction, Submission

router = APIRouter(route_class=StrictRoute, tags=["Runs"])


class BatchRun(NewRun):
    thread_id: UUID | None = None

    @model_validator(mode="before")
    @classmethod
    def _take_camel_case(cls, data: Any) -> Any:
        """The JavaScript SDK sends a batch's options as its caller spelled them."""
        return {to_snake(name): value for name, value in data.items()} if isinstance(data, dict) else data


class RunSelection(Body):
    thread_id: UUID | None = None
    run_ids: list[UUID] = Field(default_factory=list, max_length=MAX_PAGE)
    status: Literal["pending", "running", "all"] | None = None


@router.post("/runs/batch")
async def create_batch(
    request: ApiRequest, bodies: Annotated[list[BatchRun], Field(min_length=1, max_length=MAX_PAGE)]
) -> Response:
    """Queue all of the runs, or none if one is refused."""
    submissions = []
    for body in bodies:
        thread, run, run_input = await prepare_run(request.service, request.caller, body.thread_id, body)
        submissions.append(Submission(run, run_input, None if body.thread_id else thread))
    await request.submit_all(submissions)
    return await json_list(serialize_run(each.run) for each in submissions)


@router.post("/runs/cancel", status_code=204)
async def cancel_runs(
    request: ApiRequest, body: RunSelection, action: CancelAction = "interrupt"
) -> Response:
    """Cancel the caller's runs that have a `status`, or those of one thread with `run_ids`."""
    if bool(body.status) == bool(body.run_ids) or (body.run_ids and not body.thread_id):
        raise invalid("Give either a status, or a thread_id with run_ids.")
    state = request.service.state
    if body.thread_id:
        thread_id = (await request.thread(body.thread_id)).thread_id
        runs = await state.read(lambda tables: tables.active_runs(thread_id))
    else:
        runs = await state.read(lambda tables: tables.active_runs_of(request.caller.id))
    named = set(map(str, body.run_ids))
    for run_id in named - {run.run_id for run in runs}:
        if await state.run(thread_id, run_id) is None:
            raise not_found("run", run_id)
        if action == "rollback":
            raise conflict(f"The run {run_id} has ended. To undo it, run from an earlier checkpoint.")
    chosen = [run for run in runs if run.run_id in named or body.status in ("all", run.status)]
    # The newest first, so that none starts in the place of one that has just ended.
    for run in sorted(chosen, key=lambda run: run.created_at, reverse=True):
        await state.cancel_run(run.thread_id, run.run_id, action)
    return Response(status_code=204)
