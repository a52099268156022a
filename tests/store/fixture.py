"""A runtime that uses every part of the stored format, as `scripts/stored_fixture.py` records it."""

from tests.support.configs import deepagents
from tests.support.model_server import ModelServer, call

NAME = "user/17"
HARNESS = deepagents(interrupt_on={"ls": True})


async def record(fabric, folder):
    """Turns 1 and 2 write a file, turn 2 is undone, and turn 3 awaits approval. Returns the artifacts folder."""
    with ModelServer() as model:
        role = {"provider": "openai-compatible", "model": "test-model", "base_url": model.url, "auth": "none"}
        config = {"models": {"default": role}, "harness": HARNESS}
        model.will(call("write_file", file_path="/a.txt", content="42"), "Written.")
        model.will(call("write_file", file_path="/b.txt", content="43"), "Soon undone.")
        model.will(call("task", description="Look.", subagent_type="general-purpose"), call("ls", path="/"))
        history = [{"role": "user", "content": "Remember 42."}, {"role": "assistant", "content": "I will."}]
        async with fabric.start_runtime(
            config, base_dir=folder, name=NAME, labels={"team": "a"}, history=history
        ) as runtime:
            await runtime.invoke(input="Write it down.", idempotency_key="k")
            await runtime.invoke(input="A mistake.")
            await runtime.rewind(to_turn=1)
            await runtime.invoke(input="List the files.")
    (folder / ".deephost/.gitignore").unlink()
    (folder / ".deephost" / runtime.runtime_id / "host.log").unlink()
    return folder / ".deephost"
