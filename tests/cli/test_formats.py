"""The command line takes a config in YAML, and tasks as a JSON array."""

import json

import yaml


def test_agent_yaml_is_found_as_agent_json_is(cli, config, model, tmp_path):
    (tmp_path / "agent.yaml").write_text(yaml.safe_dump(config))
    (tmp_path / "tasks.json").write_text(json.dumps([{"id": 1, "input": "Go."}], indent=2))
    model.otherwise = lambda request: "Done."
    assert cli("run", ".", "-i", "Go.").out == "Done.\n"
    assert cli("list", "agent.yaml", "--json").code == 0
    assert cli("batch", "tasks.json", "--out", "out.jsonl", "--json").json["passed"] == 1
