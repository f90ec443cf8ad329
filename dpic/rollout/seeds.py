"""Two sets of episode seeds that never meet: one to learn and choose with, one to report with."""

import itertools
from collections.abc import Iterator

import numpy as np

from dpic.base.errors import DpicError

# Both sets fit a signed 32-bit integer, which is all that some simulators take.
FIRST_TRAINING_SEED = 1 << 30


def training_seeds(seed: int) -> Iterator[int]:
    """Endless seeds for learning and selection. Each run's `seed` starts them at another place."""
    if seed < 0:
        raise DpicError(f"the seed must not be negative, but is {seed}")
    start = int(np.random.default_rng(seed).integers(FIRST_TRAINING_SEED))
    return (FIRST_TRAINING_SEED + index % FIRST_TRAINING_SEED for index in itertools.count(start))


def evaluation_seeds(episodes: int, seed: int = 0) -> range:
    """Seeds from `seed` on, none of which any training has used."""
    if episodes < 1:
        raise DpicError(f"the number of episodes must be at least 1, but is {episodes}")
    if not 0 <= seed <= FIRST_TRAINING_SEED - episodes:
        raise DpicError(
            f"evaluation seeds must lie from 0 to {FIRST_TRAINING_SEED - 1}; training has the rest"
        )
    return range(seed, seed + episodes)
