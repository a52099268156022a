"""An order of events that a host shows too rarely to test there."""

import asyncio
import os
import subprocess
import sys

import pytest

from tests.telemetry.configs import needs_relay


@needs_relay
def test_a_cancelled_call_has_cleaned_up_before_its_caller_goes_on(pytestconfig):
    # In a process of its own: once Relay has been used here, another test's fork would hang.
    probe = subprocess.run([sys.executable, "-m", __name__], cwd=pytestconfig.rootpath, capture_output=True)
    assert probe.returncode == 0, probe.stderr.decode()


async def cancel_a_call():
    from langchain.agents.middleware import ToolCallRequest

    from deephost_adapter.telemetry.relay.middleware import RelayMiddleware

    started, cleaning, may_finish = asyncio.Event(), asyncio.Event(), asyncio.Event()

    async def tool(request):
        started.set()
        try:
            await asyncio.Event().wait()
        finally:
            cleaning.set()
            await may_finish.wait()

    request = ToolCallRequest({"name": "execute", "args": {}, "id": "1"}, None, {}, None)
    calling = asyncio.create_task(
        RelayMiddleware(pytest.fail, may_bypass=True).awrap_tool_call(request, tool)
    )
    await started.wait()
    calling.cancel()
    await cleaning.wait()
    assert not calling.done()
    may_finish.set()
    await asyncio.wait([calling])
    assert calling.cancelled()


if __name__ == "__main__":
    asyncio.run(cancel_a_call())
    os._exit(0)  # As a host does: Relay's native threads can crash an interpreter that is shutting down.
