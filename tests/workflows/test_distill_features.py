import numpy as np
import pytest

import dpic

BRAKING = """
[system]
actions = [0, 1]
start = { gap = [20, 60], closing = [0, 10] }
step.closing = "max(closing + (-1.2 if action == 1 else 0.4), 0)"
step.gap = "gap - 0.2 * closing"
fails = "gap <= 0"
reward = "-gap / 50 - (100 if gap <= 0 else 0)"
"""
FEATURES = "ttc = gap / closing", "room = gap - closing**2 / 12", "never = sqrt(-1 - abs(room))"


def teacher(obs):
    room = obs[:, 0] - obs[:, 1] ** 2 / 12
    return np.column_stack([room - 6, 6 - room])


@pytest.fixture
def system(tmp_path):
    (tmp_path / "braking.toml").write_text(BRAKING)
    return tmp_path / "braking.toml"


@pytest.mark.parametrize(
    "options",
    [
        {"teacher": teacher},
        pytest.param({"teacher": teacher, "method": "viper"}, marks=pytest.mark.slow),
        pytest.param({"teacher": teacher, "sweep": True, "max_leaves": 3}, marks=pytest.mark.slow),
        pytest.param({"steps": 3_000_000}, marks=pytest.mark.slow),
    ],
)
def test_the_reported_return_is_that_of_the_saved_policy(system, tmp_path, options):
    notices, path = [], tmp_path / "tree.json"
    options = {"max_leaves": 2, "steps": 20_000, "max_episode_steps": 60} | options
    record = dpic.distill(
        env=system, features=FEATURES, output=path, notify=notices.append, **options
    ).provenance
    saved = dpic.load(path)
    assert saved.inputs.names == ("gap", "closing")
    assert saved.features and "never" not in [feature.name for feature in saved.features]
    assert "never, so the policy does not have" in notices[-1]
    again = dpic.eval(saved, system, episodes=record["episodes"], max_episode_steps=60)
    assert again.mean_return == pytest.approx(record["mean_return"], abs=1e-9)
    assert again.mean_return > -25


@pytest.mark.slow
def test_a_claim_is_proved_of_a_tree_on_features(system):
    system.write_text(f'{BRAKING}[[claim]]\nname = "apart"\nalways = "gap > 0"\nwithin = 30\n')
    options = {"max_leaves": 2, "steps": 2_000_000, "max_episode_steps": 30, "notify": print}
    policy = dpic.distill(teacher, system, rules=system, features=FEATURES[1:2], **options)
    assert policy.provenance["claims_proved"] and policy.features
    dpic.verify(policy, system).assert_proved()


@pytest.fixture
def log(tmp_path):
    """Whole numbers, so that many rows divide by zero or lie on a threshold."""
    gap, closing = np.random.default_rng(0).integers(0, 12, (2, 600))
    rows = [
        f"{g},{c},{'brake' if c and g <= 1.5 * c else 'coast'}" for g, c in zip(gap, closing, strict=True)
    ]
    (tmp_path / "log.csv").write_text("\n".join(["gap,closing,action", *rows]))
    return tmp_path / "log.csv"


def test_a_log_is_learnt_under_rules_that_name_a_feature(cli, log, tmp_path):
    rules, path = tmp_path / "rules.toml", tmp_path / "tree.pkl"
    rules.write_text('[[rule]]\nname = "late"\nwhen = "ttc < 1"\nrequire = "action == brake"')
    given = "--feature", FEATURES[0], "--feature", "spare = gap * closing"
    result = cli("distill", log, *given, "--max-leaves", 2, "--rules", rules, "-o", path, "--json")
    assert (result.json["features"], result.json["held_out"]["agreement"]) == (["ttc"], 1)
    assert "no use for spare" in result.err
    assert dpic.load(path).predict([[3, 2], [3, 0], [0, 0]]).tolist() == ["brake", "coast", "coast"]


@pytest.mark.parametrize(
    ("feature", "fault"),
    [
        ("gap / closing", "NAME ="),
        ("t = gapp", "'gapp'"),
        ("gap = closing", "taken"),
        ("t = sin(gap)", "sin"),
    ],
)
def test_a_bad_feature_is_refused(cli, log, tmp_path, feature, fault):
    result = cli("distill", log, "--feature", feature, "-o", tmp_path / "tree.pkl")
    assert result.status == 2 and fault in result.err.splitlines()[-1]
    assert not (tmp_path / "tree.pkl").exists()
