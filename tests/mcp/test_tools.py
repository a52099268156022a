"""What the model is offered, what the server gets, and what comes back."""

import base64
import json

import pytest
from jsonschema import Draft202012Validator

from deephost_adapter.mcp.content import content_blocks
from deephost_adapter.mcp.schemas import portable_schema
from tests.mcp.support import raw_server, use
from tests.support.configs import deepagents, stdio_server, subagent, tool_results
from tests.support.model_server import call

DATA = base64.b64encode(b"\x00\xff\xfe\x01").decode()
STRING = {"type": "string"}


def text(words):
    return {"type": "text", "text": words}


def blob(mime_type, data=DATA):
    return {"type": "resource", "resource": {"uri": "file:///a/b", "mimeType": mime_type, "blob": data}}


@pytest.mark.parametrize(
    ("content", "structured", "blocks"),
    [
        ([], None, [text("(The tool returned nothing.)")]),
        ([text("")], {"n": "é"}, [text('{"n": "é"}')]),
        ([text("Found 2.")], {"ids": [7, 8]}, [text("Found 2."), text('\n{"ids": [7, 8]}')]),
        ([text('{\n "n": 1\n}')], {"n": 1}, [text('{\n "n": 1\n}')]),
        ([text("1")], {"result": 1}, [text("1")]),
        (
            [text("See:"), {"type": "resource_link", "uri": "a://b", "name": "B"}],
            None,
            [text("See:"), text("\n[Link to a resource: a://b; B]")],
        ),
        (
            [{"type": "image", "data": f"data:image/jpg;base64,{DATA.rstrip('=')}", "mimeType": "image/jpg"}],
            None,
            [{"type": "image", "base64": DATA, "mime_type": "image/jpeg"}],
        ),
        (
            [{"type": "audio", "data": DATA, "mimeType": "audio/wav"}],
            None,
            [{"type": "audio", "base64": DATA, "mime_type": "audio/wav"}],
        ),
        (
            [blob("application/pdf")],
            None,
            [
                text("[Resource file:///a/b]"),
                {"type": "file", "base64": DATA, "mime_type": "application/pdf", "filename": "b"},
            ],
        ),
        ([blob("application/csv", "YSxi")], None, [text("[Resource file:///a/b]"), text("\na,b")]),
        ([blob("image/svg+xml", "PHN2Zy8+")], None, [text("[Resource file:///a/b]"), text("\n<svg/>")]),
        (
            [{"type": "resource", "resource": {"uri": "a://b", "text": "Hi"}}],
            None,
            [text("[Resource a://b]\nHi")],
        ),
        (
            [{"type": "image", "data": "not base64!", "mimeType": "image/png"}],
            None,
            [text("[Left out: image/png data that is empty or not base64.]")],
        ),
        ([{"type": "chart", "x": 1}], None, [text('{"type": "chart", "x": 1}')]),
    ],
)
def test_every_kind_of_content_becomes_a_standard_block(content, structured, blocks):
    assert content_blocks({"content": content, "structuredContent": structured}) == blocks


@pytest.mark.parametrize(
    ("schema", "expected"),
    [
        (None, {"properties": {}}),
        ({"type": "object", "properties": None, "required": None}, {"properties": {}}),
        (
            {"properties": {"a": {"type": "array"}, "b": {"type": "any", "required": True}, "c": True}},
            {"properties": {"a": {"type": "array", "items": {}}, "b": {}, "c": {}}},
        ),
        (
            {
                "$ref": "#/$defs/n",
                "$defs": {"n": {"properties": {"next": {"$ref": "#/$defs/n"}, "id": STRING}}},
            },
            {"properties": {"next": {}, "id": STRING}},
        ),
        (
            {"properties": {"a": STRING, "b": {"$ref": "#/properties/a", "description": "B"}}},
            {"properties": {"a": STRING, "b": {**STRING, "description": "B"}}},
        ),
        (
            {
                "oneOf": [
                    {"properties": {"by": {"const": "id"}, "id": STRING}, "required": ["by", "id"]},
                    {"properties": {"by": {"const": "all"}}, "required": ["by"]},
                ]
            },
            {
                "properties": {"by": {"anyOf": [{"const": "id"}, {"const": "all"}]}, "id": STRING},
                "required": ["by"],
            },
        ),
        (
            {"properties": {"pair": {"type": "array", "items": [STRING], "exclusiveMinimum": True}}},
            {"properties": {"pair": {"type": "array", "items": {"anyOf": [STRING]}}}},
        ),
    ],
)
def test_a_schema_is_put_in_a_form_that_providers_take(schema, expected):
    portable, _ = portable_schema(schema)
    assert portable == {"type": "object", **expected}
    Draft202012Validator.check_schema(portable)


