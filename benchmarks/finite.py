"""Finite environments

The teacher is a table of optimal Q-values, from value iteration with a discount of 0.99 (in Blackjack, 1).
`dpic distill` has its defaults, but for the steps. Both are then played on the same seeds, which no
training uses. The gap has its paired 95% interval.
"""

import time
from collections import defaultdict
from functools import cache, partial
from typing import Any

import numpy as np

from benchmarks.harness import remembered, table

TASKS = {
    "Taxi-v4": (None, 1000),
    "FrozenLake8x8-v1": (300_000, 1000),
    "CliffWalking-v1": (500_000, 10),
    "Blackjack-v1": (50_000, 10_000),
}
"""For each, the budget of steps, or None for the default, and the episodes that measure it."""

CARDS = {card: (4 if card == 10 else 1) / 13 for card in range(1, 11)}


def optimal_q(name: str, discount: float = 0.99) -> np.ndarray:
    import gymnasium

    if name.startswith("Blackjack"):
        return _blackjack_q()
    table: Any = gymnasium.make(name).unwrapped.P  # type: ignore[attr-defined]
    rows = [(s, a, *outcome) for s in table for a in table[s] for outcome in table[s][a]]
    state, action, chance, to, reward, ends = map(np.array, zip(*rows, strict=True))
    q = np.zeros((len(table), len(table[0])))
    for _ in range(2000):
        worth, q = chance * (reward + discount * ~ends * q.max(axis=1)[to]), np.zeros_like(q)
        np.add.at(q, (state, action), worth)
    return q


def _drawn(total: int, has_ace: bool, card: int) -> tuple[int, bool]:
    """The hand after one more card. `has_ace` says whether an ace counts as 11."""
    hard = total - 10 * has_ace + card
    is_soft = (has_ace or card == 1) and hard <= 11
    return hard + 10 * is_soft, is_soft


@cache
def _dealer(total: int, has_ace: bool) -> dict[int, float]:
    if total >= 17:
        return {total if total <= 21 else 0: 1.0}
    ends = defaultdict[int, float](float)
    for card, chance in CARDS.items():
        for end, share in _dealer(*_drawn(total, has_ace, card)).items():
            ends[end] += chance * share
    return ends


@cache
def _worth(total: int, has_ace: bool, shown: int) -> tuple[float, float]:
    """Of sticking, and of hitting."""
    if total > 21:
        return -1, -1
    stick = sum(share * np.sign(total - end) for end, share in _dealer(*_drawn(0, False, shown)).items())
    return stick, sum(p * max(_worth(*_drawn(total, has_ace, card), shown)) for card, p in CARDS.items())


def _blackjack_q() -> np.ndarray:
    """Hands that cannot occur keep zeros, as Q-learning would leave them."""
    q = np.zeros((32, 11, 2, 2))
    for total, shown, ace in np.ndindex(22, 11, 2):
        if shown and total >= (12 if ace else 4):
            q[total, shown, ace] = _worth(total, bool(ace), shown)
    return q


def _run(name: str) -> list[Any]:
    import dpic

    (steps, episodes), teacher, began = TASKS[name], optimal_q(name), time.process_time()
    policy = dpic.distill(teacher, name, steps=steps, workers=1, notify=print)
    seconds = time.process_time() - began
    result = dpic.eval(policy, name, against=teacher, episodes=episodes, seed=1_000_000)
    assert result.against and result.difference and result.difference.interval
    return [
        name,
        f"{policy.provenance['settings']['steps']:,}",
        policy.n_leaves,
        f"{result.against.mean_return:.4g}",
        f"{result.mean_return:.4g}",
        "{:.2g} to {:.2g}".format(*result.difference.interval),
        f"{episodes:,}",
        f"{seconds:.0f}",
    ]


def measure() -> str:
    header = "Task", "Steps", "Leaves", "Teacher", "Tree", "Gap", "Episodes", "CPU seconds"
    return table(header, filter(None, (remembered(f"finite {name}", partial(_run, name)) for name in TASKS)))
