"""Builds the ASGI application from the routers, the error handler and the middleware."""

from importlib.metadata import version

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

from deephost import FabricError
from deephost.frontends.server import metrics, metrics_api
from deephost.frontends.server.errors import ApiError, ErrorBody, invalid, json_response
from deephost.frontends.server.graph_api import (
    assistants,
    batches,
    crons,
    files,
    graphs,
    runs,
    store,
    threads,
)
from deephost.frontends.server.graph_api.thread_streams import joining, protocol
from deephost.frontends.server.guard import GuardMiddleware
from deephost.frontends.server.openai_api import chat, responses
from deephost.frontends.server.service import ApiRequest, Service, StrictRoute
from deephost.frontends.server.settings import Settings
from deephost.frontends.server.users import AuthHook
from deephost.sdk import MessageError, UnsupportedMessageError

_router = APIRouter(route_class=StrictRoute, tags=["Server"])


@_router.get("/ok")
async def ok(request: ApiRequest) -> Response:
    """Needs no key. It answers 503 once the server is stopping."""
    stopping = request.service.scheduler.stopping
    return json_response({"ok": not stopping}, 503 if stopping else 200)


@_router.get("/ready")
async def ready(request: ApiRequest) -> Response:
    """Needs no key. It answers 503 while the database is away, and once the server is stopping."""
    is_ready = request.service.state.is_available and not request.service.scheduler.stopping
    return json_response({"ready": is_ready}, 200 if is_ready else 503)


@_router.get("/info")
async def info(request: ApiRequest) -> Response:
    flags = {"assistants": True, "crons": True, "langsmith": False}
    return json_response({"server": "deephost", "version": request.app.version, "flags": flags})


async def _handle_error(request: Request, error: Exception) -> Response:
    path = request.scope["path"]
    if isinstance(error, ApiError):
        api_error = error
    elif isinstance(error, FabricError):
        api_error = ApiError.of(error.code or "internal", error.message)
    elif isinstance(error, MessageError):
        code = "not_supported" if isinstance(error, UnsupportedMessageError) else "request_invalid"
        api_error = ApiError(422, code, f"A message cannot be used: {error}.")
    elif isinstance(error, RequestValidationError):
        faults = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors()[:5])
        api_error = invalid("; ".join(faults))
    elif isinstance(error, HTTPException) and error.status_code in (404, 405):
        message = f"deephost does not support {request.method} {path[:200]}. /openapi.json lists its routes."
        api_error = ApiError(error.status_code, "not_supported", message)
        api_error.headers = error.headers
    else:
        api_error = ApiError(400, "request_invalid", "The request cannot be read.")
    metrics.REQUEST_ERRORS.labels(api_error.code).inc()
    return api_error.response(path)


def make_app(service: Service, settings: Settings, auth: AuthHook | None) -> ASGIApp:
    # FastAPI's pages for the OpenAPI document load scripts from elsewhere.
    api = FastAPI(
        title="deephost", version=version("deephost"), docs_url=None, redoc_url=None, redirect_slashes=False
    )
    api.state.service = service
    metrics.start_at_zero(service.agents)
    modules = (
        crons,
        batches,
        runs,
        threads,
        protocol,
        joining,
        files,
        assistants,
        graphs,
        store,
        chat,
        responses,
        metrics_api,
    )
    for router in (*(module.router for module in modules), _router):
        api.include_router(router, responses={"4XX": {"model": ErrorBody}})
    for kind in (HTTPException, FabricError, MessageError, RequestValidationError):
        api.add_exception_handler(kind, _handle_error)
    app = GuardMiddleware(api, settings, auth, service.scheduler.track_user)
    if not settings.cors_origins:
        return app
    return CORSMiddleware(
        app,
        allow_origins=settings.cors_origins,
        allow_methods=["*"],
        allow_headers=["*"],
        allow_credentials="*" not in settings.cors_origins,
        expose_headers=[
            "Content-Location",
            "Location",
            "X-Pagination-Next",
            "X-Pagination-Total",
            "X-Deephost-Ignored",
            "X-Deephost-Thread",
        ],
    )
