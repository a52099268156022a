"""LangGraph's JavaScript SDK, which the web UIs are built on."""

import pytest

from tests.support.model_server import call, hang
from tests.support.node import node_scenarios

pytestmark = pytest.mark.slow


@pytest.fixture
def seen_in(server):
    return node_scenarios("langgraph_client.mjs", "@langchain/langgraph-sdk", server.url)


def test_a_stream_can_be_rejoined_after_any_event(seen_in, served):
    served.will("Good morning.")
    seen = seen_in("stream")
    assert (seen["reply"], seen["firstId"]) == ("Good morning.", "mine")
    assert seen["rejoined"] == seen["rest"] != []
    assert seen["replayed"] == ["Hello.", "Good morning."]


def test_an_approval_is_an_interrupt(seen_in, served):
    served.will(call("delete", file_path="/seed.txt"), "It is gone.")
    assert seen_in("approval") == {"tool": "delete", "status": "interrupted", "reply": "It is gone."}


def test_a_message_is_edited_from_a_checkpoint_in_the_history(seen_in):
    first = ["One.", "You said: One."]
    assert seen_in("edit") == {"then": first, "edited": [*first, "2.", "You said: 2."]}


def test_the_old_branch_is_offered_and_can_be_returned_to(seen_in):
    def talk(*inputs):
        return [text for given in inputs for text in (given, f"You said: {given}")]

    shown, returned = talk("One.", "2."), talk("One.", "Two.", "Three.")
    assert seen_in("branches") == {"undone": [2], "branches": 2, "shown": shown, "returned": returned}


def test_a_busy_thread_rejects_a_run_and_is_cancelled(seen_in, served):
    served.will(hang())
    assert seen_in("cancel") == {"refused": 409, "runs": [{"status": "interrupted"}]}


def test_a_batch_keeps_its_options(seen_in):
    assert seen_in("batch") == ["Hello.", "You said: Hello."]


def test_threads_and_assistants_are_found(seen_in):
    found = ["A greeting", "Hello.", "You said: Hello."]
    assert seen_in("find") == {"found": found, "assistant": "echo", "left": 0}
