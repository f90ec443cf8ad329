import tomllib

import gymnasium
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import dpic
from dpic.rollout.actor import actor
from dpic.rollout.compiled import compiled_evaluator
from dpic.rollout.episodes import play
from dpic.rollout.evaluator import GymnasiumEvaluator
from dpic.rollout.failures import watching
from dpic.rollout.players import compiled
from dpic.rollout.statistics import paired_interval
from dpic.rollout.task import open_task
from dpic.spec.rules import read_rules
from tests.rollout import toys
from tests.verify.risk.hazards import DRIFT, STEERER, WALKER, Reporting, noises, policy

FELL = tuple(np.flatnonzero(noises(60) > 0.8).tolist())
ALL = tuple(range(60))


def failing(condition, player=None, env=Reporting):
    return dpic.eval(player or policy(WALKER), env, fails=condition, episodes=60).failing_seeds


@pytest.mark.parametrize(
    ("condition", "seeds"),
    [
        (None, FELL),
        ("info.outcome == 'fell'", FELL),
        ("info['outcome'] in ('fell', 'sank')", FELL),
        ("info.outcome != 'home'", FELL),  # false at the steps that lack the key
        ("info.outcome not in ['home']", FELL),
        ("not info.outcome == 'home'", ALL),
        ("info.is_success == False", FELL),
        ("terminated and not info.is_success", FELL),
        ("info.mood == 'WILD'", FELL),
        ("info.car.at[1] > 0.8", FELL),
        ("noise > 0 and sqrt(noise) * noise**2 > sqrt(0.8) * 0.64", FELL),
        ("(x[1] if info.time == 2 else 0) > 0.8", FELL),
        ("isnan(info.is_success)", ()),
        ("truncated or reward > 0 or move == stay", ()),
    ],
)
def test_a_condition_picks_the_episodes_that_it_describes(condition, seeds):
    assert 0 < len(FELL) < 15
    assert failing(condition) == seeds


def test_inputs_are_those_after_the_step_and_the_action_is_the_one_that_led_there():
    starts = np.array([Reporting().reset(seed=seed)[0][0] for seed in ALL])
    assert failing("abs(place) > 0.8") == ()  # the first step already leaves that
    assert failing("info.time == 1 and move == on and place > 0") == tuple(
        np.flatnonzero((starts <= 0) & (starts > -0.2))
    )


def test_an_episode_that_dpic_cuts_is_truncated():
    result = dpic.eval(policy(WALKER), Reporting, fails="truncated", max_episode_steps=2, episodes=5)
    assert result.failures == 5


def test_positions_follow_the_policy_and_names_follow_the_environment():
    swapped = policy(WALKER.replace("place, noise", "NOISE, place"))
    assert failing("x[0] > 0.8", swapped) == failing("noise > 0.8", swapped) == FELL
    assert failing("noise > 0.8", policy(WALKER.replace("place, noise", "place"))) == FELL
    assert failing("noise > 0.8", toys.line_teacher) == FELL


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        (
            "info.outcom == 'fell'",
            "no step of 60 episodes of Reporting had info.outcom; did you mean 'info.outcome'",
        ),
        ("info.time > 0 or not info.crashed", "had info.crashed"),
        ("info.outcome > 1", "takes info.outcome as a number, but that is 'home'"),
        ("info.outcome", "as true or false"),
        ("info.time == 'late'", "as text"),
        ("info.car.at > 0", "as a number"),
        ("info", "name one of its keys"),
        ("plaice > 0", "did you mean 'place'"),
        ("1 > 2", "reads nothing"),
        ("reward", "a condition is needed"),
        ("__import__('os').getpid() > 0", "only a name can have"),
    ],
)
def test_a_condition_that_cannot_mean_what_it_says_is_refused(condition, message):
    with pytest.raises(dpic.DpicError, match=message):
        failing(condition)


def test_a_text_that_never_occurs_is_pointed_out():
    with pytest.warns(UserWarning, match="info.outcome was never 'fel'; it was 'fell', 'home'"):
        assert failing("info.outcome == 'fel'") == ()


def test_an_environment_that_reports_no_success_has_no_failures_by_default():
    assert dpic.eval(policy(WALKER), toys.Named, episodes=2).failures is None


