import gymnasium
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dpic.envs.autopilot import world
from dpic.envs.autopilot.env import Autopilot


def straight_road(*pedestrians, offset=0.0, speed=10.0):
    """Pedestrians stand still at (metres ahead of the car's centre, metres right of the centre line)."""
    env = Autopilot()
    env.reset(seed=0)
    env.road[:] = [(index * world.SPACING, 0, 0, 0) for index in range(len(env.road))]
    env.cars[0] = (world.START, offset, 0, speed, world.START, offset)
    env.walkers[:] = (0, 0, -100, 0, 0, 0)
    for index, (ahead, right) in enumerate(pedestrians):
        env.walkers[index] = (0, 0, world.START + ahead, right, 0, 0)
    return env


def step(env, steer=0, throttle=0):
    return dict(zip(env.input_names, env.step((steer, throttle))[0], strict=True))


def ending(env, steer=0, throttle=0):
    total = 0.0
    for _ in range(300):
        _, reward, terminated, _, info = env.step((steer, throttle))
        total += reward
        if terminated:
            return info["outcome"], total
    return "time", total


def slow_radar(env):
    """Every beam against every stretch of curb and every pedestrian, with points as complex numbers."""
    car, road = env.cars[0], env.road
    bumper = complex(car["x"], car["y"]) + 2 * np.exp(1j * car["heading"])
    distances = []
    for angle in np.radians(np.linspace(-90, 90, 64)):
        to_beam = np.exp(-1j * (car["heading"] + angle))
        hits = [30.0]
        for side in (-6, 6):
            curb = (road["x"] + 1j * road["y"] + 1j * side * np.exp(1j * road["heading"]) - bumper) * to_beam
            for index in np.flatnonzero(curb.imag[:-1] * curb.imag[1:] < 0):
                a, b = curb[index : index + 2]
                hits.append(a.real + (b.real - a.real) * a.imag / (a.imag - b.imag))
        for centre in (env.walkers["x"] + 1j * env.walkers["y"] - bumper) * to_beam:
            if abs(centre.imag) < 0.4 and centre.real > 0:
                hits.append(max(centre.real - np.sqrt(0.4**2 - centre.imag**2), 0))
        distances.append(min(hit for hit in hits if hit >= 0))
    return distances


@settings(max_examples=40)
@given(st.integers(0, 10**6), st.floats(45, 320), st.floats(-3.5, 3.5), st.floats(-3, 3))
def test_the_radar_agrees_with_a_search_of_the_whole_map(seed, along, offset, slant):
    env = Autopilot()
    env.reset(seed=seed)
    x, y, heading = world.place(env.road, along, offset)
    env.cars[0] = (x, y, heading + slant, 5, along, offset)
    assert world.sense(env.road, env.cars, env.walkers)[:64] == pytest.approx(slow_radar(env), abs=1e-3)


def test_low_beams_look_left_and_negative_steer_turns_left():
    env = straight_road(offset=-2)
    seen = step(env)
    assert (seen["radar[0]"], seen["radar[63]"], seen["lane_offset"]) == pytest.approx((4, 8, -2))
    seen = step(env, steer=-1)
    assert seen["radar[0]"] < 4 and seen["heading_error"] < 0 < seen["lane_bearing"]


def test_the_named_inputs_describe_the_pedestrians():
    seen = step(straight_road((24, -1.5), (14, 4)))
    assert [seen[f"pedestrian_distance[{index}]"] for index in range(3)] == pytest.approx([10, 20, 30])
    assert (seen["pedestrian_offset[0]"], seen["pedestrian_passing[1]"]) == (4, -1.5)
    assert (seen["threat_distance"], seen["threat_passing"]) == (20, -1.5)
    assert (seen["speed"], seen["distance_left"]) == (10, 298)
    assert seen["radar[30]"] == pytest.approx(20, abs=0.4)
    assert seen["closing[30]"] == pytest.approx(10, abs=0.1)


def test_a_drive_ends_at_the_destination_a_curb_or_a_pedestrian():
    assert ending(straight_road()) == ("arrived", pytest.approx(15 + 5 - 150 * 0.02))
    assert ending(straight_road(), steer=1)[0] == "curb"
    assert ending(straight_road((30, 1.25)))[0] == "pedestrian"
    assert ending(straight_road((30, 1.35)))[0] == "arrived"


def test_a_car_at_top_speed_cannot_jump_a_pedestrian():
    outcomes = {ending(straight_road((ahead, 0), speed=12))[0] for ahead in np.arange(10, 13, 0.2)}
    assert outcomes == {"pedestrian"}


def test_a_standing_car_hits_nobody_and_runs_out_of_time():
    assert ending(straight_road((1, 0), speed=0), throttle=-5) == ("time", pytest.approx(-6))
    assert gymnasium.spec("dpic/Autopilot-v0").max_episode_steps == 300


def test_pedestrians_wander_but_stay_on_the_road():
    env = Autopilot()
    env.reset(seed=0)
    courses = env.walkers["course"].copy()
    for _ in range(300):
        env.step((0, -5))
        assert np.abs(env.walkers["offset"]).max() < world.HALF_WIDTH
    assert (np.abs(env.walkers["course"]) != np.abs(courses)).all()


def test_an_index_in_place_of_a_value_is_refused():
    with pytest.raises(ValueError, match="from -5 to 5"):
        straight_road().step((10, 0))
