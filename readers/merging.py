"""Putting values that were read shard by shard, or dataset by dataset, back in the order that was asked for."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from readers.schema import Indices, Values


def merged(parts: Sequence[Any], order: Indices) -> Values:
    """`order` has, for each value of each part in turn, its row in the result."""
    if isinstance(parts[0], list):
        values = np.empty(len(order), object)
        values[order] = np.fromiter(chain.from_iterable(parts), object, len(order))
        return values.tolist()
    stack = np.empty((len(order), *parts[0].shape[1:]), parts[0].dtype)
    if stack.nbytes < 1 << 16:
        stack[order] = np.concatenate(parts)
        return stack
    first = 0
    for part in parts:
        stack[order[first : first + len(part)]] = part
        first += len(part)
    return stack
