"""Signing in, against the Python SDK's authorization server. The conformance suite covers discovery and scopes."""

import asyncio
import base64
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import parse_qsl

import httpx
import pytest

from deephost import FabricError
from deephost.resolve.mcp.credentials import Challenge, CredentialFile, Credentials
from deephost.resolve.mcp.servers import locate
from deephost_adapter.mcp.oauth import Grant
from deephost_config.mcp import McpServerConfig
from tests.cli.support import COMMAND, terminal
from tests.environments.support import need_bubblewrap
from tests.mcp.support import BROWSER, RAW_SERVER, use
from tests.server.support import Server, agent_on, new_thread, says, scripted
from tests.support.ports import accepts, free_port
from tests.support.waiting import until


@pytest.fixture
def tokens(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("BROWSER", BROWSER)
    return tmp_path / "state" / "deephost" / ".deephost" / "mcp-tokens"


@pytest.fixture
async def origin(config, tmp_path, tokens):
    port = free_port()
    config["mcp"] = {"servers": {"a": {"url": f"http://127.0.0.1:{port}/mcp"}}}
    (tmp_path / "agent.json").write_text(json.dumps(config))
    with subprocess.Popen(
        [sys.executable, Path(RAW_SERVER).with_name("oauth_server.py"), str(port)]
    ) as server:
        try:
            await until(lambda: accepts(port))
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


def mcp(folder, *words):
    ran = subprocess.run([*COMMAND, "mcp", *words], cwd=folder, input="", capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr


def paste_redirect(words, **options):
    with subprocess.Popen(
        words, stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
    ) as login:
        page = next(line for line in login.stderr if line.startswith("http")).strip()
        redirect = httpx.get(page).headers["location"]
        assert "Signed in" in login.communicate(f"http://x/?code=1&state=other\n{redirect}\n")[1]


@pytest.mark.slow
async def test_login_refresh_by_several_hosts_and_logout(fabric, config, model, origin, tokens, tmp_path):
    with pytest.raises(FabricError, match=r"Run: deephost mcp login \S+agent.json a") as refused:
        await fabric.start_runtime(tmp_path / "agent.json")
    assert refused.value.code == "mcp_sign_in_required"
    mcp(tmp_path, "login", "agent.json", "a")
    [file] = tokens.glob("*.json")
    assert (file.stat().st_mode & 0o777, tokens.stat().st_mode & 0o777) == (0o600, 0o700)

    async with fabric.start_runtime(config) as first, fabric.start_runtime(config) as second:
        httpx.post(f"{origin}/expire")
        states = await asyncio.gather(first.mcp_servers(), second.mcp_servers())
        assert [state.status for [state] in states] == ["connected", "connected"]
        assert httpx.post(f"{origin}/expire").json() == {"refreshes": 1}
        assert await use(first, model, "whoami") == "sign-in 0 with [redacted]"
        token = json.loads(file.read_text())["access_token"].encode()
        mcp(tmp_path, "logout", "a")
        assert "deephost mcp login" in await use(first, model, "whoami")
        mcp(tmp_path, "login", "a")
        assert (await first.mcp_servers())[0].status == "connected"
    stored = [path for path in (tmp_path / "artifacts").rglob("*") if path.is_file()]
    assert stored and not any(token in path.read_bytes() for path in stored)

    config["environment"]["workspace"] = str(tokens)
    with pytest.raises(FabricError, match="MCP sign-ins are kept in"):
        await fabric.start_runtime(config)


@pytest.mark.slow
@pytest.mark.parametrize("way", ["local", "bubblewrap", "read_only_paths", "writable_paths"])
async def test_tokens_are_hidden_in_a_home_folder(fabric, config, model, tmp_path, monkeypatch, way):
    if way != "local":
        need_bubblewrap()
    home = tmp_path / "home"
    home.mkdir()
    (home / "notes.txt").write_text("sesame in the notes")
    monkeypatch.setenv("XDG_STATE_HOME", str(home / "state"))
    if way.endswith("_paths"):
        config["environment"].update(provider="bubblewrap", settings={way: [str(home)]})
    else:
        config["environment"].update(provider=way, workspace=str(home))
    plan = fabric.plan(config)
    file = CredentialFile(plan, locate(McpServerConfig(url="https://mcp.test/mcp"), plan), None)
    for _ in ("a sign-in after the start", "one before it"):
        async with fabric.start_runtime(config) as runtime:
            async with file.lock():
                file.write(Credentials(access_token="sesame-token"))
            top = home if way.endswith("_paths") else Path()
            path = top / file.path.relative_to(home)
            seen = await use(runtime, model, "read_file", file_path=str(path))
            seen += await use(runtime, model, "grep", pattern="sesame", path=str(top), output_mode="content")
            if way != "local":
                seen += await use(runtime, model, "execute", command=f"grep -r sesame {top}")
            assert "sesame in the notes" in seen
            assert "access_token" not in seen


@pytest.mark.slow
async def test_a_pasted_redirect_signs_in_one_user_only(fabric, config, model, origin, tmp_path):
    mcp(tmp_path, "login", "a")
    paste_redirect([*COMMAND, "mcp", "login", "a", "--user", "ann", "--no-browser"], cwd=tmp_path)
    async with fabric.start_runtime(config, user="ann") as runtime:
        assert (await use(runtime, model, "whoami")).startswith("sign-in 1 ")
    with pytest.raises(FabricError, match="deephost mcp login CONFIG a --user bob"):
        await fabric.start_runtime(config, user="bob")


@pytest.mark.slow
async def test_a_server_uses_each_users_own_sign_in(config, origin, tmp_path):
    for user in ("ann", "bob"):
        mcp(tmp_path, "login", "a", "--user", user)
    (tmp_path / "users.py").write_text("def who(request):\n    return request.headers.get('user')\n")
    steps = [{"tool_calls": [{"name": "whoami", "args": {}}]}, "{tool_result}"]
    agent = scripted("agent", steps, mcp=config["mcp"])
    question = {"model": "agent", "messages": [{"role": "user", "content": "Who am I?"}]}
    with Server(tmp_path, [agent], "--auth", "users:who", env={"PYTHONPATH": str(tmp_path)}) as server:
        for user, status, text in [
            ("ann", 200, "sign-in 0 with [redacted]"),
            ("bob", 200, "sign-in 1 with [redacted]"),
            ("cy", 403, "Ask the agent's operator"),
        ]:
            async with server.http(user=user) as http:
                response = await http.post("/v1/chat/completions", json=question)
            assert response.status_code == status
            assert text in response.text
            assert str(tmp_path) not in response.text
    assert re.findall(r"--user (\w+)", server.log.read_text()) == ["cy"]


@pytest.mark.slow
async def test_a_served_user_is_told_of_an_optional_server(config, model, origin, tmp_path):
    agent = agent_on(model, mcp={"servers": {"a": {"url": f"{origin}/mcp", "optional": True}}})
    with Server(tmp_path, [agent]) as server:
        async with server.client() as client:
            thread = await new_thread(client)
            await client.runs.wait(thread, "agent", input=says("Who am I?"))
            mcp(tmp_path, "login", "a")
            await client.runs.wait(thread, "agent", input=says("And now?"))
    before, after = model.requests
    assert "whoami" in after.tools - before.tools
    assert "sign-in" not in json.dumps(after.messages[0])
    prompt = json.dumps(before.messages[0])
    assert re.search("'a' cannot start: it needs a sign-in.+Ask the agent's operator", prompt)
    assert "agent-0.json" not in prompt
    assert "agent-0.json a --no-browser" in server.log.read_text()


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--auth", "users:who"]])
async def test_the_command_in_the_servers_log_works_as_written(origin, tmp_path, flags):
    folder = tmp_path / "my agents"
    folder.mkdir()
    (folder / "users.py").write_text('def who(request):\n    return "-o\'neil $HOME"\n')
    (folder / "server.env").write_text(f"ORIGIN={origin}\n")
    steps = [{"tool_calls": [{"name": "whoami", "args": {}}]}, "{tool_result}"]
    agent = scripted("agent", steps, mcp={"servers": {"a": {"url": "${ORIGIN}/mcp"}}})
    question = {"model": "agent", "messages": [{"role": "user", "content": "Who am I?"}]}
    env = {"PYTHONPATH": str(folder), "XDG_STATE_HOME": str(tmp_path / "the server's state")}
    with Server(folder, [agent], "--env-file", folder / "server.env", *flags, env=env) as server:
        async with server.http() as http:
            refusal = await http.post("/v1/chat/completions", json=question)
            assert str(tmp_path) not in refusal.text
            [command] = re.findall("Run: (.+)", server.log.read_text())
            path = f"{Path(sys.executable).parent}:{os.defpath}"
            paste_redirect(["sh", "-c", command], cwd="/", env={**os.environ, "PATH": path})
            assert "sign-in 0 with" in (await http.post("/v1/chat/completions", json=question)).text


@pytest.mark.slow
def test_chat_offers_the_sign_in(origin, tmp_path, tokens):
    with terminal(tmp_path, "chat") as chat:
        assert "needs a sign-in" in chat.answer("y\r")
        chat.wait_for("Signed in to a.")
        chat.wait_for("/help lists")
        chat.answer("\x04")
        assert chat.finish()[0] == 0


@pytest.mark.parametrize("keys", [{}, {"headers": {"X-Team": "a"}}, {"oauth": {"clientId": "c"}}])
@pytest.mark.parametrize("path", ["mcp", "sse"])
def test_a_url_may_start_with_a_variable(fabric, config, monkeypatch, keys, path):
    monkeypatch.setenv("ORIGIN", "https://mcp.test")
    monkeypatch.setenv("PYTHON", sys.executable)
    config["mcp"] = {"servers": {"a": {"url": f"${{ORIGIN}}/{path}", **keys}, "b": {"url": "$PYTHON"}}}
    plan = fabric.plan(config)
    endpoint, program = (locate(server, plan) for server in plan.config.mcp.servers.values())
    assert (endpoint.url, endpoint.sse) == (f"https://mcp.test/{path}", path == "sse")
    assert program.command == [sys.executable]


@pytest.mark.parametrize("method", ["client_secret_basic", "client_secret_post"])
async def test_a_service_account_uses_only_its_token_url(fabric, config, monkeypatch, method):
    requests = []

    async def send(client, request):
        requests.append(request)
        return httpx.Response(200, json={"access_token": "issued", "token_type": "bearer"}, request=request)

    monkeypatch.setattr(httpx.AsyncClient, "send", send)
    monkeypatch.setenv("ROBOT_SECRET", "s3cret")
    settings = {
        "type": "service_account",
        "client_id": "robot",
        "client_secret_env": "ROBOT_SECRET",
        "token_url": "https://login.test/token",
        "scopes": ["read"],
        "token_endpoint_auth_method": method,
    }
    entry = McpServerConfig.from_mapping({"url": "https://mcp.test/mcp", "authentication": settings})
    grant = Grant(locate(entry, fabric.plan(config)), Credentials())
    credentials = await grant.for_service_account(Challenge(resource_metadata="https://elsewhere.test/"))
    assert credentials.access_token == "issued"
    [request] = requests
    assert request.url == "https://login.test/token"
    form = {"grant_type": "client_credentials", "scope": "read"}
    if method == "client_secret_post":
        form |= {"client_id": "robot", "client_secret": "s3cret"}
    else:
        assert request.headers["authorization"] == f"Basic {base64.b64encode(b'robot:s3cret').decode()}"
    assert dict(parse_qsl(request.read().decode())) == form


@pytest.mark.parametrize(
    "keys",
    [
        {"oauth": {"clientId": "c", "callbackPort": 8123, "scopes": "a b"}},
        {
            "oauth": {
                "enabled": True,
                "clientId": "c",
                "scopes": ["a", "b"],
                "redirectUri": "http://localhost:8123/callback",
            }
        },
        {"auth": {"CLIENT_ID": "c", "scopes": ["a", "b"], "callbackPort": 8123}},
    ],
)
def test_editors_oauth_keys(keys):
    entry = McpServerConfig.from_mapping({"url": "https://mcp.test/mcp", **keys})
    settings = entry.authentication
    assert (settings.client_id, settings.scopes, entry.ignored_keys) == ("c", ["a", "b"], [])
    assert settings.redirect_uri == "http://localhost:8123/callback"
