"""Show that each check can fail: spoil a copy of a good run's evidence, in the way that a defect would."""

import copy
from dataclasses import replace

from benchmarks.cluster import PASSWORD
from benchmarks.replicas import checks, tenant_checks
from benchmarks.replicas.evidence import Visit, answer_to, file_of, seconds_of
from benchmarks.replicas.faults import PAUSES
from benchmarks.replicas.model import KEY_PREFIX


def _drop_an_answer(evidence, turn, stored):
    stored.messages = [message for message in stored.messages if message["content"] != answer_to(turn.id)]


def _reverse_a_thread(evidence, turn, stored):
    stored.messages.reverse()


def _mix_branches(evidence, turn, stored):
    stored.journal_matches_checkpoints = False


def _forget_a_run(evidence, turn, stored):
    del stored.runs[next(iter(turn.runs))]


def _leave_a_run_queued(evidence, turn, stored):
    stored.runs["unheard of"] = {"run_id": "unheard of", "status": "pending"}


def _fail_before_any_fault(evidence, turn, stored):
    turn.runs["failed"] = {"status": "error", "error": {"error": "host_crashed"}}
    turn.sent = turn.ended = evidence.turns[0].sent


def _repeat_a_call(evidence, turn, stored):
    evidence.tool_calls.append(replace(evidence.tool_calls[0], replica="another"))


def _skip_an_approval(evidence, turn, stored):
    turn.kind, turn.approved = "approved", None


def _call_on_waking(evidence, turn, stored):
    pause = next(fault for fault in evidence.faults if fault.name in PAUSES)
    evidence.model_calls = [Visit(turn.id, pause.replica, pause.began - 1)]
    turn.kind = "waited"
    evidence.tool_calls = [Visit(turn.id, pause.replica, pause.healed)]


def _drop_a_file(evidence, turn, stored):
    del stored.files[file_of(turn.id)]


def _work_on_an_old_copy(evidence, turn, stored):
    for message in stored.messages:
        if message["name"] == "read_file":
            message["content"] = "No such file."


def _stall_a_thread(evidence, turn, stored):
    struck_at, late = evidence.faults[-1].began, evidence.faults[-1].healed + checks.TAKEOVER_SECONDS + 1
    own = {each.id for each in evidence.acknowledged(turn.thread)}
    evidence.model_calls = [
        replace(visit, at=late) if visit.turn in own and visit.at > struck_at else visit
        for visit in evidence.model_calls
    ]


def _open_a_connection_too_many(evidence, turn, stored):
    evidence.most_connections = checks.MOST_CONNECTIONS + 1


def _log_the_url(evidence, turn, stored):
    evidence.written["replica-0.log"] += f"postgresql://deephost:{PASSWORD}@127.0.0.1".encode()


def _leave_a_host(evidence, turn, stored):
    evidence.processes_left.append("a host")


def _hang(evidence, turn, stored):
    evidence.surprises.append("a request that never ended")


def _fire_on_two_replicas(evidence, turn, stored):
    account = evidence.accounts["ada"]
    account.runs["twin"] = account.cron_runs()[0]


def _forget_a_cron(evidence, turn, stored):
    account = evidence.accounts["ada"]
    account.faults_ended = seconds_of(account.cron_runs()[-1]["created_at"])


def _silence_a_cron(evidence, turn, stored):
    evidence.accounts["ada"].cron_runs()[0]["created_at"] = "2000-01-01T00:00:00+00:00"


def _ignore_a_delay(evidence, turn, stored):
    account = evidence.accounts["ada"]
    run = account.runs[account.delayed[0]]
    run["updated_at"] = run["created_at"]


def _lose_a_delayed_run(evidence, turn, stored):
    account = evidence.accounts["ada"]
    account.runs[account.delayed[0]]["status"] = "pending"


def _drop_a_webhook(evidence, turn, stored):
    account = evidence.accounts["ada"]
    account.webhooks = [body for body in account.webhooks if body["run_id"] != account.delayed[0]]


def _call_another_users_webhook(evidence, turn, stored):
    evidence.accounts["ada"].webhooks.append(evidence.accounts["bob"].webhooks[0])


def _use_the_servers_key(evidence, turn, stored):
    evidence.accounts["ada"].model_keys.add(f"{KEY_PREFIX}replica-0")


def _drop_an_item(evidence, turn, stored):
    account = evidence.accounts["ada"]
    del account.items_kept[next(iter(account.items_put))]


def _share_a_store(evidence, turn, stored):
    evidence.accounts["ada"].items_kept["another"] = {"user": "bob"}


FORGERIES = {
    _drop_an_answer: checks.turns_missing,
    _reverse_a_thread: checks.turns_out_of_order,
    _mix_branches: checks.journals_that_differ,
    _forget_a_run: checks.runs_lost_or_stuck,
    _leave_a_run_queued: checks.runs_lost_or_stuck,
    _fail_before_any_fault: checks.runs_failed_without_cause,
    _repeat_a_call: checks.tools_run_twice,
    _skip_an_approval: checks.tools_skipped_or_unapproved,
    _call_on_waking: checks.tools_started_past_a_lease,
    _drop_a_file: checks.files_lost,
    _work_on_an_old_copy: checks.files_lost,
    _stall_a_thread: checks.slow_takeovers,
    _open_a_connection_too_many: checks.too_many_connections,
    _log_the_url: checks.passwords_shown,
    _leave_a_host: checks.processes_left,
    _hang: checks.other_surprises,
    _fire_on_two_replicas: tenant_checks.crons_fired_twice,
    _forget_a_cron: tenant_checks.crons_stalled,
    _silence_a_cron: tenant_checks.crons_stalled,
    _ignore_a_delay: tenant_checks.delayed_runs_lost_or_early,
    _lose_a_delayed_run: tenant_checks.delayed_runs_lost_or_early,
    _drop_a_webhook: tenant_checks.webhooks_lost_or_wrong,
    _call_another_users_webhook: tenant_checks.webhooks_lost_or_wrong,
    _use_the_servers_key: tenant_checks.wrong_keys,
    _drop_an_item: tenant_checks.items_lost_or_shared,
    _share_a_store: tenant_checks.items_lost_or_shared,
}


def unnoticed(evidence):
    for forge, check in FORGERIES.items():
        forged = copy.deepcopy(evidence)
        turn = forged.acknowledged()[-1]
        forge(forged, turn, forged.threads[turn.thread])
        if not list(check(forged)):
            yield f"{check.__name__} did not notice {forge.__name__}"
