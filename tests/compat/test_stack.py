"""What deephost assumes of Deep Agents, LangChain and LangGraph, checked against the installed versions."""

import inspect
from contextlib import AsyncExitStack
from importlib import import_module

import deepagents.graph
import pytest
from deepagents import HarnessProfile, create_deep_agent
from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware
from langchain_core.language_models import FakeMessagesListChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import interrupt

from deephost import FabricConfig, FabricError
from deephost.types.reports import RunPlan
from deephost_adapter.agent.graph import GraphBuilder
from deephost_adapter.agent.startup import open_models
from deephost_adapter.agent.tool_registry import open_tool_registry
from deephost_adapter.compat import profiles, stack, state
from deephost_adapter.environments import open_environment
from tests.environments.support import MODEL, spec_for
from tests.support.configs import deepagents as harness
from tests.support.configs import write_skill


class ThirdParty(AgentMiddleware):
    async def awrap_tool_call(self, request, handler):
        return await handler(request)


class Replies(FakeMessagesListChatModel):
    def bind_tools(self, tools, **kwargs):
        return self


def calling(name):
    return Replies(
        responses=[AIMessage("", tool_calls=[{"name": name, "args": {}, "id": "1"}]), AIMessage("")]
    )


@pytest.fixture
async def compile_agent(tmp_path):
    async with AsyncExitStack() as opened:

        async def compile_agent(**config):
            spec = spec_for(tmp_path)
            spec.skills["review"] = write_skill(tmp_path / "review")
            config = {
                "models": {"default": MODEL},
                "environment": {"workspace": "work"},
                "skills": {"paths": ["review"]},
                "tools": {"blocked": ["delete"]},
                "harness": harness(memory=["AGENTS.md"]),
                **config,
            }
            plan = RunPlan.of(FabricConfig.from_mapping(config), tmp_path)
            models = await open_models(plan, opened)
            registry = await open_tool_registry(plan, models.values(), opened)
            environment = await opened.enter_async_context(open_environment(spec))
            return GraphBuilder(plan, models, registry, environment, spec.workspace).build(
                InMemorySaver(), []
            )

        yield compile_agent


@pytest.fixture
def stacks(monkeypatch):
    """Each list of middleware that Deep Agents hands to LangChain."""
    seen = []

    def spy(*args, middleware, **kwargs):
        seen.append(middleware)
        return create_agent(*args, middleware=middleware, **kwargs)

    monkeypatch.setattr(deepagents.graph, "create_agent", spy)
    return seen


def upgrade(monkeypatch, change):
    """As if a newer Deep Agents changed the list."""

    def changed(*args, middleware, **kwargs):
        return create_agent(*args, middleware=change(list(middleware)), **kwargs)

    monkeypatch.setattr(deepagents.graph, "create_agent", changed)


def with_profile(monkeypatch, **fields):
    monkeypatch.setattr(deepagents.graph, "_harness_profile_for_model", lambda *_: HarnessProfile(**fields))


def general_purpose(graph):
    task = graph.nodes["tools"].bound.tools_by_name["task"].coroutine
    return inspect.getclosurevars(task).nonlocals["subagent_graphs"]["general-purpose"]._graph


def in_order(names, middleware):
    kinds = [type(each).__name__ for each in middleware]
    return [kind for kind in kinds if kind in names] == names


@pytest.mark.parametrize("subagent", [False, True])
async def test_the_compiled_order(compile_agent, stacks, monkeypatch, subagent):
    with_profile(monkeypatch, extra_middleware=[ThirdParty()])
    graph = await compile_agent()
    graph = general_purpose(graph) if subagent else graph
    calls = ["FilesystemMiddleware", "ToolPolicy", "Approvals", "ToolCallRunner", "ThirdParty", "FinalGuard"]
    assert in_order(calls, stack.tool_wrappers(graph))
    assert stack.tool_wrappers(graph) == [each for each in stacks[-1] if each in stack.tool_wrappers(graph)]
    asks = [
        "ToolPolicy",
        "LoopDetector",
        "ModelCallRunner",
        "ThirdParty",
        "PreloadedSkills",
        "FinalGuard",
        "RequestRenderer",
    ]
    assert in_order(asks, stacks[-1])
    assert type(stacks[-1][-1]).__name__ == "RequestRenderer"
    # Each of the others has been replaced, and none stands beside its replacement.
    theirs = [each.name for each in stacks[-1] if type(each).__module__.startswith("deepagents.")]
    assert theirs == ["FilesystemMiddleware", *([] if subagent else [stack.SUBAGENTS])]
    assert ("task" in graph.nodes["tools"].bound.tools_by_name) != subagent


def test_each_middleware_that_is_replaced_by_name_exists(stacks):
    create_deep_agent(calling("ls"), skills=["/skills/"], memory=["/AGENTS.md"])
    places = [
        *(stack.SUBAGENTS, stack.PARENT_NOTIFIER, stack.SUMMARIZER, stack.OPEN_CALL_PATCHER, stack.SKILLS),
        *(stack.PROMPT_CACHING, stack.MEMORY, stack.CONTENT_FILTER),
    ]
    assert [each.name for each in stacks[-1] if each.name in places] == places


