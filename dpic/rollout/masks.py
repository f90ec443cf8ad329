"""Action masks as a shield, so that generated code obeys them and the verifier can prove it."""

from collections.abc import Sequence

from dpic.base.signature import Head, joint_actions
from dpic.expressions.expression import Compare, Input, Not, Number
from dpic.policy.shield import Guard


def mask_guards(heads: Sequence[Head], first: int) -> tuple[Guard, ...]:
    """A guard for each action, which forbids it unless its mask input, from `first` on, is above zero."""
    joint = joint_actions(heads)
    actions = [(head, index) for head, choices in enumerate(heads) for index in range(len(choices))]
    return tuple(
        Guard(
            "action mask",
            Not(Compare("<", Number(0), Input(place))),
            tuple(number for number, action in enumerate(joint) if action[head] == index),
        )
        for place, (head, index) in enumerate(actions, first)
    )
