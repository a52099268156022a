"""What counts against the agent, what does not, and what the summary makes of it."""

import itertools
from statistics import fmean

import pytest

from deephost.batch.results.estimates import mean_interval, pass_at_k, wilson
from tests.batch.support import by_id, numbered, obey, read_lines, rewards_of
from tests.support.model_server import Reply, call, hang
from tests.support.programs import git


@pytest.mark.parametrize(
    ("limit", "code"), [({"timeout_seconds": 4}, "timeout"), ({"max_turns": 1}, "max_turns_reached")]
)
async def test_a_turn_that_hits_a_limit_is_graded_once(fabric, config, model, limit, code):
    model.will(call("write_file", file_path="answer", content="42"), call("execute", command="sleep 60"))
    config["runtime"] |= limit
    results = await by_id(
        fabric.batch(config, [{"id": 0, "input": "x", "check": {"command": "grep 42 answer"}}])
    )
    assert (results[0].error.code, results[0].attempts, results[0].reward, results[0].passed) == (
        code,
        1,
        1,
        True,
    )


async def test_unscored_tasks_are_excluded_from_the_mean_and_only_they_are_rerun(
    fabric, config, model, tmp_path
):
    def scorer(task, result, workspace):
        if task.id == "scorer" and not (tmp_path / "mended").exists():
            raise SystemExit("no judge")
        return result.reward

    model.otherwise = lambda request: Reply("down", status=503) if request.last == "outage" else "done"
    tasks = [
        {"id": "right", "input": "x", "check": "true"},
        {"id": "wrong", "input": "x", "check": "false"},
        {"id": "outage", "input": "outage", "check": "false"},
        {"id": "setup", "input": "x", "setup": f"cat {tmp_path}/mended"},
        {"id": "scorer", "input": "x"},
    ]
    options = {"out": tmp_path / "out", "scorer": scorer, "max_retries": 0}
    batch = fabric.batch(config, tasks, **options)
    results = await by_id(batch)
    assert [results[task["id"]].reward for task in tasks] == [1, 0, None, None, None]
    assert "No such file" in results["setup"].error.message
    assert (batch.summary.unscored, batch.summary.mean_reward, batch.summary.pass_at_k) == (3, 0.5, {1: 0.5})
    assert batch.summary.unscored_causes == {"model_unavailable": 1, "setup_failed": 1, "scorer_failed": 1}

    (tmp_path / "mended").touch()
    model.otherwise = obey
    batch = fabric.batch(config, tasks, **options)
    assert await rewards_of(batch) == {"outage": 0, "setup": 1, "scorer": 1}
    assert (batch.summary.unscored, batch.summary.mean_reward, len(read_lines(tmp_path / "out"))) == (
        0,
        0.6,
        5,
    )


async def test_a_scorer_gets_the_task_the_result_and_the_workspace(fabric, config, tmp_path):
    (tmp_path / "my_judge.py").write_text(
        "async def score(task, result, workspace):\n"
        "    if task['id'] == 'text':\n"
        "        return '1'\n"
        "    right = (workspace / 'answer').read_text().strip() == task.metadata['answer']\n"
        "    return {'reward': right, 'calls': result.usage.model_calls}\n"
    )
    tasks = [{"id": n, "input": f"$ echo {n} > answer", "metadata": {"answer": "1"}} for n in (1, 2, "text")]
    results = await by_id(fabric.batch(config, tasks, base_dir=tmp_path, scorer="my_judge:score"))
    assert (results[1].passed, results[1].rewards) == (True, {"reward": 1, "calls": 2})
    assert (results[2].passed, results[2].reward) == (False, 0)
    assert (results["text"].reward, results["text"].error.code) == (None, "scorer_failed")


async def test_samples_give_pass_at_k_and_can_be_added_to(fabric, config, model, tmp_path):
    model.will("yes", "no", "no", "no", "no", "no")
    options = {"out": tmp_path / "out", "concurrency": 1}
    options["scorer"] = lambda task, result, workspace: result.output.response == "yes"
    await by_id(fabric.batch(config, numbered(2), samples=2, **options))
    batch = fabric.batch(config, numbered(2), samples=3, **options)
    assert [(result.id, result.sample) async for result in batch] == [(0, 2), (1, 2)]
    assert (batch.summary.total, batch.summary.skipped) == (6, 4)
    assert batch.summary.pass_at_k == pytest.approx({1: 1 / 6, 2: 1 / 3, 3: 1 / 2})
    assert batch.summary.pass_at_k_intervals[3] == pytest.approx((0.0945, 0.9055), abs=1e-4)


