"""`dpic diff`: a proof that two policies are one function, or inputs on which they differ."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice, repeat
from typing import Any, Literal

from dpic.base.action_matching import check_labels
from dpic.base.errors import DpicError
from dpic.base.floats import Precision
from dpic.base.matching import match_names
from dpic.base.signature import ActionValue, Whole
from dpic.expressions import expression as ex
from dpic.expressions.names import Names
from dpic.expressions.parser import Parser
from dpic.policy.policy import Policy
from dpic.policy.reordering import reordered
from dpic.spec.rules import assumption
from dpic.workflows.sources import load
from dpic_verify.step.differences import can_widen, differences, in_precision
from dpic_verify.step.phrases import Phrases
from dpic_verify.step.provers import BoxProver
from dpic_verify.subject import DEFAULT_SECONDS, Clock, Subject, Undecided


@dataclass(frozen=True, kw_only=True)
class Disagreement:
    """`where`, if known, is a condition under which the policies always differ so."""

    input: tuple[float, ...]
    first_action: ActionValue | tuple[ActionValue, ...]
    second_action: ActionValue | tuple[ActionValue, ...]
    where: str | None


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """Each difference is from another pair of leaves. `reason` says why a verdict is unknown.

    `whole` gives the inputs that were compared on whole numbers only, with their ranges.
    """

    verdict: Literal["equal", "different", "vacuous", "unknown"]
    differences: tuple[Disagreement, ...]
    reason: str
    assume: tuple[str, ...]
    first_digest: str
    second_digest: str
    whole: str = ""

    @property
    def status(self) -> int:
        return {"equal": 0, "different": 1}.get(self.verdict, 3)


def diff(
    first: object,
    second: object,
    *,
    assume: Sequence[str] = (),
    limit: int = 5,
    timeout: float = DEFAULT_SECONDS,
) -> Comparison:
    """Compare the actions' values on every input that `assume` allows, and give up to `limit` differences.

    Inputs are matched by name, and given in the first policy's order, or the second's if that has more.
    """
    loaded, texts = (load(first), load(second)), (assume,) if isinstance(assume, str) else tuple(assume)
    _check_fit(*loaded, limit)
    policies = on_common_inputs(*loaded)
    (one, other), reason = _in_one_precision(*policies)
    features = tuple(dict.fromkeys((*one.features, *other.features)))
    condition = assumption(texts, Parser(Names(one.inputs, features=features)))
    clock, phrases, found = Clock(timeout), Phrases(one), []
    verdict: Any = "unknown" if reason else "equal"
    try:
        if not BoxProver(one, condition, clock).find(ex.TRUE):
            verdict, reason = "vacuous", "the assumptions contradict each other"
        for point, box in islice(differences(one, other, condition, clock), limit):
            ours, theirs = (policy.act(point) for policy in policies)
            if ours == theirs:
                raise Undecided(f"the input {point} does not replay, which is a fault in dpic")
            where = None if box is None else phrases.box(box)
            found.append(
                Disagreement(input=tuple(point), first_action=ours, second_action=theirs, where=where)
            )
    except Undecided as error:
        verdict, reason = "unknown", str(error)
    return Comparison(
        verdict="different" if found else verdict,
        differences=tuple(found),
        reason="" if found else reason,
        assume=texts,
        first_digest=loaded[0].digest,
        second_digest=loaded[1].digest,
        whole=phrases.whole(Subject(one).whole),
    )


def on_common_inputs(first: Policy, second: Policy) -> tuple[Policy, Policy]:
    """Both policies on the first one's inputs, or on the second's if that has more."""
    is_first = len(first.inputs) >= len(second.inputs)
    wide, narrow = (first, second) if is_first else (second, first)
    titles = ("the first policy", "the second policy")[:: 1 if is_first else -1]
    places = match_names(
        narrow.inputs.names,
        wide.inputs.names,
        titles[0],
        taker=titles[1],
        remedy="--input-names gives both the same names, in order",
    )
    if narrow.inputs.names != wide.inputs.names:
        narrow = reordered(narrow, wide.inputs.names, places)
    if wide.inputs.whole != narrow.inputs.whole:
        whole = tuple(map(_spanning, *(each.inputs.whole or repeat(None) for each in (wide, narrow))))
        wide, narrow = (replace(each, inputs=replace(each.inputs, whole=whole)) for each in (wide, narrow))
    return (wide, narrow) if is_first else (narrow, wide)


def _spanning(one: Whole | None, other: Whole | None) -> Whole | None:
    """A range that has the values of an input which either policy names."""
    if not (one and other):
        return one or other
    return Whole(min(one.low, other.low), max(one.high, other.high), one.is_category or other.is_category)


def _check_fit(first: Policy, second: Policy, limit: int) -> None:
    if limit < 1:
        raise DpicError(f"the limit on differences must be at least 1, not {limit}")
    for part, what in (("heads", "discrete heads"), ("outputs", "continuous outputs")):
        if len(getattr(first, part)) != len(getattr(second, part)):
            counts = " and ".join(str(len(getattr(policy, part))) for policy in (first, second))
            raise DpicError(f"the policies cannot be compared: they have {counts} {what}")
    for head, other in zip(second.heads, first.heads, strict=True):
        check_labels(head, other, "the first policy")
    ours, theirs = ([name.casefold() for name in policy.action_names] for policy in (first, second))
    in_place = {name for name, facing in zip(ours, theirs, strict=True) if name == facing}
    if moved := sorted((set(ours) & set(theirs)) - in_place):
        raise DpicError(
            f"the policies cannot be compared: they have the action {moved[0]!r} in different places"
        )


def _in_one_precision(*policies: Policy) -> tuple[Sequence[Policy], str]:
    """Also why finding no difference between them would be no proof, if it would not."""
    narrow = [policy for policy in policies if policy.inputs.precision == "float32"]
    if len(narrow) != 1:
        return policies, ""
    precision: Precision = "float64" if can_widen(narrow[0]) else "float32"
    alike = [
        each if each.inputs.precision == precision else in_precision(each, precision) for each in policies
    ]
    doubt = "they agree on every float32 input, but only one of them rounds its inputs to float32"
    return alike, doubt if precision == "float32" else ""
