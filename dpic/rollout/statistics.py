"""What episodes say: intervals for returns and failure rates, and how far apart two sets of states lie."""

import math

import numpy as np

_MMD_ROWS = 2000
_BANDWIDTHS = (0.25, 0.5, 1.0, 2.0, 4.0)  # times the median distance between two states


def interval(returns: np.ndarray) -> tuple[float, float] | None:
    """Student's 95% interval for the mean. One episode gives none."""
    from scipy.special import stdtrit

    if len(returns) < 2:
        return None
    half = float(stdtrit(len(returns) - 1, 0.975) * returns.std(ddof=1)) / math.sqrt(len(returns))
    return float(returns.mean()) - half, float(returns.mean()) + half


def failure_bound(failures: int, episodes: int) -> float:
    """The exact one-sided 95% upper bound on a rate (Clopper and Pearson, 1934)."""
    from scipy.special import betaincinv

    return float(betaincinv(failures + 1, episodes - failures, 0.95)) if failures < episodes else 1.0


def paired_interval(only_first: int, only_second: int, episodes: int) -> tuple[float, float]:
    """A 95% interval for one failure rate less another, from the seeds on which just one policy fails.

    It is Bonett and Price's adjusted Wald interval for paired proportions (2012).
    """
    count = episodes + 2
    more, fewer = (only_first + 1) / count, (only_second + 1) / count
    half = 1.959964 * math.sqrt((more + fewer - (more - fewer) ** 2) / count)
    return max(more - fewer - half, -1.0), min(more - fewer + half, 1.0)


def mmd(first: np.ndarray, second: np.ndarray) -> float:
    """The maximum mean discrepancy between two sets of rows: 0 for the same distribution, at most √2.

    Each input is scaled to unit variance, and the kernel is the mean of five Gaussians. This is the root of
    the unbiased estimate of the square, on a fixed sample of the rows.
    """
    from scipy.spatial.distance import pdist, squareform

    first, second = (
        np.random.default_rng(seed).permutation(rows)[:_MMD_ROWS] for seed, rows in enumerate((first, second))
    )
    pooled = np.nan_to_num(np.concatenate([first, second])).astype(np.float64)
    spread = pooled.std(axis=0)
    if min(len(first), len(second)) < 2 or not spread.any():
        return 0.0
    squares = pdist(pooled[:, spread > 0] / spread[spread > 0], "sqeuclidean").astype(np.float32)
    squares /= np.median(squares[squares > 0])
    kernel = squareform(sum(np.exp(squares / (-2 * width**2)) for width in _BANDWIDTHS) / len(_BANDWIDTHS))
    n, m = len(first), len(second)
    within = kernel[:n, :n].sum(dtype=float) / (n * (n - 1)) + kernel[n:, n:].sum(dtype=float) / (m * (m - 1))
    return math.sqrt(max(within - 2 * kernel[:n, n:].mean(dtype=float), 0.0))


def state_summary(observations: np.ndarray) -> dict[str, np.ndarray]:
    """Where a tree's states lie, for the sliders and the map of a report."""
    low, typical, high = np.percentile(np.nan_to_num(observations), (1, 50, 99), axis=0, method="nearest")
    return {"input_range": np.column_stack([low, high]), "input_typical": typical}


def share(rate: float, digits: int = 3) -> str:
    """A percentage, or for a small rate its reciprocal."""
    return f"{100 * rate:.{digits}g}%" if rate >= 1e-4 or not rate else f"1 in {1 / rate:,.0f}"
