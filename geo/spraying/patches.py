"""Draws a spray patch around each weed on a raster, and closes gaps too small for the valves. Lengths are in cells."""

import cv2
import numpy as np

from weedscout.parallel import blocks, by_blocks

SPANS_AT_ONCE = 30_000
BAND_CELLS = 400_000


def paint(
    shape: tuple[int, int],
    columns_rows: np.ndarray,
    level: np.ndarray,
    along: np.ndarray,
    across: np.ndarray,
    heading_deg: float | None,
) -> np.ndarray:
    """Returns, for each cell, the highest `level` of the points whose patches touch it, or zero.

    A patch is a rectangle with the half sides `along` and `across` or, without a heading, a disc of radius `along`. It
    covers one span of cells in each of its rows. Each span is recorded as two overlapping pieces whose length is a
    power of two, which makes the work grow with a patch's height, and not its area.
    """
    sine, cosine = np.sin(np.radians(heading_deg or 0)), np.cos(np.radians(heading_deg or 0))
    reach = along if heading_deg is None else along * abs(cosine) + across * abs(sine)
    (columns, rows), width = np.ascontiguousarray(columns_rows.T), shape[1]
    tops, bottoms = (np.floor(row).clip(0, shape[0]).astype(np.int32) for row in (rows - reach, rows + reach + 1))

    def spans(patch: np.ndarray, row: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the first column of each patch in a row, and the column after its last."""
        column, south = columns[patch], row + 0.5 - rows[patch]
        if heading_deg is None:
            half = np.sqrt(np.maximum(along[patch] ** 2 - np.maximum(np.abs(south) - 0.5, 0) ** 2, 0))
            west, east = -half, half
        else:
            # The rectangle is where two bands cross, one along the heading and one across it.
            bands = _band(south, along[patch], sine, -cosine), _band(south, across[patch], cosine, sine)
            west, east = np.maximum(bands[0][0], bands[1][0]), np.minimum(bands[0][1], bands[1][1])
        return (column + west).clip(0, width).astype(np.intp), (column + east + 1).clip(0, width).astype(np.intp)

    def paint_rows(part: slice) -> np.ndarray:
        near = np.flatnonzero((tops < part.stop) & (bottoms > part.start))
        top = np.maximum(tops[near], part.start)
        heights = np.minimum(bottoms[near], part.stop) - top
        cells = (part.stop - part.start) * width
        pieces = np.zeros((longest.bit_length(), cells), np.uint8)  # The pieces that start at a cell, by their length.
        for block in np.array_split(np.arange(len(near)), int(heights.sum()) // SPANS_AT_ONCE + 1):
            height = heights[block]
            row = np.arange(height.sum()) + np.repeat(top[block] + height - np.cumsum(height), height)
            first, end = spans(patch := np.repeat(near[block], height), row)
            power, value = powers.take(end - first, mode="clip"), level[patch] * (first < end)
            row_start = power * cells + (row - part.start) * width
            for column in first, end - (1 << power):
                np.maximum.at(pieces.ravel(), row_start + column.clip(0, width - 1), value)
        for power in range(len(pieces) - 1, 0, -1):
            whole, halves, half = pieces[power], pieces[power - 1], 1 << (power - 1)
            np.maximum(halves, whole, out=halves)
            np.maximum(halves[half:], whole[:-half], out=halves[half:])
        return pieces[0].reshape(-1, width)

    longest = min(int(2 * (along + across).max(initial=0)) + 4, width)
    powers = np.log2(np.arange(longest + 1).clip(1)).astype(np.intp)  # of the longest piece that fits in each span
    return by_blocks(paint_rows, shape[0], BAND_CELLS // width + 1)


def crowded(shape: tuple[int, int], columns_rows: np.ndarray, spread: float, least_per_cell: float) -> np.ndarray:
    """Returns a mask of the cells where the points' density, smoothed by a Gaussian, reaches `least_per_cell`."""
    step = max(round(spread / 2), 1)  # so smooth a surface needs no finer cells
    rim = int(3 * spread / step) + 1
    rows, columns = (side // step + 1 + 2 * rim for side in shape)
    counts = np.zeros(rows * columns, np.float32)
    for block in blocks(len(columns_rows)):
        column, row = np.floor(columns_rows[block] / step + rim).astype(np.intp).T
        near = (row >= 0) & (row < rows) & (column >= 0) & (column < columns)
        np.add.at(counts, row[near] * columns + column[near], np.float32(1))
    per_step = counts.reshape(rows, columns)
    cv2.GaussianBlur(per_step, (0, 0), spread / step, dst=per_step, borderType=cv2.BORDER_CONSTANT)
    share = cv2.convertScaleAbs(per_step[rim:-rim, rim:-rim], alpha=64 / (least_per_cell * step**2))
    return cv2.resize(share, None, fx=step, fy=step)[: shape[0], : shape[1]] >= 64


def smallest_gap(length: float, width: float, heading_deg: float | None) -> np.ndarray:
    """Returns a kernel in the shape of the smallest piece of ground over which a section can stay shut."""
    radius = int(np.hypot(length, width) / 2) + 1
    south, east = np.mgrid[-radius : radius + 1, -radius : radius + 1]
    if heading_deg is None:
        return (np.hypot(south, east) <= max(length, width) / 2 + 1e-6).view(np.uint8)
    sine, cosine = np.sin(np.radians(heading_deg)), np.cos(np.radians(heading_deg))
    along, across = east * sine - south * cosine, east * cosine + south * sine
    return ((np.abs(along) <= length / 2 + 1e-6) & (np.abs(across) <= width / 2 + 1e-6)).view(np.uint8)


def close_gaps(levels: np.ndarray, gap: np.ndarray) -> np.ndarray:
    """Fills each gap too small for the kernel `gap` with the lower of the levels beside it (morphological closing)."""
    rim = len(gap) // 2 + 1
    closed = np.pad(levels, rim)
    is_patch, width = (closed > 0).ravel(), closed.shape[1]
    cv2.morphologyEx(closed, cv2.MORPH_CLOSE, gap, dst=closed)
    closed[:rim] = closed[-rim:] = closed[:, :rim] = closed[:, -rim:] = 0
    # Between three patches, closing can leave a speck that touches none of them. So patches grow into what was filled.
    bands = blocks(closed.size, BAND_CELLS)
    filled = np.concatenate(
        [band.start + np.flatnonzero((closed.ravel()[band] > 0) > is_patch[band]) for band in bands]
    )
    while len(filled):
        is_beside = np.any([is_patch[filled + step] for step in (-1, 1, -width, width)], axis=0)
        if not is_beside.any():
            break
        is_patch[filled[is_beside]], filled = True, filled[~is_beside]
    np.put(closed, filled, 0)
    return closed[rim:-rim, rim:-rim]


def wide_parts(levels: np.ndarray, least: np.ndarray) -> np.ndarray:
    """Keeps, of a mask or of each level, the parts that the kernel `least` fits into (morphological opening)."""
    return cv2.morphologyEx(levels.view(np.uint8), cv2.MORPH_OPEN, least).view(levels.dtype)


def raise_slivers(levels: np.ndarray, top: int, width: float) -> np.ndarray:
    """Raises each strip that is narrower than a section and beside a higher rate, which it would get anyway."""
    disc = smallest_gap(width, width, None)
    for level in range(1, top):
        is_sliver = (levels == level) & ~wide_parts(levels == level, disc)
        levels = levels + (is_sliver & (cv2.dilate(levels, disc, iterations=2) > level))
    return levels


def _band(south: np.ndarray, half: np.ndarray, to_east: float, to_south: float) -> tuple[np.ndarray, np.ndarray]:
    """Returns the western and eastern ends, in each row, of a band that reaches `half` either way along a direction."""
    to_east = to_east or 1e-12
    middle, spread = -south * to_south / to_east, (half + abs(to_south) / 2) / abs(to_east)
    return middle - spread, middle + spread
