"""The numbers of `numpy.random.default_rng(seed).random()`, which Gymnasium draws, inside a kernel.

That is O'Neill's PCG64 (XSL RR 128/64), seeded through NumPy's SeedSequence. A generator is four unsigned
words: the high and the low half of its state, and then of its increment.
"""

import numpy as np
from numpy.typing import NDArray

from dpic.base.kernels import inner

Words = NDArray[np.uint64]

_U = np.uint64
_ONE, _HALF, _LOW = _U(1), _U(32), _U(0xFFFFFFFF)
_MULTIPLIER = _U(0x2360ED051FC65DA4), _U(0x4385DF649FCCF645)


@inner
def _folded(word: np.uint64) -> np.uint64:
    word &= _LOW
    return word ^ (word >> _U(16))


@inner
def _advance(generator: Words) -> None:
    high, low = generator[0], generator[1]
    a, b, c, d = low >> _HALF, low & _LOW, _MULTIPLIER[1] >> _HALF, _MULTIPLIER[1] & _LOW
    middle = a * d + (b * d >> _HALF)
    carried = a * c + (middle >> _HALF) + ((b * c + (middle & _LOW)) >> _HALF)
    generator[1] = low * _MULTIPLIER[1] + generator[3]
    carried += _U(generator[1] < generator[3])
    generator[0] = high * _MULTIPLIER[1] + low * _MULTIPLIER[0] + carried + generator[2]


@inner
def seed_generator(generator: Words, seed: np.uint64) -> None:
    """The generator's four words first serve as SeedSequence's pool of 32-bit words."""
    key = _U(0x43B0D7E5)
    for place in range(4):
        word = (seed >> _U(32 * place) if place < 2 else _U(0)) ^ key
        key *= _U(0x931E8875)
        generator[place] = _folded(word * key)
    for source in range(4):
        for place in range(4):
            if place != source:
                word = generator[source] ^ key
                key *= _U(0x931E8875)
                mixed = _U(0xCA01F9DD) * generator[place] - _U(0x4973F715) * _folded(word * key)
                generator[place] = _folded(mixed)

    pool, key = (generator[0], generator[1], generator[2], generator[3]), _U(0x8B51F9DD)
    for place in range(8):
        word = pool[place % 4] ^ key
        key *= _U(0x58F38DED)
        word = _folded(word * key)
        generator[place // 2] = generator[place // 2] | word << _HALF if place % 2 else word
    generator[2], generator[3] = generator[2] << _ONE | generator[3] >> _U(63), generator[3] << _ONE | _ONE
    generator[1] += generator[3]
    generator[0] += generator[2] + _U(generator[1] < generator[3])
    _advance(generator)


@inner
def uniform(generator: Words, low: float, high: float) -> float:
    _advance(generator)
    word, turn = generator[0] ^ generator[1], generator[0] >> _U(58)
    word = word >> turn | word << ((_U(64) - turn) & _U(63))
    return low + (high - low) * (float(word >> _U(11)) * 2.0**-53)
