"""The rules of the duel and the opponent's script. Time is in ticks and distance in metres.

The kernels share `fighters`, a record array of the player and the opponent, who stands to the player's right.
They live in one file because numba's cache follows only the file of the function that it compiled.
"""

import numpy as np

from dpic.base.kernels import compiled

ACTIONS = ("light", "heavy", "skill1", "skill2", "guard", "advance", "retreat", "wait")
LIGHT, HEAVY, SKILL1, SKILL2, GUARD, ADVANCE, RETREAT, WAIT = range(len(ACTIONS))
ATTACKS = 4

# One entry an attack. skill1 is a lunge, which closes the gap; heavy and skill2 break a guard.
REACH = np.array([1.5, 1.8, 4.0, 2.2])
WINDUP = np.array([2, 5, 5, 8])
LINKED_WINDUP = np.array([1, 2, 2, 3])
RECOVERY = np.array([1, 2, 2, 3])
DAMAGE = np.array([2.0, 3.0, 12.0, 14.0])
MANA_COST = np.array([0.0, 0.0, 15.0, 25.0])
COOLDOWN = np.array([0, 12, 30, 40])

# The combo tree: LINKS[combo, attack] is the combo that a hit leads to, or 0 if the attack does not link.
COMBOS = FINISHER = 5
LINKS = np.array(
    [
        [1, 0, 0, 0],  # light opens
        [0, 2, 3, 0],  # after light
        [4, 0, 0, 0],  # after light, heavy
        [0, FINISHER, 0, FINISHER],  # after light, skill1
        [0, 0, FINISHER, FINISHER],  # after light, heavy, light
    ]
)
LINK_BONUS, FINISHER_BONUS = 1.5, 2.0

TICKS = 420
ARENA, CLOSEST, STRIDE, THROW = 12.0, 1.0, 0.5, 2.5
HEALTH = np.array([150.0, 500.0])
FULL_MANA, MANA_PER_TICK = 100.0, 1.0
STUN, STAGGER = 5, 3
HISTORY = 8

FIGHTER = np.dtype(
    [
        ("position", np.float64),
        ("health", np.float64),
        ("mana", np.float64),
        ("action", np.int64),
        ("windup", np.int64),  # ticks until the attack lands
        ("recovery", np.int64),  # ticks until the fighter can act after it
        ("stun", np.int64),
        ("combo", np.int64),
        ("cooldown", np.int64, ATTACKS),
        ("history", np.int64, HISTORY),  # actions, the latest first
    ]
)
SEEN_PER_FIGHTER = 7 + COMBOS + len(ACTIONS) + 4 * ATTACKS + HISTORY * len(ACTIONS)


def new_fighters(rng: np.random.Generator) -> np.ndarray:
    fighters = np.zeros(2, FIGHTER)
    fighters["position"] = ARENA / 2 + rng.uniform(1, 4, 2) * [-1, 1]
    fighters["health"] = HEALTH
    fighters["mana"] = rng.uniform(30, 70, 2)
    fighters["action"] = fighters["history"] = WAIT
    return fighters


@compiled()
def _gap(fighters: np.ndarray) -> float:
    return float(fighters[1].position - fighters[0].position)


@compiled()
def _is_free(fighters: np.ndarray, side: int) -> bool:
    return bool(fighters[side].windup + fighters[side].recovery + fighters[side].stun == 0)


@compiled()
def _is_ready(fighters: np.ndarray, side: int, attack: int) -> bool:
    return bool(fighters[side].cooldown[attack] == 0 and fighters[side].mana >= MANA_COST[attack])


@compiled()
def _windup(combo: int, attack: int) -> int:
    return int(LINKED_WINDUP[attack] if combo and LINKS[combo, attack] else WINDUP[attack])


@compiled()
def _damage(combo: int, attack: int) -> float:
    if LINKS[combo, attack] == FINISHER:
        return float(DAMAGE[attack] * FINISHER_BONUS)
    return float(DAMAGE[attack] * (LINK_BONUS if combo and LINKS[combo, attack] else 1.0))


@compiled()
def _move(fighters: np.ndarray, side: int, forward: float) -> None:
    """Move toward the other fighter, or away, as far as there is room."""
    position = fighters[side].position + (1 - 2 * side) * min(forward, _gap(fighters) - CLOSEST)
    fighters[side].position = min(max(position, 0.0), ARENA)


@compiled()
def _end_combo(fighters: np.ndarray, side: int) -> None:
    """Throw the victim clear, so that no string of hits goes on for ever. At a wall the attacker rebounds."""
    fighters[side].combo = 0
    wanted = _gap(fighters) + THROW
    _move(fighters, 1 - side, -THROW)
    _move(fighters, side, _gap(fighters) - wanted)


