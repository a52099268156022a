"""What must be true after a run. Each check yields what it finds wrong."""

from collections import Counter

from benchmarks.cluster import PASSWORD
from benchmarks.replicas.evidence import answer_to, file_of, note_of
from benchmarks.replicas.faults import CRASH, PAUSES
from benchmarks.replicas.playing import REPLICAS
from deephost.postgres.database import POOL_SIZE
from deephost.postgres.heartbeat import LEASE_SECONDS

TAKEOVER_SECONDS = 30
MOST_CONNECTIONS = REPLICAS * (POOL_SIZE + 1)
_CODES_OF_FAULTS = {"host_crashed", "storage_failed"}
_AFTERMATH_SECONDS = 5


def turns_missing(evidence):
    for thread, stored in evidence.threads.items():
        said = [
            message["id"] if message["type"] == "human" else message["content"] for message in stored.messages
        ]
        inputs = [index for index, message in enumerate(stored.messages) if message["type"] == "human"]
        last_words = {
            said[start]: said[end - 1] for start, end in zip(inputs, [*inputs[1:], 0], strict=False)
        }
        for turn in evidence.acknowledged(thread):
            if last_words.get(turn.id) != answer_to(turn.id):
                yield f"{turn.id} was acknowledged, but the thread lacks it or its answer"


def turns_out_of_order(evidence):
    """A message whose request got no answer may have arrived at any time, but only once."""
    for thread, stored in evidence.threads.items():
        inputs = [message["id"] for message in stored.messages if message["type"] == "human"]
        accepted = [turn.id for turn in evidence.accepted() if turn.thread == thread and turn.id in inputs]
        if len(set(inputs)) < len(inputs) or [name for name in inputs if name in accepted] != accepted:
            yield f"thread {thread} has the inputs {inputs}"
    yield from (f"{turn.id} was answered {turn.answers} times" for turn in evidence.turns if turn.answers > 1)


def journals_that_differ(evidence):
    for thread, stored in evidence.threads.items():
        if not stored.journal_matches_checkpoints:
            yield f"the journal and the checkpoints of thread {thread} differ"


def runs_lost_or_stuck(evidence):
    for turn in evidence.accepted():
        for run_id, seen in turn.runs.items():
            kept = evidence.threads[turn.thread].runs.get(run_id)
            if not seen or not kept or (seen["status"], seen["error"]) != (kept["status"], kept["error"]):
                yield f"{turn.id}: its client saw the run as {seen}, and it is kept as {kept}"
        if (seen and seen["status"] == "success") and turn.kind != "approved" and not turn.is_acknowledged:
            yield f"{turn.id} succeeded, but its client got no answer"
    for stored in evidence.threads.values():
        active = [run for run in stored.runs.values() if run["status"] in ("pending", "running")]
        yield from (f"run {run['run_id']} is still {run['status']}" for run in active)


def runs_failed_without_cause(evidence):
    """A replica's fault may cost each thread the turn that is running, and none that is queued."""
    blamed = Counter()
    for turn in evidence.accepted():
        for run in filter(None, turn.runs.values()):
            if run["status"] == "interrupted" and turn.kind != "cancelled":
                yield f"{turn.id} was cancelled, and nobody had asked for that"
            if not (error := run["error"]) or (error["error"] == "conflict" and turn.approved):
                continue
            causes = [
                index
                for index, fault in enumerate(evidence.faults)
                if turn.sent < fault.healed + _AFTERMATH_SECONDS
                and fault.began < (turn.ended or fault.healed)
                and (fault.name == CRASH or not blamed[turn.thread, index])
            ]
            if causes and error["error"] in _CODES_OF_FAULTS:
                blamed[turn.thread, causes[0]] += 1
            else:
                yield f"{turn.id} failed with {error}"


def tools_run_twice(evidence):
    counts = Counter(call.turn for call in evidence.tool_calls)
    yield from (f"the tool of {turn} ran {count} times" for turn, count in counts.items() if count > 1)


