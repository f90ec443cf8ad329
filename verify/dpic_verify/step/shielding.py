"""From rules to the shield that enforces them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from math import copysign, prod
from typing import TypeVar

from dpic.base.errors import DpicError
from dpic.base.floats import FLOAT32_MAX
from dpic.base.spans import Span
from dpic.expressions import expression as ex
from dpic.policy.policy import Policy
from dpic.policy.shield import MAX_JOINT_ACTIONS, Clamp, Guard, Limit
from dpic.spec.rules import Rule, RuleFile, bind, place
from dpic_verify.logic.canonical import isolated, rebuilt
from dpic_verify.logic.formulas import NO, YES, Formula, Within, actions_read, every, lowered, negation, some
from dpic_verify.logic.residues import by_residue, joined, residue, separated
from dpic_verify.step.guards import Guards
from dpic_verify.step.outputs import Clamps
from dpic_verify.step.phrases import Phrases, listed
from dpic_verify.step.solver import Solver
from dpic_verify.subject import DEFAULT_SECONDS, Clock, Subject, Undecided

Part = TypeVar("Part", bound=Guard | Clamp)

_MOST_ALTERNATIVES = 1024


@dataclass(frozen=True)
class Shield:
    guards: tuple[Guard, ...] = ()
    clamps: tuple[Clamp, ...] = ()

    def apply(self, policy: Policy) -> Policy:
        """The policy with this shield added to its own. What it already has is not added again."""
        guards, clamps = _merged(policy.guards, self.guards), _merged(policy.clamps, self.clamps)
        return replace(policy, guards=guards, clamps=clamps)


def _merged(own: Sequence[Part], more: Sequence[Part]) -> tuple[Part, ...]:
    known = {replace(part, rule="") for part in own}
    return (*own, *(part for part in more if not known or replace(part, rule="") not in known))


def build_shield(policy: Policy, file: RuleFile, seconds: float = DEFAULT_SECONDS) -> Shield:
    """The shield for a file's rules. It suits any policy with these inputs and actions and this shield."""
    rules, solver = bind(file, policy), Solver(Subject(policy), Clock(seconds))
    with place(file.path):
        shield, unsatisfiable = (_clamps if policy.outputs else _guards)(policy, rules.rules)
        try:
            _refuse_dead_ends(policy, shield, unsatisfiable, rules.assume, solver)
        except Undecided as error:
            raise DpicError(f"it is not known whether the rules always leave an action: {error}") from None
    if policy.shield and _may_undo(policy, shield, solver):
        return Shield(_only_where(rules.assume, shield.guards), _only_where(rules.assume, shield.clamps))
    return shield


Unsatisfiable = list[tuple[str, ex.Condition]]
"""Rules, each with a condition under which no action at all obeys it."""


def _guards(policy: Policy, rules: Sequence[Rule]) -> tuple[Shield, Unsatisfiable]:
    if (count := prod(map(len, policy.heads))) > MAX_JOINT_ACTIONS:
        raise DpicError(f"a shield takes at most {MAX_JOINT_ACTIONS} joint actions, not {count}")
    residues = cache(lambda acting: by_residue(acting, policy.joint_actions))
    guards, unsatisfiable = [], []
    for rule in rules:
        on_inputs, acting = separated(rule.violation)
        for left, forbids in residues(acting).items():
            when = joined(ex.AllOf, [on_inputs, left])
            if len(forbids) == count:
                unsatisfiable.append((rule.name, when))
            else:
                guards.append(Guard(rule.name, when, tuple(forbids)))
    return Shield(guards=tuple(guards)), unsatisfiable


def _clamps(policy: Policy, rules: Sequence[Rule]) -> tuple[Shield, Unsatisfiable]:
    allowed: dict[tuple[str, ex.Condition, int], Span] = {}
    computed: dict[Clamp, None] = {}
    unsatisfiable = []
    for rule in rules:
        with place(f"rule {rule.name!r}"):
            for parts in _alternatives(_isolated(rule.violation)):
                when, acting = separated(ex.AllOf(parts))
                if limited := _limited(policy, rule.name, when, acting):
                    computed[limited[0]] = None
                    unsatisfiable.append((rule.name, limited[1]))
                    continue
                forbidden = lowered(acting, policy.inputs.precision)
                if forbidden is YES:
                    unsatisfiable.append((rule.name, when))
                elif forbidden is not NO:
                    index, span = _range_left(policy, forbidden)
                    allowed[rule.name, when, index] = allowed.get((rule.name, when, index), span) & span
    unsatisfiable += [(name, when) for (name, when, _), span in allowed.items() if not span]
    clamps = tuple(Clamp(*key, span.low, span.high) for key, span in allowed.items() if span)
    return Shield(clamps=(*clamps, *_paired(computed))), unsatisfiable


def _paired(clamps: Iterable[Clamp]) -> list[Clamp]:
    """One clamp for a lower limit and the upper one that follows it, where they act together."""
    kept: list[Clamp] = []
    for clamp in clamps:
        both = replace(clamp, low=kept[-1].low) if kept and not isinstance(clamp.low, Limit) else clamp
        if len(both.limits) == 2 and replace(both, high=FLOAT32_MAX) == kept[-1]:
            kept[-1] = both
        else:
            kept.append(clamp)
    return kept


def _isolated(condition: ex.Condition) -> ex.Condition:
    """As `isolated`, but for comparisons that read no input: the values that those allow can be listed."""
    if isinstance(condition, ex.Not | ex.AllOf | ex.AnyOf):
        return rebuilt(condition, _isolated)
    return isolated(condition) if ex.inputs_in([condition]) else condition


