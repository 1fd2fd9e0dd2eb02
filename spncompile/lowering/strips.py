"""Cuts the matrix of a pruned block into strips that skip most of what was pruned.

Such a block's weights are mostly the least of their row, its *floor*. A floor above zero is taken out of the row and
given to one more input, the total of the others. Unlike zeros, it leaves the range analysis its proof.
"""

from typing import NamedTuple

import numpy as np

from spncompile.arrays import Floats

MOST_WORK = 0.85  # of the whole product's, for strips to repay their longer records


class Strip(NamedTuple):
    rows: list[int]
    columns: list[int]  # the one past the last stands for the total
    constants: Floats  # column by column, padded to the full height


def sparse_strips(weights: Floats, height: int) -> list[Strip]:
    """None, unless they save work. Each strip greedily takes the rows that add the fewest columns to it."""
    floors = weights.min(axis=1, keepdims=True)
    if (weights > floors).mean() > MOST_WORK - 0.1:
        return []
    matrix = np.hstack([weights - floors, floors])
    is_used, strips = matrix > 0, []
    counts, waiting = is_used.sum(axis=1), np.ones(len(matrix), bool)
    while waiting.any():
        rows = [int(np.argmax(np.where(waiting, counts, -1)))]
        columns, waiting[rows[0]] = is_used[rows[0]], False
        while len(rows) < height and waiting.any():
            added = np.count_nonzero(is_used & ~columns, axis=1)
            rows.append(int(np.argmin(np.where(waiting, added - counts / matrix.size, np.inf))))
            columns, waiting[rows[-1]] = columns | is_used[rows[-1]], False
        constants = np.zeros((np.count_nonzero(columns), height))
        constants[:, : len(rows)] = matrix[rows][:, columns].T
        strips.append(Strip(rows, np.flatnonzero(columns).tolist(), constants.ravel()))
    work = sum(len(strip.constants) for strip in strips) + weights.shape[1]
    return strips if work < MOST_WORK * weights.size else []
