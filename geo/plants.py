"""Plants on the map, and georeferencing each frame's detections to place them there."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Protocol, Self

import numpy as np
from scipy.ndimage import map_coordinates

from weedscout.geo.duplicates import Sightings, Vantages, distinct_rows
from weedscout.geo.scene import Scene
from weedscout.parallel import blocks, for_each

SCALE_NODES = 17  # along each side of a picture
BLOCK_BOXES = 16_384


@dataclass(frozen=True, eq=False, kw_only=True)
class Views:
    """The frames that count as having seen the ground."""

    frames: np.ndarray
    outlines: np.ndarray  # of the ground that each one searched
    is_tied: np.ndarray
    absolute_error_m: np.ndarray  # 95%
    relative_error_m: np.ndarray


class Boxes(Protocol):
    """What a detector found, in pixels."""

    @property
    def xyxy_px(self) -> np.ndarray: ...
    @property
    def score(self) -> np.ndarray: ...
    @property
    def class_id(self) -> np.ndarray: ...
    @property
    def traits(self) -> np.ndarray: ...


@dataclass(frozen=True, eq=False, kw_only=True)
class Plants:
    xy_m: np.ndarray
    sides_m: np.ndarray  # (n, 2), of the box
    view: np.ndarray  # the row in Views of the frame that shows it
    xyxy_px: np.ndarray
    score: np.ndarray
    class_id: np.ndarray
    is_checked: np.ndarray  # by the user
    certainty: np.ndarray  # the chance that its label is right, or NaN if the field's classifier did not judge it
    traits: np.ndarray  # (n, k), from a plant detector; NaN for a plant that it did not describe

    @classmethod
    def unchecked(cls, xy_m: np.ndarray, sides_m: np.ndarray, view: np.ndarray, boxes: Boxes) -> Self:
        return cls(
            xy_m=xy_m,
            sides_m=sides_m,
            view=view,
            xyxy_px=boxes.xyxy_px,
            score=boxes.score,
            class_id=boxes.class_id,
            is_checked=np.zeros(len(view), bool),
            certainty=np.full(len(view), np.nan, np.float32),
            traits=boxes.traits,
        )

    def __len__(self) -> int:
        return len(self.xy_m)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        columns = {column.name: getattr(self, column.name) for column in fields(self)}
        if isinstance(rows, slice):
            return type(self)(**{name: column[rows] for name, column in columns.items()})
        numbers = np.flatnonzero(rows) if rows.dtype == bool else rows  # `take` is much quicker than indexing.
        return type(self)(**{name: column.take(numbers, axis=0) for name, column in columns.items()})

    def without_traits(self) -> Self:
        return replace(self, traits=np.empty((len(self), 0), np.float16))

    def some_and(self, rows: np.ndarray, more: Self) -> Self:
        """Returns these rows and then `more`, without traits. Unlike `join`, it copies them only once."""
        own, more, columns = self.without_traits(), more.without_traits(), {}
        for name in (column.name for column in fields(self)):
            source = getattr(own, name)
            columns[name] = np.empty((len(rows) + len(more), *source.shape[1:]), source.dtype)
            source.take(rows, axis=0, out=columns[name][: len(rows)], mode="clip")  # That mode needs no buffer.
            columns[name][len(rows) :] = getattr(more, name)
        return type(self)(**columns)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        empty_columns: dict[str, np.ndarray] = {
            "xy_m": np.empty((0, 2)),
            "sides_m": np.empty((0, 2), "f4"),
            "xyxy_px": np.empty((0, 4), "f4"),
        }
        empty_columns |= {"view": np.empty(0, int), "score": np.empty(0, "f4"), "certainty": np.empty(0, "f4")}
        empty_columns |= {"class_id": np.empty(0, np.int16), "is_checked": np.empty(0, bool)}
        columns = {
            name: np.concatenate([empty, *(getattr(p, name) for p in parts)]) for name, empty in empty_columns.items()
        }
        width = max((part.traits.shape[1] for part in parts), default=0)
        traits = [p.traits if p.traits.shape[1] == width else np.full((len(p), width), np.nan, "f2") for p in parts]
        return cls(traits=np.concatenate([np.empty((0, width), "f2"), *traits]), **columns)

    @property
    def xy_px(self) -> np.ndarray:
        return (self.xyxy_px[:, :2] + self.xyxy_px[:, 2:]) / 2

    @property
    def size_m(self) -> np.ndarray:
        return np.maximum(*self.sides_m.T)

    @property
    def radius_m(self) -> np.ndarray:
        return np.hypot(*self.sides_m.T) / 2

    @property
    def cover_m2(self) -> np.ndarray:
        """The ground that each plant covers, taken as the ellipse inside its box."""
        return np.pi / 4 * np.multiply(*self.sides_m.T)


def georeference(scene: Scene, views: Views, view: np.ndarray, boxes: Boxes) -> Plants:
    """Projects every box onto the ground. A plant that several frames show appears once for each."""
    xy_m, sides_m = np.empty((len(view), 2)), np.empty((len(view), 2), np.float32)

    def place(rows: slice) -> None:
        frames, xyxy_px = views.frames[view[rows]], boxes.xyxy_px[rows]
        centre_px = (xyxy_px[:, :2] + xyxy_px[:, 2:]) / 2
        xy_m[rows], half_px = scene.to_ground(frames, centre_px)[:, :2], xyxy_px[:, 2:] - centre_px
        distinct, which = np.unique(frames, return_inverse=True)
        if len(frames) > 2 * SCALE_NODES**2 * len(distinct):
            sides_m[rows] = 2 * half_px * _interpolated_pixel_m(scene, distinct, which, centre_px)
        else:
            sides_m[rows] = 2 * _reach_m(scene, frames, centre_px, xy_m[rows], half_px)

    for_each(place, blocks(len(view), BLOCK_BOXES))
    return Plants.unchecked(xy_m, sides_m, view, boxes)


def _reach_m(scene: Scene, frames: np.ndarray, xy_px: np.ndarray, xy_m: np.ndarray, step_px: np.ndarray) -> np.ndarray:
    """Returns the ground length of a step to the right, and of one downward, from pixels that lie at `xy_m`."""
    ends_m = (scene.to_ground(frames, xy_px + step_px * along)[:, :2] for along in np.eye(2))
    return np.column_stack([np.hypot(*(end_m - xy_m).T) for end_m in ends_m])


def _interpolated_pixel_m(scene: Scene, frames: np.ndarray, which: np.ndarray, xy_px: np.ndarray) -> np.ndarray:
    """Returns the ground width and height of pixels, from a grid over each frame. `which` indexes `frames`."""
    step_px, shape = scene.whole_xyxy_px(frames)[:, 2:] / (SCALE_NODES - 1), (len(frames), SCALE_NODES, SCALE_NODES)
    frame, column, row = np.indices(shape).reshape(3, -1)
    node_px, node_frames = np.column_stack([column, row]) * step_px[frame], frames[frame]
    pixel_m = _reach_m(scene, node_frames, node_px, scene.to_ground(node_frames, node_px)[:, :2], np.ones(2))
    column, row = (xy_px / step_px.take(which, axis=0)).T.clip(0, SCALE_NODES - 1)
    at = np.array([which * SCALE_NODES + column, row])
    grids_m = (side_m.reshape(-1, SCALE_NODES) for side_m in pixel_m.T)
    return np.column_stack([map_coordinates(grid_m, at, order=1, mode="nearest") for grid_m in grids_m])


def deduplicate(
    scene: Scene, views: Views, sightings: Plants, is_weed: np.ndarray, same_plant_share: float = 0
) -> Plants:
    """Returns one sighting of each plant. `sightings` must be in the order of their views."""
    return sightings[rows_to_keep(scene, views, sightings, is_weed, same_plant_share)]


def rows_to_keep(
    scene: Scene, views: Views, sightings: Plants, is_weed: np.ndarray, same_plant_share: float = 0
) -> np.ndarray:
    vantages = Vantages(
        outlines=views.outlines,
        position_m=scene.poses.position_m[views.frames],
        clearance_m=scene.clearance_m(views.frames),
        # A view without tie points counts as three times as coarse, so that views with them are preferred.
        pixel_per_m=np.where(views.is_tied, 1, 3) / scene.focal_px(views.frames),
    )
    seen = Sightings(xy_m=sightings.xy_m, size_m=sightings.size_m, view=sightings.view, is_weed=is_weed)
    return distinct_rows(vantages, seen, same_plant_share)
