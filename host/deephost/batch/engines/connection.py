"""Join a Ray cluster, or start one, for as long as a batch runs."""

import asyncio
import logging
import os
import re
import socket
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

import ray

from deephost.types.errors import error_for, root_cause

_CONNECT_SECONDS = 10


@asynccontextmanager
async def connected(address: str | None) -> AsyncIterator[None]:
    """Connect to Ray for the length of the block. An existing connection is reused, and left open."""
    if ray.is_initialized():
        if address:
            message = "This process is already connected to Ray. Leave out ray_address to use that cluster."
            raise error_for("config_invalid", message)
        yield
        return
    address = address or os.environ.get("RAY_ADDRESS") or "local"
    loop = asyncio.get_running_loop()
    # One thread from start to end: on Linux, Ray's processes die with the thread that started them.
    with ThreadPoolExecutor(1) as thread:
        try:
            await loop.run_in_executor(thread, _connect, address)
            yield
        finally:
            await asyncio.shield(loop.run_in_executor(thread, ray.shutdown))


def _connect(address: str) -> None:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    try:
        match = re.fullmatch(r"\[?([^/\]]+)\]?:(\d+)", address)
        if match:
            # Ray itself would go on trying for many minutes, ignoring Ctrl-C.
            socket.create_connection((match[1], int(match[2])), _CONNECT_SECONDS).close()
        ray.init(address, include_dashboard=False, logging_level=logging.ERROR, log_to_driver=False)
    except Exception as error:
        what = (
            "Ray could not be started"
            if address == "local"
            else f"The Ray cluster at {address} cannot be joined"
        )
        raise error_for("host_start_failed", f"{what}: {root_cause(error)}", retryable=False) from None
