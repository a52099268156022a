"""Programs that run inside a sandbox. They use only the standard library of Python 3.8, and each other."""

import base64
import re
import zlib
from functools import cache
from importlib import resources

_IMPORT = re.compile(rf"^from {re.escape(__name__)}\.([\w.]+) import", re.MULTILINE)
_LOADER = """
import sys
for name, source in {modules!r}:
    sys.modules[name] = module = type(sys)(name)
    exec(source, vars(module))
"""


@cache
def python_arguments(program: str) -> tuple[str, ...]:
    """Return the `python3` arguments that run one of these programs, with nothing installed in the sandbox."""
    modules = [
        ("__main__" if name == program else f"{__name__}.{name}", source)
        for name, source in sources(program).items()
    ]
    # Packed, so that the agent's `pkill -f word` does not match a word of the source.
    packed = base64.b64encode(zlib.compress(_LOADER.format(modules=modules).encode())).decode()
    return "-I", "-S", "-c", f"import binascii,zlib;exec(zlib.decompress(binascii.a2b_base64('{packed}')))"


def sources(module: str) -> dict[str, str]:
    """Return the source of a module and of the guest modules that it imports, dependencies first."""
    source = resources.files(__name__).joinpath(f"{module.replace('.', '/')}.py").read_text("utf-8")
    found: dict[str, str] = {}
    for imported in _IMPORT.findall(source):
        found |= sources(imported)
    return found | {module: source}
