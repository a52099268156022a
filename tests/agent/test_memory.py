"""Memory files reach the model whole, with what they import and the agent may read."""

import pytest

from tests.environments.support import need_bubblewrap
from tests.support.configs import deepagents


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


@pytest.fixture
def run(fabric, config, model, tmp_path):
    async def run(*memory, **settings):
        config["harness"] = deepagents(memory=list(memory), **settings)
        result = await fabric.run(config, base_dir=tmp_path, input="go")
        assert result.status == "succeeded"
        return model.requests[-1].system, [text for text in result.warnings if "memory file" in text]

    return run


@pytest.mark.parametrize("provider", ["local", "shell", "bubblewrap"])
async def test_a_memory_file_arrives_whole_with_its_imports(run, config, workspace, provider):
    if provider == "bubblewrap":
        need_bubblewrap()
    config["environment"]["provider"] = provider
    rules = "Keep `<!-- generated -->` {as is}.\n```\n<!-- start -->\n@code.md\n```\nNot `@code.md`."
    files = {
        "CLAUDE.md": "\ufeff@AGENTS.md\r\n",
        "AGENTS.md": f"{rules}\n\n- See @docs/__style__.md.\n- Ask @ann, a@code.md or @docs (@my\\ notes.txt).",
        "docs/__style__.md": "Use tabs. @../AGENTS.md @../CLAUDE.md @absent.md",
        "my notes.txt": "Ship on Friday.",
        "code.md": "Not wanted.",
    }
    write(workspace, files)
    prompt, (warning,) = await run("CLAUDE.md")
    assert [prompt.count(text) for text in (rules, "Use tabs.", "Ship on", "Not wanted.")] == [1, 1, 1, 0]
    assert "docs/absent.md, which does not exist" in warning


@pytest.mark.parametrize("provider", ["local", "shell", "bubblewrap"])
async def test_an_import_in_the_workspace_cannot_lead_out_of_it(run, config, workspace, tmp_path, provider):
    if provider == "bubblewrap":
        need_bubblewrap()
    config["environment"]["provider"] = provider
    write(tmp_path, {"private.md": "Not for the agent.", "workspace/.deephost/log.md": "Not for the agent."})
    (workspace / "link.md").symlink_to(tmp_path / "private.md")
    write(
        workspace, {"AGENTS.md": f"@../private.md @{tmp_path}/private.md @link.md @.deephost/log.md @~/a.md"}
    )
    prompt, warnings = await run("AGENTS.md")
    assert "Not for the agent." not in prompt
    assert len(warnings) == 5


@pytest.mark.parametrize(
    ("tools", "settings"),
    [
        ({}, {"permissions": [{"operations": ["read"], "paths": ["/vault/**"], "mode": "deny"}]}),
        ({}, {"permissions": [{"operations": ["read"], "paths": ["/vault/**"], "mode": "interrupt"}]}),
        ({}, {"interrupt_on": {"read_file": True}}),
        ({"blocked": ["read_file"]}, {}),
    ],
)
async def test_an_import_obeys_the_same_guards_as_read_file(run, config, workspace, tools, settings):
    config["tools"] = tools
    write(workspace, {"AGENTS.md": "Mine. @vault/pay.txt @link", "vault/pay.txt": "Not for the agent."})
    (workspace / "link").symlink_to("vault/pay.txt")
    prompt, warnings = await run("AGENTS.md", **settings)
    assert "Mine." in prompt and "Not for the agent." not in prompt
    assert ["may not read it" in warning for warning in warnings] == [True, True]


async def test_only_a_file_that_the_agent_cannot_edit_imports_from_this_machine(run, workspace, tmp_path):
    files = {
        "home/STYLE.md": "@../rules/more.md @../workspace/AGENTS.md @../workspace/link.md",
        "rules/more.md": "Be brief.",
        "workspace/AGENTS.md": "Use tabs. @../private.md",
        "private.md": "Not for the agent.",
    }
    write(tmp_path, files)
    (workspace / "link.md").symlink_to(tmp_path / "private.md")
    prompt, warnings = await run("home/STYLE.md")
    assert "Be brief." in prompt and "Use tabs." in prompt and "Not for the agent." not in prompt
    assert len(warnings) == 2


async def test_a_file_in_a_further_writable_folder_imports_nothing_from_this_machine(run, config, tmp_path):
    need_bubblewrap()
    write(tmp_path, {"notes/AGENTS.md": "Mine. @../private.md", "private.md": "Not for the agent."})
    config["environment"].update(provider="bubblewrap", settings={"writable_paths": ["notes"]})
    prompt, (warning,) = await run("notes/AGENTS.md")
    assert "Mine." in prompt and "Not for the agent." not in prompt
    assert "cannot import ../private.md" in warning


async def test_an_unusable_memory_file_is_skipped_with_a_warning(run, workspace):
    files = {"AGENTS.md": "Fine.\nCafé".encode("cp1252"), "BIG.md": "x" * (2 << 20), "0.md": "@1.md"}
    write(workspace, files | {f"{depth}.md": f"Depth {depth}. @{depth + 1}.md" for depth in range(1, 7)})
    prompt, warnings = await run("AGENTS.md", "BIG.md", "0.md")
    assert "Depth 5." in prompt and not any(text in prompt for text in ("Caf", "xxxx", "Depth 6."))
    causes = ["AGENTS.md, line 2: neither UTF-8", "BIG.md is over the limit", "6.md is more than 5"]
    assert all(cause in warning for cause, warning in zip(causes, warnings, strict=True))


async def test_doctor_names_a_memory_file_that_is_not_unicode(fabric, config, workspace):
    write(workspace, {"AGENTS.md": "Café".encode("cp1252")})
    report = await fabric.doctor({**config, "harness": deepagents(memory=["AGENTS.md"])})
    (check,) = (check for check in report.checks if check.name == "memory")
    assert check.status == "warn" and "AGENTS.md, line 1" in check.message


async def test_a_huge_import_is_refused_unread(run, workspace):
    write(workspace, {"AGENTS.md": "The data is in @dump.csv"})
    with open(workspace / "dump.csv", "wb") as sparse:
        sparse.truncate(1 << 40)
    prompt, (warning,) = await run("AGENTS.md")
    assert "The data is in" in prompt and "dump.csv is over the limit" in warning