def _limited(
    policy: Policy, rule: str, when: ex.Condition, forbidden: ex.Condition
) -> tuple[Clamp, ex.Condition] | None:
    """If what is forbidden is one side of a formula of the inputs: the clamp, and where no value obeys it."""
    test = forbidden.part if isinstance(forbidden, ex.Not) else forbidden
    if not isinstance(test, ex.Compare) or test.operator == "==":
        return None
    action, value = (test.left, test.right) if isinstance(test.left, ex.Action) else (test.right, test.left)
    if not isinstance(action, ex.Action) or actions_read(value) or not ex.inputs_in([value]):
        return None
    is_required, output = test is not forbidden, policy.outputs[action.index]
    limit, is_upper = (
        Limit(value, (test.operator == "<") == is_required),
        (action is test.left) == is_required,
    )
    clamp = Clamp(rule, when, action.index)
    furthest = ex.Number(output.low if is_upper else output.high)
    stuck = joined(ex.AllOf, [when, residue(forbidden, lambda _: furthest)])
    return replace(clamp, high=limit) if is_upper else replace(clamp, low=limit), stuck


def _alternatives(condition: ex.Condition) -> list[tuple[ex.Condition, ...]]:
    """The condition as alternative conjunctions, taken apart only where it reads the action."""
    match condition:
        case _ if not actions_read(condition):
            return [(condition,)]
        case ex.Not(ex.Not(part)):
            return _alternatives(part)
        case ex.Not(ex.AllOf(parts) | ex.AnyOf(parts) as inner):
            dual = ex.AnyOf if isinstance(inner, ex.AllOf) else ex.AllOf
            return _alternatives(dual(tuple(map(ex.Not, parts))))
        case ex.AnyOf(parts):
            return [each for part in parts for each in _alternatives(part)]
        case ex.AllOf(parts):
            choices = list(map(_alternatives, parts))
            if prod(map(len, choices)) > _MOST_ALTERNATIVES:
                raise DpicError(f"it has more than {_MOST_ALTERNATIVES} cases; write it as several rules")
            return [sum(chosen, ()) for chosen in product(*choices)]
    return [(condition,)]


def _range_left(policy: Policy, forbidden: Formula) -> tuple[int, Span]:
    """The one output that a formula forbids values of, and the one range that it leaves."""
    if not isinstance(forbidden, Within) or forbidden.index >= 0:
        raise DpicError(
            "a shield keeps each output between limits that read only inputs; put one output alone on its "
            "side of each comparison, as in `last - 0.1 <= u <= last + 0.1` for `abs(u - last) <= 0.1`, "
            "and join the comparisons with `and`"
        )
    output = policy.outputs[~forbidden.index]
    span = forbidden.span.complement("float32") & Span(output.low, output.high, False)
    if span.gaps:
        raise DpicError(
            f"a shield keeps {output.name!r} in one range, and this rule leaves it {len(span.ranges)}"
        )
    return ~forbidden.index, span


def _dead_ends(policy: Policy) -> list[Formula]:
    """Where a policy's shield leaves no value for each output, or no joint action."""
    if policy.outputs:
        return [Clamps(policy, index).dead_end for index in range(len(policy.outputs))]
    return [Guards(policy).dead_end]


def _refuse_dead_ends(
    policy: Policy, shield: Shield, unsatisfiable: Unsatisfiable, assume: ex.Condition, solver: Solver
) -> None:
    precision, shielded = policy.inputs.precision, shield.apply(policy)
    stuck = [lowered(when, precision) for _, when in unsatisfiable]
    for index, dead_end in enumerate(_dead_ends(shielded)):
        if dead_end is not NO:  # where the policy's own shield was stuck and no rule applies, nothing is lost
            parts = shield.guards or [clamp for clamp in shield.clamps if clamp.output == index]
            stuck.append(every([dead_end, some(lowered(part.when, precision) for part in parts)]))
    if point := solver.find_finite(every([lowered(assume, precision), some(stuck)]), {}):
        phrases = Phrases(shielded)
        broken = list(dict.fromkeys(name for name, when in unsatisfiable if ex.holds(when, point)))
        names = broken or phrases.rules_acting(point)
        limits = phrases.limits(point, names) if any(clamp.limits for clamp in shielded.clamps) else []
        reason = f", where it needs {' and '.join(limits)}" if limits else ""
        has_minus_zero = any(not value and copysign(1, value) < 0 for value in point)
        hint = "; `0 <= a` allows -0, so divide by `abs(a)`" if has_minus_zero else ""
        raise DpicError(
            f"no action obeys {listed(list(map(repr, names)))} at the input {phrases.input(point)}{reason}; "
            f"loosen a rule, or rule that input out with `assume`{hint}"
        )


def _may_undo(policy: Policy, shield: Shield, solver: Solver) -> bool:
    """Whether, outside the assumptions, a new dead end could lift the shield that the policy already has."""
    pairs = zip(_dead_ends(policy), _dead_ends(shield.apply(policy)), strict=True)
    try:
        return bool(solver.find(some(every([new, negation(old)]) for old, new in pairs if old != new), {}))
    except Undecided:
        return True


def _only_where(assume: ex.Condition, parts: Sequence[Part]) -> tuple[Part, ...]:
    return tuple(replace(part, when=joined(ex.AllOf, [assume, part.when])) for part in parts)