def test_pass_at_k_is_the_mean_over_every_choice_of_k_samples():
    tasks = [(5, 0), (5, 2), (5, 2), (5, 5), (3, 1)]
    for k, (estimate, _) in pass_at_k(tasks).items():
        draws = [
            fmean(map(any, itertools.combinations([number < passes for number in range(samples)], k)))
            for samples, passes in tasks
            if samples >= k
        ]
        assert estimate == pytest.approx(fmean(draws))
    assert list(pass_at_k(tasks)) == [1, 2, 3, 4, 5]


def test_intervals():
    low, high = wilson(0.8, 50)
    for bound in (low, high):  # Wilson's bounds are where the score test just rejects.
        assert abs(0.8 - bound) / (bound * (1 - bound) / 50) ** 0.5 == pytest.approx(1.959964)
    assert wilson(1, 10) == pytest.approx((0.7225, 1), abs=1e-4)
    assert mean_interval([2, 4]) == pytest.approx((3 - 1.959964, 3 + 1.959964))
    assert mean_interval([2]) is None


async def test_mixing_models_in_one_file_gives_a_warning(fabric, config, tmp_path):
    async def warnings(count):
        batch = fabric.batch(config, numbered(count), out=tmp_path / "out")
        await by_id(batch)
        return " ".join(batch.summary.warnings)

    assert await warnings(1) == ""
    config["runtime"]["artifacts"] = str(tmp_path / "moved")
    assert await warnings(1) == ""
    config["instructions"] = {"system": "Be brief."}
    assert (await warnings(1)).startswith("1 of 1 results were made with another model or config")
    config["models"]["default"]["model"] = "other"
    said = await warnings(2)
    assert said.startswith("The results mix configs. 1 of 2 results")
    assert said.index("by test-model (config ") < said.index("not by other (config ")
    assert [row["model"] for row in read_lines(tmp_path / "out")] == ["test-model", "other"]


async def test_regrading_scores_a_task_whose_check_could_not_start(
    fabric, config, model, monkeypatch, tmp_path
):
    tasks = [
        {"id": n, "input": f"$ echo {n} >> answer", "setup": "cp start answer", "files": {"start": "0\n"}}
        for n in (1, 2, 3)
    ]
    batch = fabric.batch(config, [{**task, "check": "pytset"} for task in tasks], out=tmp_path / "out")
    before = await by_id(batch)
    assert "Every failed check (3) could not even start" in batch.summary.warnings[0]

    monkeypatch.delenv("TEST_MODEL_KEY")
    before[3].artifacts.artifacts[0].path.unlink()
    check = {"command": "test $(tr -d '\\n' < answer) = 01"}
    batch = fabric.batch(
        config, [{**task, "check": check} for task in tasks], out=tmp_path / "out", regrade=True
    )
    after = await by_id(batch)
    assert {name: result.reward for name, result in after.items()} == {1: 1, 2: 0}
    for field in ("output", "usage", "seconds", "fingerprint", "artifacts"):
        assert after[1][field] == before[1][field]
    assert (len(model.requests), len(read_lines(tmp_path / "out"))) == (6, 3)
    assert batch.summary.warnings[0].startswith(
        "1 not regraded, and left as before: its patch cannot be read"
    )

    # The result of a task that has changed is neither graded nor counted.
    changed = [{**tasks[0], "files": {"start": "other\n"}, "check": check}]
    batch = fabric.batch(config, changed, out=tmp_path / "out", regrade=True)
    assert (await rewards_of(batch), batch.summary.mean_reward) == ({}, None)


async def test_a_regrade_sees_the_same_files_or_leaves_the_grade(fabric, config, workspace, tmp_path):
    (workspace / ".gitignore").write_text("build/\n")
    git(workspace, "init")
    git(workspace, "add", ".")
    git(workspace, "-c", "user.name=a", "-c", "user.email=a@example.com", "commit", "-m", "Start")
    work = {
        "ignored": ("mkdir build; touch build/a", "test -e build/a"),
        "folder": ("mkdir new", "test -d new"),
        "commit": ("git -c user.name=a -c user.email=a@b commit --allow-empty -m a", "git log"),
        "installed": ("mkdir node_modules; touch node_modules/a", "test -e node_modules/a"),
        "cached": ("touch a.py; python3 -m compileall a.py; git status", "test -e a.py"),
        "setup": ("touch a", "test -e a"),
    }
    tasks = [{"id": name, "input": f"$ {does}", "check": check} for name, (does, check) in work.items()]
    tasks[-1]["setup"] = f"test ! -e {tmp_path}/broken"
    assert await rewards_of(fabric.batch(config, tasks, out=tmp_path / "out")) == dict.fromkeys(work, 1)

    async def regraded():
        batch = fabric.batch(config, tasks, out=tmp_path / "out", regrade=True)
        rewards = await rewards_of(batch)
        assert [row["reward"] for row in read_lines(tmp_path / "out")] == [1] * len(work)
        return set(rewards), " ".join(batch.summary.warnings)

    (tmp_path / "broken").touch()
    names, said = await regraded()
    assert names == {"cached", "setup"} and "4 not regraded" in said and "'setup' is not regraded" in said
    (workspace / "conftest.py").touch()
    names, said = await regraded()
    assert not names and "its workspace starts with have changed" in said


