import json

import jsonschema
import pytest

from deephost import FabricConfig


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("sandbox", ["local", "shell"])
def test_a_new_agent_runs_and_can_be_continued(cli, sandbox):
    made = cli("init", "my agent", "--sandbox", sandbox)
    assert (made.code, made.out) == (0, "")
    assert "deephost run 'my agent/agent.json'" in made.err and "--model" in made.err
    assert cli("doctor", "my agent").code == 0
    for flags in ([], ["--continue"]):
        ran = cli("run", "my agent/agent.json", "-i", "What is left?", *flags)
        assert (ran.code, ran.err) == (0, "")
        assert "rehearse the rollback" in ran.out and "not from a model" in ran.out


@pytest.mark.parametrize("model", ["anthropic:claude", "ollama:qwen3:8b", "openai-compatible:mine"])
def test_a_real_model_is_valid_by_the_schema_beside_it(cli, tmp_path, model):
    assert cli("init", ".", "--model", model, "--sandbox", "shell").code == 0
    written = json.loads((tmp_path / "agent.json").read_text())
    schema = json.loads((tmp_path / written["$schema"]).read_text())
    assert schema == cli("schema").json
    jsonschema.validate(written, schema)
    config = FabricConfig.from_file(tmp_path / "agent.json")
    assert f"{config.models['default'].provider}:{config.models['default'].model}" == model
    assert config.environment.provider == "shell" and config.harness.read_settings().interrupt_on["execute"]
    assert not (tmp_path / "script.json").exists()


@pytest.mark.parametrize("name", ["agent.json", "workspace/support.md", "skills"])
def test_init_writes_nothing_if_anything_is_in_the_way(cli, tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    ran = cli("init", ".")
    assert ran.code == 2 and name in ran.err
    assert files_in(tmp_path) == {tmp_path / name: b"mine"}


def test_doctor_puts_the_fix_under_each_fault(cli, tmp_path):
    cli("init", ".")
    config = json.loads((tmp_path / "agent.json").read_text())
    config.update(skils={}, environment={"workspace": "[red]absent"})
    (tmp_path / "agent.json").write_text(json.dumps(config))
    ran, report = cli("doctor", "."), cli("doctor", ".", "--json")
    assert (ran.code, report.code, report.json["status"]) == (1, 1, "fail")
    faults = ran.out.split("✗")[1:]
    assert len(faults) == 2 and all("Fix: " in fault.split("\n", 1)[1] for fault in faults)
    assert "did you mean 'skills'" in faults[0] and "[red]absent" in "".join(faults[1].split())
    assert ran.out.endswith("2 faults.\n")


def test_doctor_calls_the_model_only_when_live(cli, agent, model):
    assert cli("doctor", agent()).code == 0
    assert not model.requests
    assert cli("doctor", agent(), "--live").code == 0
    assert len(model.requests) == 1


def test_doctor_does_not_blame_the_config_for_a_wrong_start_method(cli, agent, monkeypatch):
    monkeypatch.setenv("DEEPHOST_START_METHOD", "Resident")
    ran = cli("doctor", agent(), "--live")
    assert ran.code == 1 and "DEEPHOST_START_METHOD is 'Resident'" in ran.out
    assert "Correct the config" not in ran.out
