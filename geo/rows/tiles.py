"""Cutting a stand into tiles, each small enough for its rows to be nearly straight."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import shapely

from weedscout.geo.rows.types import Stand
from weedscout.parallel import by_blocks

PLANTS_PER_TILE = 200
MIN_SIDE_M = 4.0  # This holds three of the most widely spaced rows.
MAX_SIDE_M = 8.0
CELLS_PER_SIDE = 4  # rows are trusted or not cell by cell
PLACE_BITS = 17
BORDER_M = 0.5  # a plant that the edge cuts may have its centre outside the ground


@dataclass(frozen=True, eq=False, kw_only=True)
class Tiles:
    """A grid over one stand, with its plants sorted by cell. Tiles and cells are numbered from the south-west."""

    origin_m: np.ndarray  # (2,), in the stand's frame; all other positions are measured from it
    sides_m: np.ndarray  # (2,), of one tile
    shape: tuple[int, int]  # tiles northward and eastward
    ground: shapely.Geometry
    is_on_ground: np.ndarray  # (tiles,), whether all of it was searched
    plant: np.ndarray  # (n,), the index in the stand
    xy_m: np.ndarray  # (n, 2)
    weight: np.ndarray  # (n,), 0 to 1, where 1 counts as one full observation
    cell: np.ndarray  # (n,), ascending

    @classmethod
    def cut(cls, stand: Stand, weight: np.ndarray) -> Self:
        """Lays a grid over a stand whose ground has some area."""
        origin_m, corner_m = np.reshape(stand.ground.bounds, (2, 2))
        extent_m, xy_m = corner_m - origin_m, stand.xy_m - origin_m
        is_near = (xy_m > -BORDER_M) & (xy_m < extent_m + BORDER_M)
        xy_m = xy_m.take(plant := np.flatnonzero(is_near[:, 0] & is_near[:, 1]), axis=0)
        counts = np.maximum(np.ceil(extent_m / _side_m(xy_m, stand.ground.area) - 0.25), 1).astype(int)
        sides_m = extent_m / counts
        key = by_blocks(lambda rows: _sort_key(xy_m[rows], sides_m, counts), len(xy_m))
        order = np.argsort(key)
        plant, cell = plant[order].astype(np.int32), (key[order] >> 2 * PLACE_BITS).astype(np.int32)
        xy_m = xy_m.take(order, axis=0)
        del key, order  # At ten million plants, each array here is 80 MB.
        ground = shapely.transform(stand.ground, lambda points_m: points_m - origin_m)
        shapely.prepare(ground)
        corner_m = np.column_stack(np.divmod(np.arange(counts.prod()), counts[0])[::-1]) * sides_m
        boxes = shapely.box(*(corner_m + 0.01).T, *(corner_m + sides_m - 0.01).T)
        return cls(
            origin_m=origin_m,
            sides_m=sides_m,
            shape=(int(counts[1]), int(counts[0])),
            ground=ground,
            is_on_ground=shapely.contains_properly(ground, boxes),
            plant=plant,
            xy_m=xy_m,
            weight=_normalise_weights(xy_m, weight[plant], cell),
            cell=cell,
        )

    def without_plants(self) -> Self:
        return replace(self, **{name: getattr(self, name)[:0].copy() for name in ("plant", "xy_m", "weight", "cell")})

    def __len__(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def cell_shape(self) -> tuple[int, int]:
        return self.shape[0] * CELLS_PER_SIDE, self.shape[1] * CELLS_PER_SIDE

    @property
    def cell_sides_m(self) -> np.ndarray:
        return self.sides_m / CELLS_PER_SIDE

    @cached_property
    def tile(self) -> np.ndarray:
        """The tile of each plant."""
        line, column = np.divmod(self.cell, self.cell_shape[1])
        return line // CELLS_PER_SIDE * self.shape[1] + column // CELLS_PER_SIDE

    @cached_property
    def total_weight(self) -> np.ndarray:
        """The sum of the plants' weights in each tile."""
        return np.bincount(self.tile, self.weight, len(self))

    def centre_m(self, tile: np.ndarray) -> np.ndarray:
        line, column = np.divmod(tile, self.shape[1])
        return (np.stack([column, line], axis=-1) + 0.5) * self.sides_m

    def tile_at(self, xy_m: np.ndarray) -> np.ndarray:
        """Returns the tile at each point, or -1 outside the grid."""
        column, line = np.floor(xy_m / self.sides_m).astype(int).T
        is_inside = (column >= 0) & (column < self.shape[1]) & (line >= 0) & (line < self.shape[0])
        return np.where(is_inside, line * self.shape[1] + column, -1)

    def members(self, tile: np.ndarray, margin_cells: int) -> tuple[np.ndarray, np.ndarray]:
        """Lists the plants in and around the given tiles, as indices into `tile` and into the plants."""
        line, column = np.divmod(tile, self.shape[1])
        lines = line[:, None] * CELLS_PER_SIDE + np.arange(-margin_cells, CELLS_PER_SIDE + margin_cells)
        west = np.maximum(column * CELLS_PER_SIDE - margin_cells, 0)
        east = np.minimum((column + 1) * CELLS_PER_SIDE + margin_cells, self.cell_shape[1])
        # With bounds of another type, every search would convert all the plants' cells.
        firsts, ends = ((lines * self.cell_shape[1] + side[:, None]).astype(self.cell.dtype) for side in (west, east))
        starts = np.searchsorted(self.cell, firsts)
        counts = np.searchsorted(self.cell, ends) - starts
        skipped = starts.ravel() - (counts.cumsum() - counts.ravel())
        plant = np.arange(counts.sum()) + np.repeat(skipped, counts.ravel())
        return np.repeat(np.arange(len(tile)), counts.sum(axis=1)), plant


