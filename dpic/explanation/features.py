"""A policy's features in words."""

from collections.abc import Sequence

from dpic.expressions import expression as ex
from dpic.expressions.names import Names
from dpic.expressions.printer import Printer
from dpic.policy.function import Function
from dpic.policy.wording import decimal

_LONGEST = 120


def definitions(policy: Function) -> dict[str, str]:
    """The expression of each of `policy.features`, under the name that its splits are shown with."""
    printer = Printer(Names(policy.inputs, features=policy.features))
    return {printer.value(feature): printer.value(feature.part) for feature in policy.features}


def abridged(definition: str) -> str:
    """For one line. A shield from a claim keeps a whole tree in a feature; rule text has all of it."""
    return definition if len(definition) <= _LONGEST else f"{definition[:_LONGEST]}..."


def worked_out(policy: Function, read: Sequence[ex.Expression], obs: Sequence[float]) -> list[str]:
    """The definition and the value of each feature that some expressions need."""
    needed = set(ex.features_in(read))
    return [
        f"where {name} = {abridged(text)} (it is {decimal(ex.value_of(feature, obs), 'float64')})"
        for feature, (name, text) in zip(policy.features, definitions(policy).items(), strict=True)
        if feature in needed
    ]
