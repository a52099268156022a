"""The end of a stream, whatever part of the answer was sent before a takeover or a retry."""

import pytest
from openai import omit
from openai.lib.streaming.responses import ResponseStreamState
from openai.types.responses import ResponseStreamEvent
from pydantic import TypeAdapter

from deephost.sdk import Answer, Completion, ResponseBuilder
from deephost.types.events import RetryEvent, TextEvent
from deephost.types.results import RunUsage

ANSWER = Answer(text="It is noon.", message_id="m", finish_reason="stop", usage=RunUsage())
RETRY = RetryEvent(agent="main", message_id="m")


def text(piece, message_id="m"):
    return TextEvent(agent="main", text=piece, message_id=message_id)


@pytest.mark.parametrize(
    ("sent", "whole"),
    [
        ([], "It is noon."),
        ([text("It is")], "It is noon."),
        ([text("It is"), text(" noon.")], "It is noon."),
        ([text("Looking.", "earlier")], "Looking.\n\nIt is noon."),
        ([text("Er"), RETRY, text("It")], "Er\n\nIt is noon."),
    ],
)
def test_a_stream_has_its_answer_once(sent, whole):
    completion = Completion("name", "agent")
    chunks = [chunk for event in sent for chunk in completion.chunks_for(event)]
    chunks += completion.last_chunks(ANSWER)
    assert "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks) == whole

    builder = ResponseBuilder("name", "agent", 0, {})
    events = [*builder.first_events(), *(each for event in sent for each in builder.events_for(event))]
    events += builder.last_events(ANSWER)
    assert "".join(event.get("delta", "") for event in events) == whole
    accumulator = ResponseStreamState(input_tools=omit, text_format=omit)
    for event in events:
        handled = accumulator.handle_event(TypeAdapter(ResponseStreamEvent).validate_python(event))
    assert handled[0].response.output_text == ANSWER.text


def test_an_answer_that_was_cut_off_is_incomplete():
    *_, last = ResponseBuilder("name", "agent", 0, {}).last_events(
        ANSWER.model_copy(update={"finish_reason": "length"})
    )
    assert last["type"] == "response.incomplete"
    assert last["response"]["incomplete_details"] == {"reason": "max_output_tokens"}
