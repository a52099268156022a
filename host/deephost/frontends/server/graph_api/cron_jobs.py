"""The background jobs for crons: firing them, and keeping their users in memory."""

import logging
import time
from functools import partial
from uuid import UUID

from pydantic import ValidationError

from deephost import FabricError
from deephost.frontends.server.errors import ApiError, conflict, invalid
from deephost.frontends.server.graph_api.run_bodies import NewRun
from deephost.frontends.server.graph_api.submission import PreparedRun, prepare_run
from deephost.frontends.server.service import Service
from deephost.frontends.server.state.crons import Cron, CronFailure
from deephost.frontends.server.state.tables import Tables
from deephost.frontends.server.users import User

logger = logging.getLogger("deephost.server")

_LEASE_SECONDS = 15
"""After this long, a firing that a crash or a passing fault cut short is tried again."""
_PASSING_FAULTS = ("queue_full", "auth_failed", "storage_failed")
_GRACE_SECONDS = 60
"""How far past `end_time` a firing that was due before it may still be made."""


class _Changed(Exception):
    """The cron was changed, deleted or taken by another replica after it was leased."""


async def prepare_cron_run(service: Service, user: User, cron: Cron) -> PreparedRun:
    """Check and redact the run that a cron would queue now."""
    fields = {"assistant_id": cron.assistant_id, "metadata": cron.metadata}
    try:
        body = NewRun.model_validate({**cron.payload, **fields})
    except ValidationError as error:
        fault = error.errors()[0]
        raise invalid(f"{fault['loc'][0]}: {fault['msg']}") from None
    prepared = await prepare_run(service, user, UUID(cron.thread_id) if cron.thread_id else None, body)
    service.redact(user, prepared.run, prepared.run_input)
    prepared.run.cron_id = cron.id
    prepared.run.metadata["cron_id"] = cron.id
    return prepared


async def fire_crons(service: Service) -> float | None:
    """Fire the crons that are due, and return when the next one is."""
    state = service.state
    while True:
        cron = await state.write(lambda tables: tables.records(Cron).lease(_LEASE_SECONDS))
        if cron is None:
            return await state.read(lambda tables: tables.records(Cron).next_due())
        failure = await _fire(service, cron)
        if failure:
            await state.write(partial(_store_failure, cron, failure))


async def _fire(service: Service, cron: Cron) -> CronFailure | None:
    """Queue a cron's run, or return why that cannot be done."""
    if cron.end_time is not None and time.time() > cron.end_time + _GRACE_SECONDS:
        return CronFailure(error="timeout", message="It could not fire before its end_time.")
    try:
        user = await service.scheduler.users.find(cron.owner, cron.personal)
        prepared = await prepare_cron_run(service, user or User.model_construct(id=cron.owner), cron)
        # If the user is not known here, such a run waits in the queue for a server that knows them.
        prepared.run_input.personal = cron.personal or bool(user and user.is_personal)
        await service.state.write(partial(_queue, cron, prepared))
    except _Changed:
        return None
    except ApiError as api_error:
        return CronFailure(error=api_error.code, message=api_error.detail)
    except FabricError as error:
        return CronFailure(error=error.code or "internal", message=error.message)
    except Exception:
        logger.exception("Cron %s failed", cron.id)
        return CronFailure(error="internal", message="The server failed. Its log has the cause.")
    return None


def _queue(leased: Cron, prepared: PreparedRun, tables: Tables) -> None:
    """Queue the run and advance the cron in one transaction, so that each of its times has one run at most."""
    thread, run, run_input = prepared
    previous = tables.run(*leased.last_run) if leased.last_run else None
    replaces = leased.thread_id and run.multitask_strategy in ("interrupt", "rollback")
    if previous and previous.is_active and not replaces:
        reason = (
            "was still running" if previous.status == "running" else "was waiting for a host or for its user"
        )
        raise conflict(f"A time was skipped, as the run before it {reason}.")
    if not leased.thread_id:
        thread.metadata["cron_id"] = leased.id
        tables.add_thread(thread)
    tables.add_run(run, run_input)
    # Everywhere, a thread is locked before its crons are.
    cron = _unchanged(leased, tables)
    if cron is None:
        raise _Changed
    cron.last_run = (run.thread_id, run.run_id)
    cron.last_error = None
    cron.advance(time.time())
    tables.records(Cron).update(cron)


def _store_failure(leased: Cron, failure: CronFailure, tables: Tables) -> None:
    cron = _unchanged(leased, tables)
    if cron:
        cron.last_error = failure
        if failure.error not in _PASSING_FAULTS:
            cron.advance(time.time())
        tables.records(Cron).update(cron)


def _unchanged(leased: Cron, tables: Tables) -> Cron | None:
    """Lock and return the cron if the lease still holds. A client's change ends it."""
    cron = tables.records(Cron).get(leased.owner, leased.id, lock=True)
    return cron if cron and cron.due_at == leased.due_at else None


async def keep_cron_users(service: Service) -> None:
    """Keep the `env` and `context` of known users in memory for as long as they have a cron that will fire."""
    users = service.scheduler.users.recent
    personal = [user.id for user in users.users.values() if user.is_personal]
    kept = users.kept

    def find_owners(tables: Tables) -> set[str]:
        owners = tables.records(Cron).owners_with_due_times(personal)
        for owner in sorted(owners - kept):
            _mark_personal(owner, tables)
        return owners

    users.keep(await service.state.write(find_owners) if personal else set())


def _mark_personal(owner: str, tables: Tables) -> None:
    """Note that a user has `env` or `context`, in the crons that they made before they had."""
    crons = tables.records(Cron)
    for found in crons.search(owner, {"personal": False}, limit=crons.count(owner, {})):
        cron = crons.get(owner, found.id, lock=True)
        if cron:
            cron.personal = True
            crons.update(cron)
