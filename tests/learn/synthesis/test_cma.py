import numpy as np

from dpic.learn.synthesis.cma import Strategy


def test_it_finds_the_bottom_of_a_narrow_valley_that_lies_askew():
    rng = np.random.default_rng(0)
    stretch = np.linalg.qr(rng.normal(size=(5, 5)))[0] * np.geomspace(1, 300, 5)
    strategy = Strategy(np.zeros(5), 0.1, 16, rng)
    for _ in range(150):
        strategy.tell(np.argsort((((strategy.ask() - 3) @ stretch) ** 2).sum(axis=1)).tolist())
    assert np.allclose(strategy.mean, 3, atol=1e-4)
