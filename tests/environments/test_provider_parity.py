"""The file tools give the same answers, and leave the same bytes, on every provider."""

import ast
import base64
import os
import random
import re
import subprocess
import sys

import pytest

from tests.environments.support import need_bubblewrap, using_provider, write
from tests.support.configs import tool_results
from tests.support.model_server import call

WORDS = [
    "alpha",
    "beta",
    "café",
    "5€",
    "мир",
    "$(x) 'q' \"",
    "\\n",
    "a.*b",
    "\n",
    "\n",
    "\r\n",
    "\r",
    "\x0c",
    " ",
]
NAMES = [
    "a.txt",
    "b.py",
    "src/c.py",
    "src/deep/d.md",
    ".e",
    "sp ace/[f].ts",
    "src",
    "link",
    "missing/g",
    "a.txt/h",
]
FOLDERS = ["", "", "src", "sp ace", "a.txt", "missing", "alias"]
PATTERNS = ["*", "*.py", "**/*.{md,ts}", "./src/*", "!*.py", ".*", "[ab].*", "src/**", "../*.py", "no/*"]
ENCODINGS = ["utf-8", "utf-8-sig", "cp1252", "cp1251", "utf-16"]


def some_text(chance, words):
    return "".join(chance.choices(WORDS, k=words))


def fill(workspace, chance):
    write(
        workspace,
        {name: some_text(chance, 40).encode(chance.choice(ENCODINGS), "ignore") for name in NAMES[:6]},
    )
    (workspace / "b.py").chmod(0o755)
    (workspace / "link").symlink_to("b.py")
    (workspace / "alias").symlink_to("src")


def some_call(chance, root):
    file, folder = f"{root}/{chance.choice(NAMES)}", f"{root}/{chance.choice(FOLDERS)}"
    pattern = chance.choice(PATTERNS)
    folder = f"{root}/src" if pattern.startswith("..") else folder
    edit = {
        "old_string": some_text(chance, 1),
        "new_string": some_text(chance, 3),
        "replace_all": chance.random() < 0.8,
    }
    search = {"pattern": chance.choice([*WORDS[:8], r"^al\w+|мир"]), "output_mode": "content"}
    calls = [
        call("edit_file", file_path=file, **edit),
        call("read_file", file_path=file, offset=chance.randint(0, 3), limit=chance.randint(0, 9)),
        call(
            "grep",
            path=folder,
            glob=chance.choice([None, pattern]),
            max_count=chance.randint(1, 20),
            **search,
        ),
        call("glob", pattern=pattern, path=folder),
        call("write_file", file_path=file, content=some_text(chance, 20)),
        call("ls", path=folder),
        call("delete", file_path=file),
    ]
    return chance.choices(calls, [6, 4, 4, 3, 2, 1, 1])[0]


def contents(workspace):
    return {
        str(path.relative_to(workspace)): (
            path.lstat().st_mode,
            os.readlink(path) if path.is_symlink() else path.read_bytes(),
        )
        for path in workspace.rglob("*")
        if path.is_symlink() or path.is_file()
    }


@pytest.mark.parametrize("seed", [1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 8))])
async def test_random_calls_give_the_same_results_on_every_provider(fabric, config, model, tmp_path, seed):
    config["runtime"]["loop_detection"] = {"enabled": False}
    outcomes = []
    for provider, root in (("local", ""), ("bubblewrap", "/workspace"), ("b3os", "/workspace")):
        chance, workspace = random.Random(seed), tmp_path / f"work-{provider}"
        fill(workspace, chance)
        config["environment"] = {"provider": provider, "workspace": str(workspace)}
        model.will(*(some_call(chance, root) for _ in range(30)), "Done.")
        with using_provider(provider, tmp_path):
            answers = tool_results(await fabric.run(config, input="Go."))
        assert len(answers) == 30
        outcomes.append(([answer.replace("/workspace", "") for answer in answers], contents(workspace)))
    assert outcomes[0] == outcomes[1] == outcomes[2]
    assert any(answer.startswith("Successfully replaced") for answer in outcomes[0][0])


@pytest.mark.parametrize("provider", ["local", "bubblewrap"], indirect=True)
async def test_edits_by_parallel_subagents_all_land(fabric, config, model, workspace, provider):
    config["environment"]["provider"] = provider
    write(workspace, {"f": "".join(f"old {number}.\n" for number in range(20)) + "filler\n" * 50_000})
    model.will(
        [call("task", subagent_type="general-purpose", description=f"{number}.") for number in range(20)]
    )
    model.otherwise = lambda request: (
        call("edit_file", file_path="f", old_string=f"old {request.last}", new_string=f"new {request.last}")
        if re.fullmatch(r"\d+\.", request.last)
        else "Done."
    )
    assert (await fabric.run(config, input="Go.")).status == "succeeded"
    assert (workspace / "f").read_text().splitlines()[:20] == [f"new {number}." for number in range(20)]


