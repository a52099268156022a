"""What the SDK offers a server: chunks in OpenAI's form, messages as events, and a workspace's files."""

import pytest
from openai.types.chat import ChatCompletionChunk

from deephost import FabricError
from tests.support.configs import deepagents
from tests.support.model_server import Reply, call


async def choices_of(stream):
    return [ChatCompletionChunk.model_validate(chunk).choices[0] async for chunk in stream]


async def test_a_turn_streams_as_chat_completion_chunks(fabric, config, model):
    schema = {"title": "Answer", "type": "object", "properties": {"n": {"type": "integer"}}}
    model.will(
        Reply("Looking.", calls=[call("Answer", n=3)]), Reply("Gone.", status=404), call("Answer", n=4)
    )
    async with fabric.start_runtime({**config, "harness": deepagents(response_format=schema)}) as runtime:
        assert runtime.supports_openai_streaming
        choices = await choices_of(stream := runtime.invoke_openai_stream(input="Count."))
        response = (await stream.result()).output.response
        assert "".join(choice.delta.content or "" for choice in choices) == f"Looking.\n\n{response}"
        assert (choices[0].delta.role, choices[-1].finish_reason) == ("assistant", "stop")

        stream = runtime.invoke_openai_stream(input="Fail.")
        assert await choices_of(stream) == []
        assert (await stream.result()).status == "failed"

        await (stream := runtime.invoke_openai_stream(input="Unread.")).aclose()
        assert (await stream.result()).output.structured == {"n": 4}


async def test_events_can_rebuild_the_conversation(fabric, config, model):
    model.will(call("ls", path="/"), "Empty.")
    async with fabric.start_runtime(config) as runtime:
        messages, kinds = [], []
        async for event in runtime.stream(input="Look.", messages=True):
            kinds.append(event.type)
            if event.type == "messages":
                messages[event.keep :] = event.messages
        assert messages == runtime.messages
        assert kinds[: kinds.index("tool_start")].count("messages") == 2
        assert "messages" not in [event.type async for event in runtime.stream(input="Again.")]


async def test_an_own_workspace_is_seeded_once(fabric, config, workspace):
    (workspace / "a.txt").write_text("first")
    with pytest.raises(FabricError, match="without environment"):
        await fabric.start_runtime(config, seed_workspace=workspace)
    config = {**config, "environment": {}, "runtime": {"artifacts": str(workspace / "state")}}
    for _ in range(2):
        async with fabric.start_runtime(config, name="n", seed_workspace=workspace):
            (workspace / "a.txt").write_text("second")
    assert await fabric.list_files(config, name="n") == ["a.txt"]
    assert await fabric.read_file(config, name="n", path="a.txt") == b"first"
    assert (await fabric.read_runtime(config, name="n", measure=False)).info.size_bytes == 0

    shared = {**config, "environment": {"workspace": str(workspace)}}
    assert await fabric.list_files(shared, name="n") == ["a.txt"]
    with pytest.raises(FabricError) as raised:
        await fabric.list_files(shared, name="n", folder="state")
    assert raised.value.code == "file_not_found"


async def test_a_runtimes_size_leaves_out_its_scratch_folder(fabric, config):
    await fabric.run(config, input="Hello.")
    [before] = await fabric.list_runtimes(config)
    for folder in ("scratch", "workspace/scratch"):
        (before.path / folder).mkdir(parents=True, exist_ok=True)
        (before.path / folder / "file").write_bytes(bytes(1 << 20))
    [after] = await fabric.list_runtimes(config)
    assert round((after.size_bytes - before.size_bytes) / (1 << 20)) == 1
