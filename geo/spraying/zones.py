"""Traces a prescription into polygons.

Their corners lie on whole nanodegrees, so the rounding in a file can neither break them nor make them overlap.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np
import shapely

from weedscout.geo.shapes import polygons
from weedscout.geo.spraying.lattice import Lattice
from weedscout.geo.spraying.outlines import HIDDEN, Runs
from weedscout.geo.spraying.prescription import ROUNDING_M, Prescription
from weedscout.parallel import in_parallel

RUNS_AT_ONCE = 40_000  # more are traced in blocks, since clipping time grows faster than a polygon's size
# Where there are many blocks, the rim of the allowed ground has zones of its own, so only small ones need clipping.
MANY_BLOCKS, RIM_CELLS = 8, 16
IN_RIM = 128  # added to the level of a cell in the rim


@dataclass(frozen=True, eq=False)
class Zones:
    polygons: np.ndarray  # in longitude and latitude; outer rings run anticlockwise
    rate_l_ha: np.ndarray

    def __len__(self) -> int:
        return len(self.polygons)


def trace_zones(prescription: Prescription, *, with_holes: bool = True, with_zeros: bool = True) -> Zones:
    """Returns a polygon for each patch of one rate. With `with_zeros`, they tile the field, exclusions included."""
    lattice = prescription.lattice
    allowed = _snapped(lattice.shape_to_offsets(prescription.allowed))
    windows = list(_blocks(prescription.levels, slice(0, lattice.shape[0]), slice(0, lattice.shape[1])))
    has_rim = len(windows) >= MANY_BLOCKS

    def in_lon_lat(zones: np.ndarray, level: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        is_area = shapely.area(zones) > 0
        zones, level = zones[is_area], level[is_area]
        if not with_holes:
            zones, level = _without_holes(zones, level)
        return shapely.orient_polygons(lattice.offsets_to_lon_lat(zones)), level

    def trace_block(window: tuple[slice, slice]) -> tuple[np.ndarray, np.ndarray]:
        block, corner = prescription.window(*window), lattice.to_offsets @ (window[1].start, window[0].start)
        is_shown = block.is_touched if with_zeros else block.is_touched & (block.levels > 0)
        outlines, level, at_edge = _trace(block, is_shown, corner, with_holes=with_holes, with_rim=has_rim)
        cut = shapely.intersection(outlines[at_edge], allowed, grid_size=1)
        parts, part_of = shapely.get_parts(cut, return_index=True)
        return in_lon_lat(np.r_[outlines[~at_edge], parts], np.r_[level[~at_edge], level[at_edge][part_of]])

    traced = list(in_parallel(trace_block, windows))
    if with_zeros and not prescription.allowed.equals(prescription.field):
        excluded = prescription.field.difference(prescription.allowed.buffer(ROUNDING_M, join_style="mitre"))
        parts = polygons(shapely.intersection(_snapped(lattice.shape_to_offsets(excluded)), lattice.box, grid_size=1))
        traced.append(in_lon_lat(parts, np.zeros(len(parts), np.uint8)))
    zones, level = map(np.concatenate, zip(*traced, strict=True))
    order = np.argsort(-level.astype(int), kind="stable")
    return Zones(zones[order], prescription.rates_l_ha[level[order]])


def lon_lat_polygons(lattice: Lattice, area: shapely.Geometry, *, clipped: bool = False) -> np.ndarray:
    """Returns an area's polygons on whole nanodegrees. `clipped` keeps only the part that lies on the lattice."""
    snapped = _snapped(lattice.shape_to_offsets(area))
    parts = polygons(shapely.intersection(snapped, lattice.box, grid_size=1) if clipped else snapped)
    return shapely.orient_polygons(lattice.offsets_to_lon_lat(parts))


def _snapped(area: shapely.Geometry) -> shapely.Geometry:
    valid = shapely.make_valid(area, method="structure", keep_collapsed=False)
    return shapely.set_precision(valid, 1)


def _blocks(levels: np.ndarray, rows: slice, columns: slice) -> Iterator[tuple[slice, slice]]:
    """Halves a window of the raster until each block has few enough runs to trace at once."""
    part = levels[rows, columns]
    if np.count_nonzero(part[:, 1:] != part[:, :-1]) <= RUNS_AT_ONCE:
        yield rows, columns
        return
    is_tall = part.shape[0] > part.shape[1]
    whole = rows if is_tall else columns
    middle = (whole.start + whole.stop) // 2
    for half in (slice(whole.start, middle), slice(middle, whole.stop)):
        yield from _blocks(levels, half, columns) if is_tall else _blocks(levels, rows, half)


def _trace(
    block: Prescription, is_shown: np.ndarray, corner: tuple[float, float], *, with_holes: bool, with_rim: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns polygons in offsets, their levels, and whether each reaches beyond the allowed ground."""
    if not is_shown.any():
        return np.empty(0, object), np.empty(0, np.uint8), np.empty(0, bool)
    values = block.levels | (~is_shown * np.uint8(HIDDEN))  # HIDDEN has every bit set, so it also survives IN_RIM.
    is_outside = (~block.is_inside).view(np.uint8)
    if with_rim:
        values |= cv2.dilate(is_outside, np.ones((2 * RIM_CELLS + 1,) * 2, np.uint8)) * np.uint8(IN_RIM)
    runs, (width, height) = Runs.of(values, with_holes), block.lattice.step_nano
    columns_rows, offsets = runs.outlines()
    points = np.column_stack([columns_rows[:, 0] * width + corner[0], corner[1] - columns_rows[:, 1] * height])
    outlines = shapely.from_ragged_array(shapely.GeometryType.POLYGON, points.astype(float), offsets)
    level = np.empty(len(outlines), np.uint8)
    level[runs.zone] = values.ravel()[runs.first] % IN_RIM
    return outlines, level, runs.has_any(is_outside)


def _without_holes(zones: np.ndarray, level: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cuts each polygon that still has holes from north to south through one of them, until none is left."""
    while (is_holed := shapely.get_num_interior_rings(zones) > 0).any():
        holed = zones[is_holed]
        hole = shapely.bounds(shapely.get_interior_ring(holed, shapely.get_num_interior_rings(holed) // 2))
        (west, south, east, north), middle = shapely.bounds(holed).T, (hole[:, 0] + hole[:, 2]) // 2
        sides = shapely.box([west - 1, middle], south - 1, [middle, east + 1], north + 1)
        parts, part_of = shapely.get_parts(shapely.intersection(holed, sides, grid_size=1).ravel(), return_index=True)
        is_area = shapely.area(parts) > 0
        zones = np.concatenate([zones[~is_holed], parts[is_area]])
        level = np.concatenate([level[~is_holed], level[is_holed][part_of[is_area] % len(holed)]])
    return zones, level
