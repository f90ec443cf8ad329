"""A piecewise-linear plant without its policy, as linear forms in real numbers.

A row is (constant, slopes...), and a cube is an array of rows: the points at which all of them are positive.
Nothing here covers rounding, so it only makes candidates for a proof.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dpic.base.deadline import check_time
from dpic.base.signature import Output
from dpic.expressions import expression as ex
from dpic.expressions import operators as op
from dpic.spec.systems import System
from dpic.tape.lowering import written
from dpic.tape.program import CHOOSE, Floats, Program, Tape, is_piecewise_linear

_FAR = 10.0  # times the size of the starts and of the claim: where a variable that nothing bounds is cut off
_PADDING = 1e-8  # of a variable's size: more than the rounding in a step
_MOST_SWEEPS = 5000


class Branch(NamedTuple):
    """The row that a kink equals where the cube `tests` holds. `closed` marks the tests that allow 0."""

    value: Floats
    tests: Floats
    closed: tuple[bool, ...] = ()


def pieces_of(
    system: System, condition: ex.Condition, outputs: Sequence[Output], watched: Iterable[int] = ()
) -> Pieces | None:
    """The part of a system that bears on a condition and some inputs. None unless it is piecewise linear."""
    n, m = len(system.states), len(outputs)
    count = n + m + len(system.disturbances) - len(system.noisy)
    tape, inputs, decision = Tape(count), [*range(n), *range(n + m, count)], range(n, n + m)
    for definition in system.definitions:
        inputs.append(written(tape, definition, inputs, decision))
    terms = [ex.AnyOf((ex.Not(condition), system.fails))], system.step, system.observations
    broken, following, observed = ([written(tape, t, inputs, decision) for t in group] for group in terms)

    def read_by(registers: Iterable[int]) -> set[int]:
        return tape.needed(list(registers))[0].intersection(range(n))

    kept = read_by([*broken, *(observed[index] for index in watched)])
    while more := read_by(following[variable] for variable in kept) - kept:
        kept |= more
    seen = [
        value if read_by([value]) <= kept and is_piecewise_linear(tape.program([value])) else tape.false
        for value in observed
    ]
    program = tape.program([*broken, *(following[variable] for variable in sorted(kept)), *seen])
    is_finite = np.isfinite(np.delete(program.constants, [*range(count), *program.ops[:, 1]])).all()
    if system.flow or not (kept and is_finite and is_piecewise_linear(program)):
        return None
    return Pieces(system, sorted(kept), program, outputs)


class Pieces:
    """Rows are over the state, the outputs, the disturbances, and then each kink: a min, max, abs or `if`.

    The state is the system's variables `kept`, and `following` is the next one. `observed` has the policy's
    inputs without their noise, or zeros for one that is not linear. `ranges` is the outputs' (low, high).
    """

    def __init__(self, system: System, kept: list[int], program: Program, outputs: Sequence[Output]) -> None:
        self.kept, self.start = kept, system.start[:, kept]
        self.n_states, self.n_outputs = n, m = len(kept), len(outputs)
        self._pushes = system.bounds[:, : len(system.disturbances) - len(system.noisy)]
        self._first_kink = 1 + n + m + self._pushes.shape[1]
        self._kinks: list[tuple[int, list[Branch]]] = []  # each with 1 for a max, -1 for a min, else 0
        others = range(len(system.states), len(system.states) + m + self._pushes.shape[1])
        rows = self._rows(program, [*kept, *others])[program.results]
        self._broken, self.following, observed = np.split(rows, [1, 1 + n])
        self.observed = observed[:, : 1 + n] * ~observed[:, 1 + n :].any(axis=1, keepdims=True)
        self._in_step = self._read_by(self.following)
        self.ranges = np.array([self._range(1 + n + k, each) for k, each in enumerate(outputs)]).T

    def _range(self, column: int, output: Output) -> list[float]:
        """An output's bounds, or those to which the system clips it."""
        ends = [output.low, output.high]
        for kink, (sign, branches) in enumerate(self._kinks, self._first_kink):
            value, limit = branches[0].value, branches[-1].value
            if sign and np.array_equal(value, np.eye(len(value))[column]) and not limit[1:].any():
                ends, column = [sign * max(sign * end, sign * limit[0]) for end in ends], kink
        return ends

    @cached_property
    def unsafe(self) -> list[Floats]:
        """The cubes of states that break the condition."""
        cubes = self._cubes(self._broken, (False,), self._broken.shape[1])
        return [cube[:, : 1 + self.n_states] for cube in cubes]

    @cached_property
    def estimate(self) -> Floats | None:
        """The state as rows over the policy's inputs, or None if those do not give all of it."""
        slopes, used = self.observed[:, 1:], list[int]()
        for index in np.argsort(np.count_nonzero(slopes, axis=1), kind="stable").tolist():
            used += [index] * int(np.linalg.matrix_rank(slopes[[*used, index]]) > len(used))
        if len(used) < self.n_states:
            return None
        inverse = np.zeros(slopes.T.shape)
        inverse[:, used] = np.linalg.inv(slopes[used])
        return np.column_stack([-inverse @ self.observed[:, 0], inverse])

    def _rows(self, program: Program, variables: list[int]) -> Floats:
        """A row for each register."""
        operations, first = program.ops[:, 0], self._first_kink
        is_kink = np.isin(operations, (op.MINIMUM, op.MAXIMUM, op.ABSOLUTE)) | (operations >= CHOOSE)
        rows = np.zeros((len(program.constants), first + is_kink.sum()))
        rows[:, 0], rows[variables, 1:first] = np.nan_to_num(program.constants), np.eye(first - 1)

        def paths(node: int, tests: Floats, closed: tuple[bool, ...]) -> Iterator[Branch]:
            check_time()
            if node < 0:
                yield Branch(rows[~node], tests, closed)
                return
            test, then, otherwise = program.nodes[node]
            left, right, strict = program.tests[test]
            yield from paths(then, np.vstack([tests, rows[right] - rows[left]]), (*closed, not strict))
            yield from paths(otherwise, np.vstack([tests, rows[left] - rows[right]]), (*closed, bool(strict)))

        for (operation, target, left, right, _), kinked in zip(program.ops.tolist(), is_kink, strict=True):
            if kinked:
                rows[target, first + len(self._kinks)] = 1
                if operation >= CHOOSE:
                    self._kinks.append((0, list(paths(left, rows[:0], ()))))
                    continue
                sides = rows[left], -rows[left] if operation == op.ABSOLUTE else rows[right]
                sign = -1 if operation == op.MINIMUM else 1
                self._kinks.append((sign, [Branch(side, rows[:0]) for side in sides]))
                continue
            a, b = rows[left], rows[right]
            if operation == op.MULTIPLY:
                rows[target] = a * b[0] if a[1:].any() else a[0] * b
            elif operation == op.DIVIDE:
                rows[target] = a / b[0]
            else:
                rows[target] = {op.ADD: a + b, op.SUBTRACT: a - b, op.NEGATE: -a}.get(operation, a)
        for _, branches in self._kinks:  # the main branch comes first
            branches.sort(key=lambda branch: -np.count_nonzero(branch.value[1:]))
        return rows

    def _read_by(self, rows: Floats) -> list[int]:
        """The kinks that rows depend on."""
        is_read = np.asarray(rows[:, self._first_kink :].any(axis=0))
        for place, (_, branches) in reversed(list(enumerate(self._kinks))):
            for branch in branches if is_read[place] else ():
                is_read |= np.vstack([branch.value, branch.tests])[:, self._first_kink :].any(axis=0)
        return np.flatnonzero(is_read).tolist()

    def _cubes(
        self, cube: Floats, closed: tuple[bool, ...], end: int, exact: bool = True
    ) -> Iterator[Floats]:
        """Cubes without kinks that cover a cube whose kinks are before column `end`.

        A row that must be positive on both branches of a kink becomes two rows, or unless the answer is to be
        `exact`, only that of the main branch.
        """
        check_time()
        varies = cube[:, 1:].any(axis=1)
        if not (varies | (cube[:, 0] > 0) | ((cube[:, 0] == 0) & closed)).all():
            return
        cube, closed = cube[varies], tuple(np.array(closed, bool)[varies])
        if not len(kinks := np.flatnonzero(cube[:, self._first_kink : end].any(axis=0))):
            yield cube
            return
        (sign, branches), column = self._kinks[kinks[-1]], self._first_kink + kinks[-1]
        both = sign * cube[:, column] < 0
        either, kept = ~both & (cube[:, column] != 0), np.array(closed)
        common = [_replaced(cube[both], column, branch) for branch in branches[: 2 if exact else 1]]
        for branch in branches if either.any() else branches[:1]:
            rows = np.vstack([*common, _replaced(cube[~both], column, branch), branch.tests])
            flags = (*np.tile(kept[both], len(common)), *kept[~both], *branch.closed)
            yield from self._cubes(rows, flags, column, exact)

    def preimage(self, cube: Floats) -> list[Floats]:
        """Cubes over the state and the outputs that cover all from which a step may lead into a cube."""
        rows = self._stepped(cube)
        return list(map(self._pushed, self._cubes(rows, (False,) * len(rows), rows.shape[1], exact=False)))

    def earlier(self, cube: Floats) -> Floats:
        """The preimage if every kink took its main branch."""
        rows = self._stepped(cube)
        for kink in reversed(self._in_step):
            rows = _replaced(rows, self._first_kink + kink, self._kinks[kink][1][0])
        return self._pushed(rows)

    @cached_property
    def exogenous(self) -> NDArray[np.bool_]:
        """For each state variable, whether no output ever bears on it."""
        n, width = self.n_states, self.following.shape[1]
        reads = np.eye(width, dtype=bool)
        reads[1 : 1 + n] |= self.following != 0
        for column, (_, branches) in enumerate(self._kinks, self._first_kink):
            reads[column] |= np.vstack([rows for branch in branches for rows in branch[:2]]).any(axis=0)
        reads = np.linalg.matrix_power(reads, width)
        return np.logical_not(reads[1 : 1 + n, 1 + n : 1 + n + self.n_outputs].any(axis=1))

    def _stepped(self, cube: Floats) -> Floats:
        rows: Floats = cube[:, 1:] @ self.following
        rows[:, 0] += cube[:, 0]
        return rows

    def _pushed(self, rows: Floats) -> Floats:
        """Each row at its worst disturbance."""
        split = 1 + self.n_states + self.n_outputs
        pushes = rows[:, None, split : self._first_kink] * self._pushes
        return np.column_stack([rows[:, 0] + pushes.max(axis=1).sum(axis=1), rows[:, 1:split]])

    def image(self, box: Floats, outputs: Floats) -> Floats:
        """A (low, high) box around the next states, with room for rounding wherever no clip binds."""
        ends = np.hstack([np.ones((2, 1)), box, outputs, self._pushes, np.zeros((2, len(self._kinks)))])

        def span(rows: Floats) -> Floats:
            terms = rows[..., None, :] * ends
            is_computed = np.count_nonzero(rows, axis=-1) > 1
            room = _PADDING * np.abs(terms).max(axis=-2).sum(axis=-1) * is_computed
            return np.array([terms.min(axis=-2).sum(axis=-1) - room, terms.max(axis=-2).sum(axis=-1) + room])

        for kink in self._in_step:
            sign, branches = self._kinks[kink]
            spans = span(np.array([branch.value for branch in branches]))
            hull = spans[0].min(), spans[1].max()
            ends[:, self._first_kink + kink] = sign * (sign * spans).max(axis=1) if sign else hull
        return span(self.following)

    def settled(self, box: Floats, outputs: Floats, start: Floats | None = None) -> Floats:
        """The part of a box that steps do not leave for good, and that holds the box `start`."""
        for _ in range(_MOST_SWEEPS):
            image = self.image(box, outputs)
            if start is not None:
                image = np.array([np.minimum(image[0], start[0]), np.maximum(image[1], start[1])])
            before, box = box, image.clip(*box)
            if (np.abs(box - before) <= 0.1 * _PADDING * np.abs(before).max(axis=0)).all():
                break
        return box

    @cached_property
    def far(self) -> Floats:
        """A box well beyond the starts, the claim and the clips."""
        rows = [*self.unsafe, *(branch.value[None] for _, each in self._kinks for branch in each)]
        sizes = (abs(row[0]) / (np.abs(row[1:]).max() or 1.0) for cube in rows for row in cube)
        size = max(np.abs(self.start).max(), np.abs(self.ranges).max(initial=0), *sizes, 0.0) or 1.0
        return np.outer([-1.0, 1.0], np.full(self.n_states, _FAR * size))

    @cached_property
    def domain(self) -> Floats:
        """A box that holds the starts, and that no action leaves except through a side of `far`."""
        return self.settled(self.far, self.ranges, self.start)


def _replaced(rows: Floats, column: int, branch: Branch) -> Floats:
    """Rows with a branch's value in the place of its kink."""
    result: Floats = rows + np.outer(rows[:, column], branch.value)
    result[:, column] = 0
    return result