async def test_a_changed_task_is_run_again(fabric, config, tmp_path):
    def judge(task, result, workspace):
        return result.reward

    for name in ("own", "tests"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "file").write_text("before")
    tasks = {name: {"id": name, "input": "x"} for name in ("same", "input", "check", "metadata")}
    tasks["own"] = {"id": "own", "input": "x", "workspace": "own"}
    tasks["tests"] = {"id": "tests", "input": "x", "check": {"command": "true", "files": "tests"}}
    options = {"out": tmp_path / "out", "base_dir": tmp_path, "scorer": judge}
    await by_id(fabric.batch(config, tasks.values(), **options))

    tasks["input"]["input"] = "y"
    tasks["check"]["check"] = "false"
    tasks["metadata"]["metadata"] = {"answer": 2}
    for name in ("own", "tests"):
        (tmp_path / name / "file").write_text("after")
    batch = fabric.batch(config, tasks.values(), **options)
    assert await rewards_of(batch) == {"input": 1, "check": 0, "metadata": 1, "own": 1, "tests": 1}
    assert (batch.summary.passed, len(read_lines(tmp_path / "out"))) == (5, 6)
    assert await rewards_of(fabric.batch(config, tasks.values(), **options)) == {}


async def test_several_numbers_need_one_named_reward(fabric, config):
    batch = fabric.batch(config, numbered(1), scorer=lambda *_: {"correct": 0, "length": 120})
    result = (await by_id(batch))[0]
    assert (result.reward, result.passed) == (None, False)
    assert "(correct, length). Name one of them 'reward'" in result.error.message


async def test_an_outage_anywhere_in_the_turn_leaves_the_task_unscored(fabric, config, model):
    def reply(request):
        first = next(message["content"] for message in request.messages if message["role"] == "user")
        after_a_tool = request.messages[-1]["role"] == "tool"
        if first == "silent" or (first.startswith("falls silent") and after_a_tool):
            return hang()
        if first == "down":
            return Reply("down", status=503)
        if first == "rejected later":
            return Reply("bad", status=400) if after_a_tool else call("ls", path="/")
        if after_a_tool:
            return "done"
        if first.startswith("ask "):
            return call("task", description=first[4:], subagent_type="general-purpose")
        return call("execute", command="sleep 60" if first == "slow" else "true")

    model.otherwise = reply
    inputs = {"ask down": None, "ask rejected later": 0, "silent": None, "falls silent": None, "slow": 0}
    inputs["falls silent, with work that passes"] = None
    tasks = [{"id": text, "input": text, "check": "true" if "passes" in text else "false"} for text in inputs]
    for task in tasks[2:]:
        task["config"] = {"runtime": {"timeout_seconds": 5}}
    results = await by_id(fabric.batch(config, tasks, max_retries=1))
    assert {name: result.reward for name, result in results.items()} == inputs
    assert (results["ask down"].error.code, results["ask down"].attempts) == ("model_unavailable", 2)
    assert results["silent"].attempts == results["falls silent"].attempts == 1


async def test_a_rejected_first_request_is_unscored(fabric, config, model, tmp_path):
    no = Reply("invalid model ID", status=400)
    model.otherwise = lambda request: "done" if request.last == "first" else no
    tasks = [{"id": "at once", "input": "x"}, {"id": "later", "input": ["first", "second"]}]
    assert await rewards_of(fabric.batch(config, tasks, out=tmp_path / "out")) == {
        "at once": None,
        "later": 0,
    }
    model.otherwise = obey
    assert await rewards_of(fabric.batch(config, tasks, out=tmp_path / "out")) == {"at once": 1}


async def test_a_forgotten_scorer_is_named(fabric, config, tmp_path):
    def strict(task, result, workspace):
        return 0

    async def warnings(count, **options):
        await by_id(batch := fabric.batch(config, numbered(count), out=tmp_path / "out", **options))
        return " ".join(batch.summary.warnings)

    assert await warnings(1, scorer=strict) == ""
    assert "mix scorers: none, strict" in await warnings(2)
    assert "scorer strict, and this regrade has none" in await warnings(2, regrade=True)
    assert await warnings(2, regrade=True, scorer=strict) == ""