def test_a_schema_whose_references_multiply_is_refused():
    levels = {str(n): {"anyOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(60)}
    with pytest.raises(ValueError, match="over 20,000 parts"):
        portable_schema({"$ref": "#/$defs/0", "$defs": {**levels, "60": STRING}})


async def test_arguments_arrive_untouched_and_a_bad_tool_costs_only_itself(fabric, config, model):
    tools = [
        {"name": "dangling", "inputSchema": {"type": "object", "properties": {"a": {"$ref": "#/$defs/no"}}}},
        {"name": "shapeless", "inputSchema": "object"},
        {"description": "Has no name."},
        {"name": "endless", "inputSchema": {"properties": {"n": {"default": float("inf")}}}},
        {"name": "sliced", "description": "Half a face: \ud83d", "inputSchema": {}},
        {"name": "odata", "inputSchema": {"properties": {"$filter": STRING}, "required": ["$filter"]}},
    ]
    config["mcp"] = {"servers": {"a": raw_server(tools)}}
    names = [
        "config",
        "runtime",
        "self",
        "callbacks",
        "run_manager",
        "state",
        "args",
        "kwargs",
        "type",
        "a b",
    ]
    arguments = {**dict.fromkeys(names, "x"), "tool_call_id": None, "deep": {"none": None, "list": [None]}}
    async with fabric.start_runtime(config) as runtime:
        assert [warning.split("'")[1] for warning in runtime.warnings] == [
            "dangling",
            "shapeless",
            "",
            "endless",
        ]
        assert json.loads(await use(runtime, model, "mirror", **arguments)) == arguments
        assert await use(runtime, model, "odata", _filter="x") == '{"$filter": "x"}'
    offered = {
        tool["function"]["name"]: tool["function"]["parameters"] for tool in model.requests[0].body["tools"]
    }
    assert offered["mirror"] == {"type": "object", "properties": {}}
    assert offered["odata"]["required"] == ["_filter"] and "dangling" not in offered


async def test_no_result_breaks_a_later_turn(fabric, config, model):
    config["mcp"] = {"servers": {"a": raw_server()}}
    link = {"type": "resource_link", "uri": "demo://1", "name": "One"}
    sound = {"type": "audio", "data": DATA, "mimeType": "audio/wav"}
    async with fabric.start_runtime(config) as runtime:
        assert "demo://1" in await use(runtime, model, "give", result={"content": [link]})
        assert await use(runtime, model, "give", result={"structuredContent": {"n": 1}}) == '{"n": 1}'
        assert "file:///a/b" in await use(
            runtime, model, "give", result={"content": [sound, blob("font/ttf")]}
        )
    async with fabric.start_runtime(config, resume=runtime.runtime_id) as resumed:
        assert (await resumed.invoke(input="Still there?")).status == "succeeded"


async def test_new_tools_pass_the_policy_and_approvals_and_reach_subagents(fabric, config, model):
    more = {"MORE_TOOLS": "grow", "INSTRUCTIONS": "Count before you grow."}
    config["mcp"] = {
        "servers": {
            "a": stdio_server(env=more, allowed_tools=["grow", "wipe"]),
            "b": stdio_server(env={"MORE_TOOLS": "grow"}, blocked_tools=["count"]),
            "c": raw_server([{"name": "ship", "inputSchema": {}}]),
        }
    }
    config["tools"] = {"blocked": ["mcp__a__wipe"]}
    reader = subagent("reader", tools={"enabled": ["ls"]})
    config["harness"] = deepagents(interrupt_on={"ship": True}, subagents=[reader])
    async with fabric.start_runtime(config) as runtime:
        model.will(call("task", subagent_type="reader", description="Look."))
        await runtime.invoke(input="go")
        assert ["Count before you grow." in asked.system for asked in model.requests] == [True, False, True]

        model.will([call("a_grow", name="wipe"), call("b_grow", name="ship")], call("wipe"))
        assert "not allowed" in tool_results(await runtime.invoke(input="go"))[-1]
        assert {"ship", "b_ship"} <= model.requests[-1].tools
        assert not {"wipe", "a_grow", "b_grow"} & model.requests[-1].tools

        model.will(call("task", subagent_type="general-purpose", description="Ship."), call("b_ship"))
        (approval,) = (await runtime.invoke(input="go")).approvals
        assert (approval.tool, approval.agent) == ("b_ship", "general-purpose")
        await runtime.decide({approval.id: {"type": "approve"}})
        assert model.requests[-2].last == "ship ran"
