"""The quickest C for one call on one tree: branches above, and blocks without a branch at the bottom.

The last splits of a tree are the hardest to predict, so a small subtree makes all of its comparisons and
looks the leaf up. A tree too large for a compiler has branches only where most samples go.
"""

import heapq

from dpic_codegen.graph import Graph
from dpic_codegen.layouts.branches import branches, split_tests
from dpic_codegen.writer import Lines, Writer

_LIKELY = 0.75


def finder(w: Writer, graph: Graph, suffix: str = "", block: int = 6) -> str:
    """Define `find_leaf(obs)`, with up to `block` splits a block. A large tree needs `step` to be defined."""
    test = split_tests(w, graph)
    blocks, cold = _frontier(graph, w.syntax["most_branches"], block)
    ends: dict[int, Lines] = {node: [w.returning(f"{w.private('walk')}(obs, {node})")] for node in cold}
    if cold:
        count, step = len(graph.splits), w.assign("node", f"{w.private('step')}(obs, node)")
        body = [*w.block(w.syntax("while", test=f"node < {count}"), [step]), f"return (int)(node - {count});"]
        walk = w.function("walk", "index", [w.obs, "size_t node"], body)
        # A copy of the loop at each of a thousand ends would take gcc gigabytes to compile.
        w.definitions[walk] = w.syntax("apart", PREFIX=w.prefix.upper(), function=w.definitions[walk])

    table = w.private(f"blocks{suffix}")
    codes: list[int] = []
    starts: dict[tuple[int, ...], int] = {}
    for node in blocks:
        members, leaves = _block(graph, node)
        if leaves not in starts:
            starts[leaves] = len(codes)
            codes += leaves
        bits = " + ".join(f"{1 << bit} * ({test(member)})" for bit, member in enumerate(members))
        ends[node] = [w.returning(f"{table}[{starts[leaves]} + {bits}]")]
    if codes:
        w.indices(f"blocks{suffix}", codes)

    def hinted(node: int) -> str:
        split = graph.splits[node]
        shares = split.left_share, split.right_share
        if max(shares) <= _LIKELY * sum(shares):
            return test(node)
        holds = (split.left_share > split.right_share) != split.nan_left
        return w.syntax("expect", PREFIX=w.prefix.upper(), test=test(node), value=int(holds))

    body = branches(w, graph, lambda code: [w.returning(code)], ends=ends, test=hinted)
    return w.function(f"find_leaf{suffix}", "index", [w.obs], body)


def _frontier(graph: Graph, budget: int, block: int) -> tuple[list[int], list[int]]:
    """The splits where blocks start, and those where the budget of branches ends. The busiest come first."""
    blocks, cold, pending = set(), set(), [(-1.0, 0)] * bool(graph.splits)
    shared = graph.size() > budget and graph.size() > len(graph.splits)
    while pending:
        _, node = heapq.heappop(pending)
        split = graph.splits[node]
        if budget <= 0 or shared:
            cold.add(node)
        elif graph.size(node) <= block:
            blocks.add(node)
            budget -= graph.size(node)
        else:
            budget -= 1
            for share, child in ((split.left_share, split.left), (split.right_share, split.right)):
                if child >= 0:
                    heapq.heappush(pending, (-share, child))
    return sorted(blocks), sorted(cold)


def _block(graph: Graph, top: int) -> tuple[list[int], tuple[int, ...]]:
    """The splits of a subtree, and the leaf's code for each set of bits that their tests can give."""
    members = [top]
    for node in members:
        members += [child for child in graph.splits[node].sides if child >= 0 and child not in members]
    leaves = [0] * (1 << len(members))
    for bits in range(len(leaves)):
        node = top
        while node >= 0:
            node = graph.splits[node].sides[not bits >> members.index(node) & 1]
        leaves[bits] = ~node
    return members, tuple(leaves)
