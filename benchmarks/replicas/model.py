"""The model. In each turn it reads an earlier note and writes one, then calls the MCP server, and then answers."""

import json
import threading
import time
from concurrent.futures import Future

from benchmarks.cluster import PASSWORD
from benchmarks.replicas.evidence import TICK, Visit, answer_to, file_of, note_of
from tests.support.apis.sdk_types import Refused
from tests.support.apis.shared import check_calls_are_answered
from tests.support.model_server import ModelServer, Reply, call

BEFORE_FILES, BEFORE_TOOL, AFTER_TOOL = STEPS = range(3)
KEY_PREFIX = "the-key-of-"


class Model(ModelServer):
    def __init__(self, evidence):
        super().__init__()
        self._evidence, self._traps = evidence, {}

    def catch(self, step):
        """A future of the replica whose turn next comes to this step, and of the event that lets it go on."""
        self._traps[step] = caught = Future()
        return caught

    def reply_to(self, request):
        if PASSWORD in (text := json.dumps([request.body, request.headers])):
            self._evidence.written["a request to the model"] = text.encode()
        if not request.tools:
            self._evidence.summaries += 1
            return Reply("A summary of many notes.")
        try:
            check_calls_are_answered(request.messages)
        except Refused as refusal:
            return Reply(str(refusal), status=400)
        if request.messages[-1]["role"] == "user" and TICK in request.last:
            account = self._evidence.accounts[request.last.split()[-1]]
            account.model_keys.add(request.headers["authorization"].removeprefix("Bearer "))
            return Reply("tock")
        turn, step = _progress(request)
        replica = request.headers["authorization"].partition(KEY_PREFIX)[2]
        self._evidence.model_calls.append(Visit(turn["id"], replica, time.monotonic()))
        reply = _reply(turn, step)
        if turn["kind"] not in ("cancelled", "approved") and (caught := self._traps.pop(step, None)):
            reply.gate = threading.Event()
            caught.set_result((replica, reply.gate))
        return reply


def _progress(request):
    """Read from the last call, because a summary may have replaced the turn's input."""
    if request.messages[-1]["role"] == "user":
        return json.loads(request.last.splitlines()[-1]), BEFORE_FILES
    asking = next(message for message in reversed(request.messages) if message["role"] == "assistant")
    has_recorded = asking["tool_calls"][0]["function"]["name"].startswith("record")
    return json.loads(asking["content"]), AFTER_TOOL if has_recorded else BEFORE_TOOL


def _reply(turn, step):
    if step == AFTER_TOOL:
        return Reply(answer_to(turn["id"]))
    if step == BEFORE_TOOL:
        calls = [call("record_if_approved" if turn["kind"] == "approved" else "record", turn=turn["id"])]
    else:
        calls = [call("write_file", file_path=f"/{file_of(turn['id'])}", content=note_of(turn["id"]))]
        calls += [call("read_file", file_path=f"/{file_of(turn['reads'])}")] if turn["reads"] else []
    return Reply(json.dumps(turn), calls)
