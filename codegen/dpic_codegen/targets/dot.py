"""The `dot` target: every node of a policy's trees, for Graphviz."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from dpic.policy.drawing import leaf_colours
from dpic.policy.policy import Policy
from dpic.policy.subtrees import shares_and_sizes
from dpic.policy.wording import Wording, branches
from dpic_codegen.rendering import render

_LINE = 80  # longer labels are folded; Graphviz also refuses a very long string
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})


def generate(policy: Policy, name: str = "policy", own: Path | None = None) -> str:
    wording = Wording(policy)
    trees = [_tree(wording, member) for member in range(len(policy.trees))]
    rules = dict.fromkeys(repr(part.rule) for part in policy.shield)
    shield = rules and _label("A shield may change the action:", *rules)
    return render("dot", "policy.j2", own, name=name, policy=policy, trees=trees, shield=shield)


def _tree(wording: Wording, member: int) -> dict[str, Iterator[tuple[object, ...]]]:
    tree, colours = wording.policy.trees[member], leaf_colours(wording.policy, member)
    shares, _ = shares_and_sizes(tree)

    def name(node: int) -> str:
        return f"split_{member}_{node}" if node >= 0 else f"leaf_{member}_{~node}"

    splits = range(tree.n_splits)
    return {
        "splits": ((name(split), _label(wording.test(tree, split))) for split in splits),
        "leaves": (
            (name(~leaf), _label(*wording.leaf(member, leaf), f"{share:.1%}"), colours[leaf])
            for leaf, share in enumerate(tree.share.tolist())
        ),
        "edges": (
            (name(split), name(child), answer, f"{1 + 4 * min(shares[child], 1):.1f}")
            for split in splits
            for child, answer in zip(branches(tree, split), ("yes", "no"), strict=True)
        ),
    }


def _label(*texts: str) -> str:
    lines = (text[start : start + _LINE] for text in texts for start in range(0, len(text), _LINE))
    return '"' + '\\n" + "'.join(line.translate(_ESCAPES) for line in lines) + '"'
