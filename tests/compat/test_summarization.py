"""What `compat/summarization.py` assumes of the private methods of Deep Agents' summarization."""

import base64
import re

import pytest
from deepagents.backends import FilesystemBackend
from deepagents.middleware.summarization import SUMMARIZATION_EVENT_KEY, SummarizationMiddleware
from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import AIMessage, HumanMessage

from deephost_adapter.compat.state import archive_of, new_archive_beside
from deephost_adapter.compat.summarization import SummarizationBase

MODEL = FakeListChatModel(responses=["the gist"])


@pytest.fixture
def backend(tmp_path):
    return FilesystemBackend(tmp_path, virtual_mode=True)


@pytest.fixture
def base(backend):
    return SummarizationBase(MODEL, backend=backend)


def read(backend, path):
    (file,) = backend.download_files([path])
    return file.content


async def test_the_summary_replaces_the_messages_before_the_cutoff(base):
    messages = [HumanMessage("one"), AIMessage("two"), HumanMessage("three")]
    assert base.visible(messages, None) == messages
    update = await base.archive(messages[:2], "the gist", {})
    summary, *kept = base.visible(messages, {**update[SUMMARIZATION_EVENT_KEY], "cutoff_index": 2})
    assert kept == messages[2:]
    assert "the gist" in summary.text
    assert archive_of(update) in summary.text


async def test_summaries_add_to_one_archive_until_a_new_one_is_begun(base, backend):
    first = await base.archive([HumanMessage("apples")], "the gist", {})
    second = await base.archive([HumanMessage("pears")], "the gist", first)
    assert archive_of(second) == archive_of(first)
    assert re.search(b"apples.*pears", read(backend, archive_of(first)), re.DOTALL)

    path, update = new_archive_beside(archive_of(first))
    third = await base.archive([HumanMessage("plums")], "the gist", second | update)
    assert archive_of(third) == path
    assert b"plums" in read(backend, path)


async def test_the_state_update_has_the_keys_of_deep_agents_own(base, backend):
    messages = [HumanMessage("Well?"), AIMessage("Yes.")] * 2
    library = SummarizationMiddleware(MODEL, backend=backend, trigger=("messages", 3), keep=("messages", 1))
    request = ModelRequest(model=MODEL, messages=messages, state={"messages": messages})
    theirs = library.wrap_model_call(request, lambda _: ModelResponse([])).command.update
    ours = await base.archive(messages, "the gist", {})
    assert ours.keys() == theirs.keys()
    added_by_deephost = {"cutoff_index", "created_at_index"}
    assert ours[SUMMARIZATION_EVENT_KEY].keys() | added_by_deephost == theirs[SUMMARIZATION_EVENT_KEY].keys()


async def test_media_is_saved_to_a_file_that_the_message_names(base, backend):
    image = {"type": "image", "base64": base64.b64encode(b"pixels").decode(), "mime_type": "image/png"}
    (saved,) = await base.save_media([HumanMessage([image])])
    (path,) = re.findall(r"/[\w/-]+\.png", str(saved.content))
    assert read(backend, path) == b"pixels"
    assert image["base64"] not in str(saved.content)


async def test_a_result_is_saved_among_the_large_tool_results(base, backend):
    path = await base.save_result("first", "long text")
    assert path == "/large_tool_results/first"
    assert read(backend, path) == b"long text"
