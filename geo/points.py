"""Testing millions of points against areas.

A prepared shape builds its index as it is used, so threads cannot share one. These functions prepare their own copies.
"""

import numpy as np
import shapely

from weedscout.geo.shapes import distance_outside_m
from weedscout.parallel import by_blocks

BLOCK_POINTS = 200_000  # enough to be worth preparing a long outline for


def distances_outside_m(area: shapely.Geometry, xy_m: np.ndarray) -> np.ndarray:
    """Returns each point's distance from `area`, or zero inside it."""
    return by_blocks(lambda rows: distance_outside_m(_prepared_copy(area), xy_m[rows]), len(xy_m), BLOCK_POINTS)


def are_inside(area: shapely.Geometry, xy_m: np.ndarray) -> np.ndarray:
    return by_blocks(lambda rows: shapely.contains_xy(_prepared_copy(area), *xy_m[rows].T), len(xy_m), BLOCK_POINTS)


def cheapest_holder(areas: np.ndarray, cost: np.ndarray, x_m: np.ndarray, y_m: np.ndarray) -> np.ndarray:
    """Returns, for each point, the area of least cost that holds it, or -1. `cost` is (points, areas)."""
    areas, holder, left = _prepared_copy(areas), np.full(len(x_m), -1), np.arange(len(x_m))
    for number in range(len(areas)):
        best = cost.argmin(axis=1)
        holds = shapely.contains_xy(areas[best], x_m[left], y_m[left])
        holder[left[holds]] = best[holds]
        if not len(left := left[~holds]):
            break
        cost = cost[~holds]
        cost[np.arange(len(left)), best[~holds]] = np.inf
        if not number:  # Most of the points that are left lie outside all the areas, which their bounds show at once.
            west, south, east, north = shapely.bounds(areas).T
            x, y = x_m[left, None], y_m[left, None]
            cost[(x < west) | (x > east) | (y < south) | (y > north)] = np.inf
        is_possible = np.isfinite(cost).any(axis=1)
        left, cost = left[is_possible], cost[is_possible]
    return holder


def _prepared_copy(shapes: shapely.Geometry | np.ndarray) -> shapely.Geometry | np.ndarray:
    shapely.prepare(copy := shapely.from_wkb(shapely.to_wkb(shapes)))
    return copy
