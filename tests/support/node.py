"""The programs of tests/node/package.json, which `make test-slow` installs."""

import json
import subprocess
from pathlib import Path

from tests.support.programs import skip_except_in_ci

NODE_FOLDER = Path(__file__).parents[1] / "node"


def node_package(name):
    path = NODE_FOLDER / "node_modules" / name
    if not path.exists():
        skip_except_in_ci(f"{path.name} is not installed; run make test-slow")
    return path


def node_program(name):
    return str(node_package(f".bin/{name}"))


def node_scenarios(script, package, url):
    """Return a function that runs one of a script's scenarios against a server, and gives what it saw."""
    node_package(package)
    return lambda name: json.loads(subprocess.check_output(["node", NODE_FOLDER / script, url, name]))
