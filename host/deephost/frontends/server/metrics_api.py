"""The route that Prometheus scrapes."""

import asyncio
from contextlib import suppress

from fastapi import APIRouter, Response
from prometheus_client.exposition import choose_encoder

from deephost.frontends.server import metrics
from deephost.frontends.server.errors import ApiError
from deephost.frontends.server.service import ApiRequest, StrictRoute
from deephost.frontends.server.state.tables import Tables

router = APIRouter(route_class=StrictRoute, tags=["Server"])

_DATABASE_SECONDS = 2


def _queue_sizes(tables: Tables) -> dict[str, int]:
    rows = tables.rows("SELECT status, count(*) FROM @queue JOIN @runs USING (number) GROUP BY status")
    return {"pending": 0, "running": 0} | dict(rows)


@router.get("/metrics")
async def get_metrics(request: ApiRequest) -> Response:
    """Prometheus metrics. While the database is away, only the size of the queue is missing."""
    service = request.service
    sizes: dict[str, int] = {}
    with suppress(ApiError, TimeoutError):
        async with asyncio.timeout(_DATABASE_SECONDS):
            sizes = await service.state.read(_queue_sizes)
    metrics.QUEUE.clear()
    for status, size in sizes.items():
        metrics.QUEUE.labels(status).set(size)
    busy, idle, waiting = service.scheduler.load
    metrics.HOSTS.labels("busy").set(busy)
    metrics.HOSTS.labels("idle").set(idle)
    metrics.WAITING.set(waiting)
    metrics.HOST_LIMIT.set(service.limits.hosts)
    encode, content_type = choose_encoder(request.headers.get("accept", ""))
    return Response(encode(metrics.REGISTRY), media_type=content_type)
