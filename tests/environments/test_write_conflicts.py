"""On every provider, the file tools lose nobody's work, and the calls of one reply keep their order."""

import os
import shutil
from pathlib import Path

import pytest

from tests.environments.support import need_bubblewrap, using_provider, write
from tests.support.configs import deepagents, tool_results
from tests.support.model_server import call

STALE = "has changed since it was read"
SANDBOXES = [
    "bubblewrap",
    pytest.param("b3os", marks=pytest.mark.slow),
    pytest.param("factory", marks=pytest.mark.slow),
]
everywhere = pytest.mark.parametrize("start", ["local", "shell", *SANDBOXES], indirect=True)
with_a_shell = pytest.mark.parametrize("start", ["shell", *SANDBOXES], indirect=True)


@pytest.fixture
def start(request, fabric, config, tmp_path):
    provider = getattr(request, "param", "shell")
    config["runtime"]["loop_detection"] = {"enabled": False}
    config["environment"]["provider"] = provider
    if provider == "factory":
        need_bubblewrap()
        shutil.copy(Path(__file__).with_name("own_sandbox.py"), tmp_path / "boxes_module.py")
        config["environment"]["provider"] = "boxes_module:generator"
        config["environment"]["settings"] = {"boxes": str(tmp_path / "boxes"), "sandbox_root": "/home/user"}
    with using_provider(provider, tmp_path):
        yield lambda **options: fabric.start_runtime(config, base_dir=tmp_path, **options)


@pytest.fixture
def after_saving(workspace):
    """A reply that the model gives after the user has saved a file."""

    def after_saving(name, text, reply):
        def answer(_):
            write(workspace, {name: text})
            return reply

        return answer

    return after_saving


def reads(name):
    return call("read_file", file_path=name)


def writes(name, content="the agent's\n"):
    return call("write_file", file_path=name, content=content)


def edits(name, old, new, **options):
    return call("edit_file", file_path=name, old_string=old, new_string=new, **options)


def runs(command):
    return call("execute", command=command)


def approve_all(result):
    return {approval.id: {"type": "approve"} for approval in result.approvals}


async def answers_to(start, model, *replies):
    model.will(*replies, "Done.")
    async with start() as runtime:
        result = await runtime.invoke(input="Go.")
    assert result.status == "succeeded"
    return tool_results(result)


@everywhere
async def test_a_write_is_refused_until_the_users_change_is_read(start, model, workspace, after_saving):
    write(workspace, {"d/f": "one\n"})
    (workspace / "link").symlink_to("d/f")
    _, *refused, read, _, _ = await answers_to(
        start,
        model,
        reads("link"),
        after_saving("d/f", "two\n", writes("d/f")),
        call("delete", file_path="d"),
        reads("d/f"),
        writes("link", "first"),
        writes("d/f"),
    )
    assert [STALE in answer for answer in refused] == [True, True]
    assert read.endswith("two")
    assert (workspace / "d/f").read_text() == "the agent's\n"


@everywhere
@pytest.mark.parametrize("restart", [False, True])
async def test_a_save_during_an_approval_is_kept(start, config, model, workspace, restart):
    config["harness"] = deepagents(interrupt_on={"write_file": True})
    names = ["read", "unread", "new"]
    write(workspace, dict.fromkeys(["read", "unread", "untouched"], "one\n"))
    model.will([reads("read"), reads("untouched")], [writes(name) for name in (*names, "untouched")], "Done.")
    async with start() as runtime:
        decisions = approve_all(await runtime.invoke(input="Go."))
        write(workspace, dict.fromkeys(names, "the user's\n"))
        if not restart:
            result = await runtime.decide(decisions)
    if restart:
        async with start(resume=runtime.runtime_id) as runtime:
            result = await runtime.decide(decisions)
    assert [STALE in answer for answer in tool_results(result)[-4:]] == [True, True, True, False]
    assert [(workspace / name).read_text() for name in names] == ["the user's\n"] * 3
    assert (workspace / "untouched").read_text() == "the agent's\n"


@with_a_shell
async def test_the_agents_own_commands_cause_no_conflict(start, model, workspace):
    write(workspace, {"f": "one\n"})
    answers = await answers_to(
        start, model, reads("f"), runs("echo two > f"), writes("f", "three"), [runs("rm f"), writes("f")]
    )
    assert not any(STALE in answer for answer in answers)
    assert (workspace / "f").read_text() == "the agent's\n"


async def test_an_unread_change_stays_unread_after_other_calls(start, model, workspace, after_saving):
    write(workspace, {"f": "one\nx x\n"})
    _, _, one_place, *refused, _, beside_a_read = await answers_to(
        start,
        model,
        reads("f"),
        after_saving("f", "one\nx x\nthe user's\n", runs("echo command >> f")),
        edits("f", "one", "two"),
        edits("f", "x", "y", replace_all=True),
        writes("f"),
        [reads("f"), writes("f")],
    )
    assert "Someone else has changed" in one_place
    assert [STALE in answer for answer in (*refused, beside_a_read)] == [True] * 3
    assert (workspace / "f").read_text() == "two\nx x\nthe user's\ncommand\n"