def test_the_command_gives_the_exact_bound_and_compares_on_common_seeds(cli, tmp_path):
    (tmp_path / "walker.txt").write_text(WALKER)
    (tmp_path / "runner.txt").write_text(WALKER.replace("else: back", "else: on"))
    arguments = "eval", tmp_path / "runner.txt", "--env", "tests.verify.risk.hazards:Reporting"
    arguments += "--fails", "place > 0.7", "--against", tmp_path / "walker.txt"
    result = cli(*arguments, "--json").json
    exact = stats.binomtest(result["failures"], 100, alternative="less").proportion_ci(0.95)
    assert result["failure_bound"] == pytest.approx(exact.high)
    assert result["failure_rate"] == len(result["failing_seeds"]) / 100
    assert set(result["against"]["failing_seeds"]) < set(result["failing_seeds"])
    low, high = result["difference"]["failure_interval"]
    assert 0 < low < result["failure_rate"] - result["against"]["failure_rate"] < high
    assert result["difference"]["interval"][1] < 0
    assert "failures less the other's" in cli(*arguments).out


@pytest.mark.parametrize(
    ("episodes", "first", "second"), [(100, 0.03, 0.01), (1000, 0.08, 0.035), (30, 0.2, 0)]
)
def test_the_interval_of_a_difference_in_rates_covers_the_truth(episodes, first, second):
    counts = np.random.default_rng(0).multinomial(episodes, [first, second, 1 - first - second], 4000)
    low, high = np.array([paired_interval(a, b, episodes) for a, b, _ in counts.tolist()]).T
    assert np.mean((low <= first - second) & (first - second <= high)) > 0.935


FLOWING = DRIFT.replace('step = { place = "place +', 'period = 1\nflow = { place = "').replace(
    '= "drift"', '= "0"'
)
NUMBERS = st.sampled_from(["place", "spare", "drift", "state.place", "reward", "action", "place * spare"])
TESTS = st.one_of(
    st.builds("{} > {}".format, NUMBERS, st.sampled_from([-0.3, 0.05, 0.6, 1])),
    st.sampled_from(["terminated", "truncated", "info.failed", "info.failed == 1", "action == left"]),
)
CONDITIONS = st.builds("{} {} {}".format, TESTS, st.sampled_from(["and", "and not", "or"]), TESTS)


@pytest.mark.parametrize("text", [DRIFT, FLOWING], ids=["step", "flow"])
@settings(max_examples=25)
@given(condition=CONDITIONS)
def test_compiled_episodes_fail_where_stepped_ones_do(text, condition):
    file, tree = read_rules(tomllib.loads(text), needs_goal=False), policy(STEERER)
    task = watching(open_task(file, max_episode_steps=4), condition, tree)
    stepped = play(task.fitted_to(tree), actor(tree), range(40))
    fast = compiled(task, tree).play_template(range(40))
    assert (fast.failed.tolist(), fast.returns.tolist()) == (
        stepped.failed.tolist(),
        stepped.returns.tolist(),
    )


def test_both_evaluators_tell_which_episodes_fail():
    tree = policy("inputs: x[0..3]\naction: 0, 1\nif x[2] <= 0: 0\nelse: 1")
    task = watching(open_task("CartPole-v1"), "terminated and x[2] > 0", tree)
    assert compiled_evaluator(watching(task, "info.crashed", tree), tree) is None
    (modelled,) = compiled_evaluator(task, tree).play([(tree.body, range(20))])
    (played,) = GymnasiumEvaluator(task, tree).play([(tree.body, range(20))])
    env, expected = gymnasium.make("CartPole-v1"), []
    for seed in range(20):
        observation, over = env.reset(seed=seed)[0], False
        while not over:
            observation, _, over, *_ = env.step(tree.act(observation))
        expected.append(observation[2] > 0)
    assert played.failed.tolist() == modelled.failed.tolist() == expected and 0 < sum(expected) < 20

    tree = policy(STEERER)
    task = watching(
        open_task(read_rules(tomllib.loads(DRIFT), needs_goal=False), max_episode_steps=4), "spare > 1", tree
    )
    (played,) = compiled_evaluator(task, tree).play([(tree.body, range(20))], states=2)
    assert played.failed.tolist() == play(task.fitted_to(tree), actor(tree), range(20)).failed.tolist()
