"""Describing the ground once the poses are known, each piece of it from the view that is most nearly above it."""

import threading
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass

import cv2
import numpy as np
import shapely

from weedscout.errors import ImageryError
from weedscout.models.inference.detector import NEAR_ENOUGH_SCALE
from weedscout.models.patches.card import CELLS, FEATURES, FINEST_GSD_M, TILE_PX
from weedscout.models.patches.marks import spread_evenly
from weedscout.models.patches.projection import Projection
from weedscout.survey.frames.executor import FrameExecutor
from weedscout.survey.store.viewpoints import Viewpoints

PROJECTION = "projection"  # its name among the journal's blobs
SAMPLE_VIEWS, SAMPLE_TILES = 8, 96
PROBES_A_SIDE = 8  # of a tile, where it is asked whose ground that is
BEYOND_FIELD_M = 0.5
BATCH_TILES = 8


@dataclass(frozen=True, eq=False)
class _Job:
    frame: int
    tiles_xyxy_px: np.ndarray


def describe_ground(executor: FrameExecutor, viewpoints: Viewpoints, field: shapely.Geometry | None) -> None:
    """Stores the codes of all the ground in and near `field`. What the journal already has is not described again."""
    journal = executor.journal
    if (stored := journal.blob(PROJECTION)) is None:
        # The projection is fitted to a sample of the field, and then stays, since the stored codes depend on it.
        sample = list(_described(executor, viewpoints, _sample(_plan(executor, viewpoints, field)), np.asarray))
        if not sample:
            return
        projection = Projection.fit(np.concatenate([descriptors for _, descriptors in sample]))
        journal.add_blob(PROJECTION, projection.as_bytes())
        for job, descriptors in sample:
            journal.add_tiles(*viewpoints.source(job.frame), job.tiles_xyxy_px, projection.codes(descriptors))
        del sample
    else:
        projection = Projection.from_bytes(stored)
    with closing(_described(executor, viewpoints, _plan(executor, viewpoints, field), projection.codes)) as results:
        for job, codes in results:
            journal.add_tiles(*viewpoints.source(job.frame), job.tiles_xyxy_px, codes)


def _plan(executor: FrameExecutor, viewpoints: Viewpoints, field: shapely.Geometry | None) -> list[_Job]:
    """Lays tiles over each view in turn. Where they overhang its own ground, later views leave that ground out."""
    scene, views, jobs = viewpoints.scene, viewpoints.views, []
    wanted = field.buffer(float(np.median(views.absolute_error_m)) + BEYOND_FIELD_M) if field else None
    described = np.full(len(views.frames), shapely.Polygon())
    for view, (frame, gsd_m) in enumerate(zip(views.frames.tolist(), scene.gsd_m(views.frames), strict=True)):
        side_px = TILE_PX if gsd_m * (1 + NEAR_ENOUGH_SCALE) >= FINEST_GSD_M else round(TILE_PX * FINEST_GSD_M / gsd_m)
        step_px = side_px / PROBES_A_SIDE
        own_px = _own_points_px(viewpoints, view, step_px, wanted, described)
        stored_px = executor.journal.tile_boxes(*viewpoints.source(frame))
        tiles_px = _tiles_over(own_px, side_px, scene.camera(frame).size_px, stored_px)
        tiled_px = shapely.union_all(shapely.box(*np.vstack([stored_px, tiles_px]).T))
        if not tiled_px.is_empty:
            tiled = scene.footprints(np.array([frame]), np.array([tiled_px]))[0]
            described[view] = (tiled & views.outlines[view]).buffer(-step_px * gsd_m / 2)
        if len(tiles_px):
            jobs.append(_Job(frame, tiles_px))
    return jobs


