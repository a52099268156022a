"""The SDK's `history=`, both of the server's APIs and the export agree on what a message holds."""

import base64
import io
import wave

import pytest

from deephost import FabricError
from deephost.runtime.messages.history import read_history
from deephost.sdk import Media, langchain_to_openai, read_part, to_openai_message, to_openai_part
from tests.server.support import says
from tests.server.test_runs import PNG
from tests.support.configs import KEY


def silence():
    file = io.BytesIO()
    with wave.open(file, "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(160))
    return base64.b64encode(file.getvalue()).decode()


def image(data):
    return {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}


def audio(data):
    return {"type": "input_audio", "input_audio": {"format": "wav", "data": data}}


WAV = silence()
STORED_IMAGE = {"type": "image", "base64": PNG, "mime_type": "image/png"}
STORED_AUDIO = {"type": "audio", "base64": WAV, "mime_type": "audio/wav"}
SAME_PARTS = {
    "image": (image(PNG), STORED_IMAGE),
    "wrapped": (image(f"{PNG[:40]}\r\n{PNG[40:]}\n"), STORED_IMAGE),
    "unpadded": (image(PNG.rstrip("=")), STORED_IMAGE),
    "javascript": ({"type": "image", "mimeType": "image/png", "data": PNG}, STORED_IMAGE),
    "audio": (audio(WAV), STORED_AUDIO),
    "langchain audio": (STORED_AUDIO, STORED_AUDIO),
}


def conversation(part):
    return [
        {"role": "user", "content": [part]},
        {"role": "assistant", "content": "Got it."},
        {"role": "user", "content": "Go on."},
    ]


@pytest.mark.parametrize(("part", "stored"), SAME_PARTS.values(), ids=SAME_PARTS)
async def test_the_sdk_and_the_server_store_a_part_alike(client, thread, part, stored):
    assert read_history(conversation(part))[0]["content"] == [stored]
    values = await client.runs.wait(thread, "echo", input={"messages": conversation(part)})
    assert values["messages"][0]["content"] == [stored]


async def test_a_completion_takes_audio_in_its_history_but_not_in_its_input(http):
    body = {"model": "echo", "messages": conversation(audio(WAV))}
    assert (await http.post("/v1/chat/completions", json=body)).status_code == 200
    refused = await http.post("/v1/chat/completions", json={"model": "echo", **says([audio(WAV)])})
    assert refused.status_code == 400
    assert "is audio/" in refused.text


async def test_text_that_is_labelled_as_audio_is_redacted(client, thread, served):
    served.will("Fine.")
    part = audio(base64.b64encode(KEY.encode()).decode())
    values = await client.runs.wait(thread, "agent", input={"messages": conversation(part)})
    assert base64.b64decode(values["messages"][0]["content"][0]["base64"]) == b"[redacted]"


@pytest.mark.parametrize(
    ("part", "cause"),
    [
        (image("%%"), "is not base64"),
        (image("AAAAA"), "is not base64"),
        ({"type": "image_url", "image_url": {"url": "/a.png"}}, "fetches nothing"),
        ({"type": "file", "file": {"file_id": "file-1"}}, "has no data"),
        ({"type": "text"}, "lacks its 'text'"),
        ({"type": "hologram"}, "not 'hologram'"),
        (7, "must be text"),
    ],
)
async def test_the_sdk_and_the_server_refuse_a_part_alike(http, part, cause):
    messages = conversation(part)
    with pytest.raises(FabricError, match=cause):
        read_history(messages)
    for path, body in [
        ("/v1/chat/completions", {"model": "echo", "messages": messages}),
        ("/runs/wait", {"assistant_id": "echo", "input": {"messages": messages}}),
    ]:
        response = await http.post(path, json=body)
        assert response.status_code == 422
        assert cause in response.text


@pytest.mark.parametrize(
    "stored",
    [
        STORED_IMAGE,
        STORED_AUDIO,
        {"type": "audio", "base64": WAV, "mime_type": "audio/ogg"},
        {"type": "file", "base64": "JVBERi0x", "mime_type": "application/pdf", "filename": "a.pdf"},
    ],
)
def test_an_exported_part_reads_back_as_it_was_stored(stored):
    assert isinstance(read_part(stored), Media)
    exported = to_openai_message({"role": "human"}, [to_openai_part(read_part(stored))])
    assert read_history([exported])[0]["content"] == [stored]


def test_a_tool_call_is_converted_alike_for_the_export_and_for_a_run():
    call = {"name": "ls", "args": {"path": "/é"}, "id": "c1", "type": "tool_call"}
    exported = to_openai_message({"role": "ai", "tool_calls": [call]}, "")
    sent = langchain_to_openai({"type": "ai", "content": "", "tool_calls": [call]})
    assert exported["tool_calls"] == sent["tool_calls"]
    answer = {"role": "tool", "tool_call_id": "c1", "content": ""}
    assert read_history([exported, answer])[0]["tool_calls"] == [call]
