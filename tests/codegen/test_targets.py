"""Every kind of policy, in every target, under its real toolchain."""

import itertools
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import dpic
from dpic.base import floats
from dpic.base.signature import Head, Inputs, Output
from dpic.expressions import expression as ex
from dpic.policy.bodies import ContinuousTree, DiscreteTree, Ensemble, Member
from dpic.policy.policy import Policy
from dpic.policy.shield import Clamp, Guard
from dpic.policy.text.reader import read
from dpic.policy.tree import Tree
from dpic_codegen.targets import source
from tests import needs
from tests.codegen.running import STRICT, TARGETS, assert_agree, disagreements, job, search_tree
from tests.strategies import KINDS, random_policy

every_target = pytest.mark.parametrize("target", TARGETS)
slow_but_for_c = pytest.mark.parametrize(
    "target", [pytest.param(name, marks=() if name == "c" else pytest.mark.slow) for name in TARGETS]
)

HOSTILE = (
    "class",
    "2nd",
    "a b",
    "größe",
    "*/",
    '"; x',
    "ends in \\",
    "two\nlines\r\u2028\x85",
    "??/",
    "</script><!--",
    "--[[ ]] {{ x }} $y %s {0}",
    "\u202e\t😀\x7f",
)
STUMP = Tree([], [], [], [], [], [1.0])


@pytest.fixture(autouse=True)
def strict_c(monkeypatch):
    monkeypatch.setenv("CC", "cc")
    monkeypatch.setenv("CFLAGS", f"-std=c99 -O1 {STRICT}")


@cache
def every_kind(n_splits=7, first_seed=0):
    choices = itertools.product(KINDS, floats.PRECISIONS, (False, True), (False, True))
    return [
        random_policy(
            seed,
            kind,
            n_splits=n_splits,
            precision=precision,
            linear=linear,
            shielded=shielded,
            shared=seed % 3 == 0,
            typed=seed % 5 < 3,
        )
        for seed, (kind, precision, linear, shielded) in enumerate(choices, first_seed)
    ]


@every_target
def test_every_kind_of_policy_agrees_as_branches_and_as_tables(target):
    assert_agree(target, every_kind(), ("readable", "size"))


@pytest.mark.parametrize("compiler", ["gcc -std=c99 -O2", "clang -std=c99 -O2", "g++ -std=c++11 -O0"])
def test_the_c_layouts_agree_and_are_clean_of_warnings(compiler, monkeypatch):
    needs.program(compiler.split()[0])
    monkeypatch.setenv("CC", compiler)
    monkeypatch.setenv("CFLAGS", STRICT)
    policies = [policy for policy in every_kind(40, 100) if not policy.trees[0].sums]
    assert_agree("c", policies)
    assert_agree("c", [*every_kind()[::7], search_tree(np.arange(300), chain=True)], ("readable", "size"))


def test_each_layout_of_ensembles_is_chosen_for_its_shape_and_agrees():
    def forest(seed, trees, **shape):
        policies = [random_policy(seed + k, "ensemble-heads", **shape) for k in range(trees)]
        members = [replace(m, score=m.score.astype(np.float32)) for p in policies for m in p.body.members]
        return replace(policies[0], body=replace(policies[0].body, members=members))

    large = search_tree(np.arange(5000))
    stepped = [Member(tree, np.eye(3)[np.arange(tree.n_leaves) % 3]) for tree in (*large.trees, STUMP)]
    shapes = {
        "typedef uint32_t policy_lanes": forest(0, 9, n_splits=8, shared=True),
        "typedef uint64_t policy_lanes": forest(20, 9, n_splits=60, precision="float64"),
        "policy_find_leaf_1(obs)": forest(40, 2, n_splits=30, n_inputs=60),
        "policy_walk_eight(obs": replace(large, body=Ensemble(stepped, np.zeros(3), np.ones(3))),
    }
    assert [mark for mark, policy in shapes.items() if mark not in dpic.compile(policy, "c")] == []
    assert_agree("c", shapes.values())


