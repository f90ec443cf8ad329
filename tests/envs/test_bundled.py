import pytest

import dpic
from dpic.envs.bundled import FOLDER, teacher_path
from dpic.learn.teaching import Expert
from dpic.rollout.task import open_task
from examples.autopilot.flagship import try_out
from tests import needs


def test_each_teacher_is_under_a_megabyte():
    sizes = {path.stem: path.stat().st_size for path in FOLDER.iterdir()}
    assert sizes.keys() == {"autopilot", "cartpole", "fighting", "pong"}
    assert max(sizes.values()) < 1_000_000


@pytest.mark.parametrize(("name", "success"), [("Autopilot", "arrived"), ("Fighting", "won")])
@pytest.mark.slow
def test_the_teacher_succeeds_in_nine_episodes_of_ten(name, success):
    expert = Expert.for_task(f"bundled:{name}", open_task(f"dpic/{name}-v0"))
    assert try_out(f"dpic/{name}-v0", expert.act, 60).outcomes[success] >= 54


def test_the_cartpole_teacher_never_falls():
    assert dpic.eval("bundled:cartpole", "CartPole-v1", episodes=10).mean_return == 500


def test_the_pong_teacher_wins_from_its_own_observation():
    needs.module("ale_py")
    assert dpic.eval("bundled:pong", "dpic/Pong-v0", episodes=2).mean_return >= 20


def test_an_unknown_name_is_refused_with_the_known_ones():
    with pytest.raises(dpic.DpicError, match="bundled:autopilot, bundled:cartpole"):
        teacher_path("bundled:../pong")
