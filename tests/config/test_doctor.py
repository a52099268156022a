import pytest

from deephost import FabricError
from examples.code_review_agent import BASE_DIR
from tests.support.configs import KEY, stdio_server
from tests.support.model_server import Reply


def with_status(report, status):
    return {check.name: check for check in report.checks if check.status == status}


async def test_a_good_config_passes(fabric):
    report = await fabric.doctor(BASE_DIR / "agent.json")
    assert report.status == "pass"
    assert "No real model" in with_status(report, "pass")["models.default"].message


async def test_every_fault_is_reported_at_once_with_a_fix(fabric, tmp_path):
    (tmp_path / "file").touch()
    config = {
        "models": {
            "default": {"provider": "groq", "model": "m", "api_key_env": "UNSET_KEY", "temprature": 0}
        },
        "environment": {"workspace": "nowhere"},
        "skills": {"paths": ["."]},
        "mcp": {"servers": {"gone": {"command": "no-such-command"}}},
        "runtime": {"artifacts": "file/state"},
        "tools": {"blocked": ["write_fiel"]},
    }
    report = await fabric.doctor(config, base_dir=tmp_path)
    failures = [check for check in report.checks if check.status == "fail"]
    said = "\n".join(map(str, failures))
    assert report.status == "fail"
    assert all(check.fix for check in failures)
    for expected in [
        "temprature",
        "pip install langchain-groq",
        "UNSET_KEY",
        "nowhere",
        "holds no skill",
        "no-such-command",
        "file/state",
        "did you mean 'write_file'",
    ]:
        assert expected in said


@pytest.mark.parametrize("config", ["missing.json", {}, {"models": 3}, None, 7, {"models": {"a": object()}}])
async def test_a_bad_config_never_raises(fabric, config):
    assert (await fabric.doctor(config)).status == "fail"


async def test_a_start_fails_on_the_same_checks(fabric, config, monkeypatch, tmp_path):
    monkeypatch.delenv("TEST_MODEL_KEY")
    with pytest.raises(FabricError) as caught:
        await fabric.start_runtime(config)
    assert caught.value.code == "credential_missing"
    assert str(caught.value) == str(with_status(await fabric.doctor(config), "fail")["models.default"])
    assert not (tmp_path / "artifacts").exists()


async def test_only_a_live_check_contacts_anything(fabric, config, model, tmp_path):
    config["mcp"] = {"servers": {"a": stdio_server()}}
    config["tools"] = {"blocked": ["cuont"]}
    model.models = [{"id": "test-model", "max_model_len": 4096}]
    report = await fabric.doctor(config)
    assert list(with_status(report, "warn")) == ["models.default.context_window"]
    assert (report.status, model.requests) == ("warn", [])

    report = await fabric.doctor(config, live=True)
    passed = with_status(report, "pass")
    assert {"models.default.live", "mcp.a.live"} <= passed.keys()
    assert "4,096" in passed["models.default.context_window"].message
    assert "did you mean 'count'" in with_status(report, "fail")["tools"].message
    assert len(model.requests) == 1
    assert not (tmp_path / "artifacts").exists()


async def test_a_live_check_reports_a_refused_key_without_showing_it(fabric, config, model):
    model.will(Reply(f"Bad key {KEY}", status=401))
    report = await fabric.doctor(config, live=True)
    assert with_status(report, "fail")["models.default.live"].metadata["code"] == "model_auth"
    assert KEY not in str(report.to_mapping())


async def test_a_base_folder_that_is_not_there_is_a_fault(fabric, config):
    (check,) = (await fabric.doctor(config, base_dir="~nobody-by-this-name")).checks
    assert (check.status, check.message) == ("fail", "base_dir: '~nobody-by-this-name' is not a folder")
