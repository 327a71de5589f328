"""Choosing the few frames that cover the field."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import shapely

from weedscout.geo.scene import Scene
from weedscout.geo.shapes import polygons
from weedscout.survey.analysis.frame import RIM_M
from weedscout.survey.frames.flight import Flight
from weedscout.survey.frames.overlap import PHOTO_OVERLAP, WANTED_OVERLAP, Line
from weedscout.survey.frames.shares import on_ground, shares

CORE_INSET = 0.08  # of each side; a frame's rim provides tie points, but is not relied on for coverage
MIN_GAIN = 0.02  # A frame must add this share of its footprint to be worth decoding, unless it closes a hole.
MIN_HOLE_M2 = 0.01
PHOTO_MARGIN = 0.02  # of a photo's longer side: what a degree of tilt, or 5% of height, moves its seams by
CLOSE_STEP = 0.12  # the step between the frames of `close_together`, as a share of a picture


@dataclass(frozen=True, eq=False, kw_only=True)
class FrameSelector:
    scene: Scene
    usable: np.ndarray  # for each frame
    packets_needed: np.ndarray  # for each frame; 1 for a keyframe
    is_photo: np.ndarray  # for each frame
    ground: shapely.Geometry | None  # the ground to cover; None for all that was filmed

    @classmethod
    def over(cls, flight: Flight, margin_m: float) -> "FrameSelector":
        """Returns a chooser for the field and a margin around it, with no frame marked as usable yet."""
        ground = None if flight.field is None else flight.field.buffer(margin_m)
        shapely.prepare(ground)
        return cls(
            scene=flight.scene,
            usable=np.zeros(len(flight.index), bool),
            packets_needed=np.concatenate([recording.frames.packets_needed for recording in flight.recordings]),
            is_photo=flight.per_frame([recording.kind == "photos" for recording in flight.recordings]),
            ground=ground,
        )

    def cover(self, already: np.ndarray) -> np.ndarray:
        """Returns a chain of overlapping frames along every line, without those whose ground the others cover.

        The frames in `already` have been analysed, so they cost nothing and are always included.
        """
        is_cheap = self.packets_needed == 1
        is_cheap[already] = True
        chosen = already
        for frames in self._lines():
            overlap = PHOTO_OVERLAP if self.is_photo[frames[0]] else WANTED_OVERLAP
            chosen = np.union1d(chosen, frames[Line(self.scene, frames).chain(is_cheap[frames], overlap)])

        size_px = self.scene.whole_xyxy_px(chosen)[:, 2:].T
        cores = self.scene.footprints(chosen, shapely.box(*size_px * CORE_INSET, *size_px * (1 - CORE_INSET)))
        tree, is_kept = shapely.STRtree(cores), np.ones(len(chosen), bool)
        useful, is_fixed = on_ground(self.scene.footprints(chosen), self.ground), np.isin(chosen, already)
        for row in np.argsort(-self.packets_needed[chosen], kind="stable"):
            if not is_fixed[row]:
                is_kept[row] = False
                others = tree.query(useful[row])
                is_kept[row] = (
                    useful[row].difference(shapely.union_all(cores[others[is_kept[others]]])).area > MIN_HOLE_M2
                )
        return chosen[is_kept]

    def fill(
        self, covered: np.ndarray, spent: np.ndarray, field: shapely.Geometry | None, in_part: Sequence[int] = ()
    ) -> np.ndarray:
        """Returns frames that fill the gaps between the `covered` polygons.

        It favours those that add the most ground for the least decoding. The frames in `spent` have nothing more to
        add, and are not chosen. Those that were searched only `in_part` are chosen for any gain, since a seam that has
        opened between two lines is long and thin.
        """
        candidates = np.setdiff1d(self.thinned(), spent)
        footprints, is_in_part = self.scene.footprints(candidates), np.isin(candidates, in_part)
        footprints[is_in_part] = shapely.buffer(footprints[is_in_part], -2 * RIM_M)  # The rim would not count.
        # Without a boundary, only the ground between what is covered can be missed.
        all_covered = shapely.union_all(covered)
        field = field or shapely.union_all(shapely.polygons(shapely.get_exterior_ring(shapely.get_parts(all_covered))))
        gaps = polygons(field.difference(all_covered), MIN_HOLE_M2)
        tree = shapely.STRtree(footprints)
        holes, closers = tree.query(gaps, "within")
        rows = np.unique(tree.query(gaps, "intersects")[1])
        on_field = dict(zip(rows.tolist(), shapely.intersection(footprints[rows], field), strict=True))
        covered_tree, chosen = shapely.STRtree(covered), np.zeros(len(candidates), bool)

        def value(row: int) -> float:
            near = tree.query(footprints[row])
            others = np.r_[covered[covered_tree.query(footprints[row])], footprints[near[chosen[near]]]]
            added = on_field[row].difference(shapely.union_all(others))
            closes_hole = any(added.intersection(hole).area > MIN_HOLE_M2 for hole in gaps[holes[closers == row]])
            least_m2 = MIN_HOLE_M2 if is_in_part[row] else MIN_GAIN * footprints[row].area
            if closes_hole or added.area > least_m2:
                return added.area / (3 + self.packets_needed[candidates[row]]) ** 0.5
            return 0.0

        # Lazy greedy: a value only ever falls, so one that still leads when recomputed is the best.
        queue = sorted((-value(row), row) for row in rows.tolist())
        while queue and queue[0][0] < 0:
            _, row = heapq.heappop(queue)
            if (now := value(row)) > 0 and (not queue or now >= -queue[0][0]):
                chosen[row] = True
            else:
                heapq.heappush(queue, (-now, row))
        return candidates[chosen]

    def bridge(self, pairs: list[tuple[int, int]]) -> np.ndarray:
        """Returns a frame between the two of each pair, which should have overlapped but share no tie points."""
        bridges = []
        for a, b in pairs:
            frames = np.arange(a, b + 1)
            if b - a > 1 and self.scene.recording[a] == self.scene.recording[b] and self.usable[frames].all():
                line = Line(self.scene, frames)
                both = np.minimum(line.overlap(0, frames - a), line.overlap(b - a, frames - a))
                if 0 < both[0] < 0.7:
                    good = frames[1:-1][both[1:-1] >= 0.9 * both[1:-1].max()]
                    bridges.append(good[self.packets_needed[good].argmin()])
        return np.array(bridges, int)

    def close_together(self, frames: np.ndarray, count: int) -> np.ndarray:
        """Returns a few frames from the middle of `frames` that overlap even if the height is much overstated."""
        frames = frames[len(frames) // 2 :]
        moved = 1 - np.minimum.accumulate(Line(self.scene, frames).overlap(0, np.arange(len(frames))))
        rows = np.maximum(np.searchsorted(moved, np.arange(count) * CLOSE_STEP), np.arange(count))
        return frames[np.unique(rows.clip(max=len(frames) - 1))]

    def shares_px(self, frames: np.ndarray, margin_m: float, others: dict[int, np.ndarray] | None = None) -> np.ndarray:
        """Returns each frame's rectangle to search, around the ground that no other frame shows from nearer.

        `others` are further frames that take their share, each with the rectangle that it is searched in.
        """
        scene, others = self.scene, others or {}
        everyone, whole_px = np.r_[frames, list(others)].astype(int), scene.whole_xyxy_px(frames)
        # A photo is taken from so high that its attitude and the relief matter more than its position.
        side_m = scene.gsd_m(everyone) * scene.whole_xyxy_px(everyone).max(axis=1)
        margins_m = np.hypot(margin_m, PHOTO_MARGIN * side_m * self.is_photo[everyone])
        shares_px = shares(
            scene, everyone, np.vstack([whole_px, *others.values()]), margins_m, self.ground, len(frames)
        )
        if self.ground is None:
            # A photo may be tagged back to front, and without a boundary nobody would miss the ground at the rim.
            inset_px = np.minimum(shares_px[:, :2], whole_px[:, 2:] - shares_px[:, 2:])
            either_way_px = np.hstack([inset_px, whole_px[:, 2:] - inset_px])
            return np.where(self.is_photo[frames, None], either_way_px, shares_px)
        return shares_px

    def _lines(self) -> list[np.ndarray]:
        """Returns the runs of consecutive usable frames within each recording."""
        frames = np.flatnonzero(self.usable)
        breaks = np.flatnonzero((np.diff(frames) > 1) | (np.diff(self.scene.recording[frames]) > 0)) + 1
        return np.split(frames, breaks) if len(frames) else []

    def thinned(self) -> np.ndarray:
        """Returns usable frames a tenth of a picture apart, together with the keyframes and the ends of each line."""
        if not len(frames := np.flatnonzero(self.usable)):
            return frames
        side_m = self.scene.gsd_m(frames) * self.scene.whole_xyxy_px(frames)[:, 2:].min(axis=1)
        steps_m = np.linalg.norm(np.diff(self.scene.poses.position_m[frames], axis=0), axis=1)
        is_next_step = np.r_[True, np.diff(np.r_[0, np.cumsum(steps_m / side_m[1:])] // 0.1) > 0]
        ends = [line[[0, -1]] for line in self._lines()]
        return np.unique(np.concatenate([frames[is_next_step | (self.packets_needed[frames] == 1)], *ends]))
