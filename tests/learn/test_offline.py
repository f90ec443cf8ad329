"""`dpic collect`, and `dpic distill` from logs, as a user runs them."""

import numpy as np
import pytest

import dpic

pytestmark = pytest.mark.filterwarnings("ignore:read .* rows", "ignore:.*cloning")

rng = np.random.default_rng(0)
OBS = rng.uniform(-1, 1, (2000, 3)).astype(np.float32)
Q = np.column_stack([OBS[:, 0], np.full(len(OBS), 0.25)])


def save_table(path, header, *columns):
    np.savetxt(path, np.column_stack(columns), delimiter=",", header=header, comments="", fmt="%.9g")
    return path


def test_a_collected_log_gives_a_tree_that_balances_the_pole(cli, tmp_path):
    log, tree = tmp_path / "data.npz", tmp_path / "tree.pkl"
    collected = cli(
        "collect", "bundled:cartpole", "--env", "CartPole-v1", "--steps", 3000, "-o", log, "--json"
    )
    with np.load(log) as arrays:
        assert len(arrays["obs"]) == len(arrays["actions"]) == collected.json["rows"] >= 3000
        assert arrays["episode"][-1] == collected.json["episodes"] - 1
    result = cli("distill", log, "--max-leaves", 2, "--splits", "linear", "-o", tree, "--json").json
    assert result["held_out"]["agreement"] > 0.8
    assert result["environment"] == "CartPole-v1"
    policy = dpic.load(tree)
    assert (policy.inputs.names[2], policy.heads[0].labels) == ("angle", ("left", "right"))
    assert dpic.eval(policy, "CartPole-v1", episodes=5).mean_return > 200


def test_a_continuous_teacher_is_collected_with_its_bounds(tmp_path):
    def damp(obs):
        return -0.5 * np.asarray(obs)[..., 2:]

    dpic.collect(damp, "Pendulum-v1", tmp_path / "data.npz", steps=600)
    policy = dpic.distill(tmp_path / "data.npz", max_leaves=1)
    assert (policy.outputs[0].low, policy.outputs[0].high) == (-2, 2)
    assert [policy.act([1, 0, speed]) for speed in (1, 8)] == [(-0.5,), (-2,)]


@pytest.mark.parametrize(
    ("option", "value"), [("-o", "data.csv"), ("--steps", 0), ("-o", "nowhere/data.npz")]
)
def test_collect_refuses_before_it_plays(cli, option, value):
    assert str(value) in cli("collect", "bundled:cartpole", "--env", "CartPole-v1", option, value).refusal


def test_a_tables_names_become_the_policys(cli, tmp_path):
    log = save_table(tmp_path / "log.csv", "gap,speed,lane,q_go,q_brake", OBS, Q)
    outcome = cli("distill", log, "--max-leaves", 4, "-o", tmp_path / "tree.json")
    assert "held-out agreement" in outcome.out
    assert "inputs: gap, speed, lane" in outcome.err
    policy = dpic.load(tmp_path / "tree.json")
    assert (policy.inputs.names, policy.heads[0].labels) == (("gap", "speed", "lane"), ("go", "brake"))
    assert policy.body.tree.threshold.tolist() == [0.25]


def test_columns_are_chosen_on_the_command_line(cli, tmp_path):
    log = save_table(tmp_path / "log.csv", "a,b,c,go,brake", OBS, Q)
    assert "--q-columns" in cli("distill", log, "-o", tmp_path / "tree.pkl").refusal
    cli("distill", log, "--q-columns", "go,brake", "--ignore-columns", "c", "-o", tmp_path / "tree.pkl")
    assert dpic.load(tmp_path / "tree.pkl").inputs.names == ("a", "b")


def test_held_out_rows_are_not_learnt_even_where_steps_repeat(tmp_path):
    noise = np.repeat(rng.integers(2, size=400), 5)
    np.savez(tmp_path / "log.npz", obs=np.repeat(OBS[:400], 5, axis=0), actions=noise)
    policy = dpic.distill(tmp_path / "log.npz", max_leaves=200)
    held_out = policy.provenance["held_out"]
    assert held_out["rows"] + policy.provenance["rows"] == 2000
    assert held_out["cost"] == pytest.approx(1 - held_out["agreement"])
    assert (
        held_out["agreement"] < 0.7 < 0.9 < np.mean(policy.predict(np.repeat(OBS[:400], 5, axis=0)) == noise)
    )


