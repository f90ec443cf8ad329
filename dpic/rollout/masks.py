"""Action masks as a shield, so that generated code obeys them and the verifier can prove it."""

from dpic.policy.actions import joint_actions
from dpic.policy.expression import Compare, Input, Not, Number
from dpic.policy.shield import Guard
from dpic.rollout.task import Task


def mask_guards(task: Task) -> tuple[Guard, ...]:
    """A guard for each action, which forbids it unless its mask input is above zero."""
    if task.masks is None:
        return ()
    joint = joint_actions(task.heads)
    actions = [(head, index) for head, choices in enumerate(task.heads) for index in range(len(choices))]
    return tuple(
        Guard(
            "action mask",
            Not(Compare("<", Number(0), Input(place))),
            tuple(number for number, action in enumerate(joint) if action[head] == index),
        )
        for place, (head, index) in enumerate(actions, task.masks.start)
    )
