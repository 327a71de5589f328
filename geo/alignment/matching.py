"""Matches many pairs of frames, guided by what their poses say.

Only OpenCV's work is done pair by pair, on every core. The geometry of all the pairs is worked out together, since
small arrays would keep each thread waiting for the interpreter.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
import shapely

from weedscout.geo.alignment.features import Features
from weedscout.geo.alignment.tie_points import TiePoints, ideal_working_px, match, verified
from weedscout.geo.scene import Scene

PAIRS_AT_ONCE = 256  # bounds the features that are in memory

type Mapper = Callable[..., Iterator[Any]]  # `map`, or a thread pool's


@dataclass(frozen=True, eq=False, kw_only=True)
class Pairs:
    """Holds a row for each pair of frames, with how far their poses may disagree about the same ground."""

    frames: np.ndarray  # (n, 2)
    footprints: np.ndarray  # (n, 2)
    slip_m: np.ndarray  # in any direction
    sweep_m: np.ndarray  # (n, 2), and by this vector either way, which is what a lag of the telemetry can do

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return type(self)(**{column.name: getattr(self, column.name)[rows] for column in fields(self)})


def find_links(
    scene: Scene, pairs: Pairs, features: Mapping[int, Callable[[], Features]], is_guided: bool, map_: Mapper
) -> TiePoints:
    """Returns the links that these pairs have, in their order.

    If it `is_guided`, it compares only the overlaps, and rejects the matches that contradict the poses.
    """
    found: list[TiePoints] = []
    for first in range(0, len(pairs.frames), PAIRS_AT_ONCE):
        some = pairs[first : first + PAIRS_AT_ONCE]
        frames = some.frames.ravel().tolist()
        read = {frame: features[frame]() for frame in set(frames)}
        sides = [read[frame] for frame in frames]
        if is_guided:
            sides = list(map(Features.within, sides, _overlaps_px(scene, some)))
        matches = list(map_(match, sides[::2], sides[1::2]))
        xy_px, pair = np.hstack(matches), np.repeat(np.arange(len(matches)), [one.shape[1] for one in matches])
        if is_guided:
            is_kept = _is_possible(scene, some, pair, xy_px)
            xy_px, pair = xy_px[:, is_kept], pair[is_kept]
        ideal_px = np.empty((2 * len(pair), 2))
        for camera, rows in scene.by_camera(some.frames[pair].T.ravel()):
            ideal_px[rows] = ideal_working_px(camera, xy_px.reshape(-1, 2)[rows])
        starts = np.searchsorted(pair, np.arange(1, len(matches)))
        found += map_(verified, some.frames, np.hsplit(xy_px, starts), np.hsplit(ideal_px.reshape(xy_px.shape), starts))
    return TiePoints.join(found)


def _overlaps_px(scene: Scene, pairs: Pairs) -> np.ndarray:
    """Returns two rectangles for each pair in turn: the part of each frame that the other may show."""
    xy_m, row = shapely.get_coordinates(pairs.footprints[:, ::-1].ravel(), return_index=True)
    swept_m = (xy_m[:, None] + pairs.sweep_m[row // 2, None] * [[-1], [1]]).reshape(-1, 2)
    swept = shapely.linestrings(swept_m, indices=row.repeat(2), out=np.empty(pairs.frames.size, object))
    others = shapely.buffer(shapely.convex_hull(swept), pairs.slip_m.repeat(2), quad_segs=2)
    return scene.bounds_px(pairs.frames.ravel(), shapely.intersection(pairs.footprints.ravel(), others))


def _is_possible(scene: Scene, pairs: Pairs, pair: np.ndarray, xy_px: np.ndarray) -> np.ndarray:
    """Says for each of the (2, n, 2) matches whether the poses of its `pair` put both ends near enough."""
    a_m, b_m = (scene.to_ground(pairs.frames[pair, side], xy_px[side])[:, :2] for side in (0, 1))
    apart_m, sweep_m = a_m - b_m, pairs.sweep_m[pair]
    swept = ((apart_m * sweep_m).sum(axis=1) / ((sweep_m**2).sum(axis=1) + 1e-9)).clip(-1, 1)
    return np.linalg.norm(apart_m - swept[:, None] * sweep_m, axis=1) < pairs.slip_m[pair]
