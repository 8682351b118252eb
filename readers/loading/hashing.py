"""Random numbers as pure functions of their inputs. numpy's generators may change their streams between versions."""

import numpy as np

from readers.schema import Array

_GOLDEN = 0x9E3779B97F4A7C15
_MASK = (1 << 64) - 1
_FIRST, _SECOND = 0xBF58476D1CE4E5B9, 0x94D049BB133111EB


def key_of(*numbers: int) -> int:
    """One 64-bit key from several integers, by SplitMix64."""
    key = 0
    for number in numbers:
        key = ((key ^ number) + _GOLDEN) & _MASK
        key = (key ^ key >> 30) * _FIRST & _MASK
        key = (key ^ key >> 27) * _SECOND & _MASK
        key ^= key >> 31
    return key


def mix(keys: int | Array, numbers: Array) -> Array:
    """The step of `key_of`, on arrays of uint64."""
    mixed = numbers.astype(np.uint64) ^ (np.uint64(keys) if isinstance(keys, int) else keys)
    mixed += np.uint64(_GOLDEN)
    mixed ^= mixed >> np.uint64(30)
    mixed *= np.uint64(_FIRST)
    mixed ^= mixed >> np.uint64(27)
    mixed *= np.uint64(_SECOND)
    mixed ^= mixed >> np.uint64(31)
    return mixed


def uniform(keys: Array, count: int) -> Array:
    """`count` numbers in [0, 1) for each key, as `count` rows."""
    return (mix(keys, np.arange(count)[:, None]) >> np.uint64(11)) * 2.0**-53
