"""The server's Prometheus metrics. No label holds anything that a client chose."""

from collections.abc import Iterable, Mapping
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from deephost import RunUsage
from deephost.frontends.server.state.records import Run

_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE")
_SECONDS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800)
_ENDINGS = ("success", "error", "interrupted", "timeout")
_TOKEN_KINDS = ("input", "cached_input", "output")

REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)


def _counter(name: str, meaning: str, *labels: str) -> Counter:
    return Counter(f"deephost_{name}", meaning, labels, registry=REGISTRY)


def _gauge(name: str, meaning: str, *labels: str) -> Gauge:
    return Gauge(f"deephost_{name}", meaning, labels, registry=REGISTRY)


def _histogram(name: str, meaning: str, *labels: str) -> Histogram:
    return Histogram(f"deephost_{name}_seconds", meaning, labels, registry=REGISTRY, buckets=_SECONDS)


RUNS = _counter("runs", "Runs that this server has executed, by how they ended.", "agent", "status")
RUN_ERRORS = _counter("run_errors", "Runs that failed.", "agent", "code")
RUN_WAIT = _histogram("run_wait", "How long runs waited in the queue.", "agent")
RUN_DURATION = _histogram("run_duration", "How long runs took once they had left the queue.", "agent")
QUEUE = _gauge("queue_runs", "Unfinished runs, of all replicas.", "status")
HOSTS = _gauge("hosts", "Threads that have a host on this server.", "state")
HOST_LIMIT = _gauge("hosts_limit", "The value of --max-hosts.")
WAITING = _gauge("waiting_threads", "Threads that wait for a host on this server.")
MODEL_CALLS = _counter("model_calls", "Model calls.", "agent")
TOKENS = _counter("tokens", "Tokens. Those of cached_input are also among those of input.", "agent", "kind")
COST = _counter("cost_usd", "The cost of the model calls that had one, in US dollars.", "agent")
REQUESTS = _counter("http_requests", "HTTP requests.", "method", "route", "status")
REQUEST_ERRORS = _counter("http_errors", "Error responses.", "code")
RESPONSE_TIME = _histogram("http_response", "The time until a response began.", "method", "route")


def start_at_zero(agents: Iterable[str]) -> None:
    """Create each agent's series, as Prometheus sees no increase in a series' first value."""
    for agent in agents:
        count_usage(agent, RunUsage())
        for status in _ENDINGS:
            RUNS.labels(agent, status)


def count_usage(agent: str, usage: RunUsage) -> None:
    MODEL_CALLS.labels(agent).inc(usage.model_calls)
    COST.labels(agent).inc(usage.cost_usd or 0)
    for kind in _TOKEN_KINDS:
        TOKENS.labels(agent, kind).inc(usage[f"{kind}_tokens"])


def count_run(agent: str, run: Run, waited: float, took: float) -> None:
    RUNS.labels(agent, run.status).inc()
    RUN_WAIT.labels(agent).observe(max(waited, 0))
    RUN_DURATION.labels(agent).observe(max(took, 0))
    if run.failure:
        RUN_ERRORS.labels(agent, run.failure.error).inc()


def count_response(scope: Mapping[str, Any], status: int, seconds: float) -> None:
    """Count a response under its route's pattern. A request that reached no route is under `other`."""
    method = scope["method"] if scope["method"] in _METHODS else "other"
    route = getattr(scope.get("route"), "path", "other")
    REQUESTS.labels(method, route, status).inc()
    RESPONSE_TIME.labels(method, route).observe(seconds)
