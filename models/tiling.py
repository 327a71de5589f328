"""Cutting an image into overlapping tiles of one size."""

from math import ceil

import numpy as np

from weedscout.models.grid import SIDE_MULTIPLE_PX

TILE_PX = 1024
MIN_TILE_PX = 128
OVERLAP_PX = 64
# Tiles follow the blocks of JPEG and video. A plant's traits change a little with its place in the detector's grid,
# which would make one tile's crop seem unlike another's.
BLOCK_PX = 16
PADDING_LEVEL = 114  # the grey that YOLO pads with


def plan_tiles(
    wanted_xyxy: tuple[int, int, int, int],
    image_size_px: tuple[int, int],
    tile_px: int = TILE_PX,
    overlap_px: int = OVERLAP_PX,
) -> np.ndarray:
    """Returns (n, 4) tiles, of at most `tile_px` a side, that cover the wanted part of an image.

    Tiles shrink to fit, so that little is detected twice. They pass the image's edge only if the image is smaller than
    a tile.
    """
    x0, y0, x1, y1 = wanted_xyxy
    lefts, width = _spans(x0, x1, image_size_px[0], tile_px, overlap_px)
    tops, height = _spans(y0, y1, image_size_px[1], tile_px, overlap_px)
    corners = np.stack(np.meshgrid(lefts, tops), axis=-1).reshape(-1, 2)
    return np.hstack([corners, corners + np.array([width, height])])


def _spans(start: int, stop: int, limit: int, tile_px: int, overlap_px: int) -> tuple[np.ndarray, int]:
    """Returns where the tiles start along one axis, and their common length."""
    count = max(1, ceil((stop - start - overlap_px) / (tile_px - overlap_px)))
    size = SIDE_MULTIPLE_PX * ceil((stop - start + (count - 1) * overlap_px) / count / SIDE_MULTIPLE_PX)
    last = stop - size
    steps = BLOCK_PX * np.ceil(np.linspace(0, last - start, count) / BLOCK_PX).astype(int)
    starts = np.minimum(start + steps, last) if count > 1 else np.array([start])
    return starts.clip(0, max(0, limit - size)), size


def cut_tiles(rgb: np.ndarray, tiles_xyxy: np.ndarray) -> np.ndarray:
    """Returns the tiles as a batch of (n, height, width, 3). Whatever lies outside the image is grey."""
    width, height = tiles_xyxy[0, 2:] - tiles_xyxy[0, :2]
    batch = np.empty((len(tiles_xyxy), height, width, 3), np.uint8)
    for tile, (x0, y0, x1, y1) in zip(batch, tiles_xyxy, strict=True):
        pixels = rgb[y0:y1, x0:x1]
        if pixels.shape != tile.shape:
            tile[:] = PADDING_LEVEL
        tile[: pixels.shape[0], : pixels.shape[1]] = pixels
    return batch
