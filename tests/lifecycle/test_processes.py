import json
import os
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import psutil
import pytest

from deephost import Fabric
from deephost.process.child import Interpreter
from deephost.runtime.host.startup import features_of
from tests.support.configs import KEY, deepagents, stdio_server, subagent, tool_results
from tests.support.model_server import JsonHandler, LoopbackServer, ModelServer, call
from tests.support.waiting import is_running, until

CHECKED_EDIT = {"allowed_decisions": ["edit"], "args_schema": {}}
forked = pytest.mark.skipif(
    sys.platform != "linux" or os.environ.get("DEEPHOST_START_METHOD") == "spawn", reason="needs a template"
)


def template_of(result):
    return psutil.Process(result.metadata["host_pid"]).parent().parent()


def test_importing_deephost_loads_no_langchain_and_starts_nothing():
    code = "import deephost, sys, threading; print(threading.active_count(), *sys.modules)"
    threads, *modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    heavy = ("lang", "deepagents", "deephost_adapter", "mcp", "openai", "opentelemetry", "ray", "rich")
    heavy += ("deephost.frontends", "psutil", "wcmatch")
    assert (threads, [module for module in modules if module.startswith(heavy)]) == ("1", [])


@pytest.mark.parametrize("method", ["default", "spawn"])
def test_a_script_needs_no_guard_and_no_file_shadows_a_module(tmp_path, method):
    config = {"models": {"default": {"provider": "scripted", "model": "m", "settings": {"script": ["ok"]}}}}
    (tmp_path / "main.py").write_text(
        f"from deephost import Fabric\nprint('ran')\nprint(Fabric().run_sync({config}, input='x').output.response)"
    )
    for module in ["deepagents", "langchain_core", "aiosqlite", "langchain_aws", "deephost_adapter"]:
        (tmp_path / f"{module}.py").write_text("raise SystemExit('shadowed')")
    environ = {
        **os.environ,
        "PYTHONPATH": f".:{tmp_path}",
        **({"DEEPHOST_START_METHOD": method} if method == "spawn" else {}),
    }
    ran = subprocess.run(
        [sys.executable, "-W", "error", "main.py"], cwd=tmp_path, env=environ, capture_output=True, text=True
    )
    assert (ran.stdout, ran.stderr) == ("ran\nok\n", "")


async def test_what_a_child_prints_goes_to_the_log_without_secrets(fabric, config, model, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "token-0123456789")
    config["mcp"] = {"servers": {"a": stdio_server(env={"SERVICE_TOKEN": "$MY_TOKEN"})}}
    model.will(call("about"))
    result = await fabric.run(config, input="go")
    assert "noise on stderr: [redacted]" in result.artifacts.artifacts[0].path.read_text()
    assert json.loads(tool_results(result)[0])["env"]["SERVICE_TOKEN"] == "[redacted]"


async def test_each_host_gets_the_environment_and_folder_of_its_own_start(
    fabric, config, model, monkeypatch, tmp_path
):
    await fabric.run(config, input="before")
    monkeypatch.setenv("TEST_MODEL_KEY", "a-later-key")
    monkeypatch.chdir(tmp_path)
    async with fabric.start_runtime(config) as runtime:
        result = await runtime.invoke(input="after")
        assert psutil.Process(result.metadata["host_pid"]).cwd() == str(tmp_path)
    assert [request.headers["authorization"] for request in model.requests] == [
        f"Bearer {KEY}",
        "Bearer a-later-key",
    ]


async def test_a_proxy_set_later_takes_effect_for_that_host_only(fabric, config, model, monkeypatch):
    await fabric.run(config, input="before")
    with ModelServer() as proxy, monkeypatch.context() as patch:
        patch.setenv("http_proxy", proxy.origin)
        patch.setenv("no_proxy", "")
        await fabric.run(config, input="proxied")
    await fabric.run(config, input="after")
    assert [request.last for request in proxy.requests] == ["proxied"]
    assert [request.last for request in model.requests] == ["before", "after"]


async def test_ambient_langsmith_settings_send_nothing(fabric, config, model, monkeypatch):
    with LoopbackServer(JsonHandler) as langsmith:
        contacts = []
        langsmith.verify_request = lambda *request: contacts.append(request)
        for name, value in {"TRACING": "true", "ENDPOINT": langsmith.origin, "API_KEY": "x"}.items():
            monkeypatch.setenv(f"LANGSMITH_{name}", value)
        async with fabric.start_runtime(config) as runtime:
            for _ in range(20):
                assert (await runtime.invoke(input="hi")).status == "succeeded"
    assert contacts == []


@forked
async def test_the_template_is_shared_and_holds_nothing_of_a_runtime(fabric, config):
    async with fabric.start_runtime(config) as one, Fabric().start_runtime(config) as other:
        template = template_of(await one.invoke(input="hi"))
        assert template_of(await other.invoke(input="hi")) == template
    assert template.ppid() == os.getpid()
    assert template.num_threads() == 1
    assert template.net_connections("inet") == []
    await until(lambda: template.num_fds() == 6)  # The standard three, its socket, and two to the spare.
    assert KEY not in template.environ().values()