UPGRADES = {
    "ToolPolicy > Approvals, but": lambda all: [each for each in all if each.name != "ToolPolicy"],
    "would pass .*Approvals > ToolPolicy": lambda all: all[::-1],
    "ThirdParty could change a tool call": lambda all: [*all, ThirdParty()],
}


@pytest.mark.parametrize("message", UPGRADES)
async def test_a_broken_order_fails_the_start_by_name(compile_agent, monkeypatch, message):
    upgrade(monkeypatch, UPGRADES[message])
    with pytest.raises(FabricError, match=f"deepagents .*{message}") as caught:
        await compile_agent()
    assert caught.value.code == "dependency_incompatible"


async def test_a_subagent_with_a_broken_order_is_not_run(compile_agent, monkeypatch):
    graph = await compile_agent()
    upgrade(monkeypatch, lambda all: [*all, ThirdParty()])
    with pytest.raises(FabricError, match="ThirdParty could change"):
        general_purpose(graph)


async def test_a_built_in_subagent_without_the_policy_fails_the_start(compile_agent, monkeypatch):
    renamed = {**deepagents.graph.GENERAL_PURPOSE_SUBAGENT, "name": "explorer"}
    monkeypatch.setattr(deepagents.graph, "GENERAL_PURPOSE_SUBAGENT", renamed)
    with pytest.raises(FabricError, match="'explorer' would not obey"):
        await compile_agent()


async def test_a_profile_cannot_remove_the_final_guard(compile_agent, monkeypatch):
    with_profile(monkeypatch, extra_middleware=[ThirdParty()], excluded_middleware={stack.PROMPT_CACHING})
    with pytest.raises(FabricError, match="ThirdParty could change"):
        await compile_agent()


async def test_a_profile_may_exclude_tools_and_caching(compile_agent, monkeypatch):
    with_profile(monkeypatch, excluded_tools={"grep"}, excluded_middleware={stack.PROMPT_CACHING})
    assert stack.tool_wrappers(await compile_agent())[-1].name == "_ToolExclusionMiddleware"


async def test_an_order_that_cannot_be_read_fails_the_start(compile_agent, monkeypatch):
    monkeypatch.setattr("langchain.agents.factory._chain_async_tool_call_wrappers", lambda _: lambda *_: None)
    with pytest.raises(FabricError, match="cannot be read"):
        await compile_agent()


@pytest.mark.parametrize(
    "name",
    [
        "deepagents._models.get_model_provider",
        "deepagents._models.get_model_identifier",
        "deepagents.profiles.harness.harness_profiles._HARNESS_PROFILES",
        "deepagents.profiles.harness.harness_profiles._get_harness_profile",
        "deepagents.profiles.harness.harness_profiles._harness_profile_for_model",
    ],
)
def test_a_missing_name_is_named(monkeypatch, name):
    module, _, attribute = name.rpartition(".")
    with pytest.raises(FabricError, match=f"{name} is gone"):
        lookup = profiles.private_attribute

        def without(*wanted):
            # Only for deephost's look-up, as a library that drops a name no longer uses it.
            with monkeypatch.context() as patch:
                patch.delattr(import_module(module), attribute)
                return lookup(*wanted)

        monkeypatch.setattr(profiles, "private_attribute", without)
        profiles.harness_profile(calling("ls"))
        profiles.has_profile("openai:none")


def test_a_built_in_profile_is_found():
    from langchain_openai import ChatOpenAI

    key, profile = profiles.harness_profile(ChatOpenAI(model="gpt-5.2-codex", api_key="none"))
    assert (key, bool(profile.system_prompt_suffix)) == ("openai:gpt-5.2-codex", True)
    assert (profiles.has_profile(key), profiles.has_profile("nobody:none")) == (True, False)


async def test_an_interrupts_id_is_known_before_the_pause():
    class Pauses(AgentMiddleware):
        async def awrap_tool_call(self, request, handler):
            interrupt(state.interrupt_id(request))

    agent = create_agent(calling("any"), middleware=[Pauses()], checkpointer=InMemorySaver())
    (pause,) = (await agent.ainvoke({"messages": "go"}, {"configurable": {"thread_id": "1"}}))[
        "__interrupt__"
    ]
    assert pause.id == pause.value


async def test_the_unknown_tool_reply_and_the_subagent_marker_are_unchanged():
    agent = create_agent(calling("nope"), middleware=[ThirdParty()])
    assert stack.UNKNOWN_TOOL in (await agent.ainvoke({"messages": "go"}))["messages"][2].text
    assert stack.SUBAGENT_METADATA.items() <= agent.config["metadata"].items()


def test_the_messages_reducer_replaces_by_id():
    old, new = HumanMessage("old", id="1"), HumanMessage("new", id="1")
    assert state.messages_reducer()([old], [[new]]) == [new]
