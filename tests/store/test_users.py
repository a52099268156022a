"""`user=`: whose runtime it is."""

import json

import pytest

from deephost import FabricError
from deephost.store.open_request import OpenRequest, open_runtime
from deephost.store.record import RuntimeRecord
from tests.store.support import raised


def opened(store, **request):
    runtime = open_runtime(store, OpenRequest(**request), "agent").runtime
    runtime.release()
    return runtime


def test_resumes_and_forks_keep_the_user_and_a_resume_cannot_name_another(store):
    first = opened(store, name="chat", user="ann").runtime_id
    assert opened(store, resume=first).user == opened(store, name="chat", user="ann").user == "ann"
    assert opened(store, fork=first).user == store.read(first).info.user == "ann"
    assert opened(store, fork=first, user="bob").user == "bob"
    with pytest.raises(FabricError, match="belongs to another user"):
        opened(store, name="chat", user="bob", labels={"by": "bob"})
    with pytest.raises(FabricError, match="has no user"):
        opened(store, resume=opened(store).runtime_id, user="bob")
    assert (store.read(first).info.state, store.read(first).info.labels) == ("stopped", {})


@pytest.mark.parametrize("user", ["", 7, "\ud800", "x" * 1001], ids=["empty", "number", "surrogate", "long"])
def test_a_user_is_text(user):
    assert raised(lambda: OpenRequest(user=user)) == "config_invalid"


def test_a_thread_that_the_last_release_served_belongs_to_its_user():
    labels = {"thread_id": "t", "user": "ann"}
    old = {"format_version": 2, "thread_id": "t", "agent_name": "a", "created_at": 0, "labels": labels}
    assert RuntimeRecord.decode(json.dumps(old).encode()).user == "ann"
    assert RuntimeRecord.decode(json.dumps({**old, "user": None}).encode()).user is None
