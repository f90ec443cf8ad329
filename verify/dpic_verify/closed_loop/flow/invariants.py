"""Boxes to which every episode may keep coming back.

If all episodes reach a box safely, and all from the box are safely in it again after one step or more, the
claim holds for ever. That is k-induction, with its own k for each piece of the box.
"""

from __future__ import annotations

import numpy as np

from dpic.tape.program import Floats
from dpic_verify.closed_loop.flow.plants import Plant
from dpic_verify.closed_loop.flow.sampling import Sampler, tracks

STEPS = 2000  # after `from`, within which an episode must be in the box
_EPISODES = 64
# How much of each episode a box leaves out, and the shares of its own and of the whole width that it adds.
_SHAPES = ((0.5, 0.5, 0.02), (0.0, 0.05, 0.0), (0.5, 0.1, 0.001), (0.5, 2.0, 0.2))


def homes(plant: Plant) -> list[Floats]:
    """Boxes around what simulated episodes settle to. They leave free what is not followed."""
    first, system = plant.claim.first, plant.system
    states = tracks(Sampler(plant.policy, system).recorded(first + STEPS, _EPISODES))[:, :, plant.followed]

    def hull(since: int) -> Floats:
        late = states[:, since:].reshape(len(states) * (states.shape[1] - since), -1)
        return np.array([np.fmin.reduce(late), np.fmax.reduce(late)])

    whole, found = hull(0), []
    is_whole_number = (np.nan_to_num(states) % 1 == 0).all(axis=(0, 1)) & ~np.isin(
        plant.followed, list(system.flow)
    )
    for left_out, own, of_whole in _SHAPES:
        low, high = hull(first + int(left_out * STEPS))
        spare = (
            own * (high - low) + of_whole * (whole[1] - whole[0]) + 1e-9 * np.abs(whole).max(axis=0) + 1e-30
        )
        home = np.repeat([[-np.inf], [np.inf]], len(system.states), axis=1)
        home[:, plant.followed] = [low - spare * ~is_whole_number, high + spare * ~is_whole_number]
        if (np.abs(home[:, plant.followed]) < 1e50).all():
            found.append(home)
    return found
