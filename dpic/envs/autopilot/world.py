"""The road, the car, the pedestrians and the sensors, in metres, seconds and radians.

The map's y axis points down, as on a screen, so positive angles and offsets are to the driver's right.
A place on the road is (along, offset): metres along the centre line, and metres to the right of it.

The kernels share three record arrays: `road` holds the centre line's posts, SPACING apart; `cars` holds the
one car; `walkers` holds the pedestrians.
"""

import math

import numpy as np

from dpic.base.kernels import compiled

STEP = 0.2
START, DESTINATION, ROAD_END = 20.0, 320.0, 400.0
SPACING = 4.0
HALF_WIDTH = 6.0
SHARPEST_BEND = 1 / 35

CAR_HALF_LENGTH, CAR_HALF_WIDTH, WHEELBASE = 2.0, 0.9, 2.7
TOP_SPEED = 12.0
CREEP = 0.5  # a pedestrian who touches a car slower than this has not been hit
STEER_NOTCH = math.radians(3.5)
ENGINE_NOTCH, BRAKE_NOTCH = 0.6, 1.4

WALKERS, WALKER_RADIUS = 10, 0.4
WANDER = 0.12  # the deviation of a pedestrian's turn in one step

BEAMS, RANGE = 64, 30.0
BEAM_ANGLES = np.linspace(-math.pi / 2, math.pi / 2, BEAMS)
BEAM_COS, BEAM_SIN = np.cos(BEAM_ANGLES), np.sin(BEAM_ANGLES)
BENDS, BEND_SPACING = 36, 1.0
TRACKS = 6
THREAT_WIDTH = 2.5

DRIVING, ARRIVED, HIT_CURB, HIT_PEDESTRIAN = range(4)


def _record(*fields: str) -> np.dtype:
    return np.dtype([(name, np.float64) for name in fields])


POST = _record("x", "y", "heading", "bend")
CAR = _record("x", "y", "heading", "speed", "along", "offset")
WALKER = _record("x", "y", "along", "offset", "course", "speed")  # course is relative to the road


def new_road(rng: np.random.Generator) -> np.ndarray:
    """A centre line whose curvature drifts between random values, one every 40 metres."""
    along = np.arange(0, ROAD_END + SPACING, SPACING)
    knots = np.arange(0, ROAD_END + 1, 40.0)
    bends = rng.uniform(-SHARPEST_BEND, SHARPEST_BEND, len(knots))
    bends[0] = 0
    for knot in range(2, len(knots)):
        if abs(bends[:knot].sum() + bends[knot]) * 40 > math.pi / 2:  # the road must not cross itself
            bends[knot] = -bends[knot]
    road = np.zeros(len(along), POST)
    road["bend"] = np.interp(along, knots, bends)
    road["heading"] = np.cumsum(road["bend"]) * SPACING
    chords = (road["heading"][1:] + road["heading"][:-1]) / 2
    road["x"][1:] = np.cumsum(np.cos(chords)) * SPACING
    road["y"][1:] = np.cumsum(np.sin(chords)) * SPACING
    return road


