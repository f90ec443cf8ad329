"""A system as an environment: what it offers and takes before there is any policy."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from dpic.base.errors import DpicError
from dpic.base.floats import ceil_to, floor_to
from dpic.base.signature import Head, Inputs, Output
from dpic.policy.bodies import Body, ContinuousTree, DiscreteTree
from dpic.policy.policy import Policy
from dpic.policy.tree import Tree
from dpic.spec.claims import read_claims
from dpic.spec.entries import Entries
from dpic.spec.rules import RuleFile, RuleSource, place, read_rules
from dpic.spec.systems import System, read_system

DEFAULT_STEPS = 1000


@dataclass(frozen=True)
class Environment:
    """`system` is read for `blank`, a policy that takes every observation and whose outputs have no bounds.

    `outputs` have the system's bounds, and `steps` is the length of an episode unless the user sets another.
    """

    file: RuleFile
    system: System
    blank: Policy
    outputs: tuple[Output, ...]
    steps: int

    def around(self, policy: Policy, inputs: Sequence[int], actions: Sequence[int]) -> tuple[System, Policy]:
        """The system read for a policy, and that policy under the system's names.

        The two are already paired: `inputs` has the place of each input among the observations, and
        `actions` the place of each of the system's actions among the policy's.
        """
        names = tuple(self.blank.inputs.names[index] for index in inputs)
        outputs = [
            replace(output, name=self.outputs[actions.index(own)].name)
            for own, output in enumerate(policy.outputs)
        ]
        heads = [
            Head(known.name, head.values, tuple(known.labels[known.values.index(v)] for v in head.values))
            for head, known in zip(policy.heads, self.blank.heads, strict=True)
        ]
        signature = {"inputs": replace(policy.inputs, names=names), "heads": heads, "outputs": outputs}
        policy = replace(policy, **signature, provenance={})  # type: ignore[arg-type]
        with place(f"{self.file.path}, system"):
            return read_system(self.file, policy)[0], policy


def read_environment(source: RuleSource) -> Environment:
    """From a file with a `[system]`, which needs no rule or claim."""
    file = read_rules(source, needs_goal=False)
    if file.system is None:
        raise DpicError(f"{file.path} has no [system], so it is not an environment")
    where = f"{file.path}, system"
    with place(where):
        blank = _blank_policy(Entries.of(file))
    found = read_claims(file, blank)
    system, outputs = found.system, []
    with place(where):
        for name, (low, high) in zip(system.states, system.start.T, strict=True):
            if low > high:
                raise DpicError(f"start.{name}: the range is empty; write its lower end first")
        for output, (low, high) in zip(blank.outputs, system.outputs, strict=True):
            with place(f"outputs.{output.name}"):
                outputs.append(
                    Output(output.name, float(ceil_to(low, "float32")), float(floor_to(high, "float32")))
                )
    steps = max((claim.within or 0 for claim in found.claims), default=0) or DEFAULT_STEPS
    return Environment(file, system, blank, tuple(outputs), steps)


def _blank_policy(entries: Entries) -> Policy:
    table, leaf = entries.table, Tree([], [], [], [], [], [1.0])  # type: ignore[arg-type]
    outputs = tuple(map(Output, table["outputs"]))
    heads = () if outputs else (_head(table.get("actions")),)
    body: Body = ContinuousTree(leaf, [[0.0] * len(outputs)]) if outputs else DiscreteTree(leaf, [[0]])  # type: ignore[arg-type]
    return Policy(inputs=Inputs(tuple(table["observe"]), "float64"), body=body, heads=heads, outputs=outputs)


def _head(actions: object) -> Head:
    """The choices, numbers in rising order: so where they are 0, 1, 2..., each is its own index."""
    if not actions or not isinstance(actions, list | Mapping):
        raise DpicError(
            "an environment must say what it takes: choices as in actions = [0, 1], "
            "or ranges as in outputs.force = [-1, 1]"
        )
    with place("actions"):
        labelled = actions if isinstance(actions, Mapping) else {}
        head = Head("action", tuple(labelled.values() or actions), tuple(labelled))
    pairs = sorted(
        zip(head.values, head.labels, strict=True),
        key=lambda pair: math.inf if isinstance(pair[0], str) else pair[0],
    )
    return Head("action", *zip(*pairs, strict=True))
