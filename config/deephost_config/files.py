"""Read a config file, in YAML or JSON, and say what is wrong with one that cannot be read."""

from pathlib import Path
from typing import Any

from deephost_config.errors import FabricConfigError, Fault
from deephost_config.jsonfile import duplicate_keys, parse_json
from deephost_config.limits import MAX_BYTES, TOO_DEEP, TOO_LARGE, check_limits
from deephost_config.text import decode_text, explain_undecodable

YAML_SUFFIXES = (".yaml", ".yml")
CONFIG_SUFFIXES = (".json", ".jsonc", *YAML_SUFFIXES)


def read_config_file(path: Path) -> tuple[Any, list[Fault]]:
    """Return the file's value, and a fault for each repeated key. The suffix decides the format.

    Raises `FabricConfigError` if there is no value to return.
    """
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
        if len(raw) > MAX_BYTES:
            raise FabricConfigError.from_faults([TOO_LARGE], str(path))
        value = _parse(decode_text(raw), path.suffix.lower())
    except OSError as error:
        fault = Fault((), f"it cannot be read ({error.strerror}); check the path")
    except UnicodeDecodeError as error:
        fault = Fault((), explain_undecodable(error))
    except RecursionError:
        fault = TOO_DEEP
    except ValueError as error:
        fault = Fault((), str(error))
    else:
        check_limits(value)
        return value, list(duplicate_keys(value))
    raise FabricConfigError.from_faults([fault], str(path))


def _parse(text: str, suffix: str) -> Any:
    if suffix not in YAML_SUFFIXES:
        return parse_json(text)
    from deephost_config.yamlfile import parse_yaml  # PyYAML is slow to import.

    return parse_yaml(text)
