"""What a verdict on a claim takes as given, in words. A prover and the checker say it alike."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from dpic.spec.claims import Claims
from dpic.spec.systems import System


def premises(system: System) -> Iterator[str]:
    """The starts and the disturbances that a proof covers."""
    yield f"from {ranges(system.states, system.start)}"
    varying = len(system.disturbances) - len(system.noisy) if system.flow else 0
    for when, part in (("instant", slice(varying)), ("step", slice(varying, None))):
        if system.disturbances[part]:
            yield f"at each {when}, any {ranges(system.disturbances[part], system.bounds[:, part])}"


def caveats(claims: Claims) -> Iterator[str]:
    """What every verdict on a file's claims must say."""
    system = claims.system
    if claims.has_idle_assume:
        yield "`assume` had no effect: it limits rules, not claims; narrow `start` or add `ends` instead"
    if system.changes:
        yield f"with the model changed: {'; '.join(system.changes)}"
    if not system.reads_action:
        yield "no equation reads the action, so this says nothing about the policy"


def ranges(names: Sequence[str], box: NDArray[np.float64]) -> str:
    """Names with the same range share it."""
    sharing = defaultdict(list)
    for name, low, high in zip(names, *box, strict=True):
        sharing[f"= {low:.9g}" if low == high else f"in [{low:.9g}, {high:.9g}]"].append(name)
    return "; ".join(f"{', '.join(group)} {span}" for span, group in sharing.items())
