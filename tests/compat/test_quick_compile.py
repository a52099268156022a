import subprocess
import sys

CHECK = """
from importlib import import_module
from deepagents import create_deep_agent
from langchain_core.language_models import FakeListChatModel
from deephost_adapter.compat.quick_compile import PATCHES, compile_quickly

def compiled():
    graph = create_deep_agent(FakeListChatModel(responses=[]), memory=["/a"], skills=["/b"])
    return graph.nodes["tools"].bound._injected_args, sorted(graph.channels)

def private_fields():
    from deepagents import graph
    from deepagents.middleware import memory, skills
    return graph.private_state_field_names(memory.MemoryState, skills.SkillsState)

usual = compiled(), private_fields()
assert all(usual[0]) and usual[1]

calls = []
functions = [(module, name) if name != "dis" else ("dis", "get_instructions") for module, name, _ in PATCHES]
for module, name in functions:
    def counted(*args, original=getattr(import_module(module), name), patched=name, **kwargs):
        calls.append(patched)
        return original(*args, **kwargs)
    setattr(import_module(module), name, counted)
compiled()
assert set(calls) == {name for _, name in functions}

compile_quickly()
assert (compiled(), private_fields()) == usual
calls.clear()
assert (compiled(), private_fields()) == usual
assert calls == [], calls
"""


def test_a_second_agent_is_compiled_from_the_caches_and_is_the_same():
    subprocess.run([sys.executable, "-c", CHECK], check=True)
