"""Validate the Postgres URL in `runtime.store`, without the driver or a connection."""

import re
from collections.abc import Iterator

from deephost.resolve.checks.packages import check_package
from deephost.resolve.redaction.credentials import credentials_in
from deephost.types.errors import install_extra
from deephost.types.reports import DoctorCheck, RunPlan, raise_failures
from deephost_config.variables import all_variables_in, expand_variables, variable_fault, variables_in

STORE_KEY = "runtime.store"
_EXAMPLE = "postgresql://user:password@host:5432/database"
_PARTS = re.compile(r"\w+://(?:([^@/]*)@)?([^/?]*)([^?]*)")
"""The user with its password, the hosts and the database, as libpq splits them. `urlsplit` differs."""


def store_url(plan: RunPlan) -> str | None:
    """Return the expanded Postgres URL, or None for the folder store. Raises if the URL cannot work."""
    template = plan.config.runtime.store
    if template is None:
        return None
    raise_failures(list(_faults(template, plan)))
    return _expanded(template, plan)


def check_store(plan: RunPlan) -> Iterator[DoctorCheck]:
    template = plan.config.runtime.store
    if template is not None:
        faults = list(_faults(template, plan)) or list(_check_password_leaks(template, plan))
        yield from faults or [DoctorCheck.passed(STORE_KEY, "It is a Postgres URL.")]


def unreadable_url(cause: str = "it has an unknown parameter, a space or a stray %") -> DoctorCheck:
    """Build the failed check for a malformed URL. It never quotes it, as any part may be the password."""
    fix = f"Write it as {_EXAMPLE}. In the password, write @ / ? # % as %40 %2F %3F %23 %25."
    return DoctorCheck.failed(STORE_KEY, "config_invalid", f"It is no Postgres URL: {cause}.", fix)


def _expanded(template: str, plan: RunPlan) -> str:
    return expand_variables(template, plan.environ).strip()


def _faults(template: str, plan: RunPlan) -> Iterator[DoctorCheck]:
    yield from check_package(STORE_KEY, "psycopg", install_extra("postgres"))
    for name in variables_in(template):
        if not plan.environ.get(name, "").strip():
            # What follows a $ in a password is not to be shown.
            which = f"The variable {name}" if name.isupper() else "A variable in it"
            fix = "Set it, or write a password's $ as %24."
            yield DoctorCheck.failed(STORE_KEY, "credential_missing", f"{which} is not set.", fix)
            return
    if variable_fault(template, plan.environ):
        yield unreadable_url("it holds a variable in a form that is not understood; write ${NAME}")
    else:
        cause = _url_problem(_expanded(template, plan))
        if cause:
            yield unreadable_url(cause)


def _check_password_leaks(template: str, plan: RunPlan) -> Iterator[DoctorCheck]:
    """Check that no command or MCP server gets the store's password, which opens every runtime."""
    passwords = [password for _, password, _ in credentials_in(_expanded(template, plan))]
    holders = {
        name
        for name in all_variables_in(template)
        if any(password in plan.environ.get(name, "") for password in passwords)
    }
    if not passwords and plan.environ.get("PGPASSWORD"):
        holders.add("PGPASSWORD")
    config = plan.config
    passed_on = {"environment.env_names": config.environment.env_names}
    if config.sandbox_provider.has_shell:
        env = config.environment.env
        passed_on["environment.env"] = [*env, *all_variables_in(" ".join(env.values()))]
    for name, server in config.mcp.servers.items():
        passed_on[f"mcp.{name}"] = all_variables_in(server.model_dump_json())
    for key, names in passed_on.items():
        for name in holders.intersection(names):
            message = f"{name} holds the store's password, which no command or MCP server may get."
            fix = "Remove it, and give them a database user of their own under another name."
            yield DoctorCheck.failed(key, "config_invalid", message, fix)


def _url_problem(url: str) -> str | None:
    """Return what is malformed in the URL, or None."""
    if not url.startswith(("postgresql://", "postgres://")):
        return "it does not start with postgresql://"
    parts = _PARTS.match(url)
    assert parts
    user, hosts, database = parts.groups("")
    # Postgres would take the rest of such a password for a host's or a database's name, and print it.
    has_ports = all(re.fullmatch(r"(\[.*\]|[^:\[\]]*)(:\d*)?", host) for host in hosts.split(","))
    if "?" in user or "#" in user or "@" in hosts + database or not has_ports:
        return "its port is no number, or its password holds a character that must be escaped"
    if "password=" in (hosts + database).lower():
        return "its parameters do not start with ?"
    return None
