"""Agents and telemetry settings for these tests."""

from importlib.util import find_spec

import pytest

from deephost import FabricConfig

needs_relay = pytest.mark.skipif(not find_spec("nemo_relay"), reason="needs the relay extra")


def calls(*pairs):
    return {"tool_calls": [{"name": name, "args": args} for name, args in pairs]}


def task(subagent):
    return "task", {"subagent_type": subagent, "description": f"Work for {subagent}"}


def agent(steps=("Done.",), subagents=None, interrupt_on=None, **sections):
    script = {"steps": list(steps), "subagents": subagents or {}, "repeat": True}
    specs = [{"name": name, "description": name, "system_prompt": "Help."} for name in subagents or ()]
    return FabricConfig.from_mapping(
        {
            "metadata": {"name": "reviewer"},
            "models": {"default": {"provider": "scripted", "model": "demo", "settings": {"script": script}}},
            "harness": {"settings": {"deepagents": {"subagents": specs, "interrupt_on": interrupt_on}}},
            **sections,
        }
    )


def team():
    """Two subagents and a tool side by side. The delays make the subagents' steps interleave."""
    return agent(
        [calls(task("reader"), task("finder"), ("ls", {"path": "/"})), "Done."],
        {
            "reader": [
                {**calls(("read_file", {"file_path": "/absent.txt"})), "delay_seconds": 0.05},
                "Read.",
            ],
            "finder": [calls(("glob", {"pattern": "*"})), {"text": "Found.", "delay_seconds": 0.1}],
        },
    )


def collector(url, **fields):
    return {"type": "gen_ai", "endpoint": url, **fields}


def opentelemetry(*collectors):
    return {"opentelemetry": {"enabled": True, "endpoints": list(collectors)}}


def native_form(observability, **options):
    """NeMo Fabric's form of the native provider's config."""
    component = {"kind": "observability", "enabled": True, "config": {"version": 4, **observability}}
    return {"version": 1, "components": [component], **options}


def traced(config, *collectors, **options):
    config.telemetry.enable_native(config=native_form(opentelemetry(*collectors), **options))
    return config
