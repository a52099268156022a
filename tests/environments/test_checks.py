"""The config's `environment.settings`, and the checks that doctor and a start share."""

import os

import pytest

from deephost import FabricConfigError
from deephost.resolve.checks.environment import check_environment
from tests.environments.support import LIVE, need_bubblewrap, plan_for, write


@pytest.fixture
def faults(tmp_path):
    write(tmp_path, {"work/file": ""})

    def check(provider="local", **options):
        checks = check_environment(plan_for(tmp_path, provider, **options))
        return [f"{c.status} {c.metadata.get('code')} {c}" for c in checks if c.status != "pass"]

    return check


@pytest.mark.parametrize(
    ("provider", "settings", "message"),
    [
        ("bubblewrap", {"netwrk": True}, r"environment.settings.netwrk: unknown key; did you mean 'network'"),
        ("b3os", {"network": True}, r"environment.settings.network: this provider cannot limit"),
        ("b3os", {"lifetime_seconds": 0}, r"settings.lifetime_seconds: must be greater than 0"),
        ("shell", {"command_timeout_seconds": 4000}, r"less than or equal to 3600"),
        ("local", {"network": False}, r"settings.network: provider 'local' has no settings"),
    ],
)
def test_bad_settings_are_refused_by_name(tmp_path, provider, settings, message):
    with pytest.raises(FabricConfigError, match=message):
        plan_for(tmp_path, provider, settings=settings)


def test_good_configs_pass(faults):
    assert faults() == faults(workspace=None) == []
    need_bubblewrap()
    assert faults("bubblewrap", settings={"read_only_paths": ["work/file"]}) == []


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"workspace": "missing"}, "does not exist"),
        ({"workspace": "work/file"}, "is not a folder"),
        ({"artifacts": "work"}, "lies in the artifacts folder"),
        ({"artifacts": "."}, "lies in the artifacts folder"),
    ],
)
def test_a_bad_workspace_fails(faults, options, cause):
    [fault] = faults(**options)
    assert fault.startswith("fail config_invalid environment.workspace")
    assert cause in fault


def test_the_shell_is_called_unconfined(faults):
    [fault] = faults("shell")
    assert fault.startswith("warn") and "unconfined" in fault


def test_missing_or_forbidden_bubblewrap_comes_with_the_fix(faults, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    [missing] = faults("bubblewrap")
    assert missing.startswith("fail sandbox_unavailable") and "apt install bubblewrap" in missing
    write(tmp_path, {"bwrap": "#!/bin/sh\necho 'No permissions to create new namespace' >&2; exit 1"})
    (tmp_path / "bwrap").chmod(0o755)
    [forbidden] = faults("bubblewrap")
    assert "No permissions" in forbidden and "user namespaces" in forbidden


def test_bubblewrap_settings_that_cannot_be_honoured_fail(faults, monkeypatch):
    need_bubblewrap()
    monkeypatch.setattr(os, "getuid", lambda: 0)
    absent, root, limit = faults(
        "bubblewrap", settings={"read_only_paths": ["absent", "/"], "max_processes": 50}
    )
    assert "absent does not exist" in absent
    assert "/ cannot be shown" in root
    assert "does not hold root" in limit


@pytest.mark.skipif(LIVE, reason="the SDK is installed")
def test_b3os_needs_its_sdk_but_may_be_signed_in_without_a_key(faults, monkeypatch):
    monkeypatch.delenv("B3OS_API_KEY", raising=False)
    assert [fault.split()[1] for fault in faults("b3os")] == ["dependency_missing"]


def test_env_names_must_be_set_and_must_not_name_a_model_key(faults, monkeypatch):
    monkeypatch.delenv("NEVER_SET", raising=False)
    _, key, unset = faults(
        "shell", model={"provider": "openai", "model": "m"}, env_names=["OPENAI_API_KEY", "NEVER_SET", "PATH"]
    )
    assert key.startswith("fail config_invalid") and "OPENAI_API_KEY" in key
    assert unset.startswith("warn") and "NEVER_SET" in unset


def test_a_read_only_path_may_not_leave_the_workspace_by_a_symlink(faults, tmp_path):
    need_bubblewrap()
    write(tmp_path, {"private/key": ""})
    (tmp_path / "work/data").symlink_to(tmp_path / "private")
    [fault] = faults("bubblewrap", settings={"read_only_paths": ["work/data", "private"]})
    assert "work/data leads out of the workspace" in fault