def _sort_key(xy_m: np.ndarray, sides_m: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Returns each plant's cell, followed by the bits of its place in that cell.

    Sorting by place too makes every later sum independent of the order in which the plants came.
    """
    cells, steps = counts * CELLS_PER_SIDE, (2**PLACE_BITS * CELLS_PER_SIDE / sides_m)
    east, north = (np.floor(axis_m * step).astype(np.int64) for axis_m, step in zip(xy_m.T, steps, strict=True))
    cell = (north >> PLACE_BITS).clip(0, cells[1] - 1) * cells[0] + (east >> PLACE_BITS).clip(0, cells[0] - 1)
    return (cell << PLACE_BITS | east % 2**PLACE_BITS) << PLACE_BITS | north % 2**PLACE_BITS


def _side_m(xy_m: np.ndarray, area_m2: float) -> float:
    """Chooses the side of a tile from the density of plants, leaving out bare ground."""
    column, line = ((xy_m + BORDER_M) / MAX_SIDE_M).astype(int).T
    occupied_m2 = np.count_nonzero(np.bincount(line * (column.max(initial=0) + 1) + column)) * MAX_SIDE_M**2
    side_m = np.sqrt(PLANTS_PER_TILE * min(area_m2, occupied_m2) / max(len(xy_m), 1))
    return float(np.clip(side_m, MIN_SIDE_M, MAX_SIDE_M))


def _normalise_weights(xy_m: np.ndarray, weight: np.ndarray, cell: np.ndarray) -> np.ndarray:
    """Scales the weights so that a heavy plant counts once, and so that a clump or a patch cannot outvote the rows."""
    if not weight.any():
        return np.zeros(len(weight))
    scaled = np.minimum(weight / np.quantile(weight[weight > 0], 0.9), 1)
    clump = by_blocks(lambda rows: ((xy_m[rows] + BORDER_M) / 0.2).astype(np.int64) @ [1, 1 << 32], len(xy_m))
    clump = np.unique(clump, return_inverse=True)[1]
    for place, least_limit in (clump, 1.5), (cell, 6.0):
        total = np.bincount(place, scaled)
        limit = max(2 * float(np.median(total[total > 0])), least_limit)
        scaled = scaled * (limit / np.maximum(total, limit))[place]
    return scaled
