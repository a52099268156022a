"""An override of a hook that ChatOpenAI has dropped would never be called, and nothing would say so."""

import inspect

import pytest
from langchain_openai import ChatOpenAI

from deephost_adapter.compat.openai_replies import ReplyParserMixin
from deephost_adapter.compat.openai_requests import RequestBuilderMixin

HOOKS = {
    "_create_chat_result": ReplyParserMixin,
    "_convert_chunk_to_generation_chunk": ReplyParserMixin,
    "_astream": ReplyParserMixin,
    "_get_ls_params": RequestBuilderMixin,
    "_get_request_payload": RequestBuilderMixin,
}


@pytest.mark.parametrize("hook", HOOKS)
def test_each_overridden_hook_exists_and_takes_the_same_positional_arguments(hook):
    ours, theirs = (
        inspect.signature(each).parameters for each in (vars(HOOKS[hook])[hook], getattr(ChatOpenAI, hook))
    )
    positional = [
        [name for name, each in side.items() if each.kind < each.KEYWORD_ONLY] for side in (ours, theirs)
    ]
    assert positional[0] == positional[1]
