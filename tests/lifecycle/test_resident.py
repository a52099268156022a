import json
import os
import shutil
import signal
import socket
import stat
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest

from deephost import FabricError
from deephost.frontends.cli import main
from deephost.process.templates import peer_auth
from deephost.process.templates.freshness import LoadedCode
from deephost.process.templates.inheritance import can_be_compared, inheritance, private_settings
from deephost.sdk import resident_templates
from tests.lifecycle import resident_caller
from tests.support.configs import KEY
from tests.support.waiting import is_running, until

pytestmark = pytest.mark.skipif(sys.platform != "linux" or not can_be_compared(), reason="needs a resident")
ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def sockets(tmp_path, monkeypatch):
    """A socket folder of this test's own, with a path too long for a socket address."""
    (base := tmp_path / ("run" * 40)).mkdir()
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(base))
    monkeypatch.setenv("DEEPHOST_START_METHOD", "resident")
    monkeypatch.setenv("DEEPHOST_RESIDENT_SECONDS", "120")
    yield (folder := base / f"deephost-{os.geteuid()}")
    if folder.exists():
        folder.chmod(0o700)
    for template in resident_templates():
        template.stop()


@pytest.fixture
def caller(tmp_path):
    with ExitStack() as stack:

        def start(*changes):
            command = [sys.executable, resident_caller.__file__, tmp_path, *changes]
            return stack.enter_context(subprocess.Popen(command, stdin=-1, stdout=-1))

        yield start


def report(process):
    return json.loads(process.stdout.readline())


def pids():
    return [template.pid for template in resident_templates()]


async def template_for(fabric, config):
    async with fabric.start_runtime(config) as runtime:
        result = await runtime.invoke(input="hi")
        assert result.status == "succeeded"
        return psutil.Process(result.metadata["host_pid"]).parent().parent()


async def test_callers_share_one_template_which_outlives_them_and_can_be_stopped(
    caller, sockets, monkeypatch, capsys
):
    monkeypatch.setenv("MY_API_KEY", KEY)
    killed, other = caller("stay"), caller("stay")
    first, second = report(killed), report(other)
    assert pids() == [first["template"]] == [second["template"]]
    killed.kill()
    await until(lambda: not is_running(first["host"]))
    assert report(caller())["template"] == first["template"]

    template = psutil.Process(first["template"])
    assert KEY not in template.environ().values()
    await until(
        lambda: template.num_fds() == 7
    )  # The standard three, its socket and folder, the spare's two.
    assert (template.num_threads(), template.cwd()) == (1, "/")
    assert [stat.S_IMODE(path.stat().st_mode) for path in (sockets, *sockets.iterdir())] == [0o700, 0o600]
    held = [os.readlink(link) for link in Path(f"/proc/{second['host']}/fd").iterdir()]
    assert not {os.readlink(link) for link in Path(f"/proc/{template.pid}/fd").iterdir()} & set(held) - {
        os.devnull
    }

    assert main(["resident", "--json"]) == 0
    assert [row["pid"] for row in json.loads(capsys.readouterr().out)] == [template.pid]
    assert main(["resident", "--stop"]) == 0
    assert (is_running(template.pid), list(sockets.iterdir())) == (False, [])
    other.stdin.close()
    assert other.wait() == 0


async def test_an_edited_module_is_not_served_and_an_idle_template_ends(
    fabric, config, tmp_path, monkeypatch, sockets
):
    shutil.copytree(ROOT / "adapter/deephost_adapter", tmp_path / "copy/deephost_adapter")
    monkeypatch.syspath_prepend(tmp_path / "copy")
    old = await template_for(fabric, config)
    assert await template_for(fabric, config) == old
    with (tmp_path / "copy/deephost_adapter/adapter.py").open("a") as module:
        module.write(f"open({str(tmp_path / 'loaded')!r}, 'w').close()\n")
    monkeypatch.setenv("DEEPHOST_RESIDENT_SECONDS", "0.1")
    assert (await fabric.run(config, input="hi")).status == "succeeded"
    assert (tmp_path / "loaded").exists()
    assert not is_running(old.pid)
    await until(lambda: not list(sockets.iterdir()))


