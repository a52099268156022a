"""What a task brings of its own: files, a setup and a config."""

import pytest

from deephost import FabricConfigError
from tests.batch.support import by_id, patch_of
from tests.support.configs import write_skill

SKILL = "---\nname: count\ndescription: Counts the lines.\n---\nThe steps.\n"


async def test_files_and_setup_come_first_and_are_not_the_agents_work(fabric, sandboxed):
    task = {
        "id": 0,
        "input": "$ cat /tmp/made b >> c",
        "files": {"in/a": "é\n"},
        "setup": "cp in/a b; cp b /tmp/made",
    }
    patch = patch_of((await by_id(fabric.batch(sandboxed, [task])))[0]).decode()
    assert (patch.count("diff --git"), patch.endswith("+é\n+é\n")) == (1, True)


async def test_a_task_config_overrides_the_batch_config(fabric, config, model, tmp_path):
    write_skill(tmp_path / "skills/review", "Reviews with care.")
    config |= {
        "instructions": {"system": "Usual."},
        "tools": {"blocked": ["execute"]},
        "skills": {"paths": ["skills"]},
    }
    own = {
        "models": {"default": {"model": "other", "temperature": 0.5}},
        "instructions": {"system": "Special."},
        "tools": {"blocked": ["grep"]},
        "skills": {"paths": ["skills", "mine"]},
    }
    tasks = [
        {"id": "own", "input": "x", "config": own, "files": {"mine/count/SKILL.md": SKILL}},
        {"id": "usual", "input": "x"},
        {"id": "lacking", "input": "x", "config": own},
    ]
    batch = fabric.batch(config, tasks, base_dir=tmp_path, concurrency=1)
    results = await by_id(batch)
    special, usual = model.requests
    assert (special.body["model"], special.body["temperature"], usual.body["model"]) == (
        "other",
        0.5,
        "test-model",
    )
    assert all(text in special.system for text in ("Special.", "Counts the lines.", "Reviews with care."))
    assert not any(text in usual.system for text in ("Special.", "Counts the lines."))
    assert (usual.tools - special.tools, "execute" in special.tools) == ({"grep"}, False)
    assert (results["own"].model, results["lacking"].reward) == ("other", None)
    assert results["own"].fingerprint != results["usual"].fingerprint
    assert batch.summary.warnings == []


@pytest.mark.parametrize(
    "own",
    [
        {"environment": {"provider": "shell"}},
        {"environment": {"settings": {"network": True}}},
        {"mcp": {"servers": {"mine": {"command": "true"}}}},
        {"runtime": {"artifacts": "elsewhere"}},
        {"models": {"default": {"base_url": "http://127.0.0.1:1/v1"}}},
        {"models": {"default": {"api_key_env": "OTHER"}}},
        {"models": {"default": {"settings": {"openai_proxy": "http://127.0.0.1:1"}}}},
        {"models": {"default": None}},
        {"models": {"extra": {"provider": "openai", "model": "x"}}},
        {"instructions": {"system": {"file": "notes"}}},
        {"tools": {"enabled": ["execute"]}},
        {"skills": {"paths": ["../outside"]}},
        {"skills": {"paths": ["/outside"]}},
        {"runtime": {"max_turns": 0}},
    ],
    ids=str,
)
def test_a_task_cannot_widen_the_sandbox_or_change_an_endpoint(fabric, sandboxed, own):
    sandboxed["tools"] = {"enabled": ["read_file"]}
    with pytest.raises(FabricConfigError, match=rf"task 1: config\.{next(iter(own))}"):
        fabric.batch(sandboxed, [{"id": 0, "input": "x", "config": own}])


async def test_a_tasks_skill_cannot_lead_out_of_its_workspace(fabric, sandboxed, model, workspace, tmp_path):
    (workspace / "skills").mkdir()
    (workspace / "skills/review").symlink_to(write_skill(tmp_path / "review"))
    task = {"id": 0, "input": "x", "config": {"skills": {"paths": ["skills"]}}}
    assert "by a symlink" in (await by_id(fabric.batch(sandboxed, [task])))[0].error.message
    assert not model.requests


async def test_a_scripted_reply_can_escape_its_placeholders(fabric, config):
    config["models"] = {
        "default": {"provider": "scripted", "model": "none", "settings": {"script": ["usual"]}}
    }
    own = {"models": {"default": {"settings": {"script": ['{input}: f"{{input}} {{other}}"']}}}}
    results = await by_id(fabric.batch(config, [{"id": 0, "input": "Code", "config": own}]))
    assert results[0].output.response == 'Code: f"{input} {{other}}"'
