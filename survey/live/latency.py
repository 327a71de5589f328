"""Estimating how far a stream segment's video lags its telemetry, from the motion between its frames."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from weedscout.geo.alignment.delay import (
    DELAYS_S,
    OTHER_DELAY_S,
    Estimate,
    estimate_delay,
    expect,
    rival_delays,
    slipped_frames,
)
from weedscout.geo.alignment.features import Features
from weedscout.geo.alignment.first_guess import motion
from weedscout.geo.alignment.tie_points import TiePoints, link
from weedscout.geo.camera import Camera, Poses, camera_rotation
from weedscout.geo.projection import MapFrame
from weedscout.geo.scene import Scene
from weedscout.geo.terrain import HeightGrid, Terrain
from weedscout.stream.live.fixes import Fixes
from weedscout.survey.frames.stream_segments import StreamSegment

WINDOW_FRAMES = 40
KEPT_FRAMES = 8
WHOLE_SEGMENT_FRAMES = 600
RECHECK_FRAMES = 3  # once the delay is known
STILL_SHARE = 0.08  # of the picture's shorter side


@dataclass(frozen=True)
class _Step:
    """The camera's motion since the frame before, as `motion` returns it."""

    index: int
    time_s: float
    step: complex
    turn: complex


def _columns(steps: Sequence[_Step]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return np.array([s.time_s for s in steps]), np.array([s.step for s in steps]), np.array([s.turn for s in steps])


class LatencyTracker:
    def __init__(self, segment: StreamSegment, fixes: Fixes, height_m: float | None) -> None:
        self._segment, self._fixes, self._height_m, self._expected_s = segment, fixes, height_m, segment.delay.delay_s
        self._last: tuple[int, Features] | None = None
        self._steps: deque[_Step] = deque(maxlen=WINDOW_FRAMES)
        self._all_steps: deque[_Step] = deque(maxlen=WHOLE_SEGMENT_FRAMES)
        self._estimates: list[Estimate] = []  # only those that found the delay
        self._unchecked = self._confirmed_index = 0

    def link(self, index: int, features: Features, camera: Camera) -> TiePoints:
        """Returns the tie points between this frame and the last one that was added."""
        if self._last is None:
            return TiePoints.join([])
        return link((self._last[0], index), (self._last[1], features), (camera, camera))

    def is_still(self, tie_points: TiePoints) -> bool:
        moved_px = np.linalg.norm(tie_points.xy_px[:, 0] - tie_points.xy_px[:, 1], axis=2)
        return bool(len(tie_points)) and moved_px.max() < STILL_SHARE * min(self._segment.size_px)

    def add(self, index: int, features: Features, tie_points: TiePoints, camera: Camera, pitch_deg: float) -> None:
        step = turn = np.array([np.nan])
        if len(tie_points):
            poses = Poses(np.zeros((1, 3)), camera_rotation(np.zeros(1), np.array(pitch_deg), np.zeros(1)))
            scene = Scene([camera], np.zeros(1, int), poses, Terrain(HeightGrid.level(np.zeros(4), 1)))
            step, turn = motion(scene, replace(tie_points, frames=np.zeros((1, 2), int)))
        self._steps.append(_Step(index, self._segment.start_s + self._segment.time_s[index], step[0], turn[0]))
        self._all_steps.append(self._steps[-1])
        self._last, self._unchecked = (index, features), self._unchecked + 1

    def update(self, is_last: bool = False) -> None:
        """Estimates the delay again.

        Once the delay is known, every turn must confirm it. If one does not, the segment ends where the delay last
        held.
        """
        self._follow(is_last)
        if self._segment.delay.is_known and (is_last or self._segment.last_index is not None):
            self._rule_out_rivals()

    def _rule_out_rivals(self) -> None:
        """Checks the delay against the whole segment, since lines of equal length can make a wrong one fit."""
        segment = self._segment
        best_s = rival_delays(*_columns(self._all_steps), self._sample_track, segment.delay.delay_s)
        if len(best_s) == 1 and not len(slipped_frames(*_columns(self._all_steps)[:2], self._sample_track, best_s[0])):
            segment.delay, segment.last_index = Estimate(float(best_s[0]), segment.delay.sd_s, True), None
            self._estimates = [segment.delay]
        elif len(best_s) and abs(segment.delay.delay_s - self._expected_s) > OTHER_DELAY_S:
            segment.delay = expect(segment.delay.delay_s)

    def _follow(self, is_last: bool) -> None:
        """Updates the delay from the latest frames, or ends the segment if they contradict it."""
        segment = self._segment
        if self._unchecked < (RECHECK_FRAMES if segment.delay.is_known and not is_last else 1):
            return
        self._unchecked, steps = 0, list(self._steps)
        time_s, step, turn = _columns(steps)
        if segment.delay.is_known and len(
            slipped := slipped_frames(time_s, step, self._sample_track, segment.delay.delay_s)
        ):
            segment.last_index = steps[slipped[0] - 1].index
            return
        expected_s = segment.delay.delay_s if segment.delay.is_known else self._expected_s
        estimate = estimate_delay(time_s, step, turn, self._sample_track, expected_s)
        if segment.delay.is_known and estimate.rules_out_expected:
            segment.last_index = self._confirmed_index
            return
        if not estimate.is_known:
            segment.delay = segment.delay if segment.delay.is_known else estimate
            return
        self._estimates.append(estimate)
        delays_s, sds_s = np.array([(each.delay_s, max(each.sd_s, 0.03)) for each in self._estimates]).T
        delay_s = float(np.quantile(delays_s, 0.5, weights=sds_s**-2, method="inverted_cdf"))
        segment.delay = Estimate(delay_s, float(sds_s.min()), True)
        self._steps = deque(steps[-KEPT_FRAMES:], WINDOW_FRAMES)  # so that an old turn cannot outvote the next
        self._confirmed_index = self._steps[0].index

    def _sample_track(self, time_s: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the drone's position, as complex numbers in metres, and its height at these times."""
        logged = self._fixes.around(time_s.min(), time_s.max())
        # Sampling the track at even ticks first is ten times as fast, unless a long hover lies between the frames.
        ticks_s = np.arange(time_s.min(), time_s.max() + 0.1, np.diff(DELAYS_S[:2])[0])
        track = logged.at(ticks_s if len(ticks_s) < time_s.size else (ticks_s := np.unique(time_s)))
        place_m = np.full(len(track), np.nan, complex)
        if (has_fix := track.has_fix).any():
            lon_lat_deg = track.lon_lat_deg[has_fix]
            place_m[has_fix] = MapFrame.around(*lon_lat_deg[0]).to_map(lon_lat_deg) @ np.array([1, 1j])
        height_m = np.full(len(track), self._height_m) if self._height_m else track.height_m
        return np.interp(time_s, ticks_s, place_m), np.interp(time_s, ticks_s, np.maximum(height_m, 1))
