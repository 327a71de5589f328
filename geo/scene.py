"""Projects pixels onto the ground and back, for many frames at once, from each frame's camera pose and the terrain."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import shapely

from weedscout.geo.camera import Camera, Poses
from weedscout.geo.rotations import about_vertical
from weedscout.geo.terrain import MIN_CLEARANCE_M, Terrain

MAX_OFF_NADIR_DEG = 60  # further out, the crop hides the weeds
OUTLINE_STEPS = 4  # points along a picture's side, so that outlines follow the lens and the ground


@dataclass(eq=False)
class Scene:
    """Holds a flight's lenses, poses and terrain. Methods take a frame number for each row of their other arguments."""

    cameras: list[Camera]  # one for each recording
    recording: np.ndarray  # of each frame
    poses: Poses
    terrain: Terrain
    # Each frame's speed east, north and up in m/s, and its anticlockwise turn in rad/s. A rolling shutter needs them.
    motion: np.ndarray | None = None

    def camera(self, frame: int) -> Camera:
        return self.cameras[self.recording[frame]]

    def first_frame(self, recordings: np.ndarray | int) -> np.ndarray:
        return np.searchsorted(self.recording, recordings)

    def by_camera(self, frames: np.ndarray) -> Iterator[tuple[Camera, np.ndarray]]:
        recording = self.recording[frames]
        for number in np.flatnonzero(np.bincount(recording)):
            yield self.cameras[number], recording == number

    def focal_px(self, frames: np.ndarray) -> np.ndarray:
        return np.array([camera.focal_px for camera in self.cameras])[self.recording[frames]]

    def whole_xyxy_px(self, frames: np.ndarray) -> np.ndarray:
        return np.array([camera.whole_xyxy_px for camera in self.cameras])[self.recording[frames]]

    def camera_rays(self, frames: np.ndarray, xy_px: np.ndarray) -> np.ndarray:
        rays = np.empty((len(frames), 3))
        for camera, rows in self.by_camera(frames):
            rays[rows] = camera.rays(xy_px[rows])
        return rays

    def map_rays(self, frames: np.ndarray, xy_px: np.ndarray) -> np.ndarray:
        return np.einsum("nij,nj->ni", self.poses.rotation[frames], self.camera_rays(frames, xy_px))

    def motion_per_readout(self, frames: np.ndarray, xy_px: np.ndarray) -> np.ndarray:
        """Returns how far the camera moves between the middle row and each pixel's, per second of readout time."""
        if self.motion is None:
            return np.zeros((len(frames), 4))
        return self.motion[frames] * (xy_px[:, 1:] / self.whole_xyxy_px(frames)[:, 3:] - 0.5).clip(-1, 1)

    def poses_at(self, frames: np.ndarray, xy_px: np.ndarray) -> Poses:
        """Returns the camera's pose at the moment when each pixel was exposed."""
        poses, readout_s = self.poses[frames], np.array([camera.readout_s for camera in self.cameras])
        if not readout_s.any():
            return poses
        moved = self.motion_per_readout(frames, xy_px) * readout_s[self.recording[frames], None]
        return Poses(poses.position_m + moved[:, :3], about_vertical(moved[:, 3]) @ poses.rotation)

    def to_ground(self, frames: np.ndarray, xy_px: np.ndarray) -> np.ndarray:
        """Returns where each pixel meets the ground, as (n, 3) metres east, north and up."""
        poses = self.poses_at(frames, xy_px)
        return self.terrain.hit(
            poses.position_m, np.einsum("nij,nj->ni", poses.rotation, self.camera_rays(frames, xy_px))
        )

    def to_pixels(self, frames: np.ndarray, xy_m: np.ndarray) -> np.ndarray:
        ground_m, xy_px = np.column_stack([xy_m, self.terrain.height_m(xy_m)]), self.whole_xyxy_px(frames)[:, 2:] / 2
        # With a rolling shutter, the pose depends on the pixel's row, so the answer is found by iteration.
        for _ in range(3 if any(camera.readout_s for camera in self.cameras) else 1):
            poses = self.poses_at(frames, xy_px)
            rays = np.einsum("nji,nj->ni", poses.rotation, ground_m - poses.position_m)
            for camera, rows in self.by_camera(frames):
                xy_px[rows] = camera.pixels(rays[rows])
        return xy_px

    def clearance_m(self, frames: np.ndarray) -> np.ndarray:
        """Returns the camera's height above the ground below it."""
        return np.maximum(self.terrain.clearance_m(self.poses.position_m[frames]), MIN_CLEARANCE_M)

    def gsd_m(self, frames: np.ndarray) -> np.ndarray:
        """Returns the ground sampling distance: the ground size of a pixel at each picture's centre."""
        dip = np.maximum(-self.poses.rotation[frames, 2, 2], 0.1)
        return self.clearance_m(frames) / dip / self.focal_px(frames)

    def depth_m(self, frames: np.ndarray, xy_px: np.ndarray) -> np.ndarray:
        """Returns each pixel's depth along the optical axis. Divided by the focal length, it is the pixel's size."""
        offset_m = self.to_ground(frames, xy_px) - self.poses.position_m[frames]
        return np.einsum("ni,ni->n", offset_m, self.poses.rotation[frames, :, 2])

    def footprints(self, frames: np.ndarray, parts_px: np.ndarray | None = None) -> np.ndarray:
        """Returns the ground that each frame shows, or that the polygon `parts_px` of each frame shows."""
        if not len(frames):
            return np.empty(0, object)
        whole_px = self.whole_xyxy_px(frames)
        parts_px = shapely.box(*whole_px.T) if parts_px is None else parts_px
        shapes = shapely.segmentize(parts_px, whole_px.max(axis=1) / OUTLINE_STEPS + 1)
        xy_px, row = shapely.get_coordinates(shapes, return_index=True)
        xy_m = self.to_ground(frames[row], xy_px)[:, :2]
        shapes = shapely.set_coordinates(shapes, xy_m)
        broken = ~shapely.is_valid(shapes)
        shapes[broken] = shapely.make_valid(shapes[broken], method="structure", keep_collapsed=False)

        nadir_m = self.poses.position_m[frames, :2]
        reach_m = self.clearance_m(frames) * np.tan(np.radians(MAX_OFF_NADIR_DEG))
        far = np.unique(row[np.linalg.norm(xy_m - nadir_m[row], axis=1) > reach_m[row]])
        shapes[far] = shapely.intersection(shapes[far], shapely.buffer(shapely.points(nadir_m[far]), reach_m[far]))
        return shapes

    def bounds_px(self, frames: np.ndarray, parts_m: np.ndarray) -> np.ndarray:
        """Returns the rectangle in each picture around a part of its footprint. That of an empty part is inside out."""
        step_m = self.gsd_m(frames) * self.whole_xyxy_px(frames).max(axis=1) / OUTLINE_STEPS
        xy_m, row = shapely.get_coordinates(shapely.segmentize(parts_m, step_m), return_index=True)
        xy_px = self.to_pixels(frames[row], xy_m)
        bounds_px = np.tile([np.inf, np.inf, -np.inf, -np.inf], (len(frames), 1))
        np.minimum.at(bounds_px[:, :2], row, xy_px)
        np.maximum.at(bounds_px[:, 2:], row, xy_px)
        return bounds_px