def test_a_few_rows_are_all_learnt(tmp_path):
    np.savez(tmp_path / "log.npz", X=[[0], [1]], y=[3, 7])
    with pytest.warns(UserWarning, match="cloning"):
        policy = dpic.distill(tmp_path / "log.npz")
    assert policy.predict([[0], [1]]).tolist() == [3, 7]
    assert "held_out" not in policy.provenance


def test_a_teacher_labels_a_log_of_observations(tmp_path):
    log = save_table(tmp_path / "log.csv", "x,v,angle,spin", rng.normal(scale=0.1, size=(1000, 4)))
    policy = dpic.distill("bundled:cartpole", data=log, max_leaves=8)
    fresh = rng.normal(scale=0.1, size=(1000, 4)).astype(np.float32)
    assert np.mean(policy.predict(fresh) == dpic.load_teacher("bundled:cartpole").act(fresh)[:, 0]) > 0.8
    assert policy.inputs.names == ("x", "v", "angle", "spin")
    with pytest.raises(dpic.DpicError, match=r"4 inputs.* they are x, v, angle; .*--input-columns"):
        dpic.distill("bundled:cartpole", data=save_table(log, "x,v,angle", OBS))


def test_logged_masks_bind_the_policy(tmp_path):
    allowed = np.column_stack([OBS[:, 1] > -0.99, np.ones(len(OBS))])
    log = save_table(
        tmp_path / "log.csv", "a,b,c,action_mask[0],action_mask[1],q0,q1", OBS, allowed, np.add(Q, [5, 0])
    )
    policy = dpic.distill(log, max_leaves=1)
    assert [policy.act([0, 0, 0, mask, 1]) for mask in (1, 0)] == [0, 1]
    assert policy.provenance["held_out"]["agreement"] == 1


def masked_log(path, actions, masks, header="ActionMask0,ActionMask1,ActionMask2"):
    rows = "".join(f"{n},{masks},{action}\n" for n, action in enumerate(actions))
    path.write_text(f"x,{header},action\n{rows}")
    return path


@pytest.mark.parametrize("first", [0, 1])
def test_masks_keep_their_actions_where_one_action_is_never_logged(tmp_path, first):
    header = ",".join(f"action_mask_{first + n}" for n in range(3))
    log = masked_log(tmp_path / "log.csv", [first, first + 2, first + 2], "1,1,1", header)
    policy = dpic.distill(log, max_leaves=1, input_names=["x", "a", "b", "c"])
    assert [policy.act([0, *masks]) - first for masks in ([1, 0, 1], [1, 1, 0], [0, 1, 0])] == [2, 0, 1]


@pytest.mark.parametrize(
    ("actions", "masks", "message"),
    [
        ([0, 1, 1], "0,0,1", "a mask must be 1 where its action is allowed"),
        (["up", "down", "left"], "1,1,1", "in the order down, left, up; .* action_mask_down"),
        ([5, 6], "1,1,1", "one for each action"),
    ],
)
def test_masks_that_are_inverted_or_of_unknown_actions_are_refused(tmp_path, actions, masks, message):
    with pytest.raises(dpic.DpicError, match=message):
        dpic.distill(masked_log(tmp_path / "log.csv", actions, masks))


def remarks_on(teacher, log, **options):
    said = []
    policy = dpic.distill(teacher, data=log, max_leaves=2, notify=said.append, **options)
    return policy, said[1:]


@pytest.mark.parametrize("spelling", [(0, 1), (1, 2), ("go", "brake")])
def test_a_teacher_that_does_not_take_the_logged_actions_is_reported(tmp_path, spelling):
    def teacher(obs):
        return np.column_stack([obs[:, 0], np.full(len(obs), 0.25)])

    rows = (f"{a},{b},{c},{spelling[a < 0.25]}\n" for a, b, c in OBS.tolist())
    (tmp_path / "log.csv").write_text("a,b,c,action\n" + "".join(rows))
    policy, said = remarks_on(teacher, tmp_path / "log.csv")
    assert (said, policy.heads[0].values) == ([], (0, 1))
    assert policy.heads[0].labels == (spelling if "go" in spelling else ("0", "1"))
    _, said = remarks_on(
        teacher, tmp_path / "log.csv", log_options=dpic.LogOptions(input_columns=["b", "a", "c"])
    )
    assert "takes the logged action in only" in said[0]


