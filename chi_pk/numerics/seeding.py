"""Seeds that can be written down, and NumPy's global generator, which all of PINTS draws from."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from chi_pk.arrays import Seed


def noted(seed: Seed) -> Seed:
    """The user's seed, or in place of none a random one, with which the work can be repeated."""
    return int(np.random.default_rng().integers(2**63)) if seed is None else seed


@contextmanager
def seeded_global_state(rng: np.random.Generator) -> Iterator[None]:
    """Seed the global generator from ``rng``, and put the user's state back afterwards."""
    state = np.random.get_state()
    np.random.seed(rng.integers(2**32, size=4))
    try:
        yield
    finally:
        np.random.set_state(state)
