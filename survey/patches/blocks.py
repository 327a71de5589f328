"""The field in square blocks as wide as a window, in which ground is compared with the marks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import shapely
from scipy.sparse import csc_array

from weedscout.geo.grid import Grid
from weedscout.geo.points import are_inside
from weedscout.models.patches.card import CELLS
from weedscout.models.patches.marks import spread_evenly
from weedscout.models.patches.projection import CODE_BYTES
from weedscout.survey.patches.cells import BATCH_TILES, Cells
from weedscout.survey.patches.windows import centres_m, disc, part_of

SAMPLE_BLOCKS = 10_000  # A share of them is within about a hundredth of the whole field's.
NO_BLOCK = -1


@dataclass(frozen=True, eq=False)
class Blocks:
    """The blocks that hold any cell."""

    grid: Grid
    number: np.ndarray  # a raster of each block's row in the arrays below, or NO_BLOCK
    xy_m: np.ndarray
    mean_codes: np.ndarray
    is_whole: np.ndarray  # It has enough cells for its mean to be compared with a mark's.

    @classmethod
    def of(cls, cells: Cells) -> Self:
        side_px, (rows, columns) = len(disc(cells.radius_px)), cells.grid.shape
        grid = replace(cells.grid, cell_m=side_px * cells.grid.cell_m, shape=(rows // side_px, columns // side_px))
        counts = np.zeros(grid.shape, np.int32)
        for _, block, _ in _cells_by_block(cells):
            np.add.at(counts, block, 1)
        index = np.flatnonzero(counts)
        number, means = np.full(grid.shape, NO_BLOCK, np.int32), np.zeros((len(index), CODE_BYTES), np.float32)
        number.flat[index] = np.arange(len(index))
        for cell, block, _ in _cells_by_block(cells):
            present, row = np.unique(number[block], return_inverse=True)
            shares = (1 / counts[block]).astype(np.float32)
            membership = csc_array((shares, row, np.arange(len(row) + 1)), shape=(len(present), len(row)))
            means[present] += membership @ cells.codes_of(cell).astype(np.float32)
        counts = counts.flat[index]
        return cls(grid, number, centres_m(grid, index), means, counts >= np.median(counts) / 2)

    def at(self, xy_m: np.ndarray) -> np.ndarray:
        """Returns the row of the block at each place, or NO_BLOCK."""
        return self.number[self.grid.cells_of(xy_m)]

    def within(self, bounds_m: np.ndarray) -> tuple[Grid, np.ndarray]:
        """Returns the part of the grid that reaches into a rectangle, and that part of `number`."""
        west, south, east, north = bounds_m
        (top, bottom), (left, right) = self.grid.cells_of(np.array([[west, north], [east, south]]))
        number = self.number[top : bottom + 1, left : right + 1]
        return part_of(self.grid, top, left, number.shape), number


@dataclass(frozen=True, eq=False)
class Sample:
    """Blocks that are spread over the field, with the cells in the window at the middle of each.

    The figures and the proposals come from these, so that they take no longer in a large field.
    """

    blocks: np.ndarray  # rows of `Blocks`
    cells: np.ndarray  # flat
    window: np.ndarray  # for each of those cells, an index into `blocks`

    @classmethod
    def of(cls, cells: Cells, blocks: Blocks, field: shapely.Geometry) -> Self:
        chosen = spread_evenly(np.flatnonzero(are_inside(field, blocks.xy_m)), SAMPLE_BLOCKS)
        window_at, is_in_disc, parts = np.full_like(blocks.number, NO_BLOCK), disc(cells.radius_px), []
        window_at[blocks.grid.cells_of(blocks.xy_m[chosen])] = np.arange(len(chosen))
        for cell, block, pixel in _cells_by_block(cells):
            is_taken = ((window := window_at[block]) != NO_BLOCK) & is_in_disc[pixel]
            parts.append(np.array([cell[is_taken], window[is_taken]], np.int32))
        return cls(chosen, *np.hstack(parts))

    def window_means(self, cells: Cells, measure: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Returns the mean of `measure(codes)` in each window. It is NaN where the window has no cell."""
        sums, step = np.zeros(len(self.blocks)), BATCH_TILES * CELLS
        for batch in (slice(start, start + step) for start in range(0, len(self.cells), step)):
            sums += np.bincount(self.window[batch], measure(cells.codes_of(self.cells[batch])), len(sums))
        counts = np.bincount(self.window, minlength=len(sums))
        return sums / np.where(counts, counts, np.nan)


type _RowsColumns = tuple[np.ndarray, np.ndarray]


def _cells_by_block(cells: Cells) -> Iterator[tuple[np.ndarray, _RowsColumns, _RowsColumns]]:
    """Yields the usable cells a batch at a time: their flat indices, their blocks, and their pixels within those."""
    side_px = len(disc(cells.radius_px))
    for start in range(0, len(cells.codes), BATCH_TILES):
        cell, *pixel = cells.usable(np.arange(start, min(start + BATCH_TILES, len(cells.codes))))
        rows, columns = (np.divmod(axis, side_px) for axis in pixel)
        yield cell, (rows[0], columns[0]), (rows[1], columns[1])
