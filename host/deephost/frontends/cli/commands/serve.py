"""`deephost serve`."""

import json
import os
import shlex
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from deephost.frontends.cli.ages import age_in_seconds
from deephost.frontends.cli.config.loader import each_graph, load_agent
from deephost.frontends.cli.errors import CommandError
from deephost.frontends.cli.options import EnvFile
from deephost.frontends.server.settings import Limits, Settings
from deephost.types.errors import install_extra


def serve(
    configs: Annotated[
        list[Path],
        typer.Argument(metavar="CONFIG...", help="Configs, langgraph.json files, or file.py:name."),
    ],
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Any but loopback needs DEEPHOST_API_KEY or --auth.")
    ] = Settings.host,
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="0 takes a free one.")
    ] = Settings.port,
    auth: Annotated[
        str | None, typer.Option(metavar="MODULE:NAME", help="A function that maps a request to a user.")
    ] = None,
    auth_lookup: Annotated[
        str | None,
        typer.Option(
            metavar="MODULE:NAME", help="A function that maps an id to a user, for unattended runs."
        ),
    ] = None,
    webhook_host: Annotated[
        list[str] | None,
        typer.Option(metavar="HOST", help="Let webhooks go here. Needs DEEPHOST_WEBHOOK_SECRET."),
    ] = None,
    cors: Annotated[
        list[str] | None, typer.Option(metavar="ORIGIN", help="Let web pages from here call the server.")
    ] = None,
    shared_workspace: Annotated[
        bool,
        typer.Option("--shared-workspace", help="All threads work in the workspace itself, not in copies."),
    ] = False,
    allow_unconfined_shell: Annotated[
        bool, typer.Option("--allow-unconfined-shell", help="Serve an agent whose commands run as you.")
    ] = False,
    state: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="For the list of threads. Default: in the first agent's artifacts."),
    ] = None,
    max_hosts: Annotated[
        int, typer.Option(min=1, metavar="N", help="Threads that may have a process at one time.")
    ] = Limits.hosts,
    max_queued: Annotated[
        int, typer.Option(min=1, metavar="N", help="Unfinished runs, in all.")
    ] = Limits.queued_runs,
    max_queued_per_user: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Of one user. Default with --auth: a tenth of --max-queued."),
    ] = None,
    thread_ttl: Annotated[
        str | None,
        typer.Option(metavar="AGE", help="Delete threads that are unused for this long: 12h, 30d."),
    ] = None,
    drain_seconds: Annotated[
        float, typer.Option(min=0, metavar="S", help="How long running turns may go on after SIGTERM.")
    ] = Limits.drain_seconds,
    env_file: EnvFile = None,
) -> None:
    """Serve agents to LangGraph and OpenAI clients."""
    thread_seconds = None if thread_ttl is None else age_in_seconds(thread_ttl, "--thread-ttl")
    if thread_seconds == 0:
        raise CommandError("--thread-ttl must be above 0. Leave it out to keep threads for ever.")
    if not all(map(find_spec, ("fastapi", "uvicorn", "prometheus_client", "cronsim", "standardwebhooks"))):
        raise CommandError(f"The server needs FastAPI, uvicorn and more. {install_extra('serve')}")
    from deephost.frontends.server import startup

    loaded = [load_agent(path, env_file=env_file) for config in configs for path in each_graph(config)]
    key = os.environ.get("DEEPHOST_API_KEY")
    metrics_key = os.environ.get("DEEPHOST_METRICS_KEY")
    settings = Settings(
        host=host,
        port=port,
        api_key=key and key.strip(),
        metrics_key=metrics_key and metrics_key.strip(),
        auth=auth,
        auth_lookup=auth_lookup,
        webhook_hosts=webhook_host or (),
        webhook_secret=os.environ.get("DEEPHOST_WEBHOOK_SECRET", "").strip(),
        env_files=[env_file.expanduser()] if env_file else [],
        cors_origins=cors or (),
        shared_workspace=shared_workspace,
        allow_unconfined_shell=allow_unconfined_shell,
        state=state and state.expanduser().resolve(),
        limits=Limits(
            hosts=max_hosts,
            queued_runs=max_queued,
            queued_runs_per_user=max_queued_per_user,
            thread_seconds=thread_seconds,
            drain_seconds=drain_seconds,
        ),
    )

    def announce(url: str, names: list[str]) -> None:
        body = json.dumps({"model": names[0], "messages": [{"role": "user", "content": "Hello"}]})
        credentials = ' -H "x-api-key: $DEEPHOST_API_KEY"' if key else ""
        print(f"Serving {', '.join(names)} at {url}")
        print(
            f"Try: curl {url}/v1/chat/completions{credentials} "
            f"-H 'content-type: application/json' -d {shlex.quote(body)}"
        )

    startup.serve(loaded, settings, announce)
