"""The list of the server's background jobs."""

import asyncio
from functools import partial

from deephost.frontends.server.expiry import expire_threads
from deephost.frontends.server.graph_api.cron_jobs import fire_crons, keep_cron_users
from deephost.frontends.server.service import Service
from deephost.frontends.server.settings import Settings
from deephost.frontends.server.state.crons import CRONS
from deephost.frontends.server.state.deliveries import WEBHOOKS
from deephost.frontends.server.state.tables import DELAYED_RUNS, Tables
from deephost.frontends.server.timer import Job
from deephost.frontends.server.webhooks import WebhookSender


def background_jobs(service: Service, settings: Settings) -> list[Job]:
    state = service.state
    jobs = [
        Job("deletions", service.scheduler.deleter.finish_due, every=1),
        Job("item ttl", partial(asyncio.to_thread, service.items.remove_expired), every=60),
        Job("expiry", partial(expire_threads, state, settings.limits.thread_seconds), every=2),
        Job("checkpoint", state.checkpoint, every=10),
        # A signal wakes these three when they get work, so their pauses matter only if one is lost.
        Job(CRONS, partial(fire_crons, service), every=15),
        Job(DELAYED_RUNS, partial(state.write, Tables.end_delays), every=15),
        Job(WEBHOOKS, WebhookSender(state, settings).send_due, every=15),
    ]
    if settings.auth:
        jobs.append(Job("users of crons", partial(keep_cron_users, service), every=10))
    return jobs
