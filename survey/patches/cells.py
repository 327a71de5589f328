"""The described cells of a run, placed on the map.

Each cell falls in one pixel of a grid. Rasters are made for a part of that grid at a time, so that their cost follows
the ground that is asked about, and not the size of the field.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Self

import cv2
import numpy as np
import shapely

from weedscout.errors import ImageryError
from weedscout.geo.grid import Grid
from weedscout.models.patches.card import CELL_PX, CELLS, FINEST_GSD_M, TILE_CELLS
from weedscout.models.patches.projection import CODE_BYTES, Projection
from weedscout.survey.patches.describing import PROJECTION
from weedscout.survey.patches.windows import disc, part_of, window_pixels, window_sums
from weedscout.survey.store.journal import Journal
from weedscout.survey.store.viewpoints import Viewpoints

RADIUS_M = 0.4  # of a window, which holds a grown dock or thistle even if the tap was beside it
LEAST_RADIUS_PX = 40 / 7  # which is 40 pixels of the imagery
COARSEST_RADIUS_PX = 1.25  # A disc of five pixels still has the right area.
GAP_PX = 4  # Not every pixel holds the middle of a cell, so a gap up to this wide counts as described.
PART_PX, BATCH_TILES = 512, 64
_CORNER_COLUMNS = [0, 1, 2, 1, 0, 3, 2, 3]  # of a box: its upper corners from the left, and then its lower
_STEPS = (np.arange(TILE_CELLS) + 0.5) / TILE_CELLS
_CORNER_SHARES = np.kron(*[np.c_[1 - _STEPS, _STEPS]] * 2)  # of each corner in the position of each cell of a tile


@dataclass(frozen=True, eq=False, kw_only=True)
class Cells:
    grid: Grid
    radius_px: float  # of a window
    projection: Projection
    codes: np.ndarray  # (tiles, cells, CODE_BYTES)
    pixel: np.ndarray  # (tiles, cells), flat; one past the raster's end for a cell outside its view's usable part
    corners_m: np.ndarray  # (tiles, 4, 2)

    @classmethod
    def read(cls, journal: Journal, viewpoints: Viewpoints) -> Self:
        scene, views = viewpoints.scene, viewpoints.views
        sources = [viewpoints.source(frame) for frame in views.frames.tolist()]
        boxes_px = [journal.tile_boxes(*source) for source in sources]
        ends = np.cumsum([0, *map(len, boxes_px)])
        if not ends[-1] or (projection := journal.blob(PROJECTION)) is None:
            raise ImageryError(f"{viewpoints.folder}: too little of the field was filmed to be described.")
        corners_px = np.concatenate(boxes_px)[:, _CORNER_COLUMNS].reshape(-1, 2).astype(float)
        corners_m = scene.to_ground(views.frames.repeat(4 * np.diff(ends)), corners_px)[:, :2].reshape(-1, 4, 2)

        gsd_m = max(float(np.median(scene.gsd_m(views.frames))), FINEST_GSD_M)
        pixel_m = round(CELL_PX / 2 * gsd_m, 3)  # It is half a cell, so that cells and marks keep their places.
        radius_px = max(RADIUS_M / pixel_m, LEAST_RADIUS_PX)
        side_px, extent = len(disc(radius_px)), shapely.box(*corners_m.min(axis=(0, 1)), *corners_m.max(axis=(0, 1)))
        blocks = Grid.over(extent, side_px * pixel_m)
        grid = replace(blocks, cell_m=pixel_m, shape=(blocks.shape[0] * side_px, blocks.shape[1] * side_px))

        # At the finest resolution, 32 bits number the pixels of only 168 ha, and the grid is a box around the field.
        pixel = np.empty((ends[-1], CELLS), np.int32 if math.prod(grid.shape) < 2**31 else np.int64)
        codes = np.empty((ends[-1], CELLS, CODE_BYTES), np.int8)
        for source, outline, tiles in zip(sources, views.outlines, map(slice, ends, ends[1:]), strict=False):
            codes[tiles] = journal.tile_codes(*source).reshape(-1, CELLS, CODE_BYTES)
            pixel[tiles] = _pixels(corners_m[tiles], outline, grid)
        return cls(
            grid=grid,
            radius_px=radius_px,
            projection=Projection.from_bytes(projection),
            codes=codes,
            pixel=pixel,
            corners_m=corners_m,
        )

    @property
    def window_m(self) -> float:
        """The width of a window."""
        return round(2 * self.radius_px * self.grid.cell_m, 3)

    def codes_of(self, cells: np.ndarray) -> np.ndarray:
        return self.codes.reshape(-1, CODE_BYTES).take(cells, axis=0)

    def usable(self, tiles: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the flat index of each usable cell of these tiles, and the row and column of its pixel."""
        pixels = self.pixel[tiles]
        is_usable = pixels < math.prod(self.grid.shape)
        rows, columns = np.divmod(pixels[is_usable], self.grid.shape[1])
        return (CELLS * tiles[:, None] + np.arange(CELLS))[is_usable], rows, columns

    def around(self, xy_m: np.ndarray) -> np.ndarray:
        """Returns the flat index of each cell in the window at a place. There are none if it was not described."""
        cells, rows, columns = self.usable(self._tiles_in(xy_m - self.window_m, xy_m + self.window_m))
        column, row = np.floor(~self.grid.transform @ tuple(xy_m))
        return cells[np.hypot(rows - row, columns - column) <= self.radius_px]

    def bag(self, xy_m: np.ndarray) -> np.ndarray:
        return self.codes_of(self.around(xy_m))

    def parts(self) -> Iterator[Grid]:
        """Yields the grid in parts that are quick to work on."""
        rows, columns = self.grid.shape
        for top, left in product(range(0, rows, PART_PX), range(0, columns, PART_PX)):
            yield part_of(self.grid, top, left, (min(PART_PX, rows - top), min(PART_PX, columns - left)))

    def part_to_show(self, bounds_m: np.ndarray, shown_pixel_m: float) -> Grid:
        """Returns the part of the grid that reaches into a rectangle. Pixels too small to be seen are joined."""
        step = int(np.clip(shown_pixel_m / self.grid.cell_m, 1, self.radius_px / COARSEST_RADIUS_PX))
        west, south, east, north = bounds_m
        corners = np.array(self.grid.cells_of(np.array([[west, north], [east, south]]))) // step
        (top, bottom), (left, right) = corners.tolist()
        return part_of(self.grid, step * top, step * left, (bottom - top + 1, right - left + 1), step)

    def corner_of(self, part: Grid) -> tuple[int, int]:
        """Returns the row and column of the grid at which a part of it begins."""
        column, row = ~self.grid.transform @ (part.west_m, part.north_m)
        return round(row), round(column)

    def windows_in(self, part: Grid, xy_m: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the flat index of each of a part's pixels in the windows at some places, and the row of its place."""
        return window_pixels(part, self.radius_px / self._step(part), xy_m)

    def window_means(self, part: Grid, measures: Sequence[Callable[[np.ndarray], np.ndarray]]) -> list[np.ndarray]:
        """Returns rasters of the mean of each `measure(codes)` in each window. They are NaN off described ground."""
        radius_px = self.radius_px / self._step(part)
        margin_px, gap_px = int(radius_px) + GAP_PX, GAP_PX if self._step(part) == 1 else 2
        wider = part_of(part, -margin_px, -margin_px, (part.shape[0] + 2 * margin_px, part.shape[1] + 2 * margin_px))
        counts, *totals = self._totals(wider, [lambda codes: np.ones(len(codes), np.float32), *measures])
        closing = np.ones((gap_px + 1, gap_px + 1), np.uint8)
        is_described = cv2.morphologyEx((counts > 0).view(np.uint8), cv2.MORPH_CLOSE, closing) > 0
        counts = window_sums(counts, radius_px)
        counts[~is_described | (counts == 0)] = np.nan
        inside = slice(margin_px, -margin_px)
        return [(window_sums(total, radius_px) / counts)[inside, inside] for total in totals]

    def _totals(self, part: Grid, measures: Sequence[Callable[[np.ndarray], np.ndarray]]) -> np.ndarray:
        """Returns rasters of the sum of each `measure(codes)` in each pixel."""
        (top, left), step, (height, width) = self.corner_of(part), self._step(part), part.shape
        tiles = self._tiles_in(part.transform @ (0, height), part.transform @ (width, 0))
        totals = np.zeros((len(measures), height * width), np.float32)
        for start in range(0, len(tiles), BATCH_TILES):
            cells, rows, columns = self.usable(tiles[start : start + BATCH_TILES])
            rows, columns = (rows - top) // step, (columns - left) // step
            is_inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
            codes, pixels = self.codes_of(cells[is_inside]), (rows * width + columns)[is_inside]
            for total, measure in zip(totals, measures, strict=True):
                np.add.at(total, pixels, measure(codes))
        return totals.reshape(-1, height, width)

    def _step(self, part: Grid) -> int:
        return round(part.cell_m / self.grid.cell_m)

    def _tiles_in(self, south_west_m: np.ndarray, north_east_m: np.ndarray) -> np.ndarray:
        return np.sort(self._tile_tree.query(shapely.box(*south_west_m, *north_east_m)))

    @cached_property
    def _tile_tree(self) -> shapely.STRtree:
        return shapely.STRtree(shapely.box(*self.corners_m.min(axis=1).T, *self.corners_m.max(axis=1).T))


def _pixels(corners_m: np.ndarray, outline: shapely.Geometry, grid: Grid) -> np.ndarray:
    xy_m = _CORNER_SHARES @ corners_m
    pixel = np.ravel_multi_index(grid.cells_of(xy_m.reshape(-1, 2)), grid.shape).reshape(-1, CELLS)
    shapely.prepare(outline)
    is_cut = ~shapely.contains(outline, shapely.polygons(corners_m[:, [0, 1, 3, 2]]))
    is_usable = shapely.contains_xy(outline, xy_m[is_cut, :, 0], xy_m[is_cut, :, 1])
    pixel[is_cut] = np.where(is_usable, pixel[is_cut], math.prod(grid.shape))
    return pixel