@compiled()
def _begin(fighters: np.ndarray, side: int, action: int) -> None:
    """Start an action. An attack that is not ready wastes the tick."""
    fighter = fighters[side]
    fighter.action = WAIT if action < ATTACKS and not _is_ready(fighters, side, action) else action
    for age in range(HISTORY - 1, 0, -1):
        fighter.history[age] = fighter.history[age - 1]
    fighter.history[0] = fighter.action
    if fighter.action < ATTACKS:
        fighter.windup = _windup(fighter.combo, action)
        fighter.mana -= MANA_COST[action]
        fighter.cooldown[action] = COOLDOWN[action]
    elif action in (ADVANCE, RETREAT):
        _move(fighters, side, STRIDE if action == ADVANCE else -STRIDE)


@compiled()
def _land(fighters: np.ndarray, side: int) -> None:
    """Settle an attack whose wind-up has ended: it misses, is blocked, stuns, or throws the victim clear."""
    attacker, victim = fighters[side], fighters[1 - side]
    attack = attacker.action
    attacker.recovery = RECOVERY[attack]
    if _gap(fighters) > REACH[attack]:
        return
    if attack == SKILL1:
        _move(fighters, side, REACH[attack])
    if victim.action == GUARD and attack in (LIGHT, SKILL1):
        attacker.recovery += STAGGER
        return
    victim.health = max(victim.health - _damage(attacker.combo, attack), 0.0)
    victim.action, victim.windup, victim.recovery, victim.combo = WAIT, 0, 0, 0
    link = LINKS[attacker.combo, attack]
    if link == FINISHER or (link == 0 and victim.stun > 0):
        victim.stun = attacker.recovery
        _end_combo(fighters, side)
    else:
        attacker.combo, victim.stun = link, STUN


@compiled()
def _script(fighters: np.ndarray, die: float) -> int:
    """The opponent's action, given a uniform draw."""
    player, opponent, gap = fighters[0], fighters[1], _gap(fighters)
    if opponent.combo:
        for attack in (SKILL2, SKILL1, HEAVY, LIGHT):
            if LINKS[opponent.combo, attack] and _is_ready(fighters, 1, attack):
                return attack
    if opponent.action == GUARD and die < 0.85:
        return GUARD
    if gap <= REACH[LIGHT]:
        if player.stun or player.recovery or die < 0.35:
            return LIGHT
        return HEAVY if die < 0.6 else GUARD if die < 0.85 else RETREAT
    if gap <= REACH[SKILL1] and die < 0.25 and _is_ready(fighters, 1, SKILL1):
        return SKILL1
    if gap <= REACH[SKILL2] and die < 0.5:
        return GUARD if die < 0.3 else SKILL2
    return ADVANCE if die < 0.55 else RETREAT if die < 0.7 else WAIT


@compiled()
def _tick(fighters: np.ndarray) -> None:
    for fighter in fighters:
        fighter.mana = min(fighter.mana + MANA_PER_TICK, FULL_MANA)
        fighter.recovery = max(fighter.recovery - 1, 0)
        fighter.stun = max(fighter.stun - 1, 0)
        for attack in range(ATTACKS):
            fighter.cooldown[attack] = max(fighter.cooldown[attack] - 1, 0)
    for side in (1, 0):  # the opponent wins a tie
        if fighters[side].windup:
            fighters[side].windup -= 1
            if fighters[side].windup == 0:
                _land(fighters, side)
    for side in (0, 1):
        if fighters[side].combo and fighters[1 - side].stun == 0:
            _end_combo(fighters, side)


@compiled()
def play(fighters: np.ndarray, action: int, dice: np.ndarray, tick: int) -> int:
    """Run from `tick` until the player can act again or the duel is over, and return the new tick.

    `dice` holds the opponent's uniform draw for each tick.
    """
    _begin(fighters, 0, action)
    while True:
        if _is_free(fighters, 1):
            _begin(fighters, 1, _script(fighters, dice[tick]))
        _tick(fighters)
        tick += 1
        if _is_free(fighters, 0) or tick == TICKS or min(fighters[0].health, fighters[1].health) == 0:
            return tick


@compiled()
def sense(fighters: np.ndarray, tick: int) -> np.ndarray:
    """The observation, in the order of `env.INPUTS`."""
    seen = np.zeros(2 + 2 * SEEN_PER_FIGHTER, np.float32)
    seen[:2] = _gap(fighters), float(TICKS - tick)
    for side in (0, 1):
        fighter, part = fighters[side], seen[2 + side * SEEN_PER_FIGHTER :]
        part[:3] = fighter.health, fighter.mana, ARENA - fighter.position if side else fighter.position
        part[3:7] = fighter.windup, fighter.recovery, fighter.stun, fighter.combo
        part[7 + fighter.combo] = 1
        part = part[7 + COMBOS :]
        part[fighter.action] = 1
        part = part[len(ACTIONS) :]
        for attack in range(ATTACKS):
            part[4 * attack] = _is_ready(fighters, side, attack)
            part[4 * attack + 1] = fighter.cooldown[attack]
            part[4 * attack + 2] = _windup(fighter.combo, attack)
            part[4 * attack + 3] = _damage(fighter.combo, attack)
        part = part[4 * ATTACKS :]
        for age in range(HISTORY):
            part[fighter.history[age] * HISTORY + age] = 1
    return seen