def tools_skipped_or_unapproved(evidence):
    called = {call.turn: call.at for call in evidence.tool_calls}
    for turn in evidence.turns:
        if turn.is_acknowledged and turn.id not in called:
            yield f"{turn.id} was acknowledged, but its tool never ran"
        if (
            turn.kind == "approved"
            and turn.id in called
            and not (turn.approved and turn.approved < called[turn.id])
        ):
            yield f"the tool of {turn.id} ran without approval"


def tools_started_past_a_lease(evidence):
    """By the pauses' times and by what the model saw, so that deephost's own idea of a lease counts for nothing."""
    turns = {turn.id: turn for turn in evidence.turns}
    began = evidence.beginnings()
    for call in evidence.tool_calls:
        turn = turns[call.turn]
        for fault in evidence.faults:
            was_paused_in_it = (
                fault.name in PAUSES and fault.replica == call.replica and began[turn.id] < fault.healed
            )
            if was_paused_in_it and call.at > fault.began + LEASE_SECONDS and turn.kind != "approved":
                yield f"{call.replica} started the tool of {turn.id} {call.at - fault.began:.1f} s after it was paused"
        between = (turns[other].thread for other, at in began.items() if began[turn.id] < at < call.at)
        if turn.thread in between and turn.kind != "cancelled":  # That one's call may have been on its way.
            yield f"{call.replica} started the tool of {turn.id} after the thread had gone on"


def files_lost(evidence):
    """From the store, or from the workspace in which the next turn worked."""
    for thread, stored in evidence.threads.items():
        turn_id, read = None, {}
        for message in stored.messages:
            turn_id = message["id"] if message["type"] == "human" else turn_id
            if message["type"] == "tool" and message["name"] == "read_file":
                read[turn_id] = str(message["content"])
        for turn in evidence.acknowledged(thread):
            if stored.files.get(file_of(turn.id)) != note_of(turn.id):
                yield f"{file_of(turn.id)} was acknowledged, and now holds {stored.files.get(file_of(turn.id))!r}"
            if turn.reads and note_of(turn.reads) not in read.get(turn.id, ""):
                yield f"{turn.id} read {file_of(turn.reads)}, and got {read.get(turn.id)!r}"


def takeover_seconds(evidence, fault):
    """Until the slowest thread brought a new turn to the model, and one that succeeded. A crash counts from its end."""
    began = evidence.beginnings()
    starts = ([began[turn.id] for turn in evidence.acknowledged(thread)] for thread in evidence.threads)
    slowest = max(min((at for at in times if at > fault.began), default=float("inf")) for times in starts)
    return max(0, slowest - (fault.healed if fault.name == CRASH else fault.began))


def slow_takeovers(evidence):
    for number, fault in enumerate(evidence.faults, 1):
        if (seconds := takeover_seconds(evidence, fault)) > TAKEOVER_SECONDS:
            yield f"after fault {number} ({fault.name}), a thread had no new turn for {seconds:.0f} s"


def too_many_connections(evidence):
    if not 0 < evidence.most_connections <= MOST_CONNECTIONS:
        yield f"Postgres had {evidence.most_connections} connections, and the bound is {MOST_CONNECTIONS}"


def passwords_shown(evidence):
    yield from (
        f"the password is in {name}" for name, data in evidence.written.items() if PASSWORD.encode() in data
    )


def processes_left(evidence):
    yield from evidence.processes_left


def other_surprises(evidence):
    yield from evidence.surprises


CHECKS = {
    turns_missing: "Acknowledged turns missing",
    turns_out_of_order: "Turns repeated or out of order",
    journals_that_differ: "Threads whose journal and checkpoints differ",
    runs_lost_or_stuck: "Accepted runs lost or stuck",
    runs_failed_without_cause: "Runs that failed with no fault to blame",
    tools_run_twice: "Tool calls run twice",
    tools_skipped_or_unapproved: "Tool calls skipped, or run without approval",
    tools_started_past_a_lease: "Tool calls started by an owner past its lease",
    files_lost: "Acknowledged files lost",
    slow_takeovers: f"Faults after which a thread had no new turn for {TAKEOVER_SECONDS} s",
    too_many_connections: f"More than {MOST_CONNECTIONS} connections",
    passwords_shown: "Logs, files, requests and answers with the password",
    processes_left: "Processes left",
    other_surprises: "Wrong refusals, hung requests and replicas that exited",
}
