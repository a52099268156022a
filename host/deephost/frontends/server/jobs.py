"""The list of the server's background jobs."""

import asyncio
from functools import partial

from deephost.frontends.server.service import Service
from deephost.frontends.server.settings import Settings
from deephost.frontends.server.timer import Job


def background_jobs(service: Service, settings: Settings) -> list[Job]:
    jobs: list[Job] = []
    jobs.append(Job("deletions", service.scheduler.deleter.finish_due, every=1))
    jobs.append(Job("item ttl", partial(asyncio.to_thread, service.items.remove_expired), every=60))
    return jobs
