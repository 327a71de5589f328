"""Farthest-point sampling, which picks a few points that stand for many."""

import numpy as np

SAME_POINT = 1e-4  # as a squared distance


def farthest_points(points: np.ndarray, count: int, apart: np.ndarray | float = np.inf) -> np.ndarray:
    """Returns up to `count` rows, each as far as can be from those before it. Copies of a point are passed over.

    If some points were picked earlier, `apart` is each row's distance from the nearest of those.
    """
    chosen: list[int] = []
    squared = np.full(len(points), np.square(apart), float)
    while len(chosen) < count and squared.max(initial=0) > SAME_POINT:
        chosen.append(row := int(squared.argmax()))
        np.minimum(squared, ((points - points[row]) ** 2).sum(axis=1), out=squared)
    return np.array(chosen, int)
