"""Imports the libraries of a user's graph in its template."""

import gc
import os
import secrets
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from random import Random
from typing import Any

from deephost.resolve.extensions.rewritable import is_library, locations_of
from deephost_adapter.agent.startup import silence_langsmith
from deephost_adapter.agent.user_graph.modules import mark_template_modules
from deephost_adapter.compat.tool_nodes import track_tool_nodes


def import_libraries(names: Sequence[str]) -> None:
    """Import modules and their members in order, up to the first that is not an installed library's."""
    silence_langsmith()
    tool_nodes = track_tool_nodes()
    with _unseeded_generators() as generators, _system_entropy() as entropy:
        for name in names:
            package = name.partition(".")[0]
            spec = find_spec(package)
            if not spec or not all(map(is_library, locations_of(spec))):
                break
            _import(name)
    if tool_nodes:
        raise RuntimeError("A library has compiled an agent, and only a host can put its guards on that.")
    mark_template_modules()
    bit_generators = _unseeded_bit_generators(entropy)
    os.register_at_fork(after_in_child=lambda: _seed_again(generators, bit_generators))


def _import(name: str) -> None:
    """Do what `from parent import member` does, or `import name` if it has no parent."""
    parent, _, member = name.rpartition(".")
    if not (parent and hasattr(import_module(parent), member)):
        import_module(name)


@contextmanager
def _unseeded_generators() -> Iterator[Iterable[Random]]:
    """Collect each `random.Random` whose seed the block leaves to the system."""
    generators: dict[int, Random] = {}
    seed = Random.seed

    def recording_seed(self: Random, a: Any = None, version: int = 2) -> None:
        seed(self, a, version)
        if a is None:
            generators[id(self)] = self
        else:
            generators.pop(id(self), None)

    Random.seed = recording_seed  # type: ignore[method-assign]
    try:
        yield generators.values()
    finally:
        Random.seed = seed  # type: ignore[method-assign]


@contextmanager
def _system_entropy() -> Iterator[list[int]]:
    """Collect the numbers that the block draws with `secrets.randbits`, as NumPy does when it is given no seed."""
    drawn: list[int] = []
    randbits = secrets.randbits

    def recording_randbits(k: int) -> int:
        number = randbits(k)
        if secrets.randbits is recording_randbits:  # NumPy keeps this function.
            drawn.append(number)
        return number

    secrets.randbits = recording_randbits
    try:
        yield drawn
    finally:
        secrets.randbits = randbits


def _unseeded_bit_generators(entropy: list[int]) -> list[Any]:
    """Find the sources of NumPy's generators whose seed is among `entropy`."""
    if "numpy.random" not in sys.modules:
        return []
    kinds = sys.modules["numpy.random"].BitGenerator.__subclasses__()
    found = (each for each in gc.get_objects() if type(each) in kinds)
    seeds = ((each, getattr(each.seed_seq, "entropy", None)) for each in found)
    return [each for each, seed in seeds if isinstance(seed, int) and seed in entropy]


def _seed_again(generators: Iterable[Random], bit_generators: Iterable[Any]) -> None:
    """Python gives `random` a new seed in a fork. These would give every host the same numbers."""
    for generator in list(generators):
        generator.seed()
    for source in bit_generators:
        source.__setstate__(type(source)().__getstate__())
    for module in ("numpy.random", "torch"):
        if module in sys.modules:
            sys.modules[module].seed()
