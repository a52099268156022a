"""What must be true of crons, delayed runs, webhooks and the store. Each check yields what it finds wrong."""

import itertools

from benchmarks.replicas.accounts import WITH_OWN_KEY, key_of
from benchmarks.replicas.evidence import CRON_SECONDS, DELAY_SECONDS, seconds_of
from benchmarks.replicas.model import KEY_PREFIX

LONGEST_SILENCE_SECONDS = 60


def crons_fired_twice(evidence):
    for name, account in evidence.accounts.items():
        for one, other in itertools.pairwise(account.cron_runs()):
            if (
                seconds_of(one["created_at"]) // CRON_SECONDS
                == seconds_of(other["created_at"]) // CRON_SECONDS
            ):
                yield f"the cron of {name} fired twice at {other['created_at']}"


def crons_stalled(evidence):
    for name, account in evidence.accounts.items():
        times = [seconds_of(run["created_at"]) for run in account.cron_runs()]
        silence = max((later - earlier for earlier, later in itertools.pairwise(times)), default=0)
        if silence > LONGEST_SILENCE_SECONDS:
            yield f"the cron of {name} did not fire for {silence:.0f} s"
        if not account.has_fired_since_the_faults():
            yield f"the cron of {name} had no good run after the last fault"


def delayed_runs_lost_or_early(evidence):
    for account in evidence.accounts.values():
        for run_id in account.delayed:
            run = account.runs.get(run_id)
            if run is None or run["status"] in ("pending", "running"):
                yield f"the delayed run {run_id} is kept as {run}"
            elif seconds_of(run["updated_at"]) - seconds_of(run["created_at"]) < DELAY_SECONDS:
                yield f"the delayed run {run_id} ran early"


def webhooks_lost_or_wrong(evidence):
    """The receiver notes only calls with a good signature. One may come more than once."""
    for name, account in evidence.accounts.items():
        told = {(body["run_id"], body["status"], body["user_id"]) for body in account.webhooks}
        kept = {(run_id, run["status"], name) for run_id, run in account.runs.items()}
        yield from (f"no webhook told of {run}" for run in kept - told)
        yield from (f"a webhook to {name} told of {run}, which is not kept so" for run in told - kept)


def wrong_keys(evidence):
    for name, account in evidence.accounts.items():
        for key in account.model_keys:
            if not (key == key_of(name) if name in WITH_OWN_KEY else key.startswith(KEY_PREFIX)):
                yield f"a run of {name} used {key}"


def items_lost_or_shared(evidence):
    for name, account in evidence.accounts.items():
        if not account.items_put:
            yield f"the store took no item of {name}"
        for key, value in account.items_put.items():
            if account.items_kept.get(key) != value:
                yield f"item {key} of {name} was acknowledged, and now holds {account.items_kept.get(key)}"
        yield from (f"{name} sees {value}" for value in account.items_kept.values() if value["user"] != name)


CHECKS = {
    crons_fired_twice: "Times of a cron that fired twice",
    crons_stalled: f"Crons that stopped, or were silent for {LONGEST_SILENCE_SECONDS} s",
    delayed_runs_lost_or_early: "Delayed runs lost or early",
    webhooks_lost_or_wrong: "Webhooks lost or wrong",
    wrong_keys: "Unattended runs with a key that is not their user's",
    items_lost_or_shared: "Store items lost, or seen by another user",
}
