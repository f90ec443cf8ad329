"""What to tell the user when a system's equations give no finite answer."""

from dpic.base.matching import listed
from dpic.spec.systems import System
from dpic.tape.program import Floats
from dpic.tape.stepping import NOT_FINITE


def fault_message(system: System, fault: int, step: int, state: Floats) -> str:
    """`state` is the one from which the step was taken."""
    where = listed([f"{name} = {value:.6g}" for name, value in zip(system.states, state, strict=True)])
    keys = [*(f"step.{name}" for name in system.states), "reward", *["observe"] * len(system.observations)]
    cause = (
        f"{keys[fault - NOT_FINITE]}: this is not finite"
        if fault >= NOT_FINITE
        else "flow: this has no solution"
    )
    return f"{cause} in step {step}, from {where}"