async def test_the_model_reaches_the_end_of_an_offloaded_line(fabric, config, model):
    config["environment"]["provider"] = "shell"

    def read_on(request):
        path = re.search(r"/\.offload/\S+", str(request.body["messages"][3]["content"]))[0]
        if request.last.startswith("Tool result too large"):
            return call("read_file", file_path=path)
        offset = re.search(r"next offset (\d+)", request.last)
        return call("read_file", file_path=path, offset=int(offset[1])) if offset else "Done."

    model.will(call("execute", command="seq -s, 45000"))
    model.otherwise = read_on
    _, *pages = tool_results(await fabric.run(config, input="Go."))
    assert all("counted as several lines" in page.partition("\n@@")[0] for page in pages)
    shown = "".join(page.partition("@@\n")[2] for page in pages).replace("\n", "")
    assert shown.startswith(",".join(map(str, range(1, 45001))))


async def test_the_model_is_told_how_its_pattern_was_interpreted(fabric, config, model, workspace):
    write(workspace, {"src/a.txt": b"caf\xe9\n"})
    model.will(
        call("grep", pattern="tea|caf."),
        call("grep", pattern="caf", glob="*.py"),
        call("glob", pattern="src/*.txt", path="/src"),
        call("read_file", file_path="/src/a.txt"),
        "Done.",
    )
    expression, no_file, no_folder, read = tool_results(await fabric.run(config, input="Go."))
    assert expression.endswith("as a regular expression.]\n/src/a.txt")
    assert "No file matches the glob '*.py'" in no_file
    assert "There is no folder /src/src" in no_folder
    assert "not UTF-8" in read and read.endswith("@@\ncaf\ufffd")


@pytest.mark.parametrize("provider", ["bubblewrap"], indirect=True)
async def test_what_a_search_could_not_read_is_named(environment):
    files = environment.backend
    await files.aexecute("mkdir shut; echo word | tee shut/a b c; chmod 0 shut b")
    assert (await files.agrep("word", "/workspace")).truncated
    error = (await files.agrep("absent", "/workspace")).error
    assert "/workspace/shut (Permission denied)" in error and "/workspace/b (Permission denied)" in error
    assert "Permission denied" in (await files.awrite("/workspace/b", "x")).error
    await files.aexecute("chmod 700 shut; chmod 500 .")
    assert (await files.aedit("/workspace/c", "word", "other")).error is None
    assert (await files.aexecute("chmod 700 .; cat c; ln c d; chmod 500 .")).output == "other\n"
    assert "hard links would change" in (await files.awrite("/workspace/c", "x")).error
    assert (await files.aexecute("chmod 700 .; cat c d")).output == "other\nother\n"


ON_A_SMALL_DISK = """
import os, pathlib, sys
from deephost_adapter.environments.guest.files.tools import answer

def ask(tool, path, **arguments):
    return answer({"tool": tool, "path": path, "mounts": [("/", sys.argv[1])], "arguments": arguments}).get("error")

os.chdir(sys.argv[1])
text = "line\\n" * 10_000 + "end"
for name in ("plain", "linked"):
    pathlib.Path(name).write_text(text)
os.link("linked", "other")
try:
    pathlib.Path("filler").write_bytes(bytes(1 << 20))
except OSError:
    pass
errors = [ask("write", "/new/file", content=text)]
for path in ("/plain", "/linked"):
    errors += ask("edit", path, old="line", new="longer line", replace_all=True), ask("write", path, content=text * 2)
print((errors, {name: pathlib.Path(name).read_text() == text for name in os.listdir()}))
"""


def test_a_full_disk_changes_nothing(tmp_path):
    need_bubblewrap()
    small = ["bwrap", "--dev-bind", "/", "/", "--size", str(256 << 10), "--tmpfs", str(tmp_path)]
    command = [*small, sys.executable, "-c", ON_A_SMALL_DISK, str(tmp_path)]
    errors, whole = ast.literal_eval(
        subprocess.run(command, capture_output=True, text=True, check=True).stdout
    )
    assert ["No space left" in error for error in errors] == [True] * 5
    assert whole == {"plain": True, "linked": True, "other": True, "filler": False}


@pytest.mark.parametrize("provider", ["bubblewrap"], indirect=True)
async def test_a_model_reads_a_large_image_in_a_sandbox_too(fabric, config, model, workspace, provider):
    config["environment"]["provider"] = provider
    image = b"\x89PNG\r\n\x1a\n" + random.Random(0).randbytes(1 << 20)
    write(workspace, {"shot.png": image})
    model.will(call("read_file", file_path="shot.png"), "Done.")
    await fabric.run(config, input="Go.")
    assert base64.b64encode(image).decode() in str(model.requests[1].body)
