"""`doctor`: every fault of a config at once, each with its fix."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress

from deephost.process import wire
from deephost.process.handle import HostProcess
from deephost.resolve.checks.preflight import checks_for_error, run_checks
from deephost.resolve.checks.store import STORE_KEY, unreadable_url
from deephost.resolve.checks.tools import check_tools
from deephost.resolve.plan import make_plan
from deephost.resolve.protection.trust import TRUST_CHECK
from deephost.runtime.host.functions import Tools, read_functions
from deephost.runtime.host.startup import await_reply, features_of, start_seconds
from deephost.store import database_for
from deephost.types.reports import CheckStatus, DoctorCheck, DoctorReport, RunPlan
from deephost.types.tools import ToolSpec
from deephost_config.errors import FabricError
from deephost_config.loader import ConfigSource, PathLike, find_base_dir, salvage_config


async def run_doctor(
    source: ConfigSource,
    base_dir: PathLike | None,
    env: Mapping[str, str] | None,
    live: bool,
    caller_tools: Tools | None,
) -> DoctorReport:
    """Check a config, and start a host to inspect it if that is needed or `live` asks for it."""
    plan, checks = await asyncio.to_thread(_check_config, source, base_dir, env)
    try:
        functions = [function.spec for function in read_functions(caller_tools).values()]
    except FabricError as error:
        functions = []
        checks.append(
            DoctorCheck.failed("tools", "config_invalid", error.message, "Mend it or leave it out.")
        )
    if plan is None:
        return report_of("agent", checks)
    has_store = any(check.name == STORE_KEY and check.status == "pass" for check in checks)
    finding = await asyncio.to_thread(_check_store, plan, live) if has_store else None
    if finding:
        checks = [finding if check.name == STORE_KEY else check for check in checks]
    # Only LangChain knows a model's window and harness profile, so a real model takes a host to ask.
    real_model = any(model.traits.real for model in plan.config.models_in_use().values())
    tools = [function.name for function in functions]
    own_code = bool(functions) or plan.config.has_own_code
    can_be_sent = all(check.name != "paths" for check in checks)
    is_trusted = not any(check.name == TRUST_CHECK and check.status == "fail" for check in checks)
    needs_host = (
        checks[0].status == "pass" and can_be_sent and is_trusted and (live or real_model or own_code)
    )
    if needs_host:
        try:
            inspection = await _inspect(plan, live, functions)
            checks += [check for check in inspection.checks if check not in checks]
            tools = inspection.tools
        except FabricError as error:
            checks += checks_for_error("host", error)
    started = {check.name for check in checks if check.name.endswith(".live")}
    complete = all(f"mcp.{server}.live" in started for server in plan.config.mcp.servers)
    problems = list(check_tools(plan.config, tools, complete=complete))
    if not problems and checks[0].status == "pass" and all(check.name != "tools" for check in checks):
        unchecked = "" if complete else " Only a live check can tell for the MCP servers' tools."
        problems = [DoctorCheck.passed("tools", f"No tool name is misspelled.{unchecked}")]
    return report_of(plan.agent_name, checks + problems)


def _check_config(
    source: ConfigSource, base_dir: PathLike | None, env: Mapping[str, str] | None
) -> tuple[RunPlan | None, list[DoctorCheck]]:
    """Run the checks that need no host. For an invalid config, run them on the part that is valid."""
    try:
        plan = make_plan(source, base_dir, env)
    except FabricError as error:
        faults = checks_for_error("config", error)
        with suppress(FabricError):  # The base folder itself may be the fault.
            rest = salvage_config(source)
            if rest:
                plan = make_plan(rest, find_base_dir(source, base_dir), env)
                return plan, faults + [check for check in run_checks(plan) if check.status == "fail"]
        return None, faults
    return plan, [DoctorCheck.passed("config", "The config is valid."), *run_checks(plan)]


def _check_store(plan: RunPlan, live: bool) -> DoctorCheck | None:
    """Have the driver parse the store's URL, and with `live` connect to it."""
    try:
        database = database_for(plan)
    except FabricError:
        return unreadable_url()
    if not (live and database):
        return None
    from deephost.store.postgres.health import check_database

    return check_database(database)


async def _inspect(plan: RunPlan, live: bool, functions: list[ToolSpec]) -> wire.Inspected:
    request = wire.Inspect(plan=plan, live=live, functions=functions)
    host = await HostProcess.launch(plan, features_of(plan), None, request)
    try:
        reply = await await_reply(host, start_seconds(plan), [])
        assert isinstance(reply, wire.Inspected)
        return reply
    finally:
        await host.stop(2)


def report_of(agent_name: str, checks: list[DoctorCheck]) -> DoctorReport:
    """Build a report whose status is the worst of its checks'."""
    seen = {check.status for check in checks}
    status: CheckStatus = "pass"
    if "fail" in seen:
        status = "fail"
    elif "warn" in seen:
        status = "warn"
    return DoctorReport(agent_name=agent_name, status=status, checks=checks)
