"""Finding the pose of a photo that the map did not use, by matching it to the photos that it did use."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
import shapely

from weedscout.errors import ImageryError
from weedscout.geo.alignment.features import Features, find_features, working_scale
from weedscout.geo.alignment.tie_points import MIN_MATCHES, TIES_PER_LINK, TiePoints, link
from weedscout.images import Pyramid
from weedscout.stream.photos import read_photo
from weedscout.survey.store.journal import Journal, PoseSolution
from weedscout.survey.store.manifest import RecordingEntry

NEIGHBOURS = 4
MAX_MISFIT_WORKING_PX = 4


def place_photos(
    frames: np.ndarray, solution: PoseSolution, recordings: list[RecordingEntry], journal: Journal
) -> None:
    """Finds the poses of those of `frames` that are photos, and changes `solution` in memory.

    A photo that is missing, or that matches no other, stays unlocated.
    """
    scene, views = solution.scene, solution.view_frames
    index = np.arange(len(scene.poses)) - scene.first_frame(scene.recording)
    is_photo = np.array([recording["kind"] == "photos" for recording in recordings])[scene.recording]
    frames = frames[is_photo[frames]]
    outlines = scene.footprints(views) if len(frames) else None

    @lru_cache(4 * NEIGHBOURS)
    def from_photo(frame: int) -> Features:
        photo = Path(recordings[scene.recording[frame]]["files"][index[frame]])
        return find_features(Pyramid(read_photo(photo)), is_video=False)

    def from_journal(frame: int) -> Features:
        result = journal.frame_result(recordings[scene.recording[frame]]["digest"], int(index[frame]))
        return result.features if result else Features.empty()

    def is_placed_by(frame: int, others: np.ndarray, features_of: Callable[[int], Features]) -> bool:
        found = []
        try:
            for view in others.tolist():
                cameras = [scene.camera(frame), scene.camera(view)]
                found.append(link((frame, view), [from_photo(frame), features_of(view)], cameras))
        except ImageryError:
            return False
        return _resect(frame, TiePoints.join(found), solution)

    for frame, footprint in zip(frames.tolist(), scene.footprints(frames), strict=True):
        near = views[np.argsort(-shapely.area(shapely.intersection(outlines, footprint)))[:NEIGHBOURS]]
        solution.is_located[frame] = is_placed_by(frame, near, from_journal)
        if not solution.is_located[frame]:  # An older run has stored features of another kind, which do not match.
            solution.is_located[frame] = is_placed_by(frame, near[is_photo[near]], from_photo)


def _resect(frame: int, tie_points: TiePoints, solution: PoseSolution) -> bool:
    """Fits the photo's pose to the ground under its tie points, and says whether that succeeded."""
    scene = solution.scene
    if not len(tie_points):
        return False
    camera, near_m = scene.camera(frame), scene.poses.position_m[frame].copy()
    ground_m = (
        scene.to_ground(tie_points.frames[:, 1].repeat(TIES_PER_LINK), tie_points.xy_px[:, 1].reshape(-1, 2)) - near_m
    )
    ideal = np.ascontiguousarray(camera.rays(tie_points.xy_px[:, 0].reshape(-1, 2))[:, :2])
    tolerance = MAX_MISFIT_WORKING_PX * working_scale(camera.size_px) / camera.focal_px
    is_found, turn, shift_m, inliers = cv2.solvePnPRansac(
        ground_m, ideal, np.eye(3), None, reprojectionError=tolerance, flags=cv2.SOLVEPNP_SQPNP
    )
    if not is_found or len(inliers) < MIN_MATCHES:
        return False
    rotation = cv2.Rodrigues(turn)[0].T
    moved_m = -rotation @ shift_m.ravel()
    # A pose so far from the telemetry comes from matching similar ground elsewhere.
    if np.linalg.norm(moved_m) > 3 + 0.3 * scene.clearance_m(np.array([frame]))[0]:
        return False
    scene.poses.position_m[frame], scene.poses.rotation[frame] = near_m + moved_m, rotation
    return True
