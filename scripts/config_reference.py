"""Print docs/config.md from the config model: `make docs`."""

import json

from deephost_config.schema import config_schema

INTRODUCTION = """\
# Config reference

<!-- Generated from the config model by `make docs`. Edit the model's docstrings, not this page. -->

A config is JSON, with comments and trailing commas if you like, or YAML in a file that ends in `.yaml` or `.yml`.
It is UTF-8 or UTF-16, of at most 1 MiB and 64 levels, and in YAML of 100,000 values. Only `models` is required.
Relative paths start at the base folder: `base_dir`, or else the file's folder, or else the current one. An
unknown key is an error, and `null` means "not set". `deephost schema` prints the JSON Schema, which editors
use if the config names it in `$schema`.

## Variables

These are expanded in `environment.env`, `runtime.store`, MCP entries, a model's `base_url` and `settings`, a remote
subagent's `url` and `headers`, and telemetry's `headers`. What is stored keeps them as written.

| Form | Value |
|-|-|
| `${NAME}`, `${env:NAME}` | The environment variable |
| `$NAME` | The same, if it is in capitals and starts a word |
| `${NAME:-text}` | The same, or `text` if it is empty or not set |
| `$${NAME}`, `$$NAME` | Plain `${NAME}` and `$NAME` |

A variable that is not set fails `doctor` and the start, as does any other form, such as `${process.env.NAME}`.
"""


def type_of(schema, found):
    """`found` collects the sections that the type links to."""
    if "$ref" in schema:
        found.append(name := schema["$ref"].rpartition("/")[2])
        return f"[{name}](#{name.lower()})"
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return " or ".join(type_of(option, found) for option in options if option.get("type") != "null")
    if "enum" in schema or "const" in schema:
        return ", ".join(f"`{value}`" for value in schema.get("enum") or [schema["const"]])
    if schema.get("type") == "array" and schema.get("items"):
        return f"list of {type_of(schema['items'], found)}"
    values = schema.get("additionalProperties") or next(
        iter(schema.get("patternProperties", {}).values()), None
    )
    if isinstance(values, dict):
        return f"map of {type_of(values, found)}"
    return schema.get("type", "any")


def section(name, schema, found):
    lines = [
        f"## {name}",
        "",
        schema.get("description", ""),
        "",
        "| Key | Type | Default | Meaning |",
        "|-|-|-|-|",
    ]
    for key, field in schema["properties"].items():
        default = "" if field.get("default") in (None, "") else f"`{json.dumps(field['default'])}`"
        default = "required" if key in schema.get("required", ()) else default
        lines.append(
            f"| `{key}` | {type_of(field, found)} | {default} | {' '.join(field.get('description', '').split())} |"
        )
    return "\n".join(lines) + "\n"


def render():
    schema = config_schema()
    sections = {}

    def visit(name, described):
        found = []
        sections[name] = section(name, described, found)
        for linked in found:
            if linked not in sections:
                visit(linked, schema["$defs"][linked])

    visit("FabricConfig", schema)
    return "\n".join([INTRODUCTION, *sections.values()])


if __name__ == "__main__":
    print(render(), end="")
