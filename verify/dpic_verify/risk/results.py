"""What the verifier answers about a risk. The fields are the keys of `dpic verify --json`."""

from dataclasses import dataclass, field

from dpic_verify.results import Result


@dataclass(frozen=True, kw_only=True)
class FailingEpisode:
    """An episode that the search found, with all that `dpic replay` needs to play it.

    That is a `seed` with any `env_kwargs`, or a system's `start` with the `disturbances` of each step, which
    repeat. `severity` runs from 0, for the calmest conditions, to 1 for the most extreme.
    """

    severity: float
    start: dict[str, float] = field(default_factory=dict)
    disturbances: dict[str, tuple[float, ...]] = field(default_factory=dict)
    seed: int | None = None
    env_kwargs: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class RiskResult(Result):
    """The verdict rests on the first `episodes` seeds. The `searched` episodes have no part in it.

    `failing_seeds` has the first 10,000 at most. Where there is an exact `failure_probability`, the verdict
    rests on that instead. `why_sampled` says why an environment that publishes its transitions gave none.
    """

    environment: str
    max_episode_steps: int
    at_most: float
    confidence: float
    episodes: int
    failures: int
    failing_seeds: tuple[int, ...]
    failure_probability: float | None = None
    why_sampled: str | None = None
    searched: int = 0
    mildest_failure: FailingEpisode | None = None
