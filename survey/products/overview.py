"""Painting a mosaic of the ground from the flight's own pictures."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
import rasterio
import shapely
from rasterio import Affine
from rasterio.enums import Resampling
from rasterio.windows import Window

from weedscout.files import atomic_write_buffer
from weedscout.geo.grid import Grid
from weedscout.geo.points import cheapest_holder
from weedscout.models.boxes import corners
from weedscout.parallel import in_parallel
from weedscout.survey.analysis.frame import THUMBNAIL_STEP_PX
from weedscout.survey.store.journal import Journal
from weedscout.survey.store.viewpoints import Viewpoints

BLOCK_PX = 512
OWNER_STEP_PX = 4  # seams between pictures follow a grid this fine

# Takes a frame, and the number of its pixels across one painted pixel. Returns its picture at any size, or None.
PictureOf = Callable[[int, float], np.ndarray | None]


def paint(viewpoints: Viewpoints, to_map: Affine, side_px: int, picture_of: PictureOf) -> np.ndarray:
    """Returns a square RGBA picture of the ground. `to_map` transforms its pixels to map coordinates.

    Each pixel comes from the view that is most nearly above it.
    """
    rgba, scene, views = np.zeros((side_px, side_px, 4), np.uint8), viewpoints.scene, viewpoints.views
    steps = np.arange(0.5, side_px // OWNER_STEP_PX) * OWNER_STEP_PX
    east_m, north_m = to_map @ np.meshgrid(steps, steps)
    near = viewpoints.tree.query(shapely.box(east_m.min(), north_m.min(), east_m.max(), north_m.max()))
    x_m, y_m, below_m = east_m.ravel(), north_m.ravel(), scene.poses.position_m[views.frames[near]]
    off_m2 = (x_m - below_m[:, :1]) ** 2 + (y_m - below_m[:, 1:2]) ** 2
    owner = cheapest_holder(views.outlines[near], off_m2.T, x_m, y_m).reshape(east_m.shape)
    if not len(shown := np.flatnonzero(np.bincount(owner[owner >= 0]))):
        return rgba

    frames, masks = views.frames[near[shown]], (owner == shown[:, None, None]).view(np.uint8)
    boxes_px = np.array([cv2.boundingRect(mask) for mask in masks]) * OWNER_STEP_PX
    # One homography is enough, since lens distortion and relief matter little over so small a part of a picture.
    ends_px = np.array([corners(np.array([0, 0, *box_px[2:]], np.float32)) for box_px in boxes_px])
    ends_m = np.column_stack(to_map @ tuple((ends_px + boxes_px[:, None, :2]).reshape(-1, 2).T))
    sources_px = scene.to_pixels(frames.repeat(4), ends_m).reshape(-1, 4, 2)
    reduced_by = abs(to_map.determinant) ** 0.5 / scene.gsd_m(frames)
    for number, (frame, (x, y, width, height)) in enumerate(zip(frames.tolist(), boxes_px.tolist(), strict=True)):
        if (rgb := picture_of(frame, reduced_by[number])) is None:
            continue
        source_px = sources_px[number] * np.divide(rgb.shape[1::-1], scene.camera(frame).size_px)
        matrix = cv2.getPerspectiveTransform(ends_px[number] - 0.5, (source_px - 0.5).astype(np.float32))
        flags, window = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, np.s_[y : y + height, x : x + width]
        part = cv2.warpPerspective(rgb, matrix, (width, height), flags=flags, borderMode=cv2.BORDER_REPLICATE)
        is_owned = cv2.resize(masks[number], (side_px, side_px), interpolation=cv2.INTER_NEAREST)
        cv2.copyTo(cv2.cvtColor(part, cv2.COLOR_RGB2RGBA), is_owned[window], rgba[window])
    return rgba


def write_overview(path: Path, viewpoints: Viewpoints, journal: Journal) -> None:
    """Writes a coarse mosaic from the journal's thumbnails, so that showing a whole field decodes no frame."""
    views, scene = viewpoints.views, viewpoints.scene
    pixel_m = float(f"{np.median(scene.gsd_m(views.frames)) * THUMBNAIL_STEP_PX:.2g}")
    grid = Grid.over(shapely.box(*shapely.total_bounds(views.outlines)), pixel_m)

    @lru_cache(256)
    def thumbnail(frame: int) -> np.ndarray | None:
        jpeg = np.frombuffer(journal.thumbnail(*viewpoints.source(frame)), np.uint8)
        return cv2.imdecode(jpeg, cv2.IMREAD_COLOR_RGB)

    def painted(window: Window) -> tuple[np.ndarray, np.ndarray]:
        to_map = grid.transform @ Affine.translation(window.col_off, window.row_off)
        rgba = paint(viewpoints, to_map, BLOCK_PX, lambda frame, _: thumbnail(frame))[: window.height, : window.width]
        *bands, is_shown = cv2.split(rgba)
        for band, mean in zip(bands, cv2.mean(rgba, is_shown), strict=False):
            np.copyto(band, int(mean), where=is_shown == 0)  # Otherwise JPEG would smear black into the rim.
        return np.array(bands), is_shown

    layout = {"tiled": True, "blockxsize": BLOCK_PX, "blockysize": BLOCK_PX, "sparse_ok": True, "bigtiff": "if_safer"}
    coding = {"count": 3, "dtype": "uint8", "compress": "jpeg", "jpeg_quality": 85}
    place = {"crs": f"EPSG:{viewpoints.map_frame.epsg}", "transform": grid.transform}
    with (
        rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True, GDAL_CACHEMAX=64 << 20),
        atomic_write_buffer(path) as buffer,
        rasterio.open(buffer, "w", "GTiff", *grid.shape[::-1], **layout, **coding, **place) as file,
    ):
        windows = [window for _, window in file.block_windows()]
        for window, (bands, is_shown) in zip(windows, in_parallel(painted, windows), strict=True):
            if is_shown.any():
                file.write(bands, window=window)
                file.write_mask(is_shown, window=window)
        levels = int(np.ceil(np.log2(max(grid.shape) / BLOCK_PX)))
        file.build_overviews([2 << level for level in range(levels)], Resampling.average)
