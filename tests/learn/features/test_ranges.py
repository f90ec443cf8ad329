from types import SimpleNamespace

import numpy as np

from dpic.base.naming import entry_names
from dpic.base.signature import Head
from dpic.learn.features.columns import Columns
from dpic.learn.features.ranges import with_coarse_ranges, with_paying_ranges
from dpic.learn.fit.costs import cloning_costs
from dpic.learn.fit.goals import Costs
from dpic.learn.template import template_policy

OBS = np.random.default_rng(0).uniform(0, 30, (3000, 40)).astype(np.float32)


def plain(names):
    source = SimpleNamespace(input_names=names, heads=(Head.numbered(3),), outputs=(), masks=None, whole=())
    return Columns(template_policy(source))


def kept(names, labels, obs=OBS):
    goal = Costs(cloning_costs(labels.astype(int), [3]), (3,))
    return [feature.name for feature in with_paying_ranges(plain(names), obs, goal, 4).features]


def test_the_exact_ranges_are_found_wherever_the_entries_stand():
    labels = np.where(OBS[:, 13:28].min(axis=1) < 1.5, 1 + (OBS[:, 2:9].max(axis=1) > 27), 0)
    assert kept(entry_names("radar", 40), labels) == ["radar_min_13_to_27", "radar_max_2_to_8"]
    assert kept(entry_names("a.b", 40)[::-1], labels, OBS[:, ::-1]) == ["a_b_min_13_to_27", "a_b_max_2_to_8"]
    assert kept(entry_names("x", 40), OBS.min(axis=1) < 0.5) == ["x_min"]


def test_an_array_whose_order_means_nothing_gets_none():
    weights = np.random.default_rng(1).normal(size=(40, 3))
    assert kept(entry_names("x", 40), ((OBS - 15) @ weights).argmax(axis=1)) == []
    assert kept(entry_names("joint", 40), (OBS[:, 3] > 9) + 1 * (OBS[:, 30] > 20)) == []


def test_without_labels_only_named_arrays_get_ranges():
    assert not with_coarse_ranges(plain(entry_names("x", 40))).features
    names = {feature.name for feature in with_coarse_ranges(plain([*entry_names("r", 16), "r_max"])).features}
    assert {"r_min", "r_max_4_to_11", "r_min_12_to_15"} <= names and "r_max" not in names
