"""The kernel that plays episodes: it fills a block's lanes, and gives each free lane the next episode."""

from typing import NamedTuple

import numpy as np

from dpic.base.deadline import Flag
from dpic.base.kernels import inner, kernel
from dpic.tape.blocks import run_block
from dpic.tape.program import Floats, Integers
from dpic.tape.seeding import Words, seed_generator, uniform
from dpic.tape.stepping import DUE, OVER, STATE, STEP
from dpic.tape.trees import ONE, Forest, walk


class Loop(NamedTuple):
    """A Stepper's code and the `initial` value of each row that a lane carries, with the first row of its
    `disturbances`, `inputs` and `leaves`. `starts` and `bounds` are a System's `start` and `bounds`.
    """

    start: Integers
    observe: Integers
    move: Integers
    initial: Floats
    starts: Floats
    bounds: Floats
    disturbances: int
    inputs: int
    leaves: int
    trees: int


class Batch(NamedTuple):
    """Episodes. Each plays one of a forest's `bodies`, and leaves the first rows of its lane in `kept`.

    If there are `seeds`, they give the starts and the disturbances. If not, `kept` holds the start, and
    `given[episode]` has a row of disturbances for each step, and repeats. `track[episode, step]` takes the
    rows `recorded` after so many steps.
    """

    bodies: Integers
    seeds: Words
    generators: Words
    given: Floats
    kept: Floats
    recorded: Integers
    track: Floats


@inner
def _begin(loop: Loop, batch: Batch, values: Floats) -> None:
    """Draw the starts, and judge them."""
    kept, width = batch.kept, values.shape[1]
    for episode in range(len(batch.seeds)):
        generator = batch.generators[episode]
        seed_generator(generator, batch.seeds[episode])
        for axis in range(loop.starts.shape[1]):
            kept[episode, STATE + axis] = uniform(generator, loop.starts[0, axis], loop.starts[1, axis])
    for first in range(0, len(kept), width):
        lanes = min(width, len(kept) - first)
        for row in range(kept.shape[1]):
            for lane in range(lanes):
                values[row, lane] = kept[first + lane, row]
        for axis in range(loop.starts.shape[1] if len(batch.recorded) else 0):
            for lane in range(lanes):
                batch.track[first + lane, 0, axis] = values[STATE + axis, lane]
        run_block(loop.start, values, lanes)
        for row in range(kept.shape[1]):
            for lane in range(lanes):
                kept[first + lane, row] = values[row, lane]


@kernel
def play(
    loop: Loop,
    forest: Forest,
    batch: Batch,
    steps: int,
    values: Floats,
    owners: Integers,
    stops: tuple[Flag, Flag],
) -> None:
    """Play each episode for at most `steps`, or until one of `stops` is set.

    `owners` has room for each lane's episode, and under that for its body.
    """
    _begin(loop, batch, values)
    kept, bounds = batch.kept, loop.bounds
    playing, bodies = owners[0], owners[1]
    lanes = waiting = 0
    while not (stops[0][0] or stops[1][0]):
        while lanes < len(playing) and waiting < len(kept):
            for row in range(len(loop.initial)):
                values[row, lanes] = kept[waiting, row] if row < kept.shape[1] else loop.initial[row]
            playing[lanes], bodies[lanes] = waiting, batch.bodies[waiting]
            lanes, waiting = lanes + 1, waiting + 1
        if not lanes:
            return

        for axis in range(bounds.shape[1]):
            for lane in range(lanes):
                if values[DUE, lane]:
                    if len(batch.seeds):
                        drawn = uniform(batch.generators[playing[lane]], bounds[0, axis], bounds[1, axis])
                    else:
                        drawn = batch.given[
                            playing[lane], int(values[STEP, lane]) % batch.given.shape[1], axis
                        ]
                    values[loop.disturbances + axis, lane] = drawn
        run_block(loop.observe, values, lanes)
        walk(
            forest,
            loop.trees,
            bodies[:lanes],
            values[DUE],
            values[loop.inputs + ONE :],
            values[loop.leaves :],
        )
        run_block(loop.move, values, lanes)

        for lane in range(lanes - 1, -1, -1):
            if not values[DUE, np.uint64(lane)]:
                continue
            step = values[STEP, np.uint64(lane)]
            for column in range(len(batch.recorded)):
                batch.track[playing[lane], int(step), column] = values[batch.recorded[column], lane]
            if values[OVER, np.uint64(lane)] or step >= steps:
                for row in range(kept.shape[1]):
                    kept[playing[lane], row] = values[row, lane]
                lanes -= 1
                playing[lane], bodies[lane] = playing[lanes], bodies[lanes]
                for row in range(len(loop.initial)):
                    values[row, lane] = values[row, lanes]


@kernel
def finish(loop: Loop, batch: Batch, code: Integers, values: Floats) -> None:
    """Run `code` on each finished episode, under the disturbances that one more step would have.

    An episode keeps the disturbances of its last step, which explain a fault.
    """
    kept, bounds, width = batch.kept, loop.bounds, values.shape[1]
    for first in range(0, len(kept), width):
        lanes = min(width, len(kept) - first)
        for lane in range(lanes):
            episode = first + lane
            for row in range(kept.shape[1]):
                values[row, lane] = kept[episode, row]
            for axis in range(bounds.shape[1]):
                if len(batch.seeds):
                    drawn = uniform(batch.generators[episode], bounds[0, axis], bounds[1, axis])
                else:
                    drawn = batch.given[episode, int(kept[episode, STEP]) % batch.given.shape[1], axis]
                values[loop.disturbances + axis, lane] = drawn
        run_block(code, values, lanes)
        for lane in range(lanes):
            for row in range(loop.disturbances):
                kept[first + lane, row] = values[row, lane]
