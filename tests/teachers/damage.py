"""Seeded damage to files. FUZZ_SCALE multiplies the number of cases."""

import os
import random


def mutations(data, count, within=None):
    """Copies with a few bytes changed, dropped or doubled, among the first `within`."""
    chance = random.Random(0)
    for _ in range(count * int(os.environ.get("FUZZ_SCALE", "1"))):
        mutated = bytearray(data)
        for _ in range(chance.choice([1, 1, 2, 4])):
            at = chance.randrange(min(len(mutated), within or len(mutated)))
            edit = chance.random()
            if edit < 0.75:
                mutated[at] = chance.choice([chance.randrange(256), mutated[at] ^ 1, 0, 255, *b"019"])
            elif edit < 0.9:
                del mutated[at : at + chance.randint(1, 4)]
            else:
                mutated[at:at] = mutated[at : at + chance.randint(1, 12)]
        yield bytes(mutated)
