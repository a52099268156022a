"""The processes of a run: replicas that share no folder, HAProxy in front of them, and the MCP server."""

import asyncio
import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import asynccontextmanager, suppress

import httpx
import psutil

from benchmarks.cluster import PASSWORD
from benchmarks.replicas import accounts
from benchmarks.replicas.model import KEY_PREFIX
from benchmarks.sides import ROOT
from tests.support.ports import accepts, free_port
from tests.support.webhook_receiver import SECRET

AGENT = "agent"
_START_SECONDS = 60
_EXIT_SECONDS = 5
# Requests are never sent twice: HAProxy tries another replica only if it could not connect.
_PROXY = """
defaults
    mode http
    timeout connect 2s
    timeout client 120s
    timeout server 120s
    timeout check 3s
    retries 3
    option redispatch 1
    option http-server-close
listen replicas
    bind 127.0.0.1:{port}
    balance roundrobin
    option httpchk GET /ready
    default-server check inter 1s fall 2 rise 1 on-marked-down shutdown-sessions
"""


def find_haproxy():
    return shutil.which("haproxy") or shutil.which("haproxy", path="/usr/sbin")


def agent_config(model_url, witness_port):
    model = {"provider": "openai-compatible", "model": "m", "base_url": model_url, "api_key_env": "MODEL_KEY"}
    witness = {"url": f"http://127.0.0.1:{witness_port}/mcp", "headers": {"X-Replica": "${REPLICA}"}}
    return {
        "metadata": {"name": AGENT},
        "models": {"default": {**model, "context_window": 16_000}},  # So that threads are summarized.
        "mcp": {"servers": {"witness": witness}},
        "harness": {"settings": {"deepagents": {"interrupt_on": {"record_if_approved": True}}}},
        "runtime": {"artifacts": "artifacts", "store": "$STORE_URL"},
    }


def _spawn(command, log, **options):
    with log.open("ab") as output:
        return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, **options)


async def _wait_for_start(process, is_ready, log):
    async with asyncio.timeout(_START_SECONDS):
        while not await asyncio.to_thread(is_ready):
            if process.poll() is not None:
                raise RuntimeError(f"{log.stem} did not start:\n{log.read_text()[-4000:]}")
            await asyncio.sleep(0.1)


@asynccontextmanager
async def _listening(command, port, log):
    process = _spawn(command, log, cwd=ROOT)
    try:
        await _wait_for_start(process, lambda: accepts(port), log)
        yield port
    finally:
        process.kill()
        process.wait()


def witness(folder):
    command = [
        sys.executable,
        "-m",
        "benchmarks.replicas.witness",
        str(port := free_port()),
        folder / "calls",
    ]
    (folder / "calls").touch()
    return _listening(command, port, folder / "witness.log")


def proxy(folder, replicas):
    servers = "".join(f"    server {replica.name} 127.0.0.1:{replica.port}\n" for replica in replicas)
    (folder / "haproxy.cfg").write_text(_PROXY.format(port=(port := free_port())) + servers)
    return _listening([find_haproxy(), "-db", "-f", folder / "haproxy.cfg"], port, folder / "haproxy.log")


def survivors(processes):
    """Waits a little for them to end. Those that do not are killed, and named."""
    names = []
    for process in psutil.wait_procs(processes, timeout=_EXIT_SECONDS)[1]:
        with suppress(psutil.NoSuchProcess):
            if process.status() != psutil.STATUS_ZOMBIE:
                names.append(" ".join(process.cmdline()))
                process.kill()
    return names


class Replica:
    def __init__(self, name, folder, config, store_url, evidence):
        self.name, self.port = name, free_port()
        self._disk, self._log = folder / name, folder / f"{name}.log"
        self._config, self._evidence, self._process = config, evidence, None
        self._environ = {
            "PATH": os.environ["PATH"],
            "HOME": str(self._disk),
            "STORE_URL": store_url,
            "REPLICA": name,
            "DEEPHOST_WEBHOOK_SECRET": SECRET,
            "MODEL_KEY": KEY_PREFIX + name,
        }

    async def start(self):
        """On an empty disk."""
        self._disk.mkdir()
        (self._disk / "agent.json").write_text(json.dumps(self._config))
        command = [sys.executable, "-m", "deephost", "serve", "agent.json", "--port", str(self.port)]
        command += ["--auth", "accounts:who", "--auth-lookup", "accounts:find", "--webhook-host", "127.0.0.1"]
        shutil.copy(accounts.__file__, self._disk)
        self._process = _spawn(command, self._log, cwd=self._disk, env=self._environ)
        await _wait_for_start(self._process, self._answers, self._log)

    def _answers(self):
        with suppress(httpx.TransportError):
            return httpx.get(f"http://127.0.0.1:{self.port}/ok", trust_env=False, verify=False).is_success

    def send(self, number, *, to_all):
        """To the server, or to every process of its machine. Returns all of those."""
        server = psutil.Process(self._process.pid)
        family = [server, *server.children(recursive=True)]
        for process in family if to_all else [server]:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)
        return family

    async def end(self, number, *, to_all=False):
        """Then its disk is lost."""
        if self._process is None:
            return
        if (status := self._process.poll()) is None:
            self.send(signal.SIGCONT, to_all=True)
            family = self.send(number, to_all=to_all)
            with suppress(subprocess.TimeoutExpired):
                await asyncio.to_thread(self._process.wait, 30)
            self._evidence.processes_left += await asyncio.to_thread(survivors, family)
        else:
            self._evidence.surprises.append(f"{self.name} exited by itself, with status {status}")
        self._process = None
        await asyncio.to_thread(self._wipe)

    def _wipe(self):
        for path in filter(os.path.isfile, self._disk.rglob("*")):
            if PASSWORD.encode() in (data := path.read_bytes()):
                self._evidence.written[str(path)] = data
        shutil.rmtree(self._disk)