def test_a_teachers_continuous_actions_are_checked_against_the_log_too(tmp_path):
    log = save_table(tmp_path / "log.csv", "a,b,c,action_x,action_y", OBS, 2 * OBS[:, :2])
    continuous = {"teacher_options": dpic.TeacherOptions(outputs="continuous")}
    assert remarks_on(lambda obs: 2 * obs[:, :2], log, **continuous)[1] == []
    assert "in only" in remarks_on(lambda obs: obs[:, :2], log, **continuous)[1][0]
    assert "check --teacher-outputs" in remarks_on(lambda obs: 2 * obs[:, :2], log)[1][0]


def test_a_workbook_is_refused_as_a_log_and_not_as_a_teacher(cli):
    assert "save it as .npz, .csv" in cli("distill", "log.ods").refusal


def test_sample_weights_decide_a_leaf(tmp_path):
    log = save_table(tmp_path / "log.csv", "x,action,sample_weight", [0, 0, 0], [0, 0, 1], [1, 1, 3])
    assert dpic.distill(log).act([0]) == 1


def test_continuous_actions_count_alike_whatever_their_units(tmp_path):
    actions = np.column_stack([0.001 * np.sign(OBS[:, 0]), 1000 * rng.normal(size=len(OBS))])
    log = save_table(tmp_path / "log.csv", "a,b,c,action_steer,action_noise", OBS, actions)
    policy = dpic.distill(
        log, max_leaves=2, leaf_model="constant", log_options=dpic.LogOptions(action_type="continuous")
    )
    assert policy.action_names == ("action_steer", "action_noise")
    assert policy.predict([[-1, 0, 0], [1, 0, 0]])[:, 0] == pytest.approx([-0.001, 0.001])


def test_the_papers_offline_methods_run_on_a_log(tmp_path):
    np.savez(tmp_path / "log.npz", obs=OBS, q=Q)
    policy = dpic.distill(tmp_path / "log.npz", max_leaves=2, method="dpic-rm")
    assert policy.provenance["held_out"]["agreement"] > 0.95
    assert policy.provenance["settings"]["alpha"] in (0.02, 0.04, 0.08, 0.1, 0.15)
    with pytest.raises(dpic.DpicError, match="needs an environment"):
        dpic.distill(tmp_path / "log.npz", method="viper")


def test_held_out_figures_are_of_the_shielded_tree(tmp_path):
    np.savez(tmp_path / "log.npz", obs=OBS, q=Q)
    rules = {"rule": [{"name": "never the first", "require": "action == 1"}]}
    plain, safe = (dpic.distill(tmp_path / "log.npz", max_leaves=2, rules=each) for each in (None, rules))
    assert plain.provenance["held_out"]["agreement"] > 0.98
    assert safe.provenance["held_out"]["agreement"] == pytest.approx(np.mean(OBS[:, 0] < 0.25), abs=0.1)


@pytest.mark.parametrize(("limit", "status"), [(100, 0), (0, 1)])
def test_claims_are_decided_on_a_tree_from_a_log(cli, tmp_path, limit, status):
    (tmp_path / "log.csv").write_text("level,action\n" + "".join(f"{n},{int(n < 5)}\n" for n in range(10)))
    system = '[system]\nstart.level = 0\nstep.level = "level + action"\n'
    (tmp_path / "rules.toml").write_text(f'{system}[[claim]]\nalways = "level <= {limit}"\nwithin = 20')
    options = "--rules", tmp_path / "rules.toml", "--input-names", "height", "-o", tmp_path / "tree.pkl"
    assert cli("distill", tmp_path / "log.csv", *options).status == status
    assert cli("verify", tmp_path / "tree.pkl", tmp_path / "rules.toml").status == status
