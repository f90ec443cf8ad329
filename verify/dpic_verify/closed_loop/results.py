"""What the verifier answers about a claim. The fields are the keys of `dpic verify --json`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import InitVar, dataclass

from dpic.base.signature import ActionValue
from dpic_verify.closed_loop.certificate.container import Proof
from dpic_verify.closed_loop.engines.findings import Reach
from dpic_verify.results import Counterexample, Result


@dataclass(frozen=True, kw_only=True)
class Trajectory(Counterexample):
    """A failing episode. `input` and `action` are those of its first step.

    `trajectory` has the state at each step, from `start` to the failure. `actions` and `disturbances` have an
    entry for each step taken. `replayed_in` is the Gymnasium environment that failed in the same way, if any.
    """

    state_names: tuple[str, ...]
    start: tuple[float, ...]
    trajectory: tuple[tuple[float, ...], ...]
    actions: tuple[ActionValue | tuple[ActionValue, ...], ...]
    disturbances: dict[str, tuple[float, ...]]
    replayed_in: str | None


@dataclass(frozen=True, kw_only=True)
class ClaimResult(Result):
    """`steps` is a bound that was proved, or None if there is none or the claim has no limit.

    For `always`, the condition holds up to that step. For `eventually`, every episode gets there by then.
    `changes` are the constants and equations that the file changed in its model.
    """

    counterexample: Trajectory | None = None
    steps: int | None = None
    trusts: tuple[str, ...] = ()
    changes: tuple[str, ...] = ()
    reach: InitVar[Reach | None] = None  # for drawing; it is no field, so that JSON leaves it out
    certify: InitVar[Callable[[], Proof | None] | None] = None  # gives the proof for a certificate, if it can

    def __post_init__(self, reach: Reach | None, certify: Callable[[], Proof | None] | None) -> None:
        object.__setattr__(self, "reach", reach)
        object.__setattr__(self, "certify", certify)
