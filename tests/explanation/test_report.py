"""The page is opened from a local file in headless Chromium, and worked by a script as a person would."""

import dataclasses
import html
import json
import re
import subprocess

import numpy as np
import pytest

import dpic
from dpic.base.signature import Head, Inputs
from dpic.expressions.expression import value_of
from tests import needs, strategies

HOSTILE = ("</script><script>window.ran = 1</script>", '<img src=x onerror="window.ran = 1">', "<!-- größe")
POLE = """inputs: position, velocity, angle, angular_velocity
action: left, right
if {test} <= 0: left
else: right"""

DRIVER = """<script type="module">
while (!document.body.dataset.ready) await new Promise((wake) => setTimeout(wake, 10));
const all = (selector) => [...document.querySelectorAll(selector)];
const texts = (selector) => all(selector).map((node) => node.textContent);
const found = { decisions: [], names: texts("#sliders .name"), legend: texts("#legend div") };
for (const row of ROWS) {
  row.forEach((value, input) => {
    const box = document.getElementById(`input-${input}`);
    box.value = value;
    box.dispatchEvent(new Event("change"));
  });
  found.decisions.push([texts("#action span"), all("#outline .lit").map((row) => Number(row.dataset.node))]);
}
found.features = texts("#features output");
found.litBoxes = all("#picture rect.lit").map((box) => JSON.parse(box.dataset.path).at(-1));
all("#sliders [type=range]").forEach((slider) => {
  slider.value = slider.max;
  slider.dispatchEvent(new Event("input"));
});
found.slid = all("#sliders div").map((row) => row.children[1].value / row.children[2].max);
found.rows = ["#fold", "#outline button", "#unfold"].map((button) => {
  all(button)[0].click();
  return all("#outline .row").length;
});
all("[data-state]")[0]?.click();
found.tried = texts("#action span");
found.requests = performance.getEntriesByType("resource").map((entry) => entry.name);
found.ran = window.ran ?? 0;
document.body.innerHTML = "<pre></pre>";
all("pre")[0].textContent = JSON.stringify(found);
</script>"""


def worked(page, rows, tmp_path):
    script = DRIVER.replace("ROWS", json.dumps([[repr(value) for value in row] for row in rows.tolist()]))
    (tmp_path / "page.html").write_text(page + script)
    offline = (
        "--disable-background-networking",
        "--disable-component-update",
        "--host-resolver-rules=MAP * ~NOTFOUND",
    )
    flags = "--headless", "--no-sandbox", "--disable-gpu", f"--user-data-dir={tmp_path / 'profile'}", *offline
    command = [needs.program("chromium"), *flags, "--virtual-time-budget=60000", "--dump-dom"]
    dom = subprocess.run(
        [*command, (tmp_path / "page.html").as_uri()], capture_output=True, text=True, timeout=200
    )
    return json.loads(html.unescape(re.search("<body[^>]*><pre>(.*)</pre>", dom.stdout)[1]))


@pytest.mark.parametrize(
    ("kind", "n_splits", "nonlinear"),
    [("heads", 3, False), ("tree", 499, True), ("ensemble-continuous", 5, True)],
)
def test_the_page_acts_as_the_policy_and_lights_its_path(tmp_path, kind, n_splits, nonlinear):
    policy = strategies.random_policy(
        5, kind, n_splits=n_splits, linear=True, shielded=True, nonlinear=nonlinear
    )
    heads = [Head(head.name, head.values, HOSTILE[: len(head)]) for head in policy.heads]
    policy = dataclasses.replace(policy, inputs=Inputs(HOSTILE), heads=heads)
    rows, tree = strategies.edge_rows(policy, 12), policy.trees[0]
    found = worked(dpic.report(policy), rows, tmp_path)

    for row, (shown, lit) in zip(rows.tolist(), found["decisions"], strict=True):
        values = [text.split(" = ", 1)[1] for text in shown]
        if heads:
            assert values == [HOSTILE[index] for index in policy.decide(row)]
        else:
            np.testing.assert_allclose(list(map(float, values)), policy.decide(row), rtol=1e-3)
        leaf = tree.leaf(row, path := [])
        assert lit == [split for split, _ in path] + [~leaf]
    assert found["litBoxes"] and found["litBoxes"] == lit[: len(found["litBoxes"])]
    np.testing.assert_allclose(found["slid"], 1, atol=0.02)
    assert found["rows"] == [1, 3, 2 * n_splits + 1]
    assert found["legend"]
    assert bool(policy.features) == nonlinear
    last = [value_of(feature, rows[-1].tolist()) for feature in policy.features]
    np.testing.assert_allclose(list(map(float, found["features"])), last, rtol=1e-3)
    assert (sorted(found["names"]), found["ran"], found["requests"]) == (sorted(HOSTILE), 0, [])


