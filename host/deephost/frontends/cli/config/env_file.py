"""`--env-file`: add a file's variables to this process's."""

import os
from pathlib import Path

from deephost.frontends.cli.errors import CommandError
from deephost.frontends.cli.text_input import decode
from deephost.sdk import STATE_VARIABLE
from deephost_config.envfile import parse_env_file


def load_env_file(path: Path | None) -> None:
    """Set a file's variables in this process. A variable that is already set keeps its value."""
    if path is None:
        return
    try:
        variables = parse_env_file(decode(path.expanduser().read_bytes(), str(path)), os.environ)
    except OSError as error:
        raise CommandError(f"--env-file {path} cannot be read: {error.strerror}.") from None
    except ValueError as error:
        raise CommandError(f"{path}, {error}.") from None
    # An agent that can write this file could otherwise move the record of its changes.
    variables.pop(STATE_VARIABLE, None)
    for name, value in variables.items():
        # As UTF-8 bytes, which an ASCII locale could not otherwise put in the environment.
        os.environb.setdefault(name.encode(), value.encode(errors="surrogateescape"))
