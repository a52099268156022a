"""Check that an optional package is installed, without importing it."""

from collections.abc import Iterator
from importlib.util import find_spec

from deephost.types.reports import DoctorCheck


def check_package(name: str, module: str, install: str) -> Iterator[DoctorCheck]:
    """Yield a failed check if `module` is missing. `install` says how to get it."""
    if find_spec(module) is None:
        yield DoctorCheck.failed(
            name, "dependency_missing", f"The package {module} is not installed.", install
        )
