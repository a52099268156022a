import json
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

from tests.support.configs import MCP_SERVER
from tests.support.model_server import call
from tests.support.ports import accepts
from tests.support.waiting import until

RAW_SERVER = str(Path(__file__).parents[1] / "support" / "raw_mcp_server.py")


def raw_server(tools=(), args=(), **fields):
    return {"command": sys.executable, "args": [RAW_SERVER, json.dumps(tools), *args], **fields}


async def answer(runtime, model, tool, /, **args):
    """The tool message of one call."""
    model.will(call(tool, **args))
    result = await runtime.invoke(input="go")
    assert result.status == "succeeded", result.error
    return [message for message in result.output.messages if message["role"] == "tool"][-1]


def text_of(message):
    content = message["content"]
    return content if isinstance(content, str) else "".join(block.get("text", "") for block in content)


async def use(runtime, model, tool, /, **args):
    return text_of(await answer(runtime, model, tool, **args))


@asynccontextmanager
async def http_server(transport, port, **env):
    with subprocess.Popen([sys.executable, MCP_SERVER, transport, str(port)], env=env) as server:
        try:
            await until(lambda: accepts(port))
            yield
        finally:
            server.kill()


ASKING_SERVER = {"command": sys.executable, "args": [str(Path(RAW_SERVER).with_name("asking_server.py"))]}
BROWSER = f"{sys.executable} {Path(__file__).with_name('browser.py')} %s"
