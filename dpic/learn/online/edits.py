"""Random changes to a tree's structure. The teacher's costs suggest; only the return decides."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.random import Generator

from dpic.expressions.expression import Input
from dpic.learn.fit import draft, fitting
from dpic.learn.fit.draft import Node, Split, Term
from dpic.learn.fit.goals import Body, Costs, Targets
from dpic.learn.fit.linear_splits import separating_sum
from dpic.learn.online.lessons import Lesson, Shape, draft_of

Edit = dict[Node, Node]
"""What takes the place of some nodes. Edits of one tree can be combined with `|`."""

_TRIES = 20
_MOST_REGROWN_LEAVES = 8


@dataclass(frozen=True, eq=False)
class Survey:
    """A tree with a sample of its own states. Its nodes are never changed."""

    body: Body
    lesson: Lesson
    shape: Shape

    @cached_property
    def root(self) -> Node:
        return draft_of(self.body)

    @cached_property
    def reach(self) -> dict[Node, np.ndarray]:
        return dict(draft.routed(self.root, self.lesson.obs, self.lesson.rows))

    @cached_property
    def removals(self) -> list[tuple[Node, Node, Node]]:
        """Each leaf, its parent and its sibling, the leaf that is missed least coming first."""
        found = []
        for parent in self.reach:
            for leaf, sibling in zip(parent.children, parent.children[::-1], strict=True):
                if not leaf.children:
                    rows = self.reach[leaf]
                    change = self.losses(sibling, rows) - self.losses(leaf, rows)
                    found.append((np.abs(change).sum() + change.sum(), (leaf, parent, sibling)))
        return [removal for _, removal in sorted(found, key=lambda pair: pair[0])]

    def losses(self, node: Node, rows: np.ndarray) -> np.ndarray:
        """What the teacher would charge if these rows went to a node."""
        obs, table = self.lesson.obs, np.zeros(len(self.lesson.obs))
        for leaf, here in draft.routed_leaves(node, obs, rows):
            table[here] = self.lesson.goal.losses(leaf.says, obs, here)
        return table[rows]

    def pick(self, rng: Generator, wanted: Callable[[Node], object] = bool) -> Node | None:
        """A node that some states reach, the busier the likelier."""
        nodes = [node for node, rows in self.reach.items() if len(rows) > 1 and wanted(node)]
        odds = np.array([len(self.reach[node]) for node in nodes]) ** 0.4
        return nodes[rng.choice(len(nodes), p=odds / odds.sum())] if nodes else None

    def edited(self, edit: Edit) -> Body:
        """The tree after an edit, less the splits that then change no action."""
        root = Node(None, None, (self.root,))
        for node in draft.nodes(root):
            node.children = tuple(_copy(child, edit) for child in node.children)
        for node in reversed(list(draft.nodes(root.children[0]))):
            if node.children and node.children[0].says == node.children[1].says is not None:
                node.become(node.children[0])
        return self.lesson.body(root.children[0])

    def propose(self, seed: int) -> tuple[Edit, Body] | None:
        """A random edit that keeps within the leaf budget, and its tree."""
        rng = np.random.default_rng(seed)
        for _ in range(_TRIES):
            move = _MOVES[rng.choice(len(_MOVES), p=_ODDS)]
            if (edit := move(self, rng)) and (proposal := self.within_budget(edit, rng)):
                return proposal
        return None

    def within_budget(self, edit: Edit, rng: Generator) -> tuple[Edit, Body] | None:
        """The edit with as many removals as make room for it, and its tree."""
        for _ in range(_TRIES):
            if (body := self.edited(edit)).tree.n_leaves <= self.shape.max_leaves:
                return edit, body
            edit = _remove(self, rng, spare=edit) | edit
        return None


def _copy(node: Node, edit: Edit) -> Node:
    while node in edit:
        node = edit[node]
    return Node(node.says, node.split, node.children)


def _shift(survey: Survey, rng: Generator) -> Edit:
    """Move a threshold past anything from a few of its node's states to most on one side."""
    node = survey.pick(rng, lambda node: node.split)
    if node is None or node.split is None:
        return {}
    values = np.unique(draft.term_values(node.split.term, survey.lesson.obs, survey.reach[node]))
    place = int(values.searchsorted(node.split.threshold, side="right"))
    room = rng.choice((-place, len(values) - place))
    place += int(np.sign(room) * np.ceil(abs(room) * 10 ** rng.uniform(-2, 0)))
    if not (room and 0 < place < len(values)) or np.isnan(values[place]):
        return {}
    return {
        node: Node(
            None, Split.between(node.split.term, *values[place - 1 : place + 1].tolist()), node.children
        )
    }


def _relabel(survey: Survey, rng: Generator) -> Edit:
    leaf = survey.pick(rng, lambda node: not node.children)
    says = leaf and _other_leaf(survey, leaf, rng)
    return {leaf: Node(says)} if leaf and says != leaf.says else {}


