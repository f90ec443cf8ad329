"""A picture of the most travelled part of a policy's tree, as SVG."""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from dataclasses import dataclass, field
from html import escape
from itertools import accumulate, count

import numpy as np

from dpic.policy.bodies import DiscreteTree
from dpic.policy.function import Function
from dpic.policy.subtrees import per_parent, shares_and_sizes
from dpic.policy.wording import Wording, branches

# Light enough for dark text, and ordered so that neighbours differ for the colour-blind too.
COLOURS = (
    *("#8ec1ec", "#f6bb6c", "#8fd6b4", "#e9a3c9", "#e6de7c", "#b7aaec"),
    *("#f09d8c", "#86d7dc", "#c2d98a", "#d3b596", "#aab9cc", "#d9a6ea"),
)
NEUTRAL = "#d5e3f0"

_MOST_BOXES, _DEEPEST, _LONGEST = 31, 5, 38
_LETTER, _ROW, _BOX, _GAP, _MARGIN = 7.3, 34, 24, 48, 8  # pixels


@dataclass
class _Box:
    path: tuple[int, ...]  # the nodes from the root to this one
    text: str = ""
    y: float = 0
    children: list[_Box] = field(default_factory=list)

    @property
    def node(self) -> int:
        return self.path[-1]

    @property
    def depth(self) -> int:
        return len(self.path) - 1


def leaf_colours(policy: Function, member: int = 0) -> list[str]:
    """A colour for each leaf, by the action of the first head."""
    if not isinstance(policy.body, DiscreteTree):
        return [NEUTRAL] * policy.trees[member].n_leaves
    return [COLOURS[index % len(COLOURS)] for index in policy.body.action[:, 0].tolist()]


def left_out(policy: Function) -> str:
    """What decides the action besides the first tree."""
    notes = [f"the first of {len(policy.trees)} trees"] if len(policy.trees) > 1 else []
    return "; ".join(notes + ["a shield may change the action"] * bool(policy.shield))


def svg(policy: Function) -> str:
    """The first tree, root on the left, each edge as thick as its share. `data-path` is for the report."""
    wording, tree, colours = Wording(policy), policy.trees[0], leaf_colours(policy)
    shares, sizes = shares_and_sizes(tree)
    boxes = _laid_out(policy, shares)
    for box in boxes:
        if box.node < 0:
            box.text = ", ".join(wording.leaf(0, ~box.node))
        else:
            box.text = wording.test(tree, box.node) if box.children else f"{sizes[box.node]} leaves"
    splits = [box for box in boxes if box.children]
    columns = [
        max(_width(box) for box in splits if box.depth == depth) + _GAP
        for depth in range(max(box.depth for box in boxes))
    ]
    x = list(accumulate(columns, initial=_MARGIN))

    shapes = [
        _edge(x[box.depth] + _width(box), box.y, x[child.depth], child, answer, shares[child.node])
        for box in splits
        for child, answer in zip(box.children, ("yes", "no"), strict=True)
    ]
    shapes += _mixtures(policy, [(x[box.depth], box) for box in boxes if box.node >= 0 and not box.children])
    for box in boxes:
        fill = colours[~box.node] if box.node < 0 else "none"
        shapes.append(_box(x[box.depth], box, fill, "" if box.children else f"{shares[box.node]:.1%}"))
    width = max(x[box.depth] + _width(box) for box in boxes) + 60
    height = max(box.y for box in boxes) + _ROW / 2
    if note := left_out(policy):
        shapes.append(f'<text x="{_MARGIN}" y="{height + 14:.0f}" fill="#667">{note}</text>')
        width, height = max(width, _LETTER * len(note) + 2 * _MARGIN), height + _BOX
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width:.0f} {height:.0f}" width="{width:.0f}" '
        'font-family="ui-monospace, Menlo, Consolas, monospace" font-size="12" role="img" '
        f'style="max-width:100%;background:#fff">{"".join(shapes)}</svg>'
    )


def _laid_out(policy: Function, shares: list[float]) -> list[_Box]:
    """The boxes, parents first, each at its height. Splits are opened in the order of their shares."""
    tree, order = policy.trees[0], count()
    boxes = [_Box((tree.root,))]
    closed = [(0.0, next(order), boxes[0])]
    while closed and len(boxes) < _MOST_BOXES:
        box = heapq.heappop(closed)[2]
        if box.node >= 0 and box.depth < _DEEPEST:
            box.children = [_Box((*box.path, node)) for node in branches(tree, box.node)]
            boxes += box.children
            for child in box.children:
                heapq.heappush(closed, (-shares[child.node], next(order), child))
    pending, rows = [boxes[0]], count()
    while pending:
        box = pending.pop()
        pending += reversed(box.children)
        box.y = 0 if box.children else (next(rows) + 0.5) * _ROW
    for box in reversed(boxes):
        box.y += sum(child.y for child in box.children) / 2
    return boxes


def _shown(box: _Box) -> str:
    """A long test loses its middle, so that its threshold stays."""
    return box.text if len(box.text) <= _LONGEST else f"{box.text[: _LONGEST - 15]}…{box.text[-14:]}"


def _width(box: _Box) -> float:
    return _LETTER * len(_shown(box)) + 16


def _edge(x: float, y: float, end: float, child: _Box, answer: str, share: float) -> str:
    thickness, rise = 1 + 7 * min(share, 1), round(child.y - y)
    curve = f"M{x:.0f} {y:.0f}c24 0 6 {rise} 34 {rise}H{end:.0f}"
    above = child.y + (-thickness / 2 - 3 if answer == "yes" else thickness / 2 + 10)
    return (
        f'<path data-path="{list(child.path)}" d="{curve}" fill="none" stroke="#bcc5d0" '
        f'stroke-width="{thickness:.1f}"/><text x="{end - 4:.0f}" y="{above:.0f}" '
        f'text-anchor="end" font-size="10" fill="#667">{answer}</text>'
    )


def _box(x: float, box: _Box, fill: str, beside: str) -> str:
    return (
        f'<g transform="translate({x:.0f} {box.y:.0f})"><title>{escape(box.text)}</title>'
        f'<rect data-path="{list(box.path)}" y="{-_BOX / 2}" width="{_width(box):.0f}" height="{_BOX}" '
        f'rx="6" fill="{fill}" stroke="#98a3b1"/>'
        f'<text x="8" y="4" fill="#1b2430">{escape(_shown(box))}</text>'
        f'<text x="{_width(box) + 6:.0f}" y="4" font-size="11" fill="#667">{beside}</text></g>'
    )


def _mixtures(policy: Function, folded: list[tuple[float, _Box]]) -> Iterator[str]:
    """Stripes behind each folded box: the colours of its leaves, as wide as their shares."""
    tree = policy.trees[0]
    colours, of_leaf = np.unique(leaf_colours(policy), return_inverse=True)
    mixtures = per_parent(tree, np.eye(len(colours))[of_leaf] * tree.share[:, None])
    for x, box in folded:
        widths = (_width(box) - 4) * mixtures[box.node] / (mixtures[box.node].sum() or 1)
        for colour, start, width in zip(colours, x + 2 + widths.cumsum() - widths, widths, strict=True):
            if width:
                yield f'<path d="M{start:.1f} {box.y:.0f}h{width:.1f}" stroke="{colour}" stroke-width="20"/>'
