"""A pixel's window is the disc of pixels around it.

A mark there takes in the cells of that window, and the pixel's chance is the chance of weed anywhere in it.
"""

import cv2
import numpy as np

from weedscout.geo.grid import Grid


def disc(radius_px: float) -> np.ndarray:
    steps = np.arange(-int(radius_px), int(radius_px) + 1)
    return np.hypot(steps, steps[:, None]) <= radius_px


def window_sums(raster: np.ndarray, radius_px: float) -> np.ndarray:
    """Adds up each disc as bands of equally long rows. A Fourier transform would lose small values beside large."""
    total, lengths = np.zeros_like(raster), disc(radius_px).sum(axis=1)
    for length in np.unique(lengths):
        across, down = np.ones(length, np.float32), (lengths == length).astype(np.float32)
        total += cv2.sepFilter2D(raster, -1, across, down, borderType=cv2.BORDER_CONSTANT)
    return total


def window_pixels(grid: Grid, radius_px: float, xy_m: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the flat index of each of the grid's pixels in the windows at these places, and the row of its place."""
    middles = np.floor(np.c_[grid.north_m - xy_m[:, 1], xy_m[:, 0] - grid.west_m] / grid.cell_m).astype(int)
    near = np.flatnonzero(((middles >= -radius_px) & (middles < np.add(grid.shape, radius_px))).all(axis=1))
    pixels = middles[near, None] + np.argwhere(disc(radius_px)) - int(radius_px)
    is_inside = ((pixels >= 0) & (pixels < grid.shape)).all(axis=2)
    return pixels[is_inside] @ [grid.shape[1], 1], near[np.nonzero(is_inside)[0]]


def centres_m(grid: Grid, flat_index: np.ndarray) -> np.ndarray:
    rows, columns = np.divmod(flat_index, grid.shape[1])
    return np.column_stack(grid.transform @ (columns + 0.5, rows + 0.5))


def part_of(grid: Grid, top: int, left: int, shape: tuple[int, int], step: int = 1) -> Grid:
    """Returns a grid that begins at one of this grid's pixels, and whose own pixels are `step` times as wide."""
    return Grid(grid.west_m + left * grid.cell_m, grid.north_m - top * grid.cell_m, step * grid.cell_m, shape)
