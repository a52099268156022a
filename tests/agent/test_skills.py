"""Skills as people write them for other agents."""

import pytest

from deephost import FabricError
from deephost.resolve.knowledge.skillfile import read_skill
from tests.support.configs import deepagents, subagent, tool_results, write_skill
from tests.support.model_server import call


def write(folder, text, encoding="utf-8"):
    folder.mkdir(parents=True)
    (folder / "SKILL.md").write_bytes(text.encode(encoding))
    return folder


@pytest.mark.parametrize(
    ("front_matter", "name", "description"),
    [
        ("name: t\ndescription: Tidies code. Use for: imports", "t", "Tidies code. Use for: imports"),
        ("description: Use for: this\n  and that\nname: 't'", "t", "Use for: this and that"),
        ('description: "Quoted: yes"\nargument-hint: [file] [format]', "folder", "Quoted: yes"),
        ("name: no\ndescription: >-\n  Two\n  lines", "no", "Two lines"),
        ("name: 1.10\ndescription:\n  Use when: asked", "1.10", "Use when: asked"),
        ("description: [beta] Tidies", "folder", "[beta] Tidies"),
        ("description: `ruff` wrapper\ncreated: 2026-13-45", "folder", "`ruff` wrapper"),
        ("description: |\n\tIndented by a tab", "folder", "Indented by a tab"),
        ("description: Fixes issue #12 in C#\n# A comment\nname: t # Too", "t", "Fixes issue #12 in C#"),
        ("description: #1 tool for\n  bugs like #12", "folder", "#1 tool for bugs like #12"),
        ("description: 'Fixes #12' # A comment", "folder", "Fixes #12"),
        ("name: t", "t", "The first paragraph."),
    ],
)
def test_front_matter_is_read_as_it_was_meant(tmp_path, front_matter, name, description):
    text = f"---\n{front_matter}\n---\n\n# Title\n\nThe first\nparagraph.\n\nMore.\n"
    for encoding in ("utf-8", "utf-16"):
        skill = read_skill(
            write(tmp_path / encoding / "folder", text.replace("\n", "\r\n"), encoding) / "SKILL.md"
        )
        assert (skill.name, skill.description) == (name, description)


async def test_a_bad_skill_is_a_warning_and_the_others_load(fabric, config, model, tmp_path):
    shelf = tmp_path / "shelf"
    write(shelf / "tidy", "---\ndescription: Tidies code. Use for: imports\nwhen_to_use: On request.\n---\n")
    write(shelf / "bare", "# No front matter")
    write(shelf / "latin", "---\ndescription: Café\n---\n", "cp1252")
    write(shelf / "deploy", "---\ndescription: Ships it.\ndisable-model-invocation: true\n---\nBy hand.")
    (write_skill(shelf / "release", "Tags it.") / "agents").mkdir()
    (shelf / "release/agents/openai.yaml").write_text("policy:\n  allow_implicit_invocation: false\n")
    long = write_skill(shelf / "writing" / "long", "x" * 1068)
    (long / "SKILL.md").rename(long / "skill.md")
    config["skills"] = {"paths": [str(shelf)]}
    model.will(call("read_file", file_path="/skills/deploy/SKILL.md"))
    result = await fabric.run(config, input="go")
    prompt = model.requests[0].system
    assert "Tidies code. Use for: imports On request." in prompt and "x" * 1024 in prompt
    assert "/skills/long/skill.md" in prompt
    assert not any(word in prompt for word in ("Ships it", "Tags it", "/bare/", "/latin/"))
    assert "By hand." in tool_results(result)[0]
    causes = ["bare/SKILL.md does not start", "neither UTF-8", "'long' has 1,068 characters"]
    assert all(cause in warning for cause, warning in zip(causes, result.warnings, strict=True))


async def test_the_later_of_two_skills_wins_unless_the_agents_would_differ(fabric, config, model, tmp_path):
    mine, ours = (str(write_skill(tmp_path / who / "review", f"By {who}.")) for who in ("me", "team"))
    result = await fabric.run({**config, "skills": {"paths": [mine, ours]}}, input="go")
    assert "By team." in model.requests[0].system and "By me." not in model.requests[0].system
    assert "Two skills are named 'review'" in result.warnings[0]
    config |= {"skills": {"paths": [mine]}, "harness": deepagents(subagents=[subagent("a", skills=[ours])])}
    with pytest.raises(FabricError, match="Two skills are named 'review'"):
        await fabric.start_runtime(config)


async def test_a_folder_whose_only_skill_is_broken_gives_a_warning(fabric, config, tmp_path):
    broken = write(tmp_path / "shelf" / "bare", "name: bare\n---\n")
    result = await fabric.run({**config, "skills": {"paths": [str(broken.parent)]}}, input="go")
    assert result.status == "succeeded"
    assert "bare/SKILL.md does not start" in result.warnings[0]
    with pytest.raises(FabricError, match="does not start"):
        await fabric.start_runtime({**config, "skills": {"paths": [str(broken)]}})
