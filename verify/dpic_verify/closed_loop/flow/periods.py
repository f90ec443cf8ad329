"""The kernel that follows one set of states from decision to decision, and holds it to a claim.

Decision k is at k periods. An `always` covers the decisions from `first` to `within` and every instant
between them, and `fails` covers all up to `within`. A variable that steps takes its new value at a decision.
"""

from __future__ import annotations

from typing import NamedTuple

from dpic.base.deadline import Flag
from dpic.base.kernels import inner, kernel
from dpic.tape.program import CHOOSE, Floats, Integers, Program
from dpic_verify.closed_loop.flow.forms import (
    ERROR,
    OPEN,
    SIZE,
    SLOPES,
    UNTESTED,
    VALUE,
    Registers,
    evaluate,
    gap,
    narrow,
    walk,
)
from dpic_verify.closed_loop.flow.integration import Integrator, advance, bar, evaluate_afresh, sweep
from dpic_verify.closed_loop.flow.plants import CONDITION, ENDED, FAILED, HELD, Programs
from dpic_verify.closed_loop.flow.rounding import HUGE, NEAREST, SUMS, TINY
from dpic_verify.closed_loop.flow.zonotopes import (
    CENTRE,
    HEAD_ROWS,
    HIGH,
    LOW,
    RADIUS,
    SPREAD,
    combine,
    measure,
    reduce,
    release,
    set_range,
)

# Why the kernel returned. Only a task that is `refuting` finds a set BROKEN.
GOING, DONE, STRADDLES, DOUBTFUL, BROKEN, UNBOUNDED, SPENT = range(7)
# A cursor's entries. TICKS is the time since the last decision. CULPRIT is the test that a set STRADDLES, the
# variable that is UNBOUNDED, or the result by which it is DOUBTFUL or BROKEN. JOINS counts the decisions
# that it straddled, and DOUBTS the times that a task which is `refuting` went on though it could not tell.
STEP, TICKS, COUNT, LEVEL, ARRIVED, CULPRIT, JOINS, DOUBTS, WORK, LOGGED = range(10)
CURSOR_SIZE = 10
AT_DECISION, IN_PERIOD = 0, 2  # where a track has its (low, high) rows

FINEST = 50  # a substep of level k lasts 2**-k periods
_HALVINGS_TO_BOUND, _HALVINGS_TO_PROVE, _HALVINGS_TO_REFUTE = 20, 5, 30
_SUBSTEPS_A_RELEASE = 4


class Task(NamedTuple):
    """What to show of a set, and how finely.

    A set is DONE once it lies in the box `home`, from step `home_from` on. If the `schedule` has entries,
    `schedule[k, i]` has the disturbances in the i-th equal part of period k, and repeats. `track[k]` widens
    to the states at decision k and in the period after it. `log` takes a row for each substep: its step
    and level, and the centre from which it starts.
    """

    always: bool
    first: int
    within: int
    refuting: bool
    level: int
    generators: int
    cuts: bool
    home: Floats
    home_from: int
    schedule: Floats
    track: Floats
    log: Floats
    stop: Flag


class Room(NamedTuple):
    """`live` marks registers of `decide`."""

    decide: Registers
    watch: Registers
    flow: Registers
    integrator: Integrator
    live: Integers


@inner
def _disturb(plant: Programs, schedule: Floats, head: Floats, generators: Floats, cursor: Integers) -> None:
    for index in range(plant.bounds.shape[1]):
        low, high = plant.bounds[LOW, index], plant.bounds[HIGH, index]
        if len(schedule):
            part = cursor[TICKS] // ((1 << FINEST) // schedule.shape[1])
            low = high = schedule[cursor[STEP] % len(schedule), part, index]
        set_range(head, generators, cursor[COUNT], plant.n_states + index, low, high)


@inner
def _record(track: Floats, step: int, where: int, head: Floats) -> None:
    for row in range(track.shape[2]):
        track[step, where + LOW, row] = min(track[step, where + LOW, row], head[LOW, row])
        track[step, where + HIGH, row] = max(track[step, where + HIGH, row], head[HIGH, row])


@inner
def _log(plant: Programs, entry: Floats, step: int, level: int, head: Floats) -> None:
    entry[0], entry[1] = step, level
    for row in range(plant.n_states):
        entry[2 + row] = head[CENTRE, row]


@inner
def _safety(results: Integers, forms: Floats, counts: bool, cursor: Integers) -> int:
    """GOING if no state fails, nor breaks a condition that `counts`. BROKEN if all do, else DOUBTFUL."""
    holds, fails = results[CONDITION], results[FAILED]
    if forms[fails, LOW] > 0 or (counts and forms[holds, HIGH] <= 0):
        cursor[CULPRIT] = FAILED if forms[fails, LOW] > 0 else CONDITION
        return BROKEN
    if forms[fails, HIGH] <= 0 and (not counts or forms[holds, LOW] > 0):
        return GOING
    cursor[CULPRIT] = CONDITION if forms[fails, HIGH] <= 0 else FAILED
    return DOUBTFUL


