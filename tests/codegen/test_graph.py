import math

from hypothesis import given

from dpic.expressions.expression import Sum, value_of
from dpic_codegen.graph import Graph, by_levels, graph_of
from tests.strategies import edge_rows, policies


def code_reached(graph, obs):
    node = graph.root
    while node >= 0:
        term, threshold, nan_left, left, right, *_ = graph.splits[node]
        value = value_of(term, obs) if isinstance(term, Sum) else obs[term]
        node = left if (nan_left if math.isnan(value) else value <= threshold) else right
    return ~node


@given(policies(["tree"], shielded=False))
def test_a_graph_gives_the_code_of_the_trees_leaf_and_has_no_idle_split(policy):
    tree, codes = policy.trees[0], policy.body.action[:, 0].tolist()
    graphs = [graph := graph_of(tree, codes)]
    if graph.size() == len(graph.splits) > 0:
        graphs.append(Graph(by_levels(graph)[0], 0))
    assert all(split.left != split.right for split in graph.splits)
    for obs in edge_rows(policy, 50).tolist():
        assert {code_reached(one, obs) for one in graphs} == {codes[tree.leaf(obs)]}
