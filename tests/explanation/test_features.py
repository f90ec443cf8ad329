import pytest

import dpic

TEXT = """inputs: gap, closing, lane, radar[0], radar[1], radar[2]
action: coast, brake
category lane: from 0 to 3
feature nearest: min(radar[0:3])
feature ttc: gap / closing
feature urgency: 1 / ttc
if urgency <= 0.5:
    if lane in (1, 3): coast
    elif nearest <= 2: brake
    else: coast
else: brake"""


@pytest.fixture
def path(tmp_path):
    (tmp_path / "policy.txt").write_text(TEXT)
    return tmp_path / "policy.txt"


def test_a_feature_and_the_inputs_behind_it_have_the_same_gain(path):
    result = dpic.explain(path)
    inputs, features = (
        {each.name: each.share for each in row} for row in (result.importance, result.features)
    )
    assert features["urgency"] == features["ttc"] == pytest.approx(2 * inputs["gap"])
    assert features["nearest"] == pytest.approx(3 * inputs["radar[1]"])
    assert features["ttc"] + features["nearest"] + inputs["lane"] == pytest.approx(1)


def test_a_decision_shows_the_features_on_its_path(path):
    decision = dpic.explain(path, [30, 0, 3, 9, 9, 9], timeout=1).decision
    assert decision.reasons == (
        "urgency <= 0.5 (it is 0)",
        "lane in (1, 3) (it is 3)",
        "where ttc = gap / closing (it is inf)",
        "where urgency = 1 / ttc (it is 0)",
    )


def test_info_lists_features_and_categories(cli, path):
    lines = [" ".join(line.split()) for line in cli("info", path).out.splitlines()]
    assert {"feature nearest = min(radar[0:3])", "categories lane 0 to 3", "splits 3"} <= set(lines)
