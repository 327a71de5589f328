"""Finds blobs of light and shade, spread evenly over a picture, and describes them with SIFT's descriptor.

SIFT's own search costs five times as much. It doubles the picture and tries every scale, although a survey's photos
hardly differ in scale. It also keeps the strongest points, which crowd into hedges and leave the overlaps bare.
"""

import cv2
import numpy as np

LEVEL_RATIO = 1.5
COUNTS = 1600, 600, 300  # the most at each level of the pyramid
BLOB_SIGMA_PX, SURROUND_RATIO = 1.3, 1.6
DIRECTION_SIGMA_PX = 4.5
DESCRIBED_SIZE_PX = 2.8  # in the next level, where describing is cheaper and matches as well
MIN_CONTRAST_LEVELS = 0.3
MAX_CURVATURE_RATIO = 10  # A blob that is more drawn out is a piece of an edge, and could lie anywhere along it.
CELL_PX, BORDER_PX = 48, 4
DESCRIPTOR_BYTES = 128


def find_blobs(grey: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the blobs' (n, 2) pixels, counted from the picture's corner, and their descriptors."""
    describer = cv2.SIFT.create(0, 1, 0.04, 10, 0.8, cv2.CV_8U, enable_precise_upscale=False)
    xy_px = [np.empty((0, 2))]
    descriptors: list[np.ndarray] = [np.empty((0, DESCRIPTOR_BYTES), np.uint8)]
    for level, count in enumerate(COUNTS):
        if min(grey.shape) < CELL_PX:
            break
        found_px, direction_deg = _blobs(grey.astype(np.float32), count)
        grey = cv2.resize(grey, None, fx=1 / LEVEL_RATIO, fy=1 / LEVEL_RATIO, interpolation=cv2.INTER_AREA)
        rows = np.c_[found_px / LEVEL_RATIO - 0.5, direction_deg].tolist()  # OpenCV counts from pixel centres.
        if points := [cv2.KeyPoint(x, y, DESCRIBED_SIZE_PX, angle) for x, y, angle in rows]:
            xy_px.append(found_px * LEVEL_RATIO**level)
            descriptors.append(describer.compute(grey, points)[1])
    return np.vstack(xy_px), np.vstack(descriptors)


def _blobs(grey: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the extremes of a difference of Gaussians, and the direction in which the light increases around each."""
    contrast = _blurred(grey, BLOB_SIGMA_PX) - _blurred(grey, BLOB_SIGMA_PX * SURROUND_RATIO)
    strength = np.abs(contrast)
    is_extreme = (strength >= cv2.dilate(strength, np.ones((5, 5), np.uint8))) & (strength > MIN_CONTRAST_LEVELS)
    y, x = np.add(np.nonzero(is_extreme[BORDER_PX:-BORDER_PX, BORDER_PX:-BORDER_PX]), BORDER_PX)

    def at(right: int, down: int) -> np.ndarray:
        return contrast[y + down, x + right]

    by_x, by_y = (at(1, 0) - at(-1, 0)) / 2, (at(0, 1) - at(0, -1)) / 2
    by_xx, by_yy = at(1, 0) + at(-1, 0) - 2 * at(0, 0), at(0, 1) + at(0, -1) - 2 * at(0, 0)
    by_xy = (at(1, 1) + at(-1, -1) - at(1, -1) - at(-1, 1)) / 4
    determinant = by_xx * by_yy - by_xy**2
    is_round = determinant * (MAX_CURVATURE_RATIO + 1) ** 2 > MAX_CURVATURE_RATIO * (by_xx + by_yy) ** 2
    rows = np.flatnonzero(is_round)
    rows = rows[_best_of_each_cell(x[rows], y[rows], determinant[rows])[:count]]
    # One step of Newton's method places each extreme to a fraction of a pixel.
    step_px = np.c_[by_xy * by_y - by_yy * by_x, by_xy * by_x - by_xx * by_y][rows] / determinant[rows, None]
    x, y, light = x[rows], y[rows], _blurred(grey, DIRECTION_SIGMA_PX)
    direction_rad = np.arctan2(light[y + 1, x] - light[y - 1, x], light[y, x + 1] - light[y, x - 1])
    return np.c_[x, y] + 0.5 + step_px.clip(-1, 1), np.degrees(direction_rad) % 360


def _best_of_each_cell(x: np.ndarray, y: np.ndarray, merit: np.ndarray) -> np.ndarray:
    """Returns the points' rows in this order: the best of every cell, then the second best of every cell, and so on."""
    cell = (y // CELL_PX << 16) + x // CELL_PX
    order = np.lexsort((-merit, cell))
    rank = np.arange(len(order)) - np.searchsorted(cell[order], cell[order])
    return order[np.lexsort((-merit[order], rank))]


def _blurred(grey: np.ndarray, sigma_px: float) -> np.ndarray:
    side_px = 2 * round(2.5 * sigma_px) + 1
    return cv2.GaussianBlur(grey, (side_px, side_px), sigma_px)
