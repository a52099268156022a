"""What a run leaves for the checks. Times are `time.monotonic()`, which all processes here share."""

from dataclasses import dataclass, field
from datetime import datetime

CRON_SECONDS = 4
DELAY_SECONDS = 2
TICK = "tick "
"""With a user's name, the input of that user's unattended runs."""


@dataclass
class Turn:
    """One message, as its client saw it. A message is never sent twice: a retry is a new turn."""

    id: str
    thread: str
    kind: str
    sent: float
    reads: str | None
    """An acknowledged turn of this thread, whose file this one reads."""
    runs: dict[str, dict | None] = field(default_factory=dict)
    """By id, each run that the server accepted for it, as it was when it ended. A decision is a second run."""
    approved: float | None = None
    answers: int = 0
    """How many times the client was given the model's last reply."""
    ended: float | None = None

    @property
    def is_acknowledged(self):
        return self.answers > 0


@dataclass(frozen=True)
class Visit:
    """A turn came to the model, or to the MCP server."""

    turn: str
    replica: str
    at: float


@dataclass
class Fault:
    name: str
    replica: str | None
    began: float
    healed: float


@dataclass
class StoredThread:
    messages: list[dict]
    runs: dict[str, dict]
    files: dict[str, str]
    journal_matches_checkpoints: bool


@dataclass
class Account:
    """What one tenant asked for, and what became of it. Its times are the wall clock's, as the server's are."""

    delayed: list[str] = field(default_factory=list)
    """The ids of the delayed runs that were accepted."""
    runs: dict[str, dict] = field(default_factory=dict)
    webhooks: list[dict] = field(default_factory=list)
    model_keys: set[str] = field(default_factory=set)
    items_put: dict[str, dict] = field(default_factory=dict)
    items_kept: dict[str, dict] = field(default_factory=dict)
    faults_ended: float = 0

    def cron_runs(self):
        runs = [run for run in self.runs.values() if "cron_id" in run["metadata"]]
        return sorted(runs, key=lambda run: seconds_of(run["created_at"]))

    def has_fired_since_the_faults(self):
        good = [run for run in self.cron_runs() if run["status"] == "success"]
        return any(seconds_of(run["created_at"]) > self.faults_ended for run in good)


@dataclass
class Evidence:
    accounts: dict[str, Account] = field(default_factory=dict)
    turns: list[Turn] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    model_calls: list[Visit] = field(default_factory=list)
    tool_calls: list[Visit] = field(default_factory=list)
    threads: dict[str, StoredThread] = field(default_factory=dict)
    summaries: int = 0
    most_connections: int = 0
    processes_left: list[str] = field(default_factory=list)
    written: dict[str, bytes] = field(default_factory=dict)
    """Logs, and whatever else must not hold the password, by where it was found."""
    surprises: list[str] = field(default_factory=list)
    """What went wrong while the run was played, such as a client that waited in vain."""

    def beginnings(self):
        """When each turn first came to the model."""
        return {visit.turn: visit.at for visit in reversed(self.model_calls)}

    def accepted(self):
        return [turn for turn in self.turns if turn.runs]

    def acknowledged(self, thread=None):
        return [turn for turn in self.turns if turn.is_acknowledged and thread in (None, turn.thread)]


def seconds_of(timestamp):
    return datetime.fromisoformat(timestamp).timestamp()


def answer_to(turn_id):
    return f"done {turn_id}."


def file_of(turn_id):
    return f"notes/{turn_id}.txt"


def note_of(turn_id):
    return f"The note of {turn_id}."
