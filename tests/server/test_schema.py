"""Schemathesis sends what the OpenAPI document allows, and much that it does not."""

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from langgraph_sdk import get_sync_client

from tests.server.support import Server, says, scripted

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

RUN = {"assistant_id": "echo", "input": says("Hello.")}
CHAT = {"model": "echo", **says("Hello.")}
ENDLESS = ("/threads/{thread_id}/stream", "/threads/{thread_id}/stream/events")


def examples(count):
    return settings(
        max_examples=count,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Its own, as this leaves all kinds of threads. It fails at its end if it has logged a traceback."""
    with Server(tmp_path_factory.mktemp("schema"), [scripted("echo")]) as server:
        yield server


@pytest.fixture(scope="module")
def schema(server):
    return schemathesis.openapi.from_url(f"{server.url}/openapi.json", timeout=120)


@pytest.fixture
def ids(server):
    with get_sync_client(url=server.url, api_key=None) as client:
        client.runs.wait(thread := client.threads.create()["thread_id"], **RUN)
        return {"thread_id": thread, "run_id": client.runs.list(thread)[0]["run_id"]}


def send(case):
    if isinstance(case.body, dict) and case.body.get("after_seconds"):
        case.body["after_seconds"] = 0.01  # Or a request may wait for its run for months.
    response = case.call(timeout=120)
    assert response.status_code < 500, f"{case.as_curl_command()}\n{response.text}"
    return response.status_code


def test_no_route_answers_with_a_server_error(schema, ids):
    operations = [result.ok() for result in schema.get_all_operations()]
    operations = [operation for operation in operations if operation.path not in ENDLESS]
    assert len(operations) > 30
    for operation in sorted(operations, key=lambda operation: operation.method.upper() == "DELETE"):
        cases = st.one_of(operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode)

        @examples(15)
        @given(cases)
        def check(case):
            # Made-up ids would stop every request at a 404.
            path = case.path_parameters or {}
            path.update({name: ids[name] for name in path.keys() & ids.keys()})
            send(case)

        check()


@pytest.mark.parametrize(
    ("path", "good"), [("/threads/{thread_id}/runs/wait", RUN), ("/v1/chat/completions", CHAT)]
)
def test_no_single_field_of_a_good_request_brings_a_server_error(schema, ids, path, good):
    """A body that is all made up is nearly always refused, and so never reaches an agent."""
    operation, statuses = schema[path]["POST"], []
    place = {"thread_id": ids["thread_id"]} if "{thread_id}" in path else None

    @examples(25)
    @given(operation.as_strategy())
    def check(case):
        for name, value in case.body.items() if isinstance(case.body, dict) else ():
            statuses.append(send(operation.Case(path_parameters=place, body={**good, name: value})))

    check()
    assert {200, 422} <= set(statuses)
