"""Programs that run inside a sandbox. They use only the standard library of Python 3.8."""

import base64
import zlib
from functools import cache
from importlib.resources import files


@cache
def python_arguments(program: str) -> tuple[str, ...]:
    """What makes `python3` run one of these programs, with nothing installed and no module shadowed."""
    # Packed, so that the agent's `pkill -f word` does not match a word of the source.
    packed = base64.b64encode(zlib.compress(files(__name__).joinpath(f"{program}.py").read_bytes())).decode()
    return "-I", "-S", "-c", f"import binascii,zlib;exec(zlib.decompress(binascii.a2b_base64('{packed}')))"
