"""The covariance matrix adaptation evolution strategy, CMA-ES (Hansen and Ostermeier, 2001).

It uses only the order of its samples, and learns which numbers must move together, as feedback gains must.
"""

import math

import numpy as np


class Strategy:
    """A normal distribution that moves towards the better of its samples. The rates are the usual ones."""

    def __init__(self, mean: np.ndarray, sigma: float, population: int, rng: np.random.Generator) -> None:
        self.mean, self.sigma, self._population, self._rng = mean, sigma, population, rng
        weights = math.log((population + 1) / 2) - np.log(np.arange(1, population // 2 + 1))
        self._weights = weights / weights.sum()
        self._covariance, self._root = np.eye(len(mean)), np.eye(len(mean))
        self._sigma_path, self._path = np.zeros((2, len(mean)))
        self._noise = np.empty((0, len(mean)))

    def ask(self) -> np.ndarray:
        """A row for each sample."""
        self._noise = self._rng.standard_normal((self._population, len(self.mean)))
        return np.asarray(self.mean + self.sigma * self._noise @ self._root)

    def tell(self, order: list[int]) -> None:
        """Take the places of the last samples, best first."""
        n, weights, mass = len(self.mean), self._weights, 1 / (self._weights**2).sum()
        noise = self._noise[order[: len(weights)]]
        steps = noise @ self._root
        self.mean = self.mean + self.sigma * weights @ steps

        rate = (mass + 2) / (n + mass + 5)
        self._sigma_path = (1 - rate) * self._sigma_path + math.sqrt(
            rate * (2 - rate) * mass
        ) * weights @ noise
        length = float(np.linalg.norm(self._sigma_path)) / (
            math.sqrt(n) * (1 - 1 / (4 * n) + 1 / (21 * n**2))
        )
        damping = 1 + rate + 2 * max(math.sqrt((mass - 1) / (n + 1)) - 1, 0)
        self.sigma *= math.exp(min(rate / damping * (length - 1), 1))

        rate = (4 + mass / n) / (n + 4 + 2 * mass / n)
        self._path *= 1 - rate
        if length < 1.4 + 2 / (n + 1):  # not while sigma is still catching up
            self._path += math.sqrt(rate * (2 - rate) * mass) * weights @ steps
        of_path = 2 / ((n + 1.3) ** 2 + mass)
        of_steps = min(1 - of_path, 2 * (mass - 2 + 1 / mass) / ((n + 2) ** 2 + mass))
        self._covariance *= 1 - of_path - of_steps
        self._covariance += (
            of_path * np.outer(self._path, self._path) + of_steps * (steps.T * weights) @ steps
        )
        values, vectors = np.linalg.eigh(self._covariance)
        self._root = (vectors * np.sqrt(values.clip(min=1e-14 * values.max()))) @ vectors.T