@inner
def _straddled(
    program: Program, room: Room, head: Floats, generators: Floats, count: int, condition: bool, ending: bool
) -> int:
    """The first open test that bears on the action, or if asked on the `condition` or `ending`. Else -1."""
    forms, live, ops, earliest = room.decide.forms, room.live, program.ops, -1
    for register in range(len(live)):
        live[register] = 0
    for place in range(len(program.results)):
        if place >= HELD or (place == CONDITION and condition) or (place == ENDED and ending):
            live[program.results[place]] = 1
    for index in range(len(ops) - 1, -1, -1):
        operation, target, a, b = ops[index, 0], ops[index, 1], ops[index, 2], ops[index, 3]
        if not live[target] or forms[target, LOW] == forms[target, HIGH]:
            continue
        if operation < CHOOSE:
            live[a] = live[b] = 1
            continue
        for place in range(walk(program, room.decide, head, generators, count, a) - 1, -1, -1):
            node = room.decide.found[place]
            if node < 0:
                live[~node] = 1
            elif room.decide.outcomes[program.nodes[node, 0]] == OPEN:
                test = program.nodes[node, 0]
                live[program.tests[test, 0]] = live[program.tests[test, 1]] = 1
                earliest = test if operation == CHOOSE else earliest
    return earliest


@inner
def _judge(
    plant: Programs, task: Task, room: Room, head: Floats, generators: Floats, cursor: Integers
) -> int:
    """Hold a set to the claim at a decision."""
    forms, results, step = room.decide.forms, plant.decide.results, cursor[STEP]
    counts = step >= task.first
    safety = _safety(results, forms, task.always and counts, cursor)
    if safety != GOING and (safety == BROKEN or not task.refuting):
        return safety if task.refuting else DOUBTFUL
    if not task.always and counts and forms[results[CONDITION], HIGH if task.refuting else LOW] > 0:
        cursor[ARRIVED] = 1
        safety = safety if forms[results[CONDITION], LOW] > 0 else DOUBTFUL
    cursor[DOUBTS] += safety != GOING
    must_end, may_end = (
        step > 0 and forms[results[ENDED], LOW] > 0,
        step > 0 and forms[results[ENDED], HIGH] > 0,
    )
    is_due, is_over = not task.always and not cursor[ARRIVED], must_end or step == task.within
    is_home = step >= task.home_from
    for row in range(plant.n_states):
        is_home &= task.home[LOW, row] <= head[LOW, row] and head[HIGH, row] <= task.home[HIGH, row]
    if not is_due and (
        is_over or is_home or (cursor[ARRIVED] and plant.decide.constants[results[FAILED]] == 0)
    ):
        return DONE
    if task.refuting:
        cursor[CULPRIT] = CONDITION if step == task.within else ENDED
        return BROKEN if is_over else DOUBTFUL if may_end else GOING
    test = _straddled(plant.decide, room, head, generators, cursor[COUNT], is_due and counts, may_end)
    cursor[JOINS] += test >= 0
    if test >= 0 and task.cuts:
        cursor[CULPRIT] = test
        gap(
            forms,
            room.decide.total,
            head,
            generators,
            cursor[COUNT],
            plant.decide.tests[test, 0],
            plant.decide.tests[test, 1],
        )
        return STRADDLES
    cursor[CULPRIT] = CONDITION
    return DOUBTFUL if is_due and (is_over or may_end) else GOING


@inner
def _hold(plant: Programs, room: Registers, head: Floats, generators: Floats, cursor: Integers) -> int:
    """Give the last variables the values that the decision sets."""
    forms, results, count = room.forms, plant.decide.results, cursor[COUNT]
    first = head.shape[1] + HELD - len(results)
    for row in range(first, head.shape[1]):
        result = results[HELD + row - first]
        narrow(forms, room.total, head, generators, count, result)
        if not forms[result, SIZE] <= HUGE:
            cursor[CULPRIT] = row
            return UNBOUNDED
        radius, size = forms[result, ERROR], 0.0
        for other in range(first):
            radius += abs(forms[result, SLOPES + other]) * head[RADIUS, other]
            size += abs(forms[result, SLOPES + other]) * (head[SPREAD, other] + head[RADIUS, other])
        combine(generators, count, forms[result, SLOPES:], room.total)
        for column in range(count):
            generators[row, column] = room.total[column]
        head[LOW, row], head[HIGH, row], head[CENTRE, row] = (
            forms[result, LOW],
            forms[result, HIGH],
            forms[result, VALUE],
        )
        head[RADIUS, row] = radius * (1 + SUMS) + SUMS * size + (TINY if size else 0.0)
        measure(head, generators, count, row)
    cursor[COUNT] = release(head, generators, count, first, head.shape[1])
    return GOING


