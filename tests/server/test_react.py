"""Both of LangGraph's React hooks, rendered by React: `@langchain/react`, and the older one of the SDK."""

import pytest

from tests.support.model_server import Reply, call, hang
from tests.support.node import node_scenarios

pytestmark = pytest.mark.slow

DELEGATES = [
    call("task", subagent_type="helper", description="Look."),
    call("ls", path="/"),
    "Seen.",
    "Done.",
]


@pytest.fixture
def shown_in(server):
    return node_scenarios("react_hooks.mjs", "@langchain/react", server.url)


def talk(*inputs):
    return [text for given in inputs for text in (given, f"You said: {given}")]


def test_the_quick_start_works_and_its_thread_can_be_reopened(shown_in):
    assert shown_in("quickStart") == {
        "shown": talk("One.", "Two."),
        "reopened": talk("One.", "Two.", "Three."),
    }


def test_tool_calls_and_a_subagents_own_messages_are_shown(shown_in, served):
    served.will(*DELEGATES)
    assert shown_in("toolsAndSubagents") == {
        "types": ["human", "ai", "tool", "ai"],
        "calls": [["task", "finished"], ["ls", "finished"]],
        "subagent": ["helper", "complete", "Look."],
        "inner": ["human", "ai", "tool", "ai"],
        "innerCalls": ["ls"],
    }


def test_approvals_are_answered_before_and_after_a_reload(shown_in, served):
    served.will(call("delete", file_path="/seed.txt"), call("delete", file_path="/seed.txt"), "Done.")
    assert shown_in("approvals") == {"asked": {"file_path": "/seed.txt"}, "left": 0, "files": ["seed.txt"]}


def test_a_reload_joins_the_run_and_stop_cancels_it(shown_in, served):
    served.will(hang("partly"), "Back.")
    assert shown_in("reloadAndStop") == {
        "reloaded": ["Wait.", "partly"],
        "shown": ["Wait.", "partly", "Again.", "Back."],
        "runs": ["success", "interrupted"],
    }


def test_a_message_is_edited(shown_in):
    assert shown_in("edit") == talk("One.", "2.")


def test_a_failure_is_the_hooks_error(shown_in, served):
    served.will(Reply(status=401))
    assert shown_in("failure").startswith("model_auth")


def test_the_older_hook_shows_tool_progress_and_answers_an_approval(shown_in, served):
    served.will(call("ls", path="/"), call("delete", file_path="/seed.txt"), "Done.")
    assert shown_in("olderTools") == {"types": ["human", "ai", "tool", "ai", "tool", "ai"], "listed": True}


def test_the_older_hook_follows_a_subagent(shown_in, served):
    served.will(*DELEGATES)
    assert shown_in("olderSubagents") == {"count": 4, "status": "complete", "last": "Seen."}


def test_the_older_hook_edits_and_switches_between_branches(shown_in):
    assert shown_in("olderBranches") == {"shown": talk("One.", "2."), "switched": talk("One.", "Two.")}
