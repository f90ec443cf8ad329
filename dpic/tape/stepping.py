"""One step of a closed loop as block code: observe, decide, move, and judge."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from functools import partial, reduce

from dpic.expressions import expression as ex
from dpic.expressions import operators as op
from dpic.policy.policy import Policy
from dpic.spec.claims import Claim
from dpic.spec.systems import System
from dpic.tape.assembler import Assembler, Value, registers
from dpic.tape.integration import Integrator
from dpic.tape.lowering import decided, written
from dpic.tape.monitors import Monitor, conjuncts, least_within_step
from dpic.tape.plant import Plant
from dpic.tape.trees import Shape
from dpic.tape.watching import Watch, Watched

# The first rows of a block. A lane is DUE when it has finished a step, and OVER when that was its last.
STEP, DUE, OVER, STATE = range(4)

# Values of `fault`.
NEEDS_IMPLICIT, STUCK, NOT_FINITE = range(1, 4)


class Stepper:
    """Three pieces of code, and the variables that they share.

    `start` runs once the state is set. `observe` runs once the disturbances are, and gives `inputs`. `move`
    runs once `leaves` holds what the trees reach there, or without a `shape` the decision itself. With a
    flow, one run of `move` tries one step of integration, and a lane is DUE again only at the period's end.
    A `watched` condition needs the observation after a step, so `observe` judges it, and `finish` at the end.
    """

    def __init__(
        self,
        system: System,
        policy: Policy,
        shape: Shape | None,
        claims: Sequence[Claim] = (),
        *,
        until_decided: bool = False,
        implicit: bool = False,
        watched: Watched | None = None,
    ) -> None:
        self.code = code = Assembler()
        self.system, self._until_decided, self._implicit = system, until_decided, implicit
        self.step, self.due, self.over = code.variable(), code.variable(1), code.variable()
        self.state = code.variables(len(system.states))
        self.total, self.ended, self.failed, self.fault = code.variables(4)
        self.monitors = [Monitor(code, claim) for claim in claims]
        self.watch = Watch(code, watched) if watched else None
        self.disturbances, self.reward = code.variables(len(system.disturbances)), code.variable()
        self.decision = code.variables(len(policy.action_names))
        self._now = Plant(system, self.state, self.disturbances, self.decision)
        flowing = code.variables(len(system.flow))
        self.n_kept = len(code.initial())  # the rows that tell how an episode went
        code.variable(1)  # the input that `trees.ONE` names
        self.inputs = code.variables(len(policy.inputs) + len(shape.nested if shape else ()))
        self.leaves = code.variables(shape.n_columns) if shape else self.decision
        self._flow = Integrator(code, self._now, flowing, implicit) if system.flow else None
        self.flowed = self._flow.state(flowing) if self._flow else self.state
        self.n_variables = len(code.initial())  # the rows that a lane carries from one run to the next

        code.assign({self.failed: self._now.value(system.fails), **self._judged(code.constant(0))})
        self.start = code.take_code()
        self._watch()
        self.finish = code.take_code()
        self._watch()
        self._observe(policy, shape)
        self.observe = code.take_code()
        if shape:
            obs = registers(self.inputs[: len(policy.inputs)])
            decision = code.values(decided(code, policy, obs, registers(self.leaves)))
            code.assign(dict(zip(self.decision, decision, strict=True)))
        if self._flow:
            self._integrate(self._flow)
        self._move()
        self.move = code.take_code()
        self.initial = code.initial()

    def _observe(self, policy: Policy, shape: Shape | None) -> None:
        seen = self._now.observations()
        if policy.inputs.precision == "float32":
            seen = [value.apply(op.FLOAT32) for value in seen]
        seen += self.code.values(
            [written(self.code, sum_, registers(seen)) for sum_ in shape.nested] if shape else []
        )
        self.code.assign(dict(zip(self.inputs, seen, strict=True)))

    def _watch(self) -> None:
        if self.watch:
            outcome = self.reward, self.ended, self.failed
            self.code.assign(self.watch.after_step(self._now, self.step, self.due, *outcome))

    def _judged(self, ends: Value) -> dict[Value, Value]:
        changes = [monitor.at_step(self._now, self.step, ends) for monitor in self.monitors]
        return reduce(operator.or_, changes, {})

    def _integrate(self, flow: Integrator) -> None:
        """Try a step of integration, and watch it. A lane that fails stops at an instant where it does."""
        code = self.code

        def margin_at(condition: ex.Condition, share: Value | float) -> Value:
            return self._now.at(flow.state(flow.within_step(share))).margin(condition)

        flow.attempt(self.due)
        for monitor in self.monitors:
            counts = flow.accepted & monitor.covers_period(self.step)
            for part in conjuncts(monitor.claim.condition) if monitor.claim.always else ():
                least, _ = least_within_step(code, partial(margin_at, part), counts)
                code.assign(monitor.between(least, counts))
        stop, parts = code.constant(math.inf), conjuncts(ex.Not(self.system.fails))
        for part in parts:
            least, where = least_within_step(code, partial(margin_at, part), flow.accepted)
            stop = (least < 0).select(stop.min(where), stop)
            for monitor in self.monitors:
                code.assign(monitor.safe_between(least, self.step))
        changes, fails = flow.advance(), stop <= 1
        if parts:
            for variable, value in zip(flow.values, flow.within_step(stop), strict=True):
                changes[variable] = (stop < 1).select(value, changes[variable])
        is_done = fails | (changes[flow.left] <= 0)
        fault = flow.is_stuck().select(STUCK, 0 if self._implicit else flow.stiff * NEEDS_IMPLICIT)
        changes |= {self.failed: self.failed | fails, self.fault: is_done.select(0, fault)}
        code.assign(changes | {self.due: is_done | (fault > 0)})

    def _move(self) -> None:
        """Finish the step in the lanes that are due. One with a fault keeps the state that led to it."""
        code, system = self.code, self.system
        due = self.due if self._flow else code.constant(1)
        then = self._now.stepped(self.flowed)
        state, reward = then.state, code.constant(1) if system.reward is None else then.value(system.reward)
        checks = [abs(value) < math.inf for value in (*state, reward)]
        checks += [value <= math.inf for value in self.inputs[: len(system.observations)]]
        fault = code.constant(0)
        for check in checks:
            fault = check.select(fault, NOT_FINITE)
        fault = (self.fault > 0).select(self.fault, fault) if self._flow else fault
        ended, failed = then.value(system.ends), self.failed | then.value(system.fails)
        moved = dict(zip(self.state, state, strict=True))
        moved |= {self.total: self.total + reward, self.reward: reward}
        moved |= {self.ended: ended & ~failed, self.failed: failed}
        moves = due & (fault <= 0)
        changes = {old: moves.select(new, old) for old, new in moved.items()}
        code.assign(changes | {self.fault: due.select(fault, 0), self.step: self.step + due})

        code.assign({old: due.select(new, old) for old, new in self._judged(self.ended).items()})
        over = self.ended | self.failed | (self.fault > 0)
        if self._until_decided:
            known = [monitor.is_decided(self.step, system.fails != ex.FALSE) for monitor in self.monitors]
            over |= reduce(operator.and_, known, code.constant(1))
        code.assign({self.over: over})