@inner
def _watch(
    plant: Programs, room: Room, head: Floats, generators: Floats, count: int, counts: bool, cursor: Integers
) -> int:
    if not counts and plant.watch.constants[plant.watch.results[FAILED]] == 0:
        return GOING
    evaluate_afresh(plant.watch, room.watch, head, generators, count, NEAREST)
    return _safety(plant.watch.results, room.watch.forms, counts, cursor)


@inner
def _period(
    plant: Programs, task: Task, room: Room, head: Floats, generators: Floats, cursor: Integers, budget: int
) -> int:
    """Follow the flow up to the next decision. A substep is halved where it must be, and then grows again."""
    work, counts, taken = room.integrator, task.always and cursor[STEP] >= task.first, 0
    pushes = plant.n_states, plant.n_states + plant.n_pushes
    level, grows = max(task.level, cursor[LEVEL] - 1), False
    finest = min(level + _HALVINGS_TO_REFUTE if task.refuting else task.level + _HALVINGS_TO_PROVE, FINEST)
    while cursor[TICKS] < 1 << FINEST:
        count, seconds = cursor[COUNT], plant.period / (1 << level)
        cursor[WORK] += (count + 16) * (
            len(plant.flow.ops) + len(plant.watch.ops) + head.shape[1] ** 2 // 4 + 8
        )
        if task.stop[0] or cursor[WORK] > budget:
            return SPENT
        if len(task.schedule):
            _disturb(plant, task.schedule, head, generators, cursor)
        loose = sweep(plant.flow, room.flow, work, plant.moving, head, generators, count, seconds)
        if loose >= 0:
            if level >= min(task.level + _HALVINGS_TO_BOUND, FINEST):
                cursor[CULPRIT] = plant.moving[loose]
                return UNBOUNDED
            level, grows = level + 1, False
            finest = max(finest, min(level + 2, task.level + 12))
            continue
        if _watch(plant, room, work.swept, generators, count + 1, counts, cursor) != GOING:
            at_start = _watch(plant, room, head, generators, count, counts, cursor)
            if at_start == GOING and level < finest:
                level, grows = level + 1, False
                continue
            if at_start == BROKEN or not task.refuting:
                _record(task.track, cursor[STEP], IN_PERIOD, work.swept)
                return at_start if task.refuting else DOUBTFUL
            cursor[DOUBTS] += 1
        _record(task.track, cursor[STEP], IN_PERIOD, work.swept)
        if cursor[LOGGED] < len(task.log):
            _log(plant, task.log[cursor[LOGGED]], cursor[STEP], level, head)
        cursor[LOGGED] += 1
        bar(plant.flow, room.flow, work, plant.moving, head, generators, count)
        count = advance(plant.flow, room.flow, work, plant.moving, pushes, head, generators, count, seconds)
        taken += 1
        if taken % _SUBSTEPS_A_RELEASE == 0:
            count = release(head, generators, count, 0, plant.n_states)
        cursor[COUNT] = reduce(head, generators, count, task.generators, room.flow.total)
        cursor[TICKS] += 1 << (FINEST - level)
        cursor[LEVEL] = level
        if grows and level > task.level and cursor[TICKS] % (2 << (FINEST - level)) == 0:
            level -= 1
        grows = True
    return GOING


@kernel
def follow(
    plant: Programs,
    task: Task,
    room: Room,
    head: Floats,
    generators: Floats,
    cursor: Integers,
    until: int,
    budget: int,
) -> int:
    """Follow a set up to step `until`, or until its WORK exceeds the budget, and say why it stopped.

    At the first decision, tests have the outcomes that `room.decide` shows. If the set STRADDLES one, the
    last of those registers is the test's left side less its right.
    """
    n_states, first_held = plant.n_states, plant.n_states + plant.bounds.shape[1]
    while cursor[STEP] < until:
        _record(task.track, cursor[STEP], AT_DECISION, head)
        _disturb(plant, task.schedule, head, generators, cursor)
        count = reduce(head, generators, cursor[COUNT], task.generators, room.flow.total)
        cursor[COUNT] = release(head, generators, count, 0, n_states)
        cursor[WORK] += (cursor[COUNT] + 16) * len(plant.decide.ops)
        evaluate(plant.decide, room.decide, head, generators, cursor[COUNT], NEAREST)
        status = _judge(plant, task, room, head, generators, cursor)
        if status == GOING:
            status = _hold(plant, room.decide, head, generators, cursor)
        if status == GOING:
            status = _period(plant, task, room, head, generators, cursor, budget)
        if status != GOING:
            return status
        for place in range(len(plant.stepping)):
            row, source = plant.stepping[place], head.shape[1] - len(plant.stepping) + place
            for entry in range(HEAD_ROWS):
                head[entry, row] = head[entry, source]
            for column in range(cursor[COUNT]):
                generators[row, column] = generators[source, column]
        for row in range(first_held, head.shape[1]):
            set_range(head, generators, cursor[COUNT], row, 0.0, 0.0)
        for test in range(len(room.decide.outcomes)):
            room.decide.outcomes[test] = UNTESTED
        cursor[STEP], cursor[TICKS] = cursor[STEP] + 1, 0
    return GOING
