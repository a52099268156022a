"""From a function to a tool's schema, and from a model's arguments back to a call."""

from __future__ import annotations

import datetime
import enum
import functools
import sqlite3
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from deephost import FabricConfigError
from deephost.runtime.host.functions import read_functions


class Seat(enum.Enum):
    AISLE = "aisle"


class Person(BaseModel):
    name: str


def only(function):
    (found,) = read_functions([function]).values()
    return found


async def answer(function, **arguments):
    return (await only(function).call(arguments, "the runtime", lambda work: work())).text


async def test_arguments_arrive_as_their_types():
    def book(
        who: Person,
        /,
        day: datetime.date,
        seat: Seat,
        model_config: Literal["a", "b"] = "a",
        count: Annotated[int, Field(gt=0, description="How many.")] = 1,
        _note: str = Field("none", description="Free text."),
        *rest,
        **more,
    ):
        return [who.name, day.year, seat.name, model_config, count, _note, rest, more]

    schema = only(book).spec.parameters
    assert schema["required"] == ["who", "day", "seat"]
    assert list(schema["properties"]) == ["who", "day", "seat", "model_config", "count", "_note"]
    assert schema["properties"]["count"]["description"] == "How many."
    given = {"who": {"name": "Ann"}, "day": "2026-01-02", "seat": "aisle"}
    assert await answer(book, **given) == '["Ann",2026,"AISLE","a",1,"none",[],{}]'
    assert "count: Input should be greater than 0" in await answer(book, **given, count=0)


@pytest.mark.parametrize(
    "section",
    [
        "Args:\n    city (str): Its name.",
        "Parameters\n----------\ncity : str\n    Its name.",
        ":param city: Its name.",
    ],
)
def test_each_style_of_docstring_describes_parameters(section):
    def weather(city): ...

    weather.__doc__ = f"Look it up.\n\n{section}\n\nNote:\n    Never twice."
    spec = only(weather).spec
    assert spec.parameters["properties"]["city"]["description"].startswith("Its name.")
    assert spec.description.startswith("Look it up.") and "Never twice." in spec.description


async def test_what_a_partial_fixes_is_not_the_models():
    def query(sql: str, db: sqlite3.Connection, tenant: str):
        """Ask the database."""
        return f"{sql} {db} {tenant}"

    tool = functools.partial(query, db="DB", tenant="mine")
    assert (only(tool).spec.name, only(tool).spec.description) == ("query", "Ask the database.")
    assert list(only(tool).spec.parameters["properties"]) == ["sql"]
    assert await answer(tool, sql="x") == "x DB mine"
    assert "was not run" in await answer(tool, sql="x", tenant="theirs")


async def test_other_kinds_of_callable():
    def logged(function):
        return functools.wraps(function)(lambda **arguments: function(**arguments))

    @logged
    async def decorated(runtime: str):
        return runtime

    class Counter:
        async def __call__(self, runtime, step: int = 2):
            return f"{runtime} {step}"

    def collect(into=[]):  # noqa: B006
        into.append(1)
        return into

    assert await answer(decorated, runtime="node") == "node"
    assert await answer(Counter()) == "the runtime 2"
    assert [await answer(collect), await answer(collect)] == ["[1]", "[1,1]"]


@pytest.mark.parametrize(
    ("value", "text"),
    [(None, "null"), ({"é": {1}}, '{"é":[1]}'), (b"\xff", "b'\\xff'"), (Person(name="A"), '{"name":"A"}')],
)
async def test_any_result_becomes_text(value, text):
    def give():
        return value

    assert await answer(give) == text


def opaque(db: sqlite3.Connection): ...
def unknown(thing: Missing): ...  # noqa: F821
def lines():
    yield


@pytest.mark.parametrize(
    ("tools", "cause"),
    [
        (lines, "must be a list"),
        (["lines"], "not a function"),
        ([lambda: 1], "<lambda>"),
        ([lines], "generator"),
        ([opaque], "sqlite3.Connection.*functools.partial"),
        ([unknown], "'Missing' is not defined"),
        ([only, only], "same name"),
    ],
)
def test_what_cannot_be_a_tool_is_refused(tools, cause):
    with pytest.raises(FabricConfigError, match=cause):
        read_functions(tools)
