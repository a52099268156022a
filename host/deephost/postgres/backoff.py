"""How long to wait between tries to reach a database that is away."""

import random
from collections.abc import Iterator

_FIRST_SECONDS = 0.25
LONGEST_SECONDS = 2
"""Under the time for which replicas wait for each other after an outage, so that none loses its threads."""


def redial_delays() -> Iterator[float]:
    """Yield doubling delays, with jitter so that processes which were cut off together come back apart."""
    ceiling = _FIRST_SECONDS
    while True:
        yield random.uniform(ceiling / 2, ceiling)
        ceiling = min(ceiling * 2, LONGEST_SECONDS)
