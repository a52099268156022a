"""The files, keys and variables that editors write."""

import json

import pytest

from deephost import FabricConfigError
from tests.mcp.support import raw_server, use


def write(file, value):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(value if isinstance(value, str) else json.dumps(value))
    return str(file)


VS_CODE = """{
  // Comments, and a comma too many.
  "inputs": [{"id": "key", "type": "promptString"}],
  "servers": {
    /* "old": {}, */
    "web": {"type": "http", "url": "https://example.com//mcp,]", "gallery": true, "version": "1.0",},
    "own": {"command": "node", "args": ["${workspaceFolder}/server.js", 3000], "dev": {"watch": "src"}},
  },
}"""


def test_files_are_merged_into_the_plan(fabric, config, tmp_path):
    cline = {
        "slow": {
            "command": "a",
            "transportType": "stdio",
            "type": "stdio",
            "timeout": 1800,
            "autoApprove": [],
        },
        "off": {"command": "b", "disabled": True, "args": 3},
        "mine": {"command": "c"},
        "gone": {"command": "d", "sandboxEnabled": True},
    }
    others = {
        "copilot": {"type": "local", "command": "e", "tools": ["*"], "timeout": 30000, "novel": 1},
        "gemini": {"httpUrl": "https://example.com/mcp", "excludeTools": ["x"], "env": {"A": "b"}},
    }
    files = [
        write(tmp_path / "project/.vscode/mcp.json", VS_CODE),
        write(tmp_path / "cline_mcp_settings.json", {"mcpServers": cline}),
        write(tmp_path / "settings.json", {"theme": "dark", "mcp": {"servers": others}}),
    ]
    config["mcp"] = {"files": files, "servers": {"mine": {"command": "z"}, "gone": {"disabled": True}}}
    plan = fabric.plan(config, base_dir=tmp_path)
    project = str(tmp_path / "project")
    assert plan.config.mcp.model_dump(exclude_defaults=True)["servers"] == {
        "web": {"transport": "streamable-http", "url": "https://example.com//mcp,]"},
        "own": {"url": "node", "args": [f"{project}/server.js", "3000"], "cwd": project},
        "slow": {"url": "a", "timeout_seconds": 1800},
        "mine": {"url": "z"},
        "copilot": {"url": "e", "timeout_seconds": 30, "ignored_keys": ["novel"]},
        "gemini": {
            "transport": "streamable-http",
            "url": "https://example.com/mcp",
            "blocked_tools": ["x"],
            "ignored_keys": ["env"],
        },
    }
    assert fabric.plan(plan.config, base_dir=tmp_path).config == plan.config


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('// One\n{"servers": {"a": {}\n "b": {}}}', "line 3, column 2"),
        ('{"mcpservers": {}}', 'no object "mcpServers" or "servers"'),
        ('{"servers": {"a": {"command": "x", "args": "-y"}}}', "servers.a.args: must be a valid list"),
        ('{"servers": {"a": {"command": "x", "sandboxEnabled": true}}}', "would run unconfined"),
        ('{"servers": {"a": {"command": "x"}, "a": {"command": "y"}}}', "duplicate key"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(fabric, config, tmp_path, text, cause):
    config["mcp"] = {"files": [write(tmp_path / "mcp.json", text)]}
    with pytest.raises(FabricConfigError, match=f"mcp.json.*{cause}"):
        fabric.plan(config)


async def test_a_server_starts_as_its_entry_says(fabric, config, model, tmp_path, workspace):
    write(workspace / ".env", '# Keys\r\nexport DB_TOKEN="tok-0123456789"\r\nMODE=file\r\nREGION=eu\r\n')
    args = ["${TEAM}", "${env:TEAM}", "${NONE:-${TEAM}!}", "${workspaceFolder}${/}a", "$TEAM ${f} ${MODE}"]
    env = {"MODE": "entry", "PORT": 80, "TERM": None}
    entry = raw_server(
        args=args, cwd="workspace", envFile="${workspaceFolder}/.env", env=env, autoApprove=["a"]
    )
    config["mcp"] = {"files": [write(tmp_path / "mcp.json", {"mcpServers": {"a": entry}})]}
    given = {"TEAM": "blue", "TERM": "vt100", "NODE_EXTRA_CA_CERTS": "/ca.pem", "no_proxy": "127.0.0.1"}
    given["HTTPS_PROXY"] = "http://me:pass-0123456789@127.0.0.1:1"
    async with fabric.start_runtime(config, base_dir=tmp_path, env=given) as runtime:
        assert "Ignored in this entry: autoApprove" in runtime.warnings[0]
        launch = json.loads(await use(runtime, model, "launch"))
    assert launch["argv"] == ["blue", "blue", "blue!", f"{workspace}/a", "$TEAM ${f} entry"]
    assert launch["cwd"] == str(workspace)
    expected = {
        "DB_TOKEN": "[redacted]",
        "MODE": "entry",
        "REGION": "eu",
        "PORT": "80",
        "TERM": None,
        "TEAM": None,
        "NODE_EXTRA_CA_CERTS": "/ca.pem",
        "HTTPS_PROXY": "http://me:[redacted]@127.0.0.1:1",
    }
    assert {name: launch["env"].get(name) for name in expected} == expected


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"env": {"KEY": "${input:api-key}"}}, "only an editor can fill in ${input:api-key}"),
        ({"args": ["${NOT_SET}"]}, "the variable NOT_SET is not set"),
        ({"cwd": "nowhere"}, "nowhere is not a folder"),
        ({"envFile": "absent.env"}, "absent.env cannot be read"),
        ({"envFile": "bad.env"}, "bad.env, line 3: write NAME=value"),
    ],
)
async def test_doctor_names_what_keeps_a_server_from_starting(fabric, tmp_path, fields, cause):
    write(tmp_path / "bad.env", "A=1\n\nnot a setting\n")
    models = {"default": {"provider": "scripted", "settings": {"script": {"turns": []}}}}
    config = {"models": models, "mcp": {"servers": {"a": {"command": "sh", **fields}}}}
    (check,) = [c for c in (await fabric.doctor(config, base_dir=tmp_path)).checks if c.name == "mcp.a"]
    assert check.status == "fail" and cause in check.message


async def test_gemini_settings_keep_their_meaning(fabric, config, model, tmp_path):
    args = ["--team=$TEAM", "$NOT_SET", "${workspaceFolderBasename}", "${DB_TOKEN:-none}", "$API_KEY"]
    servers = {"a": raw_server(args=args), "excluded": {"command": "x"}, "unlisted": {"command": "y"}}
    settings = {"mcpServers": servers, "mcp": {"allowed": ["a", "excluded"], "excluded": ["excluded"]}}
    config["mcp"] = {"files": [write(tmp_path / "project/.gemini/settings.json", settings)]}
    given = {"TEAM": "blue", "DB_TOKEN": "tok-0123456789", "API_KEY": "key-0123456789"}
    async with fabric.start_runtime(config, env=given) as runtime:
        launch = json.loads(await use(runtime, model, "launch"))
    assert launch["argv"] == ["--team=blue", "$NOT_SET", "project", "[redacted]", "[redacted]"]
