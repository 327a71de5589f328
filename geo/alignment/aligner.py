"""Corrects a flight's camera poses by incremental bundle adjustment, as its frames arrive."""

from collections.abc import Callable

import numpy as np
import shapely
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from weedscout.geo.alignment.accuracy import Accuracy, estimate_accuracy
from weedscout.geo.alignment.adjustment import Adjustment
from weedscout.geo.alignment.features import Features
from weedscout.geo.alignment.first_guess import MAX_LAG_SDS, guess
from weedscout.geo.alignment.interpolation import interpolate
from weedscout.geo.alignment.matching import Mapper, Pairs, find_links
from weedscout.geo.alignment.observations import ControlObservations
from weedscout.geo.alignment.pairs import consecutive_pairs, other_pairs
from weedscout.geo.alignment.parameters import Bias, Parameters
from weedscout.geo.alignment.priors import GNSS, Gnss
from weedscout.geo.alignment.tie_points import TiePoints
from weedscout.geo.rotations import about_vertical
from weedscout.geo.scene import Scene
from weedscout.geo.telemetry_poses import TelemetryPoses

UNKNOWN_TILT_RAD = 0.08
WRONG_HEADING_RAD = np.radians(25)
WRONG_HEIGHT_SHARE = 0.15


class Aligner:
    """Finds tie points between frames, and corrects the poses, lenses and relief of `scene` in place.

    Call `add` for each frame, `update` whenever poses are wanted, and `bundle_adjust` at the end. A link is a pair of
    frames with the tie points that they share, and a frame is tied once it is part of a link.
    """

    def __init__(
        self,
        scene: Scene,
        telemetry: TelemetryPoses,
        gnss: Gnss,
        control: ControlObservations,
        map_: Mapper = map,
    ) -> None:
        """Pass a thread pool's `map` as `map_` to match frames in parallel."""
        self.scene, self.telemetry, self.gnss = scene, telemetry, gnss
        self.parameters = Parameters(scene, telemetry)
        self.tie_points = TiePoints.join([])
        self._control, self._map = control, map_
        self._features: dict[int, Callable[[], Features]] = {}
        self._footprints: dict[int, shapely.Polygon] = {}
        self._tried: set[tuple[int, int]] = set()
        self._new: list[int] = []
        self._oriented = np.zeros(len(scene.poses), bool)
        self._heading_holds = telemetry.has_heading.copy()
        self._count_at_last_full_adjustment = 0

    @property
    def frames(self) -> np.ndarray:
        return np.array(sorted(self._features), int)

    def is_tied(self, frames: np.ndarray) -> np.ndarray:
        return np.isin(frames, self.tie_points.frames)

    def is_placed(self, frames: np.ndarray) -> np.ndarray:
        """Returns whether the telemetry or the images give each frame's attitude. If not, its pose is only a guess."""
        telemetry = self.telemetry
        is_doubted = np.isin(
            telemetry.recording[frames], telemetry.recording[telemetry.has_heading & ~self._heading_holds]
        )
        return self.is_tied(frames) | (telemetry.has_heading[frames] & telemetry.has_tilt[frames] & ~is_doubted)

    def blocks(self, frames: np.ndarray) -> np.ndarray:
        """Returns a block number for each frame. Frames that a chain of links connects have the same number."""
        graph = coo_array(
            (np.ones(len(self.tie_points)), tuple(self.tie_points.frames.T)), shape=(len(self.scene.poses),) * 2
        )
        return connected_components(graph, directed=False)[1][frames]

    def add(self, frame: int, features: Features) -> None:
        self.add_stored(frame, lambda: features)

    def add_stored(self, frame: int, read: Callable[[], Features]) -> None:
        """Adds a frame whose features are read whenever it is matched, so that a long flight's need not be held."""
        if frame not in self._features:
            self._features[frame] = read
            self._new.append(frame)

    def update(self) -> None:
        """Finds the poses of the new frames.

        The earlier frames are adjusted too only when the number of frames has doubled, so that the cost stays linear.
        """
        if len(self._features) >= 2 * self._count_at_last_full_adjustment:
            self.bundle_adjust()
        elif self._new:
            self._place(local=True)

    def bundle_adjust(self) -> None:
        """Adjusts all frames together, if any were added since the last time."""
        if len(self._features) > self._count_at_last_full_adjustment:
            self._place(local=False)
            self._count_at_last_full_adjustment = len(self._features)

    def adjust_with(self, gnss: Gnss, control: ControlObservations) -> None:
        """Adjusts all frames again, with another GNSS error model or with ground control points."""
        self.gnss, self._control = gnss, control
        self._place(local=False)

    def strays_m(self, is_turning: np.ndarray) -> np.ndarray:
        """Returns how far each tied frame was moved from its logged position, less the expected jitter.

        Frames whose telemetry reports a lost RTK fix are left out. So are those in a turn, where the lag adds an error.
        """
        tied = np.unique(self.tie_points.frames)
        tied = tied[~(self.telemetry.lacks_rtk_fix[tied] | is_turning[tied])]
        squares_m2 = (self.parameters.receiver_error_m(self.telemetry, tied) ** 2).sum(axis=1)
        return np.sqrt(np.maximum(squares_m2 - 2 * self.telemetry.jitter_m[tied, 1] ** 2, 0))

    def accuracy(self) -> Accuracy:
        """Estimates the position error of each of `frames`."""
        return estimate_accuracy(self._adjustment(self.frames, self.tie_points))

    def predict_others(self) -> None:
        """Gives each frame that was never added the pose corrections of its neighbours in time."""
        recording, frames = self.telemetry.recording, self.frames
        known, others = frames[self.is_placed(frames)], np.delete(np.arange(len(recording)), frames)
        for number in np.intersect1d(recording[known], recording[others]):
            in_recording = known[recording[known] == number], others[recording[others] == number]
            interpolate(self.scene.poses, self.telemetry, *in_recording, lag_s=self.parameters.bias[number, Bias.LAG_S])

    def _place(self, local: bool) -> None:
        """Matches and adjusts the new frames or, unless `local`, all frames.

        Consecutive frames are linked first. The poses that result then rule out false matches between flight lines.
        """
        new, self._new = np.array(sorted(self._new), int), []
        self._footprints.update(zip(new.tolist(), self.scene.footprints(new), strict=True))
        moving = new if local else self.frames
        for choose in (consecutive_pairs, other_pairs):
            found = self._match(self._untried_pairs(choose, moving))
            links_before = len(self.tie_points)
            if len(found):
                moving = np.union1d(moving, self._accept_links(found))
            if len(found) or choose is consecutive_pairs:
                self._adjust(moving, local, fresh_links=len(self.tie_points) - links_before)

    def _accept_links(self, found: TiePoints) -> np.ndarray:
        """Keeps the plausible links, and returns the frames that they orient for the first time."""
        unoriented = np.unique(found.frames[~self._oriented[found.frames]])
        first = guess(self.scene, self.telemetry, found, unoriented, self._oriented)
        self.tie_points = TiePoints.join([self.tie_points, found[first.plausible]])
        guessed = np.intersect1d(list(first.turn_and_height), found.frames[first.plausible]).astype(int)
        if len(guessed):
            self._apply_first_guess(guessed, np.array([first.turn_and_height[frame] for frame in guessed.tolist()]))
        return guessed

    def _match(self, frames: np.ndarray) -> TiePoints:
        """Returns the links that these pairs of frames have, in their order."""
        scene, telemetry = self.scene, self.telemetry
        by_lag_m_s = telemetry.velocity_m_s[frames[:, 0], :2] - telemetry.velocity_m_s[frames[:, 1], :2]
        clearance_m = scene.clearance_m(frames.ravel()).reshape(-1, 2).max(axis=1)
        pairs = Pairs(
            frames=frames,
            footprints=np.array([self._footprints[frame] for frame in frames.ravel().tolist()], object).reshape(-1, 2),
            slip_m=self._max_slip_m(frames) + UNKNOWN_TILT_RAD * clearance_m,
            sweep_m=by_lag_m_s * MAX_LAG_SDS * telemetry.lag_sd_s[frames].max(axis=1, keepdims=True),
        )
        is_oriented = self._oriented[frames].all(axis=1)
        is_guided = is_oriented | (telemetry.has_heading & telemetry.has_tilt)[frames].all(axis=1)
        guided = find_links(scene, pairs[is_guided], self._features, True, self._map)
        # Similar ground elsewhere can match better than the true overlap, so the telemetry is ignored only if no
        # match agrees with it.
        as_number = [len(scene.poses), 1]  # A pair's product with this identifies it, and sorts as it does.
        is_open = ~is_oriented & ~np.isin(frames @ as_number, guided.frames @ as_number)
        found = TiePoints.join([guided, find_links(scene, pairs[is_open], self._features, False, self._map)])
        return found[np.argsort(found.frames @ as_number)]

    def _untried_pairs(self, choose: Callable[..., np.ndarray], frames: np.ndarray) -> np.ndarray:
        """Returns the pairs that `choose` picks and that have not been matched before, and marks them as tried."""
        numbers = self.frames
        footprints = np.array([self._footprints[frame] for frame in numbers.tolist()], object)
        chosen = np.sort(numbers[choose(footprints, np.searchsorted(numbers, frames))], axis=1)
        pairs = sorted(set(map(tuple, chosen.tolist())) - self._tried)
        self._tried.update(pairs)
        return np.array(pairs, int).reshape(-1, 2)

    def _apply_first_guess(self, frames: np.ndarray, turn_and_height: np.ndarray) -> None:
        """Applies the first guess to the frames' headings and, if the logged heights are far off, to the relief."""
        scene, turn_rad = self.scene, np.angle(turn_and_height)
        self._heading_holds[frames[np.abs(turn_rad) > WRONG_HEADING_RAD]] = False
        turn_rad[self._heading_holds[frames]] = 0
        scene.poses.rotation[frames] = about_vertical(turn_rad) @ scene.poses.rotation[frames]

        rise_m = scene.clearance_m(frames) - np.abs(turn_and_height)
        is_first = not self._oriented.any()
        self._oriented[frames] = True
        if is_first and np.quantile(np.abs(rise_m) / scene.clearance_m(frames), 0.75) > WRONG_HEIGHT_SHARE:
            relief = scene.terrain.relief
            nodes_m = relief.node_positions_m(np.arange(relief.heights_m.size))
            _, nearest = KDTree(scene.poses.position_m[frames, :2]).query(nodes_m, k=range(1, min(5, len(frames)) + 1))
            rise_m = np.median(rise_m) if scene.terrain.model else np.median(rise_m[nearest], axis=1)
            relief.heights_m.reshape(-1)[:] += rise_m

    def _adjust(self, frames: np.ndarray, local: bool, fresh_links: int = 0) -> None:
        """Solves for `frames`, and drops the links that move two frames further than the GNSS could be wrong."""
        touches = np.isin(self.tie_points.frames, frames).sum(axis=1) > 0
        adjustment = self._adjustment(frames, self.tie_points[touches])
        if local:
            earlier = self.frames[np.maximum(np.searchsorted(self.frames, frames) - 1, 0)]
            adjustment.anchored = np.setdiff1d(np.r_[adjustment.tie_points.frames.ravel(), earlier], frames)
        adjustment.solve(fresh_links)
        if (strained := self._strain_m(adjustment.tie_points) > self._max_slip_m(adjustment.tie_points.frames)).any():
            adjustment.tie_points = adjustment.tie_points[~strained]
            adjustment.solve()
        self.tie_points = TiePoints.join([self.tie_points[~touches], adjustment.tie_points])
        self._oriented[frames] &= self.is_tied(frames)
        self._footprints.update(zip(frames.tolist(), self.scene.footprints(frames), strict=True))
        if not local:
            self._extend_relief(adjustment.nodes_under(frames))

    def _strain_m(self, tie_points: TiePoints) -> np.ndarray:
        """Returns how far each link has moved its two frames, relative to each other, from their GNSS positions."""
        moved_m = self.parameters.correction_m(self.telemetry, tie_points.frames)
        return np.linalg.norm(moved_m[:, 0] - moved_m[:, 1], axis=1)

    def _max_slip_m(self, pairs: np.ndarray) -> np.ndarray:
        """Returns the largest believable GNSS error between the two frames of each pair."""
        recording = self.telemetry.recording[pairs]
        lacks_fix = self.telemetry.lacks_rtk_fix[pairs].any(axis=-1)
        slip_m = np.where(lacks_fix, GNSS["standard"].max_slip_m, self.gnss.max_slip_m)
        slip_m = slip_m * np.where(recording[..., 0] == recording[..., 1], 1, 2)
        return slip_m + 4 * self.telemetry.jitter_m[pairs, 0].max(axis=-1)

    def _adjustment(self, frames: np.ndarray, tie_points: TiePoints) -> Adjustment:
        shown = np.isin(self._control.frames, frames) & self.is_placed(self._control.frames)
        return Adjustment(
            parameters=self.parameters,
            telemetry=self.telemetry,
            gnss=self.gnss,
            heading_holds=self._heading_holds,
            frames=frames,
            tie_points=tie_points,
            control=ControlObservations(
                self._control.frames[shown], self._control.xy_px[shown], self._control.xy_m[shown]
            ),
        )

    def _extend_relief(self, known: np.ndarray) -> None:
        """Gives each relief node that no frame shows the height of the nearest `known` node."""
        relief = self.scene.terrain.relief
        nodes_m = relief.node_positions_m(np.arange(relief.heights_m.size))
        relief.heights_m.reshape(-1)[:] = relief.heights_m.take(known[KDTree(nodes_m[known]).query(nodes_m)[1]])
