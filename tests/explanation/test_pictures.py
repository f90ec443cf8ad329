import dataclasses
import json
import subprocess
from xml.etree import ElementTree

import pytest
from hypothesis import given

import dpic
from dpic.base.signature import Head, Inputs
from tests import needs, strategies

HOSTILE = ("</text><script>", '"]; x -> y [a="\\N', "&amp; größe\0")


def hostile_policy(kind="tree", **settings):
    policy = strategies.random_policy(3, kind, **settings)
    heads = [Head(head.name, head.values, HOSTILE[: len(head)]) for head in policy.heads]
    return dataclasses.replace(policy, inputs=Inputs(HOSTILE), heads=heads)


def svg_texts(text):
    return [node.text for node in ElementTree.fromstring(text).findall(".//{*}text")]


@given(strategies.policies())
def test_every_policy_draws_itself(policy):
    boxes = ElementTree.fromstring(policy._repr_svg_()).findall(".//{*}rect")
    assert json.loads(boxes[0].get("data-path")) == [policy.trees[0].root]


def test_a_large_tree_is_drawn_folded_with_all_its_leaves_counted():
    texts = svg_texts(strategies.random_policy(0, n_splits=499)._repr_svg_())
    folded = [int(text.split()[0]) for text in texts if text and text.endswith(" leaves")]
    assert sum(folded) + sum(text.startswith("action =") for text in texts if text) == 500
    assert len(folded) <= 16


def test_names_stay_text_in_the_picture():
    assert f"action = {HOSTILE[0]!r}" in svg_texts(hostile_policy()._repr_svg_())


@pytest.mark.parametrize("kind", strategies.KINDS)
def test_graphviz_draws_every_node_with_its_names_as_text(kind):
    policy = hostile_policy(kind, linear=True, shared=True, shielded=True)
    source = dpic.compile(policy, "dot").encode()
    drawn = subprocess.run(
        [needs.program("dot"), "-Tsvg"], input=source, capture_output=True, check=True
    ).stdout
    splits = sum(tree.n_splits for tree in policy.trees)
    assert drawn.count(b'class="node"') == splits + policy.n_leaves
    assert drawn.count(b'class="edge"') == 2 * splits
    assert all(repr(name) in "".join(svg_texts(drawn)) for name in HOSTILE)
