"""`deephost schema`."""

from deephost.frontends.cli.output.terminal import print_json
from deephost_config.schema import config_schema


def schema() -> None:
    """Print the JSON Schema of a config."""
    print_json(config_schema())