def _resplit(survey: Survey, rng: Generator) -> Edit:
    """Choose between the same two subtrees by another test."""
    node = survey.pick(rng, lambda node: node.split)
    if node is None:
        return {}
    rows, (left, right) = survey.reach[node], node.children
    gain = survey.losses(right, rows) - survey.losses(left, rows)
    fork = _fork(survey, rows, left, right, gain, rng)
    return {node: fork} if fork and fork.split != node.split else {}


def _insert(survey: Survey, rng: Generator) -> Edit:
    """Make an exception: send some of a node's states to a new leaf."""
    node = survey.pick(rng)
    if node is None:
        return {}
    rows, leaf = survey.reach[node], Node(_other_leaf(survey, node, rng))
    gain = survey.losses(node, rows) - survey.losses(leaf, rows)
    fork = _fork(survey, rows, leaf, _copy(node, {}), gain, rng)
    return {node: fork} if fork else {}


def _remove(survey: Survey, rng: Generator, spare: Edit | None = None) -> Edit:
    options = [option for option in survey.removals if not {*option[:2]} & {*(spare or ())}]
    if not options:
        return {}
    _, parent, sibling = options[(rng.geometric(0.4) - 1) % len(options)]
    return {parent: sibling}


def _rotate(survey: Survey, rng: Generator) -> Edit:
    """Ask a child's question before its parent's, which changes who wins where both apply."""
    node = survey.pick(rng, lambda node: any(child.split for child in node.children))
    if node is None:
        return {}
    side = rng.choice([side for side in (0, 1) if node.children[side].split])
    child, kept = node.children[side], rng.integers(2)
    inner, outer = list(node.children), list(child.children)
    inner[side] = child.children[kept]
    outer[kept] = Node(None, node.split, tuple(inner))
    return {node: Node(None, child.split, tuple(outer))}


def _regrow(survey: Survey, rng: Generator) -> Edit:
    """Fit a small subtree anew, to a part of the states that reach it."""
    node = survey.pick(rng, lambda node: len(draft.leaves(node)) <= _MOST_REGROWN_LEAVES)
    if node is None:
        return {}
    rows, leaves = survey.reach[node], len(draft.leaves(node)) + int(rng.integers(2))
    rows = np.sort(rng.permutation(rows)[: 20 * leaves << rng.integers(4)])
    obs, goal = survey.lesson.obs[rows], survey.lesson.goal.take(rows)
    return {node: draft_of(fitting.grow(obs, goal, leaves, splits=survey.shape.splits))}


def _other_leaf(survey: Survey, node: Node, rng: Generator) -> Hashable:
    """What a leaf under the node says, with one head or output changed; or what some other leaf says."""
    goal = survey.lesson.goal
    borrowed = not (isinstance(goal, Costs) and len(goal.heads) == 1) and rng.random() < 0.4
    leaves = draft.leaves(survey.root if borrowed else node)
    says: list = list(leaves[rng.integers(len(leaves))].says)  # type: ignore[call-overload]
    place = rng.integers(len(says))
    if isinstance(goal, Costs) and not borrowed:
        says[place] = int(rng.integers(goal.heads[place]))
    elif isinstance(goal, Targets) and not borrowed:
        value = np.quantile(goal.best[:, place], rng.choice((0, 1, rng.random())), method="nearest")
        says[place] = (float(np.float32(f"{value:.2g}").clip(goal.low[place], goal.high[place])), None)
    return tuple(says)


def _fork(
    survey: Survey, rows: np.ndarray, one: Node, other: Node, gain: np.ndarray, rng: Generator
) -> Node | None:
    """A split between two nodes. `gain` is what the teacher saves on each row that goes to the first."""
    obs = survey.lesson.obs
    guided = rng.random() < 0.6
    tried = int(obs.shape[1] ** rng.random()) if guided else 1
    terms: list[Term] = list(map(Input, rng.permutation(obs.shape[1])[:tried]))
    if guided and survey.shape.splits == "linear" and rng.random() < 0.3:
        few = rng.permutation(len(rows))[:300]
        terms = [separating_sum(obs, rows[few], gain[few]) or terms[0]]
    best, most = None, -np.inf
    for term in terms:
        values = draft.term_values(term, obs, rows)
        order = values.argsort(kind="stable")
        values = values[order]
        ends = np.flatnonzero(values[:-1] < values[1:])
        if not len(ends):
            continue
        if guided:
            below = gain[order].cumsum()[ends]
            saved = np.stack([below, gain.sum() - below])
        else:  # the first node gets a tail of the states, more often a thin one
            share = (ends + 1) / len(rows)
            saved = -np.abs(np.stack([share, 1 - share]) - 0.7 * 10 ** rng.uniform(-1.7, 0))
            saved[rng.integers(2)] = -np.inf
        side, place = np.unravel_index(saved.argmax(), saved.shape)
        if saved[side, place] > most:
            split = Split.between(term, *values[ends[place] : ends[place] + 2].tolist())
            best, most = Node(None, split, (other, one) if side else (one, other)), saved[side, place]
    return best


_MOVES = (_shift, _relabel, _resplit, _insert, _remove, _rotate, _regrow)
_ODDS = (0.22, 0.07, 0.13, 0.36, 0.05, 0.07, 0.10)
