"""How far ground is from anything that was marked. Each piece of ground is given by the mean of its cells' codes."""

import numpy as np

from weedscout.models.patches.marks import Marks

# Ground is unlike the marks if it is half as far again from them as nine in ten of them are from the nearest other.
USUAL_QUANTILE, UNLIKE_FACTOR = 0.9, 1.5
BLOCK_ROWS = 4096


def mean_codes(marks: Marks) -> np.ndarray:
    return marks.bags.sum(axis=1, dtype=np.float32) / marks.sizes[:, None].astype(np.float32)


def distance_to_nearest(ground: np.ndarray, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Returns the distance from each of these rows of `ground` to the nearest of `others`."""
    nearest = np.empty(len(rows), np.float32)
    for start in range(0, len(rows), BLOCK_ROWS):
        block = slice(start, start + BLOCK_ROWS)
        nearest[block] = _squared_distances(ground[rows[block]], others).min(axis=1, initial=np.inf)
    return np.sqrt(nearest.clip(0))


def unlike_from(marks: Marks) -> float:
    """Returns the distance beyond which ground is unlike these marks. They must be of at least two groups."""
    means = mean_codes(marks)
    apart = np.where(marks.group[:, None] == marks.group, np.inf, _squared_distances(means, means))
    return UNLIKE_FACTOR * float(np.quantile(apart.min(axis=1).clip(0), USUAL_QUANTILE)) ** 0.5


def _squared_distances(some: np.ndarray, others: np.ndarray) -> np.ndarray:
    return (some**2).sum(axis=1, keepdims=True) + (others**2).sum(axis=1) - 2 * some @ others.T
