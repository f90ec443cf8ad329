"""A piecewise-linear plant without its policy, as linear forms in real numbers.

A row is (constant, slopes...), and a cube is an array of rows: the points at which all of them are positive.
Nothing here covers rounding, so it only makes candidates for a proof.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dpic.base.deadline import check_time
from dpic.expressions import expression as ex
from dpic.expressions import operators as op
from dpic.spec.systems import System
from dpic.tape.lowering import written
from dpic.tape.program import CHOOSE, Floats, Program, Tape, is_piecewise_linear

_FAR = 10.0  # times the size of the starts and of the claim: where a variable that nothing bounds is cut off
_PADDING = 1e-11  # of a variable's size: more than the rounding in a step
_MOST_SWEEPS = 5000


class Branch(NamedTuple):
    """The row that a kink equals where the cube `tests` holds. `closed` marks the tests that allow 0."""

    value: Floats
    tests: Floats
    closed: tuple[bool, ...] = ()


class Pieces:
    """Rows are over the state, the outputs, the disturbances, and then each kink: a min, max, abs or `if`.

    `following` is the next state, `observed` the policy's inputs without their noise, and `unsafe` the cubes
    of states that break the condition. `ranges` is the (low, high) of the outputs as the policy gives them.
    """

    def __init__(self, system: System, program: Program, ranges: Floats) -> None:
        self.system, self.ranges = system, ranges
        self.n_states, self.n_outputs = n, m = len(system.states), ranges.shape[1]
        self._pushes = system.bounds[:, : len(system.disturbances) - len(system.noisy)]
        self._first_kink = first = 1 + n + m + self._pushes.shape[1]
        self._kinks: list[tuple[int, list[Branch]]] = []
        rows = self._rows(program)[program.results]
        self.following, self.observed = rows[1 : 1 + n], rows[1 + n :]
        self._in_step = self._read_by(self.following)
        self.unsafe = [cube[:, : 1 + n] for cube in self._cubes(rows[:1], (False,), first + len(self._kinks))]

    @staticmethod
    def of(system: System, condition: ex.Condition, ranges: Floats) -> Pieces | None:
        """None unless the system moves in piecewise-linear steps."""
        n, m = len(system.states), ranges.shape[1]
        count = n + m + len(system.disturbances) - len(system.noisy)
        tape, inputs, decision = Tape(count), [*range(n), *range(n + m, count)], range(n, n + m)
        for definition in system.definitions:
            inputs.append(written(tape, definition, inputs, decision))
        terms = ex.AnyOf((ex.Not(condition), system.fails)), *system.step, *system.observations
        program = tape.program([written(tape, term, inputs, decision) for term in terms])
        is_finite = np.isfinite(np.delete(program.constants, [*range(count), *program.ops[:, 1]])).all()
        fits = not system.flow and is_finite and is_piecewise_linear(program)
        return Pieces(system, program, ranges) if fits else None

    def _rows(self, program: Program) -> Floats:
        """A row for each register."""
        operations, first = program.ops[:, 0], self._first_kink
        is_kink = np.isin(operations, (op.MINIMUM, op.MAXIMUM, op.ABSOLUTE)) | (operations >= CHOOSE)
        rows = np.zeros((len(program.constants), first + is_kink.sum()))
        rows[:, 0], rows[: first - 1, 1:first] = np.nan_to_num(program.constants), np.eye(first - 1)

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
        is_read = rows[:, self._first_kink :].any(axis=0)
        for place, (_, branches) in reversed(list(enumerate(self._kinks))):
            for branch in branches if is_read[place] else ():
                is_read |= np.vstack([branch.value, branch.tests])[:, self._first_kink :].any(axis=0)
        return np.flatnonzero(is_read).tolist()

    def _cubes(self, cube: Floats, closed: tuple[bool, ...], end: int, exact: bool = True) -> Iterator[Floats]:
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
        size = max(np.abs(self.system.start).max(), np.abs(self.ranges).max(initial=0), *sizes, 0.0) or 1.0
        return _FAR * size * np.array([[-1.0], [1.0]]) * np.ones(self.n_states)

    @cached_property
    def domain(self) -> Floats:
        """A box that holds the starts, and that no action leaves except through a side of `far`."""
        return self.settled(self.far, self.ranges, self.system.start)


def _replaced(rows: Floats, column: int, branch: Branch) -> Floats:
    """Rows with a branch's value in the place of its kink."""
    result: Floats = rows + np.outer(rows[:, column], branch.value)
    result[:, column] = 0
    return result
