"""Tasks files as people save them, and arguments that cannot be used."""

import gzip

import pytest

from deephost import FabricConfigError
from deephost.batch.tasks.model import load_tasks

ROWS = '{"id": "é", "input": "a\u2028b"}\n{"id": 2, "input": ["x", {"b": 1}], "workspace": "here"}\n'
ARRAY = "// Two tasks.\n[\n" + ROWS.replace("\n", ",\n") + "]"


@pytest.mark.parametrize(
    "data",
    [
        ROWS.encode(),
        ROWS.rstrip().encode("utf-8-sig"),
        ROWS.replace("\n", "\r\n \r\n\r\n").encode(),
        ROWS.replace("\n", "\r").encode(),
        ROWS.encode("utf-16"),
        gzip.compress(ROWS.encode(), mtime=0),
        f"// Two tasks.\n{ROWS}".encode(),
        ARRAY.encode("utf-8-sig"),
        gzip.compress(ARRAY.encode(), mtime=0),
        b"".join(f"{line}\n".encode("utf-8-sig") for line in ROWS.split("\n")),
    ],
)
def test_every_file_format_gives_the_same_tasks(tmp_path, data):
    (tmp_path / "here").mkdir()
    (tmp_path / "tasks.jsonl").write_bytes(data)
    tasks = load_tasks(tmp_path / "tasks.jsonl", tmp_path / "elsewhere")
    assert [(task.id, task.input, task.workspace) for task in tasks] == [
        ("é", ["a\u2028b"], None),
        (2, ["x", '{"b": 1}'], str(tmp_path / "here")),
    ]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (b'{"id": "1", "input": "x"}', "already used by line 1"),
        (b'{"id": 2 "input": "x"}', "column 10: expecting ',' delimiter"),
        (b'{"id": 2}', "input: is required"),
        (b'{"id": true, "input": "x"}', "id: must be a text"),
        (b'{"id": 2, "input": []}', "input: is empty"),
        (b'{"id": 2, "input": [{"role": "user", "content": "x"}]}', "holds chat messages"),
        (b'{"id": 2, "input": "x", "chek": "true"}', "did you mean 'check'"),
        (b'{"id": 2, "input": "x", "check": " "}', "would always pass"),
        (b'{"id": 2, "input": "x", "workspace": "nowhere"}', "nowhere is not a folder"),
        (b'{"id": 2, "input": "x", "input": "y"}', "input: duplicate key"),
        (b'{"id": 2, "input": "x", "metadata": {"a": NaN}}', "JSON values only"),
        (b'{"id": 2, "input": "caf\xe9"}', "save the file as UTF-8"),
        (b'{"id": 2, "input": "x", "check": "%b"}' % (b"#" * 140_000), "check: is over the limit"),
        (b'{"id": 2, "input": "x", "check": {"comand": "true"}}', "check.comand: .*did you mean 'command'"),
        (
            b'{"id": 2, "input": "x", "check": {"command": "true", "files": "no"}}',
            "check.files: .*not a folder",
        ),
        (b'{"id": 2, "input": "x", "check": {"command": "true", "files": {"/a": ""}}}', "relative path"),
        (b'{"id": 2, "input": "x", "files": {"a/../../b": ""}}', "files: .*without '..'"),
        (b'{"id": 2, "input": "x", "files": {"a": "", "a/b": ""}}', "as a file and as a folder"),
        (b'{"id": 2, "input": "x", "files": {"a": "", "./a": ""}}', "given twice"),
        (b'"text"', "a task is one object"),
        (b"```jsonl", "a Markdown code fence"),
        (b"{", "one whole line"),
    ],
    ids=lambda value: repr(value)[:60],
)
def test_a_bad_row_is_named_by_line(fabric, config, tmp_path, row, cause):
    (tmp_path / "tasks.jsonl").write_bytes(b'{"id": 1, "input": "x"}\n\n' + row + b"\n")
    with pytest.raises(FabricConfigError, match=f"line 3: .*{cause}"):
        fabric.batch(config, tmp_path / "tasks.jsonl")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b'[{"id": 1, "input": "x"},\n{"id": 2}]', "task 2: input: is required"),
        (b'[{"id": 1, "input": "x", "id": 2}]', "task 1: id: duplicate key"),
        (b'[{"id": 1, "input": "x"}\n{"id": 2}]', "line 2, column 1: expecting ','"),
        (gzip.compress(ROWS.encode(), mtime=0)[:-9], "damaged or cut short"),
        (gzip.compress(b" " * 2**21, mtime=0), "over the limit of 1 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_array_or_archive_is_explained(tmp_path, monkeypatch, data, cause):
    monkeypatch.setattr("deephost.batch.tasks.reader.MAX_BYTES", 2**20)
    (tmp_path / "tasks").write_bytes(data)
    with pytest.raises(FabricConfigError, match=cause):
        load_tasks(tmp_path / "tasks", tmp_path)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"concurrency": 0}, "concurrency: must be greater than 0"),
        ({"engine": "spark"}, "engine: must be 'local' or 'ray'"),
        ({"ray_address": "auto"}, "applies only with engine"),
        ({"retry_failed": True}, "applies only with out"),
        ({"samples": 0}, "samples: must be greater than 0"),
        ({"requests_per_minute": 0}, "requests_per_minute: must be greater than 0"),
        ({"regrade": True, "out": "missing.jsonl"}, "a results file that exists"),
        ({"scorer": "no_such_module:score"}, "cannot be loaded: ModuleNotFoundError"),
        ({"scorer": "score"}, "module:name"),
        ({"scorer": lambda result: 1}, "three arguments"),
        ({"tasks": []}, "holds no task"),
        ({"tasks": "missing.jsonl"}, "cannot be read"),
    ],
)
def test_bad_arguments_are_refused(fabric, config, arguments, cause):
    with pytest.raises(FabricConfigError, match=cause):
        fabric.batch(config, **{"tasks": [{"id": 1, "input": "x"}], **arguments})


def test_a_check_is_refused_without_a_sandbox(fabric, config):
    config["environment"]["provider"] = "local"
    with pytest.raises(FabricConfigError, match=r"Task 7 has a check.*bubblewrap"):
        fabric.batch(config, [{"id": 7, "input": "x", "check": "true"}])
