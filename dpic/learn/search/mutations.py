"""Random changes to a tree's structure. The teacher's costs suggest them; only the return judges them."""

from collections.abc import Callable, Hashable
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from dpic.expressions.expression import Input
from dpic.learn.fit import draft, editing, fitting
from dpic.learn.fit.categories import category_of, listed_in, on_set
from dpic.learn.fit.draft import Node, Split, Term
from dpic.learn.fit.goals import Body, Costs, Targets
from dpic.learn.fit.splitting import Problem
from dpic.learn.search.dataset import Dataset
from dpic.learn.search.settings import Plan

Mutation = dict[Node, Node]
"""What takes the place of some nodes."""


class Mutator:
    """Draws mutations of one tree, given labelled states from its own episodes. The tree is not changed."""

    def __init__(self, tree: Body, data: Dataset, plan: Plan, rng: np.random.Generator) -> None:
        self.plan, self.rng, self.obs, self.goal = plan, rng, data.obs, data.goal
        self.problem, self.root = Problem(data.obs, data.goal, whole=plan.whole), fitting.draft_of(tree)
        self.rows = dict(draft.routed(self.root, data.obs, self.problem.rows))

    def mutants(self, count: int) -> list[Body]:
        """Up to `count` trees within the plan's size."""
        kinds = self._shift, self._relabel, self._resplit, self._insert, self._remove, self._rotate
        odds = np.array(self.plan.settings.mutation_odds)
        mutations = (kinds[kind]() for kind in self.rng.choice(len(kinds), 20 * count, p=odds / odds.sum()))
        return list(islice(filter(None, map(self.apply, filter(None, mutations))), count))

    def apply(self, mutation: Mutation, merge: bool = True) -> Body | None:
        """The mutated tree. If that is a leaf too large, it loses another leaf, where it has one to lose."""
        top = Node(None, None, (self.root,))
        for node in draft.nodes(top):
            node.children = tuple(_copy(child, mutation) for child in node.children)
        [root] = top.children
        for node in reversed(list(draft.nodes(root))):
            if merge and node.children and node.children[0].value == node.children[1].value is not None:
                node.become(node.children[0])
        if len(draft.leaves(root)) <= self.plan.max_leaves:
            return fitting.body_of(root, self.problem)
        removal = self._remove(spare=mutation)
        return self.apply(removal | mutation, merge) if removal else None

    def without_leaf(self, rank: int) -> Body | None:
        """The tree without the leaf of this rank, from the one that the teacher would miss least."""
        return self.apply(dict([self._removals[rank][1:]])) if rank < len(self._removals) else None

    def divide(self) -> Mutation:
        """Part a leaf into two that are equal, so that tuning can move them apart."""
        leaf = self._pick(lambda node: not node.children)
        fork = leaf and self._fork(self.rows[leaf], Node(leaf.value), Node(leaf.value), thin=False)
        return {leaf: fork} if leaf and fork else {}

    def _shift(self) -> Mutation:
        """Move a threshold past anything from a few of its node's states to most of those on one side."""
        node = self._pick(lambda node: node.split)
        if node is None or node.split is None:
            return {}
        if listed := listed_in(node.split.term):
            return self._move_value(node, *listed)
        values = np.unique(draft.term_values(node.split.term, self.obs, self.rows[node]))
        place = int(values.searchsorted(node.split.threshold, side="right"))
        room = self.rng.choice((-place, len(values) - place))
        place += int(np.sign(room) * np.ceil(abs(room) * 10 ** self.rng.uniform(-2, 0)))
        if not (room and 0 < place < len(values)) or np.isnan(values[place]):
            return {}
        split = Split.between(node.split.term, *values[place - 1 : place + 1].tolist())
        return {node: Node(None, split, node.children)}

    def _move_value(self, node: Node, index: int, members: tuple[float, ...]) -> Mutation:
        """Send the value of one of the node's states to the other side of its set."""
        moved = set(members) ^ {float(self.obs[self.rng.choice(self.rows[node]), index])}
        return {node: Node(None, on_set(index, list(moved)), node.children) if moved else node.children[1]}

    def _relabel(self) -> Mutation:
        leaf = self._pick(lambda node: not node.children)
        value = leaf and self._other_action(leaf)
        return {leaf: Node(value)} if leaf and value != leaf.value else {}

    def _resplit(self) -> Mutation:
        """Choose between the same two subtrees by another test."""
        node = self._pick(lambda node: node.split)
        fork = node and self._fork(self.rows[node], node.children[0], node.children[1])
        return {node: fork} if node and fork and fork.split != node.split else {}

    def _insert(self) -> Mutation:
        """Make an exception: send some of a node's states to a new leaf."""
        node = self._pick(bool)
        fork = node and self._fork(self.rows[node], Node(self._other_action(node)), _copy(node, {}))
        return {node: fork} if node and fork else {}

    def _remove(self, spare: Mutation | None = None) -> Mutation:
        """Drop a leaf, most often one that the teacher would hardly miss."""
        options = [option for option in self._removals if not {*option[:2]} & {*(spare or ())}]
        if not options:
            return {}
        _, parent, sibling = options[(self.rng.geometric(0.4) - 1) % len(options)]
        return {parent: sibling}

    def _rotate(self) -> Mutation:
        """Ask a child's question before its parent's, which changes who wins where both apply."""
        node = self._pick(lambda node: any(child.split for child in node.children))
        if node is None:
            return {}
        side = self.rng.choice([side for side in (0, 1) if node.children[side].split])
        child, kept = node.children[side], self.rng.integers(2)
        inner, outer = list(node.children), list(child.children)
        inner[side] = child.children[kept]
        outer[kept] = Node(None, node.split, tuple(inner))
        return {node: Node(None, child.split, tuple(outer))}

    def _pick(self, wanted: Callable[[Node], object]) -> Node | None:
        """A node that some states reach. More states make it likelier."""
        nodes = [node for node, rows in self.rows.items() if len(rows) > 1 and wanted(node)]
        odds = np.array([len(self.rows[node]) for node in nodes]) ** 0.4
        return nodes[self.rng.choice(len(nodes), p=odds / odds.sum())] if nodes else None

    @cached_property
    def _removals(self) -> list[tuple[Node, Node, Node]]:
        """Each leaf with its parent and its sibling, in order of the cost that its removal adds."""
        added = {}
        for parent in self.rows:
            for leaf, sibling in zip(parent.children, parent.children[::-1], strict=True):
                if not leaf.children:
                    saved = editing.savings(leaf, sibling, self.rows[leaf], self.problem)
                    added[leaf, parent, sibling] = saved.clip(min=0).sum()
        return sorted(added, key=added.__getitem__)

    def _other_action(self, node: Node) -> Hashable:
        """The action of a leaf under the node, with one head or output changed; or that of any leaf."""
        goal, rng = self.goal, self.rng
        borrowed = not (isinstance(goal, Costs) and len(goal.heads) == 1) and rng.random() < 0.4
        leaves: list[Any] = draft.leaves(self.root if borrowed else node)
        value = list(leaves[rng.integers(len(leaves))].value)
        place = rng.integers(len(value))
        if isinstance(goal, Costs) and not borrowed:
            value[place] = int(rng.integers(goal.heads[place]))
        elif isinstance(goal, Targets) and not borrowed:
            action = np.quantile(goal.best[:, place], rng.choice((0, 1, rng.random())), method="nearest")
            value[place] = (float(np.float32(f"{action:.2g}").clip(goal.low[place], goal.high[place])), None)
        return tuple(value)

    def _fork(self, rows: np.ndarray, one: Node, other: Node, thin: bool = True) -> Node | None:
        """A split of the rows between two subtrees: the teacher's choice among some inputs, or at random."""
        rng, inputs = self.rng, self.obs.shape[1]
        guided = rng.random() < self.plan.settings.guided_share
        saving = editing.savings(one, other, rows, self.problem)
        terms: list[Term] = list(
            map(Input, rng.permutation(inputs)[: int(inputs ** rng.random()) if guided else 1])
        )
        if guided and self.plan.splits == "linear" and rng.random() < 0.3:
            few = rng.permutation(len(rows))[:300]
            terms = [self.problem.separating_sum(rows[few], saving[few]) or terms[0]]
        best, most = None, -np.inf
        for term in terms:
            values = draft.term_values(term, self.obs, rows)
            category = category_of(term, self.problem.categories)
            if category and not guided and rng.random() < 0.5:
                category = None  # a blind search gains much from whatever order the numbering has
            if category:  # by mean saving, or at random
                codes, count = category.codes[rows], len(category.values)
                means = np.bincount(codes, saving, count) / np.bincount(codes, minlength=count).clip(min=1)
                values = np.lexsort((rng.random(count), means * guided)).argsort()[codes]
            order = values.argsort(kind="stable")
            values = values[order]
            ends = np.flatnonzero(values[:-1] < values[1:])
            if not len(ends):
                continue
            if guided:
                below = saving[order].cumsum()[ends]
                merit = np.stack([below, saving.sum() - below])
            else:  # the first subtree gets a tail of the states, more often a thin one
                share = (ends + 1) / len(rows)
                wanted = 0.7 * 10 ** rng.uniform(-1.7 if thin else -0.6, 0)
                merit = -np.abs(np.stack([share, 1 - share]) - wanted)
                merit[rng.integers(2)] = -np.inf
            side, place = np.unravel_index(merit.argmax(), merit.shape)
            if merit[side, place] > most:
                if category:
                    split, swapped = category.parting(*np.split(rows[order], [ends[place] + 1]))
                else:
                    split, swapped = (
                        Split.between(term, *values[ends[place] : ends[place] + 2].tolist()),
                        False,
                    )
                best, most = (
                    Node(None, split, (other, one) if side != swapped else (one, other)),
                    merit[side, place],
                )
        return best


def _copy(node: Node, mutation: Mutation) -> Node:
    while node in mutation:
        node = mutation[node]
    return Node(node.value, node.split, node.children)