def _own_points_px(
    viewpoints: Viewpoints, view: int, step_px: float, wanted: shapely.Geometry | None, described: np.ndarray
) -> np.ndarray:
    """Returns points on the ground that this view is to describe. They reach past its seams, to leave no gap."""
    scene, views = viewpoints.scene, viewpoints.views
    frame, outline = views.frames[view : view + 1], views.outlines[view]
    axes_px = (np.arange(step_px / 2, side_px, step_px) for side_px in scene.camera(frame[0]).size_px)
    xy_px = np.stack(np.meshgrid(*axes_px), axis=-1).reshape(-1, 2)
    xy_m, step_m = scene.to_ground(frame.repeat(len(xy_px)), xy_px)[:, :2], step_px * scene.gsd_m(frame)[0]

    def off_nadir_m(of_view: int) -> np.ndarray:
        return np.linalg.norm(xy_m - scene.poses.position_m[views.frames[of_view], :2], axis=1)

    is_own = shapely.contains_xy(outline if wanted is None else outline & wanted, *xy_m.T)
    for rival in np.setdiff1d(viewpoints.tree.query(outline), view):
        is_own[is_own] = ~shapely.contains_xy(described[rival], *xy_m[is_own].T)
        is_nearer = is_own & (off_nadir_m(rival) < off_nadir_m(view) - step_m)
        is_own[is_nearer] = ~shapely.contains_xy(views.outlines[rival].buffer(-step_m), *xy_m[is_nearer].T)
    return xy_px[is_own]


def _tiles_over(xy_px: np.ndarray, side_px: int, size_px: tuple[int, int], stored_px: np.ndarray) -> np.ndarray:
    """Returns abutting tiles over those of the points that no stored tile has. The last in a line may overlap."""
    if not len(xy_px):
        return np.empty((0, 4), int)
    origin_px = np.floor(xy_px.min(axis=0) - side_px / PROBES_A_SIDE / 2).astype(int)
    stored = shapely.STRtree(shapely.box(*stored_px.T))
    xy_px = np.delete(xy_px, stored.query(shapely.points(xy_px), "intersects")[0], axis=0)
    corners_px = origin_px + side_px * np.unique((xy_px - origin_px) // side_px, axis=0).astype(int)
    corners_px = np.minimum(corners_px, np.array(size_px) - side_px).clip(0)
    return np.hstack([corners_px, corners_px + side_px])


def _sample(jobs: list[_Job]) -> list[_Job]:
    chosen = [jobs[row] for row in spread_evenly(np.arange(len(jobs)), SAMPLE_VIEWS)]
    return [_Job(job.frame, spread_evenly(job.tiles_xyxy_px, SAMPLE_TILES // len(chosen))) for job in chosen]


def _described(
    executor: FrameExecutor, viewpoints: Viewpoints, jobs: list[_Job], shorten: Callable[[np.ndarray], np.ndarray]
) -> Generator[tuple[_Job, np.ndarray], None, None]:
    """Yields each job with its tiles' descriptors, as `shorten` leaves them."""
    is_abandoned = threading.Event()

    def describe(job: _Job) -> np.ndarray | None:
        try:
            rgb, parts = viewpoints.full_picture(job.frame), []
        except ImageryError:
            if executor.flight.recordings[viewpoints.scene.recording[job.frame]].stored_as:
                return None  # An earlier flight's photos are gone. Whatever was not described then stays unseen.
            raise
        for start in range(0, len(job.tiles_xyxy_px), BATCH_TILES):
            if is_abandoned.is_set():
                return None
            tiles_rgb = np.array([_cut(rgb, box_px) for box_px in job.tiles_xyxy_px[start : start + BATCH_TILES]])
            cells, _ = executor.detector.network(tiles_rgb, 0)
            parts.append(shorten(cells.traits.reshape(-1, CELLS, FEATURES)))
        return np.concatenate(parts)

    executor.asked += len(jobs)
    executor.progress(executor.finished, executor.asked)
    with ThreadPoolExecutor(executor.workers.at_once) as pool:
        try:
            for job, described in zip(jobs, pool.map(describe, jobs), strict=True):
                if described is not None:
                    yield job, described
                executor.finished += 1
                executor.progress(executor.finished, executor.asked)
        finally:
            is_abandoned.set()
            pool.shutdown(cancel_futures=True)


def _cut(rgb: np.ndarray, xyxy_px: np.ndarray) -> np.ndarray:
    left, top, right, bottom = xyxy_px
    tile = rgb[top:bottom, left:right]
    if tile.shape[:2] != (bottom - top, right - left):  # The picture is smaller than a tile.
        tile = np.pad(tile, [(0, bottom - top - tile.shape[0]), (0, right - left - tile.shape[1]), (0, 0)], "symmetric")
    return cv2.resize(tile, (TILE_PX, TILE_PX), interpolation=cv2.INTER_AREA)