def new_car(road: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A car that rolls over the start line, near the middle of the road."""
    offset = rng.uniform(-2, 2)
    x, y, heading = place(road, START, offset)
    return np.array([(x, y, heading + rng.uniform(-0.1, 0.1), 4.0, START, offset)], CAR)


def new_walkers(road: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Pedestrians spread along the road, none within sight of the start."""
    walkers = np.zeros(WALKERS, WALKER)
    walkers["along"] = np.linspace(START + 45, DESTINATION - 15, WALKERS) + rng.uniform(-10, 10, WALKERS)
    walkers["offset"] = rng.uniform(-HALF_WIDTH + 1, HALF_WIDTH - 1, WALKERS)
    walkers["course"] = rng.uniform(-math.pi, math.pi, WALKERS)
    walkers["speed"] = rng.uniform(0.3, 1.0, WALKERS)
    walk(road, walkers, np.zeros(WALKERS))
    return walkers


@compiled()
def place(road: np.ndarray, along: float, offset: float) -> tuple[float, float, float]:
    """The map's x and y of a place on the road, and the road's heading there."""
    index = min(max(int(along / SPACING), 0), len(road) - 2)
    near, far, share = road[index], road[index + 1], along / SPACING - index
    heading = near.heading + share * (far.heading - near.heading)
    x = near.x + share * (far.x - near.x) - offset * math.sin(heading)
    y = near.y + share * (far.y - near.y) + offset * math.cos(heading)
    return x, y, heading


@compiled()
def relative(x: float, y: float, heading: float, to_x: float, to_y: float) -> tuple[float, float]:
    """How far a point is ahead of, and to the right of, a viewer."""
    cos, sin = math.cos(heading), math.sin(heading)
    return (to_x - x) * cos + (to_y - y) * sin, (to_y - y) * cos - (to_x - x) * sin


@compiled()
def walk(road: np.ndarray, walkers: np.ndarray, turns: np.ndarray) -> None:
    """Move each pedestrian one step. `turns` holds a standard normal draw for each."""
    for index in range(len(walkers)):
        walker = walkers[index]
        walker.course += WANDER * turns[index]
        if abs(walker.offset) > HALF_WIDTH - WALKER_RADIUS and walker.offset * math.sin(walker.course) > 0:
            walker.course = -walker.course
        walker.along += STEP * walker.speed * math.cos(walker.course)
        walker.offset += STEP * walker.speed * math.sin(walker.course)
        walker.x, walker.y, _ = place(road, walker.along, walker.offset)


@compiled()
def drive(road: np.ndarray, cars: np.ndarray, walkers: np.ndarray, steer: int, throttle: int) -> int:
    """Move the car one step, as a bicycle, and return DRIVING or how the drive ended."""
    car = cars[0]
    push = throttle * (ENGINE_NOTCH if throttle > 0 else BRAKE_NOTCH)
    car.speed = min(max(car.speed + STEP * push, 0.0), TOP_SPEED)
    turn = STEP * car.speed * math.tan(steer * STEER_NOTCH) / WHEELBASE
    car.x += STEP * car.speed * math.cos(car.heading + turn / 2)
    car.y += STEP * car.speed * math.sin(car.heading + turn / 2)
    car.heading += turn
    for _ in range(3):  # converges on the nearest point of the centre line
        x, y, heading = place(road, car.along, 0.0)
        ahead, car.offset = relative(x, y, heading, car.x, car.y)
        car.along += ahead
    slant = car.heading - heading
    reach = CAR_HALF_WIDTH * abs(math.cos(slant)) + CAR_HALF_LENGTH * abs(math.sin(slant))
    if abs(car.offset) + reach > HALF_WIDTH or car.along < CAR_HALF_LENGTH:
        return HIT_CURB
    for walker in walkers:
        ahead, right = relative(car.x, car.y, car.heading, walker.x, walker.y)
        gap = math.hypot(max(abs(ahead) - CAR_HALF_LENGTH, 0.0), max(abs(right) - CAR_HALF_WIDTH, 0.0))
        if gap < WALKER_RADIUS and car.speed > CREEP:
            return HIT_PEDESTRIAN
    return ARRIVED if car.along >= DESTINATION else DRIVING


@compiled()
def _scan(
    road: np.ndarray, cars: np.ndarray, walkers: np.ndarray, radar: np.ndarray, closing: np.ndarray
) -> None:
    """For each beam from the front bumper: the distance to what it strikes, and how fast that draws near."""
    car = cars[0]
    x = car.x + CAR_HALF_LENGTH * math.cos(car.heading)
    y = car.y + CAR_HALF_LENGTH * math.sin(car.heading)
    radar[:] = RANGE
    here = int(car.along / SPACING)
    sight = int(1.5 * RANGE / SPACING)  # the inner curb is shorter than the centre line
    for offset in (-HALF_WIDTH, HALF_WIDTH):
        ahead = right = 0.0
        for post in range(here - sight, here + sight + 1):
            post_x, post_y, _ = place(road, post * SPACING, offset)
            last_ahead, last_right = ahead, right
            ahead, right = relative(x, y, car.heading, post_x, post_y)
            if post > here - sight and max(ahead, last_ahead) > 0:
                _strike_curb(last_ahead, last_right, ahead, right, radar)
    for beam in range(BEAMS):
        closing[beam] = car.speed * BEAM_COS[beam] if radar[beam] < RANGE else 0.0
    for walker in walkers:
        ahead, right = relative(x, y, car.heading, walker.x, walker.y)
        if not -WALKER_RADIUS < ahead < RANGE + WALKER_RADIUS:
            continue
        course = place(road, walker.along, 0.0)[2] + walker.course - car.heading
        for beam in range(BEAMS):
            along = ahead * BEAM_COS[beam] + right * BEAM_SIN[beam]
            across = right * BEAM_COS[beam] - ahead * BEAM_SIN[beam]
            if along > 0 and abs(across) < WALKER_RADIUS:
                distance = max(along - math.sqrt(WALKER_RADIUS**2 - across**2), 0.0)
                if distance < radar[beam]:
                    radar[beam] = distance
                    away = walker.speed * math.cos(course - BEAM_ANGLES[beam])
                    closing[beam] = car.speed * BEAM_COS[beam] - away


@compiled()
def _strike_curb(ahead_a: float, right_a: float, ahead_b: float, right_b: float, radar: np.ndarray) -> None:
    """Shorten the beams that cross the stretch of curb from a to b."""
    for beam in range(BEAMS):
        side_a = right_a * BEAM_COS[beam] - ahead_a * BEAM_SIN[beam]
        side_b = right_b * BEAM_COS[beam] - ahead_b * BEAM_SIN[beam]
        if (side_a < 0) != (side_b < 0):
            distance = (ahead_a * right_b - right_a * ahead_b) / (side_b - side_a)
            if 0 <= distance < radar[beam]:
                radar[beam] = distance


@compiled()
def _track(cars: np.ndarray, walkers: np.ndarray, tracks: np.ndarray, threat: np.ndarray) -> None:
    """Describe the nearest pedestrians not yet passed, and the first who is bound for the car's lane.

    `tracks` has a column a pedestrian. Its rows are the distance from the bumper along the road, the offset
    from the car, the sideways speed, and the offset expected when the car gets there.
    `threat` takes that first pedestrian's distance, expected offset and sideways speed.
    """
    car = cars[0]
    tracks[:] = 0.0
    threat[:] = 0.0
    tracks[0] = threat[0] = RANGE
    column = 0
    for index in np.argsort(walkers["along"]):
        walker = walkers[index]
        distance = walker.along - car.along - CAR_HALF_LENGTH
        if column == TRACKS or not -2 * CAR_HALF_LENGTH - WALKER_RADIUS < distance < RANGE:
            continue
        drift = walker.speed * math.sin(walker.course)
        wait = max(distance, 0.0) / max(car.speed, 4.0)
        passing = min(max(walker.offset + drift * wait, -HALF_WIDTH), HALF_WIDTH) - car.offset
        tracks[:, column] = distance, walker.offset - car.offset, drift, passing
        column += 1
        if abs(passing) < THREAT_WIDTH and distance < threat[0]:
            threat[:] = distance, passing, drift


@compiled()
def sense(road: np.ndarray, cars: np.ndarray, walkers: np.ndarray) -> np.ndarray:
    """The observation, in the order of `env.INPUTS`."""
    car = cars[0]
    seen = np.empty(2 * BEAMS + BENDS + 4 * TRACKS + 8, np.float32)
    _scan(road, cars, walkers, seen[:BEAMS], seen[BEAMS : 2 * BEAMS])
    bends, rest = seen[2 * BEAMS :], seen[2 * BEAMS + BENDS :]
    heading = place(road, car.along, 0.0)[2]
    for index in range(BENDS):
        further = place(road, car.along + (index + 1) * BEND_SPACING, 0.0)[2]
        bends[index] = math.degrees(further - heading)
    _track(cars, walkers, rest[: 4 * TRACKS].reshape(4, TRACKS), rest[4 * TRACKS : -5])
    slant = (car.heading - heading + math.pi) % (2 * math.pi) - math.pi
    aim = place(road, car.along + 8.0, car.offset)
    ahead, right = relative(car.x, car.y, car.heading, aim[0], aim[1])
    bearing = math.degrees(math.atan2(right, ahead))
    seen[-5:] = car.speed, car.offset, math.degrees(slant), bearing, max(DESTINATION - car.along, 0.0)
    return seen
