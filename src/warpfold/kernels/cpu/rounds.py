"""Deals out a sum's terms in rounds, so that one window of memory serves each part of a vector in each round.

For one tap of a channels-last fold, neighbouring cells read different patches, and would need a window each. In a
round they take different taps from one patch instead. Each cell still takes its own terms in order.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

_NOWHERE = 1 << 62


def in_rounds(offsets: NDArray[Any], counts: NDArray[np.bool_], parts: int, reach: int) -> NDArray[Any]:
    """The tap that each lane takes in each round, or −1.

    Arrays have taps along their first axis, and lanes along their last. A lane takes the taps that `counts`, and a
    part's `offsets` in one round are at most `reach` apart. There are fewest rounds if offsets grow with the tap.
    """
    shape, lanes = counts.shape[1:], np.arange(counts[0].size)
    offsets, counts = [each.reshape(len(counts), -1) for each in (offsets, counts)]
    queues, lengths = np.argsort(~counts, axis=0, kind="stable"), counts.sum(axis=0)
    taken, rounds = np.zeros_like(lengths), list[NDArray[Any]]()
    while (is_waiting := taken < lengths).any() or not rounds:
        taps = queues[taken * is_waiting, lanes]
        wanted = np.where(is_waiting, offsets[taps, lanes], _NOWHERE).reshape(-1, shape[-1] // parts)
        is_served = is_waiting & (wanted <= wanted.min(axis=1, keepdims=True) + reach).ravel()
        rounds.append(np.where(is_served, taps, -1).reshape(shape))
        taken += is_served
    return np.stack(rounds)