async def test_a_file_that_the_user_removed_is_not_brought_back_unseen(start, model, workspace):
    write(workspace, {"f": "one\n"})

    def after_removing(_):
        (workspace / "f").unlink()
        return writes("f")

    _, refused, _, written = await answers_to(
        start, model, reads("f"), after_removing, reads("f"), writes("f")
    )
    assert (STALE in refused, STALE in written) == (True, False)


async def test_subagents_are_held_to_what_they_and_their_parent_read(start, model, workspace, after_saving):
    write(workspace, {"parents": "one\n", "own": "one\n"})
    await answers_to(
        start,
        model,
        reads("parents"),
        after_saving("parents", "two\n", call("task", subagent_type="general-purpose", description="Work.")),
        reads("own"),
        after_saving("own", "two\n", [writes("own"), writes("parents")]),
        "Worked.",
    )
    assert [(workspace / name).read_text() for name in ("parents", "own")] == ["two\n"] * 2


async def test_what_was_read_outlasts_a_summary_and_a_restart(start, model, workspace):
    write(workspace, {"f": "one\n"})
    model.will(reads("f"), "a", "b", "THE SUMMARY", "c", writes("f"), "Done.")
    async with start() as runtime:
        await runtime.invoke(input="First.")
        await runtime.invoke(input="Second.")
        await runtime.compact()
        await runtime.invoke(input="Third.")
    write(workspace, {"f": "two\n"})
    async with start(resume=runtime.runtime_id) as runtime:
        assert STALE in tool_results(await runtime.invoke(input="Write."))[-1]


@everywhere
async def test_a_write_keeps_the_file_format_and_other_hard_links(start, model, workspace, tmp_path):
    japanese = "ソ表 C:\\dir\n".encode("shift_jis")
    write(workspace, {"marked": b"\xef\xbb\xbfa\r\nb\r\n", "japanese": japanese})
    write(tmp_path, {"outside": "one\n"})
    for name in ("written", "edited"):
        os.link(tmp_path / "outside", workspace / name)
    await answers_to(
        start,
        model,
        [
            writes("marked", "a\nc\n"),
            edits("japanese", "\\", "/", replace_all=True),
            writes("written", "two\n"),
            edits("edited", "one", "two"),
        ],
    )
    assert (tmp_path / "outside").read_text() == "one\n"
    assert {path.name: path.read_bytes() for path in workspace.iterdir()} == {
        "marked": b"\xef\xbb\xbfa\r\nc\r\n",
        "japanese": japanese,
        "written": b"two\n",
        "edited": b"two\n",
    }


@with_a_shell
async def test_calls_in_one_reply_see_the_changes_before_them(start, model, workspace):
    write(workspace, {"f": "old\n"})
    before, _, printed, _, read, listed = await answers_to(
        start,
        model,
        [
            reads("f"),
            edits("f", "old", "new"),
            runs("cat f"),
            runs("sleep 0.2; cp f g"),
            reads("g"),
            call("glob", pattern="g"),
        ],
    )
    assert before.endswith("old") and printed.startswith("new") and read.endswith("new")
    assert "/g" in listed


@pytest.mark.parametrize("in_subagent", [False, True])
async def test_a_call_waits_with_the_write_that_it_may_need(start, config, model, workspace, in_subagent):
    config["harness"] = deepagents(interrupt_on={"edit_file": True})
    write(workspace, {"f": "old\n"})
    replies = [[runs("echo once >> log"), edits("f", "old", "new"), writes("other"), runs("cp f g")], "Done."]
    if in_subagent:
        replies = [call("task", subagent_type="general-purpose", description="Work."), *replies, "Done."]
    model.will(*replies)
    async with start() as runtime:
        paused = await runtime.invoke(input="Go.")
    assert [approval.tool for approval in paused.approvals] == ["edit_file"]
    assert sorted(os.listdir(workspace)) == ["f", "log", "other"]
    async with start(resume=runtime.runtime_id) as runtime:
        assert (await runtime.decide(approve_all(paused))).status == "succeeded"
    assert [(workspace / name).read_text() for name in ("g", "log")] == ["new\n", "once\n"]


async def test_reads_and_subagents_still_run_side_by_side(start, model, workspace):
    tasks = [call("task", subagent_type="general-purpose", description=name) for name in "ab"]
    meet = {"a": "echo met > pipe", "b": "cat pipe > got"}
    model.will([runs("mkfifo pipe"), *tasks])
    reads_reply = [reads("got"), call("ls", path="."), call("glob", pattern="*")]

    def reply(request):
        if request.last in meet:
            return runs(meet[request.last])
        return reads_reply if request.last == "Done." else "Done."

    model.otherwise = reply
    async with start() as runtime:
        events = [event async for event in runtime.stream(input="Go.")]
    assert (workspace / "got").read_text() == "met\n"
    kinds = [event.type for event in events if getattr(event, "tool", "") in ("read_file", "ls", "glob")]
    assert kinds[:2] == ["tool_start"] * 2
