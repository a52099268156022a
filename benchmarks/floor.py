"""The floor: bare Deep Agents in this process, with LangGraph's SQLite checkpointer, behind the same calls."""

import os
import uuid
from contextlib import AsyncExitStack
from pathlib import Path
from types import SimpleNamespace

from deepagents import create_deep_agent
from deepagents.backends import FilesystemBackend
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

FabricConfig = SimpleNamespace(from_mapping=dict)


class Runtime(AsyncExitStack):
    async def start(self, config, base_dir):
        thread_id, model = uuid.uuid4().hex, config["models"]["default"]
        (folder := Path(base_dir, config["runtime"]["artifacts"])).mkdir(exist_ok=True)
        self.thread = {"configurable": {"thread_id": thread_id}}
        self.graph = create_deep_agent(
            ChatOpenAI(model=model["model"], base_url=model["base_url"]),
            backend=FilesystemBackend(Path(base_dir, config["environment"]["workspace"])),
            checkpointer=await self.enter_async_context(
                AsyncSqliteSaver.from_conn_string(str(folder / thread_id))
            ),
        )
        return self

    async def invoke(self, input):
        await self.graph.ainvoke({"messages": [("user", input)]}, self.thread)
        return SimpleNamespace(status="succeeded", metadata={"host_pid": os.getpid()})


class Fabric:
    async def start_runtime(self, config, base_dir):
        return await Runtime().start(config, base_dir)

    async def run(self, config, base_dir, input):
        async with await self.start_runtime(config, base_dir) as runtime:
            return await runtime.invoke(input)