@cache
def fitted_models():
    from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier

    rng = np.random.default_rng(0)
    rows = np.column_stack([rng.integers(8, size=400), rng.normal(size=(400, 2))])
    labels = (np.isin(rows[:, 0], (1, 4)) + (rows[:, 1] > rows[:, 2])).astype(int)
    rows[rng.random(rows.shape) < 0.1] = np.nan
    lightgbm, xgboost = needs.module("lightgbm"), needs.module("xgboost")
    few = {"n_estimators": 3, "max_depth": 4, "n_jobs": 1}
    return [
        RandomForestClassifier(**few, random_state=0).fit(rows, labels),
        HistGradientBoostingClassifier(max_iter=2).fit(rows, labels),
        lightgbm.LGBMClassifier(**few, min_data_per_group=5, verbose=-1).fit(
            rows, labels, categorical_feature=[0]
        ),
        xgboost.XGBClassifier(**few).fit(rows, labels),
    ]


@every_target
def test_code_gives_the_source_models_own_answers(target):
    jobs = [job(dpic.load(model), target, k) for k, model in enumerate(fitted_models())]
    assert disagreements(target, jobs) == []
    for model, one in zip(fitted_models(), jobs, strict=True):
        rows = np.array([one.probes.row(number) for number in range(0, len(one.probes.answers), 5)])
        taken = ~(np.abs(rows) > 1e9).any(axis=1)  # the libraries refuse infinities and huge categories
        assert (model.predict(rows[taken]) == one.probes.answers[::5, 0][taken]).all()


def test_gdscript_is_also_the_syntax_of_godot_4():
    parser = needs.module("gdtoolkit.parser").parser
    for policy, goal in zip(every_kind(), itertools.cycle(["speed", "speed", "size"])):
        assert parser.parse(dpic.compile(policy, "gdscript", optimize=goal)).children


@every_target
def test_sorted_outputs_agree(target):
    drawn = (random_policy(seed, "ensemble-continuous", typed=True, shielded=True) for seed in range(8))
    assert_agree(target, [policy for policy in drawn if len(policy.outputs) > 1][:2])


@every_target
def test_a_policy_without_a_split_agrees(target):
    assert_agree(target, [random_policy(5, kind, n_splits=0) for kind in KINDS], ("speed", "size"))


@every_target
def test_a_trees_scores_are_its_leaves_own(target):
    policies = [random_policy(seed, "heads", n_splits=4 * seed, shielded=seed % 2) for seed in range(9)]
    scored = [policy for policy in policies if policy.leaf_merit.any()]
    assert len(scored) > 3
    assert_agree(target, scored, scores=True)


@every_target
def test_numbers_are_read_back_exactly(target):
    rng = np.random.default_rng(0)
    policies = []
    for precision, size in (("float32", 4), ("float64", 8)):
        info = np.finfo(precision)
        anywhere = np.frombuffer(rng.bytes(600 * size), precision)
        ends = [info.max, info.tiny, info.smallest_subnormal, 3 * info.smallest_subnormal, info.tiny / 3]
        usual = [*rng.normal(size=1200), *rng.normal(size=300).round(3), 0.8455124082255701, 7.038531e-26]
        values = floats.narrowed(
            [*anywhere[np.isfinite(anywhere)], *ends, *np.negative(ends), *usual], precision
        )
        policies.append(search_tree(values, precision))
    assert_agree(target, policies)


@every_target
def test_doubles_round_to_float32_as_numpy_rounds_them(target):
    identity = ContinuousTree(STUMP, [[0.0]], [[ex.Sum([1], [ex.Input(0)])]])
    marks = floats.narrowed(
        [0, 1e-45, 3e-45, 1e-38, 1.1754944e-38, 0.1, 1, 2, -4, 16777216, 3.4028235e38], "float32"
    )
    guards = [ex.Compare("<", ex.Input(0), ex.Number(mark)) for mark in marks.tolist()]
    never = [Clamp("marks", ex.AllOf((*guards, ex.FALSE)), 0, high=0)]
    policy = Policy(inputs=Inputs.numbered(1), outputs=[Output("same")], body=identity, clamps=never)
    assert_agree(target, [policy])


@every_target
def test_a_chain_of_depth_1000_agrees(target):
    chain = search_tree(np.arange(1000) / 8, chain=True)
    tree, scores = chain.trees[0], np.eye(3)[chain.body.action[:, 0]]
    forest = replace(chain, body=Ensemble([Member(tree, scores)], np.zeros(3), np.ones(3)))
    assert_agree(target, [chain, forest], n_random=10)


@slow_but_for_c
def test_100000_leaves_agree(target, monkeypatch):
    monkeypatch.setenv("CFLAGS", "-O0")
    assert_agree(target, [huge()], crossed=False)


