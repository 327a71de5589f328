"""The poses of a flight's frames, and the form in which the journal stores them."""

from dataclasses import asdict, dataclass
from typing import Self

import numpy as np

from weedscout.geo.camera import Camera, Poses
from weedscout.geo.scene import Scene
from weedscout.geo.terrain import HeightGrid, Terrain
from weedscout.survey.store.manifest import Manifest, StoredGrid


@dataclass(frozen=True, eq=False, kw_only=True)
class PoseSolution:
    """The poses of a flight's frames, after the images have corrected the telemetry.

    A view is a frame that counts as having seen the ground. Each `view_` array has one row for each view.
    """

    scene: Scene
    time_s: np.ndarray  # for each frame
    is_located: np.ndarray  # for each frame: whether its pose is more than a guess
    view_frames: np.ndarray  # the frame number of each view
    view_part_px_wkb: np.ndarray  # the part of each picture that counts, as hexadecimal WKB
    view_block: np.ndarray  # Views that tie points join have the same block number.
    view_is_tied: np.ndarray
    view_absolute_error_m: np.ndarray
    view_relative_error_m: np.ndarray
    view_narrowest_error_m: np.ndarray

    def is_like(self, other: "PoseSolution") -> bool:
        """Says whether both have the same views, with positions within 5 mm and absolute errors within 5%."""
        if not np.array_equal(self.view_frames, other.view_frames):
            return False
        ours_m, others_m = (one.scene.poses.position_m[one.view_frames] for one in (self, other))
        return np.allclose(ours_m, others_m, rtol=0, atol=0.005) and np.allclose(
            self.view_absolute_error_m, other.view_absolute_error_m, rtol=0.05
        )

    def as_stored(self) -> tuple[dict[str, np.ndarray], Manifest]:
        """Returns its arrays by name, and the entries of the manifest that hold the rest."""
        scene = self.scene
        grids = {name: grid for name in ("relief", "model") if (grid := getattr(scene.terrain, name))}
        arrays = {name: array for name, array in vars(self).items() if name != "scene"}
        arrays |= {"recording": scene.recording, **vars(scene.poses)}
        if scene.motion is not None:
            arrays["motion"] = scene.motion
        arrays |= {f"{name}_heights_m": grid.heights_m for name, grid in grids.items()}
        terrain = {name: StoredGrid(origin_m=g.origin_m.tolist(), spacing_m=g.spacing_m) for name, g in grids.items()}
        return arrays, {"cameras": [asdict(camera) for camera in scene.cameras], "terrain": terrain}

    @classmethod
    def from_stored(cls, arrays: dict[str, np.ndarray], manifest: Manifest) -> Self:
        grids = {
            name: HeightGrid(np.array(grid["origin_m"]), grid["spacing_m"], arrays.pop(f"{name}_heights_m"))
            for name, grid in manifest["terrain"].items()
        }
        cameras = [Camera.from_json(camera) for camera in manifest["cameras"]]
        terrain = Terrain(grids["relief"], grids.get("model"))
        poses = Poses(arrays.pop("position_m"), arrays.pop("rotation"))
        return cls(scene=Scene(cameras, arrays.pop("recording"), poses, terrain, arrays.pop("motion", None)), **arrays)
