"""A counterexample, read back from what `verify` returned or from its JSON."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any, Literal

import numpy as np

from dpic.base import storage
from dpic.base.errors import DpicError, excerpt
from dpic.base.matching import listed
from dpic.policy.policy import Policy
from dpic.rollout.task import Task
from dpic.spec.claims import read_claims
from dpic.spec.rules import RuleFile, place
from dpic_verify.reports import Verification
from dpic_verify.results import Result
from dpic_verify.risk import traces
from dpic_verify.risk.results import FailingEpisode

_MAX_BYTES = 256 << 20


@dataclass(frozen=True, kw_only=True)
class Saved:
    """`found` is a rule's or a claim's counterexample as plain data. A risk has an `episode`, of `steps`."""

    name: str
    kind: Literal["rule", "claim", "risk"]
    digests: tuple[str, str]
    rules_file: str | None
    found: Mapping[str, Any]
    episode: FailingEpisode
    steps: int | None

    def is_about(self, policy: Policy, file: RuleFile | None) -> bool:
        return self.digests[0] == policy.digest and (file is None or self.digests[1] == file.digest)

    def of_proof(self, policy: Policy, file: RuleFile | None) -> traces.Trace:
        """The counterexample to a rule is one step, and that to a claim an episode of the file's system."""
        is_own = self.is_about(policy, file)
        with self._reading():
            if self.kind == "rule" or file is None:
                inputs = policy.observations([list(map(float, self.found["input"]))], 2)
                return traces.Trace(
                    inputs=inputs, rewards=np.full(1, np.nan), failed_at=0 if is_own else None
                )
            claims = read_claims(file, policy)
            for claim in claims.claims:
                if claim.name == self.name:
                    return traces.of_claim(claims, claim, self.found, is_own)
            raise DpicError(f"{file.path} has no such claim")

    def played_in(self, task: Task, policy: Policy) -> traces.Trace:
        """The episode of a risk that has a start, and no seed."""
        with self._reading():
            if not task.system:
                raise DpicError(f"it starts in a state of a system, which {task.name} is not")
            return traces.of_start(task, policy, self.episode.start, self.episode.disturbances)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        with place(f"the counterexample to {self.name!r}"), _damage_refused("it"):
            yield


@contextmanager
def _damage_refused(what: str) -> Iterator[None]:
    try:
        yield
    except DpicError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        raise DpicError(f"{what} is not as dpic verify --json writes it: {excerpt(error)}") from error


def read_counterexample(source: object, name: str | None) -> Saved:
    """That of the result with this name, or of the only one that has any."""
    is_file = isinstance(source, str | os.PathLike)
    with _damage_refused(str(source) if is_file else "the counterexample"):
        data: Any = asdict(source) if isinstance(source, Verification | Result) else source
        data = json.loads(storage.read_bytes(data, _MAX_BYTES)) if is_file else data
        failing = [
            result
            for result in data.get("results", [data])
            if (name or result["name"]) == result["name"]
            and any(map(result.get, ("counterexample", "mildest_failure", "failing_seeds")))
        ]
        if not failing:
            raise DpicError(f"no result{f' named {name!r}' if name else ''} has a counterexample to play")
        if len(failing) > 1:
            raise DpicError(f"pick one counterexample with --name: {listed([r['name'] for r in failing])}")
        return _saved(failing[0], data.get("rules_file"))


def _saved(result: Mapping[str, Any], rules_file: str | None) -> Saved:
    """A risk's is its mildest failure, or else its first."""
    found, mildest = result["counterexample"] or {}, result.get("mildest_failure") or {}
    seed = mildest.get("seed") if mildest else next(iter(result.get("failing_seeds", ())), None)
    return Saved(
        name=str(result["name"]),
        kind="claim" if "trajectory" in found else "rule" if found else "risk",
        digests=(result["policy_digest"], result["rules_digest"]),
        rules_file=rules_file and str(rules_file),
        found=found,
        episode=FailingEpisode(
            severity=0,
            start=mildest.get("start", {}),
            disturbances=mildest.get("disturbances", {}),
            seed=None if seed is None else int(seed),
            env_kwargs={key: float(value) for key, value in mildest.get("env_kwargs", {}).items()},
        ),
        steps=None if found else int(result["max_episode_steps"]),
    )
