"""Files in and out of a graph with a backend of its own, and turns that end inside a subgraph."""

import pytest

from deephost import FabricError
from tests.graphs.test_user_graph import streamed, tool_results
from tests.support.model_server import call

pytestmark = pytest.mark.slow


async def test_files_reach_the_default_backend_and_come_back(fabric, project, model, workspace):
    project("agent = create_deep_agent(chat, system_prompt='Work.')")
    async with await fabric.start_runtime(f"{workspace}/agent.py:agent") as runtime:
        write = call("write_file", file_path="/out/b.txt", content="made")
        model.will(call("read_file", file_path="/in/a.txt"), write, "Done.")
        result = await runtime.invoke(input="Go.", files={"in/a.txt": b"given", "raw.bin": b"\xff\0"})
        assert "given" in tool_results(result)[0]
        assert await runtime.read_file("out/b.txt") == b"made"
        assert await runtime.read_file("raw.bin") == b"\xff\0"

        await runtime.write_files({"in/a.txt": b"newer", "raw.bin": None})
        model.will(call("delete", file_path="/out/b.txt"), "Done.")
        files = (await runtime.invoke(input="On.")).output.state["files"]
        assert {path: file["content"] for path, file in files.items()} == {"/in/a.txt": "newer"}
        with pytest.raises(FabricError):
            await runtime.read_file("out/b.txt")

        await runtime.rewind(to_turn=1)
        files = (await runtime.invoke(input="Again.")).output.state["files"]
        assert (files["/in/a.txt"]["content"], files["/out/b.txt"]["content"]) == ("newer", "made")


@pytest.mark.parametrize("root, warns", [(".", False), ("other", True)])
async def test_a_backend_that_hides_the_workspace_is_reported(fabric, project, root, warns):
    code = f"""
        from deepagents.backends import FilesystemBackend

        backend = FilesystemBackend(root_dir={root!r}, virtual_mode=True)
        agent = create_deep_agent(chat, system_prompt="Work.", backend=backend)
    """
    result = await fabric.run(**project(code), input="Go.", files={"a.txt": b"given"})
    assert ("backend=backend" in str(result.to_mapping())) == warns


async def test_a_file_written_between_turns_that_the_state_lacks_is_reported(fabric, project):
    async with await fabric.start_runtime(**project("agent = create_deep_agent(chat)")) as runtime:
        await runtime.write_files({"a.txt": b"given"})
        assert "backend=backend" in (await runtime.invoke(input="Go.")).warnings[0]


@pytest.mark.parametrize("ending", ["os.kill(os.getpid(), 9)", "raise ValueError('no luck')"])
async def test_a_subgraphs_calls_outlive_its_turn(fabric, project, model, workspace, ending):
    code = f"""
        @tool
        def stop() -> str:
            '''End the turn.'''
            {ending}

        async def plan(state):
            await chat.ainvoke("Plan.")

        inner = one_node(plan).add_node("work", create_agent(chat, [note, stop], system_prompt="Work."))
        agent = one_node(inner.add_edge("only", "work").compile())
    """
    model.will('{"plan": 1}', call("note", text="ran"), call("stop"))
    async with await fabric.start_runtime(**project(code)) as runtime:
        _, result = await streamed(runtime, input="Go.")
        assert (result.status, result.output.response) == ("failed", "")
        noted, stopped = tool_results(await runtime.invoke(input="And now?"))
    assert noted == "noted" and "may have run" in stopped
    assert "may have run" in str(model.requests[-1].body)
    assert (workspace / "notes.txt").read_text() == "ran\n"