@pytest.mark.parametrize("name", ["LANGGRAPH_POSTGRES_URI", "HOMESERVER_URL", "PYTHON_INDEX_URL"])
def test_a_template_gets_no_variable_that_holds_a_password(monkeypatch, name):
    monkeypatch.setenv(name, "https://app:s3cr3t-Pa55w0rd@db/shop")
    assert name not in dict(Interpreter.like_caller(None, os.environ).environ)


def test_the_common_template_gets_every_setting_that_its_libraries_read_on_import():
    code = """if True:
        import os, sys
        from deephost.process.host import load_adapter
        from deephost.resolve.extensions.libraries import COMMON_CLIENTS

        class Recording(type(os.environ)):
            def __getitem__(self, name):
                print(name)
                return super().__getitem__(name)

        os.environ.__class__ = Recording
        load_adapter()
        for name in [*COMMON_CLIENTS, "deephost_adapter.mcp.servers", "opentelemetry.sdk.trace"]:
            __import__(name)
        """
    read = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "LANGGRAPH_DEFAULT_RECURSION_LIMIT" in read
    passed = dict(Interpreter.like_caller(None, dict.fromkeys(read, "1")).environ)
    pythons = ("PATH", "HOME", "LANG", "LC_", "PYTHON", "_PYTHON", "PY_SAX", "SSL_CERT_")
    read_again_on_use = ("AZURE_OPENAI_ENDPOINT", "OPENAI_API_VERSION", "SSLKEYLOGFILE")
    unused = ("PSUTIL_DEBUG", "SPHINX_BUILD", "UNIX", "OPENBLAS_", "NVPL_")
    assert [
        name for name in read - {*passed} if not name.startswith(pythons + read_again_on_use + unused)
    ] == []


@forked
async def test_a_program_that_is_killed_during_the_warm_up_leaves_no_folder(config, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    code = f"import deephost; deephost.Fabric().run_sync({config!r}, input='hi')"
    with subprocess.Popen([sys.executable, "-c", code], env={**os.environ, "TMPDIR": str(scratch)}) as caller:
        while caller.poll() is None and not any(scratch.glob("deephost-*/*")):
            time.sleep(0.001)
        for process in [*psutil.Process(caller.pid).children(), caller]:
            process.kill()
    await until(lambda: not any(scratch.glob("deephost-*")))


@pytest.mark.parametrize(
    ("sections", "module"),
    [
        ({"models": {"a": {"provider": "anthropic", "model": "m", "auth": "none"}}}, "langchain_anthropic"),
        ({"mcp": {"servers": {"a": stdio_server()}}}, "deephost_adapter.mcp.servers"),
        ({"models": {"a": {"provider": "openai", "model": "m", "auth": "none"}}}, "openai.types.responses"),
        ({"harness": deepagents(response_format={})}, "jsonschema"),
        ({"harness": deepagents(subagents=[subagent("a", response_format={})])}, "jsonschema"),
        ({"harness": deepagents(interrupt_on={"ls": CHECKED_EDIT, "grep": False})}, "jsonschema"),
    ],
)
def test_the_template_is_asked_for_what_a_config_needs(fabric, config, sections, module):
    assert module not in features_of(fabric.plan(config))
    assert module in features_of(fabric.plan({**config, **sections}))


@forked
async def test_a_dead_template_is_replaced_and_its_hosts_keep_running(fabric, config):
    async with fabric.start_runtime(config) as runtime:
        before = await runtime.invoke(input="one")
        template = template_of(before)
        template.send_signal(signal.SIGKILL)
        assert (await fabric.run(config, input="new")).status == "succeeded"
        assert (await runtime.invoke(input="two")).metadata["host_pid"] == before.metadata["host_pid"]
    await until(lambda: not is_running(before.metadata["host_pid"]))
    assert not is_running(template.pid)


async def test_ids_made_by_different_hosts_never_repeat(fabric, config, tmp_path):
    random_parts = []
    for _ in range(6):
        result = await fabric.run(config, input="hi")
        random_parts += [message["id"] for message in result.output.messages]
        random_parts.append(
            result.output.calls[0].id[-12:]
        )  # LangChain's run id, from the native uuid-utils.
        with closing(
            sqlite3.connect(tmp_path / "artifacts" / result.runtime_id / "checkpoints.sqlite")
        ) as store:
            random_parts += [name[-12:] for (name,) in store.execute("SELECT checkpoint_id FROM checkpoints")]
    assert len(set(random_parts)) == len(random_parts) > 30


async def test_starting_and_stopping_leaks_no_descriptor(fabric, config):
    async def descriptors_after_a_run():
        await fabric.run(config, input="hi")
        return psutil.Process().num_fds()

    first = await descriptors_after_a_run()
    assert min([await descriptors_after_a_run() for _ in range(5)][-2:]) <= first


async def test_a_host_has_the_callers_present_umask(fabric, config, model, workspace):
    await fabric.run(config, input="before")
    model.will(call("write_file", file_path="/a", content="x"))
    earlier = os.umask(0o077)
    try:
        await fabric.run(config, input="go")
    finally:
        os.umask(earlier)
    assert (workspace / "a").stat().st_mode & 0o777 == 0o600
