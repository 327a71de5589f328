"""Testing millions of points against areas, and projecting them.

A prepared shape builds its index as it is used, and the process crashes if two threads do that at once. Beware that
`shapely.contains_xy` prepares any shape that it is given. These functions prepare their own copies.
"""

import cv2
import numpy as np
import shapely
from rasterio import features

from weedscout.geo.grid import Grid
from weedscout.geo.projection import MapFrame
from weedscout.geo.shapes import distance_outside_m
from weedscout.parallel import by_blocks

MANY_POINTS, RASTER_CELLS = 200_000, 1000
NEAR_OUTLINE = 2  # added to a cell's value, which is otherwise 1 inside the area and 0 outside


def distances_outside_m(area: shapely.Geometry, xy_m: np.ndarray) -> np.ndarray:
    """Returns each point's distance from `area`, or zero inside it."""
    distance_m = np.zeros(len(xy_m))
    outside = np.flatnonzero(~are_inside(area, xy_m))
    points_m = xy_m.take(outside, axis=0)
    distance_m[outside] = by_blocks(lambda rows: distance_outside_m(prepared_copy(area), points_m[rows]), len(outside))
    return distance_m


def are_inside(area: shapely.Geometry, xy_m: np.ndarray) -> np.ndarray:
    if len(xy_m) < MANY_POINTS or area.is_empty:
        return shapely.contains_xy(prepared_copy(area), *xy_m.T)
    # A raster settles all but the points that are near the outline.
    cell_m = np.ptp(np.reshape(area.bounds, (2, 2)), axis=0).max() / RASTER_CELLS
    grid = Grid.over(area, cell_m, margin_m=3 * cell_m)
    raster = {"out_shape": grid.shape, "transform": grid.transform, "dtype": "uint8"}
    is_near = cv2.dilate(features.rasterize([area.boundary], all_touched=True, **raster), np.ones((3, 3), np.uint8))
    kinds = features.rasterize([area], **raster) + NEAR_OUTLINE * is_near
    kind = by_blocks(lambda rows: kinds.take(grid.flat_cells(xy_m[rows])), len(xy_m))
    near = np.flatnonzero(kind >= NEAR_OUTLINE)
    kind[near] = shapely.contains_xy(prepared_copy(area), *xy_m.take(near, axis=0).T)
    return kind.view(bool)


def to_lon_lat(map_frame: MapFrame, xy_m: np.ndarray, bounds_m: np.ndarray) -> np.ndarray:
    """Projects points that lie in or near some bounds, by a cubic that is fitted to PROJ and is much quicker.

    Over 10 km it is right to well within a tenth of a millimetre.
    """
    centre_m, half_m = (bounds_m[:2] + bounds_m[2:]) / 2, (bounds_m[2:] - bounds_m[:2]).max() / 2 + 100

    def terms(points_m: np.ndarray) -> np.ndarray:
        x, y = ((axis_m - middle_m) / half_m for axis_m, middle_m in zip(points_m.T, centre_m, strict=True))
        xx, yy = x * x, y * y
        return np.array([x, y, xx, x * y, yy, xx * x, xx * y, x * yy, yy * y]).T

    nodes_m = centre_m + half_m * (np.indices((5, 5)).reshape(2, -1).T / 2 - 1)
    centre_deg = map_frame.to_lon_lat(centre_m[None])
    weights = np.linalg.lstsq(terms(nodes_m), (map_frame.to_lon_lat(nodes_m) - centre_deg + 180) % 360 - 180)[0]

    def projected(rows: slice) -> np.ndarray:
        lon_lat = terms(xy_m[rows]) @ weights + centre_deg
        lon_lat[:, 0] -= 360 * np.rint(lon_lat[:, 0] / 360)
        return lon_lat

    return by_blocks(projected, len(xy_m), 8192)


def cheapest_holder(areas: np.ndarray, cost: np.ndarray, x_m: np.ndarray, y_m: np.ndarray) -> np.ndarray:
    """Returns, for each point, the area of least cost that holds it, or -1. `cost` is (points, areas)."""
    areas, holder, left = prepared_copy(areas), np.full(len(x_m), -1), np.arange(len(x_m))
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


def prepared_copy(shapes: shapely.Geometry | np.ndarray) -> shapely.Geometry | np.ndarray:
    shapely.prepare(copy := shapely.from_wkb(shapely.to_wkb(shapes)))
    return copy