def test_verdicts_are_shown_and_a_counterexample_can_be_tried(tmp_path):
    (tmp_path / "pole.txt").write_text(POLE.format(test="angle + angular_velocity"))
    rules = [
        {"name": "<b>holds</b>", "when": "angle > 0 and angular_velocity > 0", "require": "action == right"},
        {"name": "fails", "when": "angle < 0", "require": "action == left"},
    ]
    page = dpic.report(tmp_path / "pole.txt", rules={"rule": rules})
    assert re.findall(r'<b class="(\w+)">', page) == ["violated", "proved"]
    assert "&lt;b&gt;holds" in page
    assert worked(page, np.full((1, 4), -1.0), tmp_path)["tried"] == ["action = right"]


def test_returns_are_measured_beside_the_teachers_and_the_other_policies(cli, tmp_path):
    for name, test in (("good", "angle + angular_velocity"), ("poor", "angle")):
        (tmp_path / name).write_text(POLE.format(test=test))
    paths = tmp_path / "good", tmp_path / "poor", "-o", tmp_path / "page.html"
    assert "give --env" in cli("report", *paths).refusal
    playing = "--env", "CartPole-v1", "--episodes", 3, "--teacher", "bundled:cartpole"
    assert cli("report", *paths, *playing).status == 0
    page = (tmp_path / "page.html").read_text()
    shown = dict(re.findall(r">(\w+): <tspan[^>]*>([^<]*)", page))
    assert list(shown) == ["good", "poor", "teacher"]
    assert shown["poor"] == f"{dpic.eval(tmp_path / 'poor', 'CartPole-v1', episodes=3).mean_return:.5g}"
    assert "Size against return" in page


def test_recorded_returns_and_sizes_are_shown_without_an_environment():
    sizes = [{"leaves": 2, "mean_return": 40, "interval": [30, 50]}, {"leaves": 7, "mean_return": 90}]
    record = {
        "mean_return": 90,
        "teacher_return": 100,
        "environment": "Task-v0",
        "episodes": 9,
        "sizes": sizes,
    }
    page = dpic.report(dataclasses.replace(strategies.random_policy(0), provenance=record))
    assert "over 9 episodes of Task-v0, as recorded" in page
    assert re.findall(r"<title>(\d+) leaves: (\d+)", page) == [("2", "40"), ("7", "90")]


def test_a_tree_from_a_log_shows_its_held_out_figures():
    record = {"held_out": {"cost": 0.25, "agreement": 0.875, "rows": 2000}}
    page = dpic.report(dataclasses.replace(strategies.random_policy(0), provenance=record))
    assert re.findall(r"<dt>(agreement|cost|rows)</dt><dd>([^<]*)", page) == [
        ("agreement", "87.5%"),
        ("cost", "0.25"),
        ("rows", "2,000"),
    ]


@pytest.mark.parametrize(
    "junk", [None, "text", [[1], {}], [{"leaves": 0, "mean_return": 1}], 10**400], ids=range(5)
)
def test_a_provenance_of_junk_is_left_out(junk):
    keys = "mean_return", "interval", "teacher_return", "sizes", "held_out", "input_range", "input_typical"
    policy = strategies.random_policy(0)
    assert dpic.report(dataclasses.replace(policy, provenance=dict.fromkeys(keys, junk))) == dpic.report(
        policy
    )