@cache
def huge():
    return search_tree(np.arange(99_999) - 500.0)


@slow_but_for_c
def test_children_shared_by_exponentially_many_paths_are_not_unfolded(target):
    count = 80
    following = [*range(1, count), ~0, ~1]
    ladder = Tree(
        np.arange(count) % 5, np.arange(count) / 8, [False] * count, following[:-1], following[1:], [1, 1]
    )
    policy = Policy(
        inputs=Inputs.numbered(5), heads=[Head.numbered(2)], body=DiscreteTree(ladder, [[0], [1]])
    )
    assert len(dpic.compile(policy, target)) < 20_000
    assert_agree(target, [policy])


@cache
def long_and_deep():
    inputs = [ex.Input(k % 4) for k in range(1100)]
    deep = ex.Compare("<", inputs[0], ex.Number(0.3))
    for level in range(95):
        deep = (ex.AllOf, ex.AnyOf)[level % 2](
            (ex.Not(deep), ex.Compare("<", inputs[level], inputs[level + 1]))
        )
    conditions = [
        deep,
        ex.Compare("<", ex.Sum(np.resize([1, -0.5, 3], 1100), inputs), ex.Number(1)),
        ex.Compare("<", ex.Min(tuple(inputs[:300])), ex.Number(-1)),
        ex.AnyOf(tuple(ex.Compare("==", part, ex.Number(k % 7)) for k, part in enumerate(inputs))),
    ]
    plain = random_policy(0, "heads", n_inputs=4)
    return [replace(plain, guards=[Guard("rule", when, range(5))]) for when in conditions]


@slow_but_for_c
def test_long_and_deep_conditions_agree(target):
    assert_agree(target, long_and_deep(), n_random=30)


@every_target
def test_hostile_names_stay_text(target):
    named = Head(HOSTILE[7], HOSTILE)
    policy = search_tree(np.arange(12), head=named)
    wide = random_policy(1, n_inputs=14, n_splits=15, linear=True)
    wide = replace(wide, inputs=Inputs((*HOSTILE, "twin", "twin")))
    guards = [Guard(name, ex.IsNan(ex.Input(0)), [0]) for name in HOSTILE]
    assert_agree(target, [policy, replace(policy, guards=guards), wide])
    assert all(name in dpic.compile(wide, target) for name in HOSTILE[:6] if name.isascii())
    assert all(dpic.compile(one, target).isascii() for one in (wide, replace(policy, guards=guards)))
    assert "</script" not in dpic.compile(policy, target)


@every_target
def test_labels_of_every_type_come_back(target):
    values = [(False, True), (0.5, -2.25, 1e-7), (2**31 - 1, -(2**31) + 1), (2**40, 3), ("a", 2, 0.5)]
    assert_agree(target, [search_tree([1, 2, 3], head=Head("action", v)) for v in values], ("speed", "size"))


@every_target
def test_sums_with_brackets_and_quotients_agree_in_every_layout(target):
    one = read("inputs: a, b\naction: x, y\nif (a + b) / 3 <= 1: x\nelse: y", "text")
    many = random_policy(3, "continuous", n_splits=300, linear=True, typed=True)
    assert_agree(target, [one, many], ("speed", "size"))


@pytest.mark.parametrize("target", ["c", "csharp"])
def test_a_name_that_the_code_or_the_language_already_uses_builds(target):
    names = (
        "act inputs actions scores score_count labels labels_0 system array file action driver THRESHOLDS int"
    )
    forest = random_policy(1, "ensemble")
    policies = [replace(forest, heads=[Head("a", "xyz"[: len(forest.heads[0])])]), search_tree([1, 2])]
    for policy in policies:
        plain = job(policy, target, optimize="size")
        named = [replace(plain.options, name=name) for name in names.split()]
        jobs = [replace(plain, code=source.generate(policy, o)[0].encode(), options=o) for o in named]
        assert disagreements(target, jobs) == []


def test_large_trees_run_in_luajit(monkeypatch):
    monkeypatch.setenv("LUA", needs.program("luajit"))
    longest = [search_tree(np.arange(count) + 0.5) for count in (4094, 4096)]
    wide = [
        random_policy(k, kind, n_splits=size, n_inputs=300, linear=True)
        for k, kind in enumerate(("heads", "continuous"))
        for size in (350, 1500)
    ]
    assert_agree("lua", [huge(), *longest, *wide, *every_kind()[::3]], crossed=False, n_random=20)
