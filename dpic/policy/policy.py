"""The Policy: the one value that is evaluated, proved and compiled."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dpic.policy import batch, evaluate
from dpic.policy.actions import ActionValue, Head, Inputs, Output, head_columns, joint_actions
from dpic.policy.bodies import Body, ContinuousTree, DiscreteTree, Ensemble
from dpic.policy.errors import DpicError
from dpic.policy.expression import Action, Expression, Input, walk
from dpic.policy.floats import narrowed, representable
from dpic.policy.matching import RENAME, match_names
from dpic.policy.shield import MAX_JOINT_ACTIONS, Clamp, Guard
from dpic.policy.storage import PathLike
from dpic.policy.tree import Tree


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Policy:
    """A function from inputs to an action. It has `heads` or `outputs`, and a shield of `guards` or `clamps`.

    Two policies are equal when all but their provenance is.
    """

    inputs: Inputs
    body: Body
    heads: tuple[Head, ...] = ()
    outputs: tuple[Output, ...] = ()
    guards: tuple[Guard, ...] = ()
    clamps: tuple[Clamp, ...] = ()
    provenance: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in ("heads", "outputs", "guards", "clamps"):
            object.__setattr__(self, name, tuple(getattr(self, name)))
        try:
            plain = json.dumps(dict(self.provenance), allow_nan=False, default=lambda value: value.tolist())
        except (AttributeError, TypeError, ValueError) as error:
            raise DpicError(f"the provenance is not plain data: {error}") from error
        object.__setattr__(self, "provenance", json.loads(plain))
        _check_inputs(self)
        _check_actions(self)
        _check_shield(self)

    @property
    def trees(self) -> tuple[Tree, ...]:
        if isinstance(self.body, Ensemble):
            return tuple(member.tree for member in self.body.members)
        return (self.body.tree,)

    @property
    def n_leaves(self) -> int:
        return sum(tree.n_leaves for tree in self.trees)

    @property
    def action_names(self) -> tuple[str, ...]:
        """The name of each head or output."""
        return tuple(head.name for head in self.heads) + tuple(output.name for output in self.outputs)

    @cached_property
    def columns(self) -> list[slice]:
        """Each head's columns in a row of costs or scores."""
        return head_columns(self.heads)

    @cached_property
    def joint_actions(self) -> list[tuple[int, ...]]:
        """The heads' indices for each joint index that a guard may name."""
        return joint_actions(self.heads)

    @cached_property
    def leaf_merit(self) -> NDArray[np.float64]:
        """What ranks each leaf's actions for a shield: minus their costs, else their scores, else zeros."""
        assert isinstance(self.body, DiscreteTree)
        if self.body.cost is not None:
            return -self.body.cost
        return (
            np.zeros((self.n_leaves, self.columns[-1].stop)) if self.body.score is None else self.body.score
        )

    def joint_merit(self, merit: ArrayLike) -> NDArray[np.float64]:
        """From a column for each action of each head to one for each joint action, summed head by head."""
        rows = np.asarray(merit, dtype=np.float64)
        total = rows[..., self.columns[0]]
        for columns in self.columns[1:]:
            pairs = total[..., :, None] + rows[..., None, columns]
            total = pairs.reshape(*rows.shape[:-1], pairs.shape[-2] * pairs.shape[-1])
        return total

    @cached_property
    def digest(self) -> str:
        """SHA-256, in hexadecimal, of all but the provenance."""
        from dpic.policy.files import digest

        return digest(self)

    def match_inputs(
        self, offered: Sequence[str], source: str, *, remedy: str = RENAME, origin: str | None = None
    ) -> list[int]:
        """For each input, its place among the names that `source` offers: see `match_names`.

        `origin` is the environment's id or the log's file name, by which a provenance may know the source.
        """
        recorded = self.provenance.get("source_names")
        learnt_as: Sequence[str] | None = None
        if isinstance(recorded, list):
            learnt_as = list(map(str, recorded))
        elif origin is not None and origin in map(self.provenance.get, ("environment", "log")):
            learnt_as = offered
        if learnt_as is not None and len(learnt_as) != len(self.inputs):
            learnt_as = None
        return match_names(self.inputs.names, offered, source, remedy=remedy, learnt_as=learnt_as)

    def observations(self, values: Any, dimensions: int) -> NDArray[np.floating]:
        """One observation, or a row for each of many, checked and in the inputs' precision.

        The columns of a data frame, and the labels of one of its rows, are matched to the inputs by name.
        """
        if (labels := _labels(values)) is not None:
            remedy = "rename its columns, or pass an array"
            places = self.match_inputs(labels, "the data frame", remedy=remedy)
            values = np.asarray(values)[..., places]
        try:
            array = narrowed(values, self.inputs.precision)
        except (TypeError, ValueError) as error:
            raise DpicError(f"an observation must be numbers: {error}") from error
        if array.ndim != dimensions or array.shape[-1] != len(self.inputs.names):
            wanted = f"{'rows of ' * (dimensions - 1)}{len(self.inputs)} inputs"
            raise DpicError(f"the policy takes {wanted}, not an array of shape {array.shape}")
        return array

    def decide(self, obs: ArrayLike) -> tuple[Any, ...]:
        """An index for each head, or a number for each output, from the reference evaluator."""
        return evaluate.decide(self, self.observations(obs, 1).tolist())

    def action_of(self, decision: tuple[Any, ...]) -> ActionValue | tuple[ActionValue, ...]:
        """A decision as users get it: the value of the one head, else a tuple."""
        if self.outputs:
            return decision
        if len(self.heads) == 1:
            return self.heads[0].values[decision[0]]
        return tuple(head.values[index] for head, index in zip(self.heads, decision, strict=True))

    def act(self, obs: ArrayLike) -> ActionValue | tuple[ActionValue, ...]:
        """The action for one observation, as the generated Python gives it."""
        return self.action_of(self.decide(obs))

    def decisions(self, observations: ArrayLike) -> NDArray[Any]:
        """`decide` for each row: integers or float32, a column for each head or output."""
        return batch.decide(self, self.observations(observations, 2))

    def predict(self, observations: ArrayLike) -> NDArray[Any]:
        """`act` for each row: a vector for one head, else a column for each head or output."""
        decisions = self.decisions(observations)
        if self.outputs:
            return decisions
        mixed = len({type(value) for head in self.heads for value in head.values}) > 1
        tables = [np.array(head.values, dtype=object if mixed else None) for head in self.heads]
        values = [table[chosen] for table, chosen in zip(tables, decisions.T, strict=True)]
        return values[0] if len(values) == 1 else np.column_stack(values)

    def save(self, path: PathLike) -> None:
        """Write the policy as JSON if the name ends in `.json`, else as a pickle of the same plain data."""
        from dpic.policy.files import save

        save(self, path)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Policy) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def _repr_svg_(self) -> str:
        """The picture that a notebook shows."""
        from dpic.policy.drawing import svg

        return svg(self)

    def __repr__(self) -> str:
        actions = ", ".join(self.action_names)
        return f"<Policy {self.digest[:12]}: {len(self.inputs)} inputs, {self.n_leaves} leaves -> {actions}>"


