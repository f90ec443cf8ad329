"""Building a tree

`DpicTree(max_leaves=64).fit(X, Q)` beside scikit-learn's `DecisionTreeClassifier(max_leaf_nodes=64)`, which
is given the best actions. Q comes from a random network on normal inputs of unequal importance. Times are
the best of several runs, but for scikit-learn's one run on the large case. Cost is the mean Q lost against
the best action on the training samples. The exact search is dpic's own, but tries every
threshold of every input. Memory is the peak of what NumPy holds during the fit, X and Q included, over the
size of X and Q.
"""

import time
import tracemalloc
from functools import partial
from unittest import mock

import numpy as np
from numba import config

from benchmarks.harness import best_seconds, table
from dpic.expressions.expression import Input
from dpic.learn.estimator import DpicTree
from dpic.learn.fit.criteria import Statistics
from dpic.learn.fit.cuts import AxisSearch, Candidate, best_cut
from dpic.learn.fit.draft import Split

LEAVES = 64
CASES = ((5_000, 4, 3), (50_000, 20, 4), (200_000, 200, 11))


def transfer_data(samples: int, inputs: int, actions: int) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(0)
    obs = random.standard_normal((samples, inputs), dtype=np.float32)
    first = random.standard_normal((inputs, 32)) / random.permutation(np.arange(1, inputs + 1))[:, None]
    second = random.standard_normal((32, actions))
    return obs, np.tanh(obs @ first.astype(np.float32)) @ second.astype(np.float32)


def exact_offer(obs: np.ndarray, stats: Statistics, rows: np.ndarray) -> Candidate:
    cuts = []
    for index, column in enumerate(obs[rows].T):
        distinct, ranks = np.unique(column, return_inverse=True)
        gain, low, _ = best_cut(ranks, len(distinct), stats, rows)
        cuts.append((gain, Split(Input(index), float(distinct[low]))))
    gain, split = max(cuts, key=lambda cut: cut[0])
    return Candidate(rows, gain, lambda: split)


def exact_cost(obs: np.ndarray, q: np.ndarray) -> float:
    def candidates(search: AxisSearch, parts: list[np.ndarray], parent: Candidate | None) -> list[Candidate]:
        return [exact_offer(search.obs, search.stats, rows) for rows in parts]

    with mock.patch.object(AxisSearch, "candidates", candidates):
        return -DpicTree(LEAVES).fit(obs, q).score(obs, q)


def memory_ratio(obs: np.ndarray, q: np.ndarray) -> float:
    tracemalloc.start()
    DpicTree(LEAVES).fit(obs, q)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return 1 + peak / (obs.nbytes + q.nbytes)


def compare(samples: int, inputs: int, actions: int) -> list[str]:
    from sklearn.tree import DecisionTreeClassifier

    obs, q = transfer_data(samples, inputs, actions)
    peer, ours = DecisionTreeClassifier(max_leaf_nodes=LEAVES, random_state=0), DpicTree(LEAVES)
    refined = DpicTree(LEAVES, refine=True)
    fit_peer, fit_ours = partial(peer.fit, obs, q.argmax(axis=1)), partial(ours.fit, obs, q)
    large = obs.size > 5_000_000
    threaded = best_seconds({"dpic": fit_ours}, 3)["dpic"]
    with mock.patch.object(config, "NUMBA_NUM_THREADS", 1):
        seconds = best_seconds({"peer": fit_peer, "dpic": fit_ours}, 1 if large else 7, time.process_time)
        seconds |= best_seconds({"refined": partial(refined.fit, obs, q)}, 1, time.process_time)
    peer_cost = np.mean(q.max(axis=1) - q[np.arange(samples), peer.predict(obs)])
    cost = -ours.score(obs, q)
    return [
        f"{samples:,} × {inputs} × {actions}",
        f"{seconds['peer']:.3g} s",
        f"{seconds['dpic']:.3g} s ({seconds['peer'] / seconds['dpic']:.1f}×)",
        f"{threaded:.3g} s ({seconds['peer'] / threaded:.1f}×)",
        f"{seconds['refined']:.3g} s",
        f"{peer_cost:.4f}",
        f"{cost:.4f} ({cost / exact_cost(obs, q) - 1:+.1%})",
        f"{-refined.score(obs, q):.4f}",
        f"{memory_ratio(obs, q):.1f}×",
    ]


def measure() -> str:
    times = ["scikit-learn", "dpic, 1 thread", f"dpic, {config.NUMBA_NUM_THREADS} threads", "`refine=True`"]
    costs = ["Cost: scikit-learn", "Cost: dpic (against exact)", "Cost: `refine=True`"]
    header = ["Samples × inputs × actions", *times, *costs, "Memory"]
    return table(header, [compare(*case) for case in CASES])
