"""`deephost schema`."""

from deephost import config_schema
from deephost.frontends.cli.output.terminal import print_json


def schema() -> None:
    """Print the JSON Schema of a config."""
    print_json(config_schema())