@pytest.mark.parametrize("change", ["edit", "remove", "data", "install", "edit while loading", "unrelated"])
def test_what_makes_loaded_code_stale(change, tmp_path, monkeypatch):
    (tmp_path / "loaded").mkdir()
    (data := tmp_path / "loaded/roots.pem").touch()
    (file := tmp_path / "loaded/__init__.py").write_text("a = 1")
    module = type(sys)("loaded")
    module.__file__ = str(file)
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    monkeypatch.setitem(sys.modules, "loaded", module)
    before = file.stat()
    code = LoadedCode(before.st_ctime_ns + (0 if change == "edit while loading" else 10**9))
    if change == "edit":
        while file.stat().st_ctime_ns == before.st_ctime_ns:
            file.write_text("a = 2")
            os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    elif change == "data":
        data.write_text("another")
    elif change == "remove":
        file.unlink()
    else:
        (tmp_path / ("new-1.0.dist-info" if change == "install" else "notes.d")).mkdir()
    assert code.is_stale() == (change != "unrelated")


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("change", [*resident_caller.CHANGES, "nothing"])
def test_every_change_of_privileges_or_limits_is_detected(change):
    if change == "affinity" and len(os.sched_getaffinity(0)) == 1:
        pytest.skip("needs two cores")
    ours, theirs = socket.socketpair()
    with ours, theirs:
        if (child := os.fork()) == 0:
            try:
                settings = private_settings()
                resident_caller.CHANGES.get(change, lambda: None)()
                os._exit(peer_auth.is_equal(theirs) and private_settings() == settings)
            finally:
                os._exit(2)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == (change == "nothing")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can make these changes")
@pytest.mark.parametrize(
    ("change", "line"),
    [
        ("os.setuid(65534)", "Uid"),
        ("os.setgid(65534)", "Gid"),
        ("os.setgroups([65534])", "Groups"),
        ("os.chroot('/usr')", "root"),
        ("ctypes.CDLL(None).prctl(24, 0, 0, 0, 0)", "CapBnd"),
    ],
)
def test_dropped_root_privileges_are_detected(change, line):
    with subprocess.Popen(
        [sys.executable, "-S", "-c", f"import ctypes, os; {change}; os.write(1, b'.'); os.read(0, 1)"],
        stdin=-1,
        stdout=-1,
    ) as other:
        assert other.stdout.read(1)
        with suppress(PermissionError):  # Without CAP_SYS_PTRACE, the other is refused unseen.
            assert any(found.startswith(line) for found in set(inheritance(other.pid)) - set(inheritance()))


@pytest.mark.slow
@pytest.mark.parametrize("namespace", ["user", "mount", "net", "ipc", "uts", "cgroup"])
def test_a_new_namespace_is_detected(namespace):
    command = ["unshare", "--map-root-user", f"--{namespace}", "sh", "-c", "echo; read _"]
    with subprocess.Popen(command, stdin=-1, stdout=-1) as other:
        other.stdout.readline()
        differences = set(inheritance(other.pid)) - set(inheritance())
    assert any(f": {namespace.replace('mount', 'mnt')}:[" in line for line in differences)


@pytest.mark.slow
async def test_a_killed_or_frozen_template_fails_no_run(fabric, config):
    killed = await template_for(fabric, config)
    killed.kill()
    await until(lambda: not is_running(killed.pid))
    frozen = await template_for(fabric, config)
    assert pids() == [frozen.pid] != [killed.pid]
    frozen.send_signal(signal.SIGSTOP)
    await until(lambda: frozen.status() == psutil.STATUS_STOPPED)
    assert (await template_for(fabric, config)).ppid() == os.getpid()


@pytest.mark.slow
@pytest.mark.parametrize("order", [("no_new_privileges", "landlock"), ("landlock", "no_new_privileges")])
def test_a_template_is_not_shared_across_landlock_domains(caller, order):
    assert [report(caller(change))["own"] for change in order] == [False, True]


@pytest.mark.slow
def test_a_caller_with_a_seccomp_filter_of_its_own_gets_no_resident(caller):
    assert report(caller("seccomp"))["own"]
    assert pids() == []


@pytest.mark.slow
def test_a_caller_with_other_limits_gets_another_resident(caller):
    plain, limited = report(caller()), report(caller("stay", "limit"))
    assert pids() == [plain["template"], limited["template"]]
    assert psutil.Process(limited["host"]).rlimit(psutil.RLIMIT_NOFILE) == (333, 333)


async def test_a_socket_folder_that_others_can_enter_is_not_used(fabric, config, sockets):
    sockets.mkdir()
    sockets.chmod(0o755)
    assert (await template_for(fabric, config)).ppid() == os.getpid()
    assert list(sockets.iterdir()) == []
    with pytest.raises(PermissionError, match="closed to all others"):
        resident_templates()


@pytest.mark.parametrize("seconds", ["soon", "0", "-1", "nan", "inf"])
async def test_a_bad_idle_time_is_refused(fabric, config, monkeypatch, seconds):
    monkeypatch.setenv("DEEPHOST_RESIDENT_SECONDS", seconds)
    with pytest.raises(FabricError, match="DEEPHOST_RESIDENT_SECONDS"):
        await fabric.run(config, input="hi")
