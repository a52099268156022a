"""A runtime's environment variables: the process's, then `environment.env`, then the caller's `env=`."""

import os
import re
from collections.abc import Iterator, Mapping

from deephost_config.root import FabricConfig
from deephost_config.variables import expand_variables

# These say where a process finds its programs, files and network, which differs inside a sandbox.
_STEERS_A_PROCESS = re.compile(
    r"PATH|HOME|USER|SHELL|TMPDIR|TZ|LANG|(LC_|LD_|DYLD_|PYTHON|SSL_|GIT_|XDG_).*|.*_(PROXY|CA_BUNDLE)",
    re.IGNORECASE,
)
# A host cannot expand `environment.env` itself, as its own variables have those values laid over them already.
_EXPANDED = "DEEPHOST_EXPANDED_"


def env_entries(
    config: FabricConfig, given: Mapping[str, str]
) -> Iterator[tuple[str, str, Mapping[str, str]]]:
    """Yield each name and value of `environment.env`, with the variables that the value may use."""
    visible = {**os.environ, **given}
    for name, written in config.environment.env.items():
        yield name, written, visible
        if name not in given:
            visible[name] = expand_variables(written, visible)


def runtime_environ(config: FabricConfig, given: Mapping[str, str]) -> dict[str, str]:
    """The variables that a host is started with."""
    environ = dict(os.environ)
    for name, written, visible in env_entries(config, given):
        value = expand_variables(written, visible)
        if "$" in written:
            environ[_EXPANDED + name] = value
        if not (config.sandbox_provider.has_shell and _STEERS_A_PROCESS.fullmatch(name)):
            environ[name] = value
    return environ | dict(given)


def expanded_env(config: FabricConfig, environ: Mapping[str, str]) -> dict[str, str]:
    """`environment.env` as the agent's commands get it. `environ` is what `runtime_environ` gave."""
    return {
        name: environ.get(_EXPANDED + name, written) if "$" in written else written
        for name, written in config.environment.env.items()
    }
