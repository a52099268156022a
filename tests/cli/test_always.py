"""What "always" covers."""

import random
import subprocess

import pytest

from deephost.sdk import ApprovalRules
from deephost.system.shell import split_commands
from deephost.types.results import Approval


def execute(command, tool="execute"):
    return Approval(id="1", tool=tool, args={"command": command}, agent="main", allowed_decisions=["approve"])


def allowing(*commands):
    rules = ApprovalRules()
    for command in commands:
        rules.add(execute(command))
    return rules


@pytest.mark.parametrize(
    ("approved", "later"),
    [
        ("pytest --version", "pytest tests -k 'a and b' 2>&1"),
        ("git status", "git  status --short >/dev/null"),
        ("git commit -m one", 'git commit -m "two; \\"three\\"\nfour"'),
        ("cd src && pytest | tail -5", "(pytest -x; cd ..)\ntail log"),
        (".venv/bin/python -m pytest", ".venv/bin/python -m pytest -q"),
        ("python -m pip install a", "python -m pip install b"),
        ("uv run pytest", "uv run pytest -q"),
        ("CI=1 npm test", "CI=1 npm test -- a"),
        ("npm run test:unit 2>&1 | tail -5", "npm run test:unit -- a | tail -20"),
        ("git stash list", "git stash list --stat"),
        ("uv sync", "uv sync --frozen"),
        ("cd build && rm -rf *", "cd build && rm -rf *"),
        ("rm -rf build", "rm -rf build"),
        ("echo $HOME > a", "echo $HOME > a"),
    ],
)
def test_covered(approved, later):
    assert allowing(approved).covers(execute(later))


@pytest.mark.parametrize(
    "later",
    [
        *("rm -rf docs", "rm build docs", "pytest; rm x", "pytest && rm x", "pytest | sh", "pytest & rm x"),
        *(
            "pytest\nrm x",
            "pytest $(rm x)",
            'pytest "`rm x`"',
            "pytest <(rm x)",
            "pytest > a.py",
            "pytest $A",
        ),
        *("pytest <<E\n`rm x`\nE", "pytest\n\\\nrm x", "pytest \\ #; rm x", "pytest\r\nrm x", "pytest '"),
        *(
            "./pytest",
            "PATH=. pytest",
            "PATH=.; pytest",
            "pytest() { rm x; }",
            "",
            "(" * 5000,
            "pytest \ud800",
        ),
        *("git push", "git -C . push", "git -c alias.status=x status", "python -c 'b'", "python -m venv x"),
        *("uv run rm x", "sudo ls /root", "gh pr merge 1", "pytest >/dev/null x", "pytest >&a"),
    ],
    ids=lambda line: ascii(line[:30]),
)
def test_not_covered(later):
    rules = allowing("pytest --version", "git status", "git --version", "rm build", "python -c 'a'")
    for command in ("python -m pytest", "uv run pytest", "sudo ls", "gh pr view 1"):
        rules.add(execute(command))
    assert not rules.covers(execute(later))


@pytest.mark.parametrize(
    ("approved", "later"),
    [
        ("cd build && rm -rf *", "rm -rf *"),
        ("rm -rf build", "cd .. && rm -rf build"),
        ("ls *.pyc | xargs rm", "ls | xargs rm"),
        ("echo ls | sh", "echo rm x | sh"),
        ("git stash list", "git stash clear"),
        ("git submodule status", "git submodule foreach 'rm x'"),
        ("git worktree list", "git worktree remove --force a"),
        ("git clean -n", "git clean -fdx"),
        ("git reset a.py", "git reset --hard"),
        ("git checkout -b a", "git checkout ."),
        ("git branch", "git branch -D a"),
        ("git push", "git push --force"),
        ("npm run test", "npm run deploy"),
        ("docker exec web sh -c ls", "docker exec web sh -c 'rm x'"),
        ("xvfb-run python a.py", "xvfb-run python -c 'b'"),
        ("psql shop -c 'select 1'", "psql shop -c 'drop table a'"),
        ("pytest -q", "pytest -q --basetemp=docs"),
        ("uv run pytest", "uv run pytest --basetemp docs"),
        ("python -m pytest", "python -m pytest -qo addopts=--basetemp=docs"),
        ("git log", "git log --output=README.md"),
        ("git grep a", "git grep -Orm a"),
        ("git fetch", "git fetch --upload-pack='rm x' ."),
        ("git commit -m one", "git commit --amend -m two"),
        ("go test", "go test -exec rm"),
        ("make test", "make test --eval='test: ; rm x'"),
        ("npx rimraf build", "npx rimraf build docs"),
    ],
)
def test_a_harmless_command_does_not_cover_a_harmful_one(approved, later):
    assert not allowing("cd src", approved).covers(execute(later))


def test_it_says_what_it_adds():
    rules = allowing("cd src")
    said = rules.describe(execute("cd a && git add . && ls"))
    assert said == "`git add` with any arguments, and `ls` with any arguments"
    assert rules.describe(execute("cd a && rm x")) == "exactly `cd a && rm x`"
    assert rules.describe(execute("x", tool="write_file")) == "every call of write_file"


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_a_shell_runs_no_command_that_the_parser_missed(shell, tmp_path):
    pieces = [
        "a",
        "b",
        "b",
        " ",
        " ",
        ";",
        "\n",
        "&&",
        "|",
        "'",
        '"',
        "\\",
        "#",
        "(",
        ")",
        "`",
        "$",
        "=",
        "\t",
    ]
    generator = random.Random(0)
    lines = {"a " + "".join(generator.choices(pieces, k=generator.randint(2, 7))) for _ in range(3000)}
    only_a = [line for line in sorted(lines) if {words[0] for words in split_commands(line) or ()} == {"a"}]
    assert len(only_a) > 50
    script = 'a() { :; }; b() { : > ran; }; for line; do (eval "$line"); done'
    subprocess.run([shell, "-c", script, shell, *only_a], cwd=tmp_path, capture_output=True)
    assert not (tmp_path / "ran").exists()
