"""A server without a key admits one account, and no thread gets the server's env files."""

import os
import shlex
import socket
import subprocess

import pytest

from deephost.frontends.cli import main
from deephost.frontends.server import accounts
from tests.server.support import Server, new_thread, says, scripted, write_configs
from tests.support.configs import stdio_server

NOBODY = 65534
SERVER_KEY = "server-key-0123456789"


def curl(*arguments, user=None):
    done = subprocess.run(["curl", "-s", *arguments], env={}, user=user, capture_output=True, text=True)
    return done.stdout


def test_the_command_that_the_server_prints_works(server):
    command = shlex.split(server.banner.partition("Try: curl ")[2].replace('"agent"', '"echo"'))
    assert "You said: Hello" in curl(*command)


@pytest.mark.skipif(os.geteuid() != 0, reason="Only root can act as another account.")
def test_another_account_is_refused(server):
    search = (f"{server.url}/threads/search", "--json", "{}")
    assert curl(*search).startswith("[")
    assert "only the account that started it" in curl(*search, user=NOBODY)
    assert curl(f"{server.url}/ok", user=NOBODY) == '{"ok":true}'
    with socket.create_connection(("127.0.0.1", int(server.url.rpartition(":")[2]))) as own:
        forwarded = "X-Forwarded-For: {}:{}".format(*own.getsockname())
        assert "only the account that started it" in curl(*search, "-H", forwarded, user=NOBODY)


@pytest.mark.parametrize("by_netlink", [True, False])
@pytest.mark.parametrize(("address", "family"), [("127.0.0.1", socket.AF_INET), ("::1", socket.AF_INET6)])
def test_a_connection_counts_as_the_same_account_only_while_it_is_open(
    monkeypatch, by_netlink, address, family
):
    assert accounts._has_socket_diagnostics()
    monkeypatch.setattr(accounts, "_has_socket_diagnostics", lambda: by_netlink)
    try:
        listener = socket.create_server((address, 0), family=family)
    except OSError:
        pytest.skip("This machine has no IPv6 loopback.")
    with listener:
        server = listener.getsockname()[:2]
        with socket.create_connection(server) as connection:
            client = connection.getsockname()[:2]
            assert accounts.is_own_connection(client, server)
        assert not accounts.is_own_connection(client, server)
        assert not accounts.is_own_connection(server, (address, 1))


async def test_no_thread_gets_the_servers_env_files(tmp_path):
    (tmp_path / "secret").mkdir()
    (tmp_path / "secret/server.env").write_text(f"DEEPHOST_API_KEY={SERVER_KEY}\n")
    (tmp_path / "link.env").symlink_to(tmp_path / "secret/server.env")
    (tmp_path / ".env").write_text(f"export DEEPHOST_API_KEY={SERVER_KEY}\n")
    (tmp_path / "mcp.env").write_text("TOKEN=of-the-other-agent\n")
    (tmp_path / ".env.example").write_text("DEEPHOST_API_KEY=\n")
    agents = [
        scripted("a", environment={"workspace": "."}),
        scripted("b", mcp={"servers": {"tools": stdio_server(env_file="mcp.env")}}),
    ]
    with Server(tmp_path, agents, "--env-file", str(tmp_path / "link.env")) as server:
        headers = {"authorization": f"Bearer {SERVER_KEY}"}
        async with server.client(**headers) as client, server.http(**headers) as http:
            thread = await new_thread(client)
            await client.runs.wait(thread, "a", input=says("Hi."))
            for name in ("secret/server.env", "link.env", ".env", "mcp.env", ".env.example"):
                status = (await http.get(f"/threads/{thread}/files/{name}")).status_code
                assert status == (200 if name == ".env.example" else 404), name


def test_a_shared_workspace_must_not_hold_one(tmp_path, capsys):
    (tmp_path / ".env").write_text("")
    configs = write_configs(tmp_path, [scripted("a", environment={"workspace": "."})])
    assert (
        main(["serve", *configs, "--port", "0", "--shared-workspace", "--env-file", f"{tmp_path}/.env"]) == 2
    )
    assert "Move it out" in " ".join(capsys.readouterr().err.split())