def _labels(values: Any) -> list[str] | None:
    """The column names of a pandas, Polars or Arrow table, or the labels of a pandas row."""
    for attribute in ("column_names", "columns", "index"):
        labels = getattr(values, attribute, None)
        if labels is not None and not callable(labels):
            return list(map(str, labels))
    return None


def _expressions(policy: Policy) -> Iterator[Expression]:
    for tree in policy.trees:
        yield from tree.sums
    if isinstance(policy.body, ContinuousTree):
        yield from policy.body.sums
    yield from (guard.when for guard in policy.guards)
    yield from (clamp.when for clamp in policy.clamps)


def _check_inputs(policy: Policy) -> None:
    count, precision = len(policy.inputs), policy.inputs.precision
    term = np.concatenate([tree.term for tree in policy.trees])
    threshold = np.concatenate([tree.threshold for tree in policy.trees])
    nodes = [node for expression in _expressions(policy) for node in walk(expression)]
    named = [int(term.max(initial=0)), *(node.index for node in nodes if isinstance(node, Input))]
    for index in (min(named), max(named)):
        if not 0 <= index < count:
            raise DpicError(f"the policy reads input {index}, but has {count} inputs")
    if any(isinstance(node, Action) for node in nodes):
        raise DpicError("a shield's conditions may read only inputs")
    if not representable(threshold[term >= 0], precision):
        raise DpicError(f"a threshold is not a {precision} value")


def _check_actions(policy: Policy) -> None:
    body, names, sizes = policy.body, policy.action_names, [len(head) for head in policy.heads]
    if bool(policy.heads) == bool(policy.outputs):
        raise DpicError("a policy has either discrete heads or continuous outputs")
    if len(set(names)) != len(names):
        raise DpicError("two heads or outputs have the same name")
    if isinstance(body, Ensemble):
        fits = len(body.base) == sum(sizes) + len(policy.outputs)
    elif isinstance(body, DiscreteTree):
        fits = (
            body.action.shape[1] == len(sizes) > 0
            and bool(((body.action >= 0) & (body.action < sizes)).all())
            and all(rows is None or rows.shape[1] == sum(sizes) for rows in (body.cost, body.score))
        )
    else:
        fits = body.constant.shape[1] == len(policy.outputs) > 0 and all(
            output.low <= column.min() and column.max() <= output.high
            for output, column in zip(policy.outputs, body.constant.T, strict=True)
        )
    if not fits:
        raise DpicError("the leaves do not fit the policy's actions")


def _check_shield(policy: Policy) -> None:
    count = math.prod(len(head) for head in policy.heads) if policy.heads else 0
    if policy.guards and count > MAX_JOINT_ACTIONS:
        raise DpicError(f"a shield takes at most {MAX_JOINT_ACTIONS} joint actions, not {count}")
    for guard in policy.guards:
        if not guard.forbids or guard.forbids[0] < 0 or guard.forbids[-1] >= count:
            raise DpicError(f"rule {guard.rule!r} forbids no action, or one that the policy does not have")
    for clamp in policy.clamps:
        if not 0 <= clamp.output < len(policy.outputs):
            raise DpicError(f"rule {clamp.rule!r} bounds an output that the policy does not have")
