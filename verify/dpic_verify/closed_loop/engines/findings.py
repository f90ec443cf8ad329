"""What an engine is, and what it finds.

An engine is a generator over a `Loop`. Every few milliseconds it yields a `Failure`, a `Reach`, or None if it
has nothing new. It adds its effort to `Loop.work`, and returns if it can do no more.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from dpic.tape.program import Floats
from dpic_verify.closed_loop.sets.polyhedra import Polyhedra
from dpic_verify.closed_loop.sets.reachability import Grid


@dataclass(frozen=True, eq=False)
class Trials:
    """For each episode, its start and a row of disturbances for each step of a period."""

    starts: Floats
    disturbances: Floats

    def take(self, rows: Any) -> Trials:
        return Trials(self.starts[rows], self.disturbances[rows])

    def unrolled(self, steps: int) -> Floats:
        """The disturbances of each episode's first steps."""
        return self.disturbances[:, np.arange(steps) % self.disturbances.shape[1]]

    def joined(self, other: Trials) -> Trials:
        return Trials(
            np.vstack([self.starts, other.starts]), np.vstack([self.disturbances, other.disturbances])
        )


@dataclass(frozen=True, eq=False)
class Failure:
    """An episode that breaks the claim in simulation."""

    trial: Trials
    steps: int


@dataclass(frozen=True, eq=False)
class Reach:
    """No episode breaks the claim in the steps up to `steps`. If it is `proved`, there is no more to follow.

    `stuck` is a state near which the method gave up. Its sets can be computed again from the `grid` that it
    used, or from the `parts` of the box of starts that it followed one by one, and `polyhedra` holds
    its own. `box` is the (low, high) of the set that it last worked on.
    """

    steps: int
    method: str
    proved: bool = False
    stuck: Floats | None = None
    grid: Grid | None = None
    parts: Floats | None = None
    polyhedra: Polyhedra | None = None
    box: Floats | None = None


NOTHING_YET = Reach(-1, "")

Engine = Iterator[Failure | Reach | None]
