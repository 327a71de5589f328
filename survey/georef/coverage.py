"""The loop that covers the field: it chooses frames, analyses them, corrects the poses, and fills the gaps."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np
import shapely

from weedscout.geo.alignment.aligner import Aligner
from weedscout.geo.alignment.tie_points import MIN_MATCHES
from weedscout.notices import Cause
from weedscout.stream.decoder import Video
from weedscout.survey.analysis.frame import RIM_M, FrameResult
from weedscout.survey.frames.executor import FrameExecutor, is_same_scale
from weedscout.survey.frames.pose_limits import (
    Limits,
    fine_enough_px,
    first_reasons,
    frames_by_cause,
    in_false_colour,
    refusal,
    unfit_poses,
)
from weedscout.survey.frames.selection import FrameSelector

PROBE_FRAMES = 4
CRUISING_SHARE = 0.9  # of the usual speed
SAMPLE_EVERY_S = 0.5
REPAIR_ROUNDS = 4
BRIDGING_ROUNDS = 2
DOUBTED_SHARE = 0.1  # If more of a recording than this seems too coarse, its true height is measured from the images.


class CoverageLoop:
    def __init__(self, executor: FrameExecutor, aligner: Aligner, limits: Limits) -> None:
        self._executor, self._aligner, self._limits = executor, aligner, limits
        self._flight = flight = executor.flight
        self._results: dict[int, FrameResult] = {}  # without their detections and features
        self._faults: dict[int, Cause] = {}
        self._has_texture = np.zeros(len(flight.index), bool)
        self._readable = np.concatenate([recording.readable for recording in flight.recordings])
        self._knows_lens = flight.per_frame([recording.knows_lens for recording in flight.recordings])
        self._allow_for_error()

    def _allow_for_error(self) -> None:
        """Widens the ground to be covered by the GNSS error, since the map may lie that far from the boundary."""
        flight, error_m = self._flight, self._aligner.gnss.error_95_m
        self._must_see = None if flight.field is None else flight.field.buffer(min(error_m, 0.3) + RIM_M)
        self._margin_m = 0.25 + error_m / 6
        self._blank_chooser = FrameSelector.over(flight, error_m + 0.3)

    def run(self, required: np.ndarray, tie_down: Callable[[Aligner], None]) -> None:
        """Analyses and aligns frames until the field is covered, and raises an error if no frame can be used.

        The `required` frames are analysed even if they add no ground. `tie_down` is called before the gaps are filled,
        and may move the map.
        """
        aligner = self._aligner
        probes, shares_px = self._probe()
        self._record(self._executor.recall())
        is_new = ~np.isin(probes, [*self._results, *self._faults])
        self._analyse(probes[is_new], shares_px[is_new])
        aligner.update()
        aligner.predict_others()

        self._analyse(*self._plan())
        self._analyse(np.setdiff1d(required, aligner.frames))
        aligner.bundle_adjust()
        if len(aligner.frames):
            tie_down(aligner)
            self._allow_for_error()
        aligner.predict_others()

        for round_number in range(REPAIR_ROUNDS):
            if not len(more := self._repairs(may_bridge=round_number < BRIDGING_ROUNDS)):
                break
            self._analyse(more)
            aligner.update()
            aligner.predict_others()
        aligner.bundle_adjust()
        aligner.predict_others()
        if not len(self.views()):
            frames, reasons = self._rejections()
            if not len(frames) and not self._chooser().usable.any():
                frames, reasons = np.arange(len(self._readable)), self._reasons_by_pose()
            raise refusal(self._flight, frames, reasons, self._limits, self._executor.detector.card)

    def views(self) -> np.ndarray:
        """Returns the frames that count as having seen their ground."""
        frames = self._aligner.frames
        return frames[self._reasons(frames) == ""]

    def counted_px(self, views: np.ndarray) -> np.ndarray:
        parts_px = np.array([self._results[frame].counted_px() for frame in views.tolist()], object)
        return shapely.intersection(parts_px, fine_enough_px(self._flight.scene, views, self._limits))

    def rejected(self) -> dict[str, int]:
        """Counts, by cause, the frames that were analysed and then could not be used."""
        return dict(Counter(self._rejections()[1].tolist()))

    def unfit(self) -> dict[str, int]:
        """Counts, by cause, the frames over the field that were ruled out by their pose."""
        reasons = Counter(self._reasons_by_pose().tolist())
        return {reason: count for reason, count in reasons.items() if reason not in ("", Cause.AWAY)}

    def unusable(self) -> dict[str, list[int]]:
        """Returns, for each cause, frames whose ground was lost to it. Frames ruled out by their pose are sampled."""
        frames, reasons = self._rejections()
        sampled = np.flatnonzero(np.diff(self._flight.telemetry.time_s // SAMPLE_EVERY_S, prepend=-1))
        sampled = sampled[self._flight.is_near_field[sampled] | ~self._flight.has_telemetry[sampled]]
        causes = dict(zip(sampled.tolist(), self._reasons_by_pose()[sampled], strict=True))
        causes |= {
            frame: result.quality.spoilt_by for frame, result in self._results.items() if result.quality.spoilt_by
        }
        return frames_by_cause(causes | dict(zip(frames.tolist(), reasons, strict=True)))

    def is_located(self) -> np.ndarray:
        """Says for every frame whether its pose was measured, or follows from the telemetry and measured frames."""
        flight, frames = self._flight, self._aligner.frames
        is_located = flight.telemetry.has_heading & flight.telemetry.has_tilt & self._knows_lens
        linked = self._aligner.tie_points.frames
        # Between two neighbours that share tie points, with no turn between them, the heading is known too.
        for a, b in linked[np.diff(np.searchsorted(frames, linked), axis=1)[:, 0] == 1]:
            is_located[a:b] |= (
                flight.telemetry.recording[a] == flight.telemetry.recording[b] and not flight.is_turning[a:b].any()
            )
        is_located &= ~self._blank_chooser.is_photo  # Any photo's recorded heading may be 180 degrees off.
        is_located[frames] = self._aligner.is_placed(frames)
        return is_located & flight.has_telemetry

    def _probe(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the few frames to analyse first, and the part of each to search.

        They reveal the true scale, which decides the choice of the rest. Those then take any ground that these leave.
        """
        chooser, reasons = self._chooser(), self._reasons_by_pose()
        cover = chooser.cover(self._aligner.frames)
        # While the drone gathers speed, the telemetry's lag falsifies the distances that give the scale.
        speed_m_s = np.hypot(*self._flight.telemetry.velocity_m_s[cover, :2].T)
        first = np.argmax(speed_m_s >= CRUISING_SHARE * np.median(speed_m_s)) if len(cover) else 0
        probes = [cover[first : first + PROBE_FRAMES]]
        for number in range(len(self._flight.recordings)):
            mine = self._flight.telemetry.recording == number
            # Height is logged above take-off, and the field may lie higher.
            if (
                coarse := np.flatnonzero(mine & (reasons == Cause.TOO_COARSE) & self._readable)
            ).size > DOUBTED_SHARE * mine.sum():
                probes.append(chooser.close_together(coarse, PROBE_FRAMES))
        frames = np.unique(np.concatenate(probes))
        rest = np.setdiff1d(cover, frames)
        whole_px = dict(zip(rest.tolist(), self._flight.scene.whole_xyxy_px(rest), strict=True))
        is_vague = ~(self._knows_lens[frames] & np.isin(frames, cover))
        return frames, self._shares_px(frames, whole_px, is_vague)

    def _plan(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the frames still to analyse, and the part of each to search."""
        scene, chooser, views = self._flight.scene, self._chooser(), self.views()
        chosen = chooser.cover(views)
        chosen = np.union1d(chosen, chooser.fill(scene.footprints(chosen), chosen, self._must_see))
        new = np.setdiff1d(chosen, self._aligner.frames)
        searched_px = {frame: self._results[frame].request.search_xyxy_px for frame in views.tolist()}
        return new, self._shares_px(new, searched_px, not len(self._aligner.tie_points))

    def _shares_px(self, frames: np.ndarray, others: dict[int, np.ndarray], is_vague: np.ndarray | bool) -> np.ndarray:
        """Returns the part of each frame to search, which is all of it if its pose is vague."""
        telemetry = self._flight.telemetry
        # Without a trusted heading there is no telling which part of a picture is which ground.
        is_vague = is_vague | ~(telemetry.has_heading & telemetry.has_tilt)[frames]
        shares_px = self._blank_chooser.shares_px(frames, self._margin_m, others)
        return np.where(is_vague[:, None], self._flight.scene.whole_xyxy_px(frames), shares_px)

    def _repairs(self, may_bridge: bool) -> np.ndarray:
        """Returns the frames to analyse in the next round.

        They are frames to search again at their true scale or in full, frames that bridge neighbours without tie
        points, and frames that fill gaps.
        """
        scene, frames, views, chooser = self._flight.scene, self._aligner.frames, self.views(), self._chooser()
        more = frames[(self._reasons(frames) == Cause.WRONG_SCALE) & chooser.usable[frames]]
        searched_px = [self._results[frame].request.search_xyxy_px for frame in frames.tolist()]
        is_whole = (np.reshape(searched_px, (-1, 4)) == scene.whole_xyxy_px(frames)).all(axis=1)
        # A frame without tie points may be further off than the margin of its searched part allows for.
        more = np.union1d(more, frames[~is_whole & ~self._aligner.is_tied(frames) & chooser.usable[frames]])
        if may_bridge:
            more = np.union1d(more, chooser.bridge(self._untied_neighbours()))
        covered = np.r_[scene.footprints(views, self.counted_px(views)), scene.footprints(more)]
        if not len(covered):
            return more
        in_part = frames[~is_whole & chooser.is_photo[frames]].tolist()
        return np.union1d(more, chooser.fill(covered, np.r_[frames[is_whole], more], self._must_see, in_part))

    def _analyse(self, frames: np.ndarray, search_xyxy_px: np.ndarray | None = None) -> None:
        if search_xyxy_px is None:
            search_xyxy_px = self._flight.scene.whole_xyxy_px(frames)
        self._record(self._executor.analyse(frames, search_xyxy_px))

    def _record(self, results: Iterator[tuple[int, FrameResult]]) -> None:
        """Passes each good frame to the aligner, and marks the faulty ones so that they are not chosen again."""
        flight = self._flight
        for frame, result in results:
            if not result.fault:
                self._results[frame] = FrameResult(
                    result.request, None, legible_px=result.legible_px, quality=result.quality
                )
                self._has_texture[frame] = len(result.features.xy_px) > 10 * MIN_MATCHES
                self._aligner.add_stored(frame, partial(self._executor.features, frame))
                continue
            self._readable[frame] = False
            if frame not in self._results:
                self._faults[frame] = result.fault
            if result.fault is Cause.DAMAGED and isinstance(
                video := flight.recordings[flight.telemetry.recording[frame]].frames, Video
            ):
                self._readable[frame - result.request.index + video.lost_with(result.request.index)] = False

    def _chooser(self) -> FrameSelector:
        return replace(self._blank_chooser, usable=(self._reasons_by_pose() == "") & self._readable)

    def _reasons_by_pose(self) -> np.ndarray:
        return first_reasons(unfit_poses(self._flight, np.arange(len(self._readable)), self._limits))

    def _reasons(self, frames: np.ndarray) -> np.ndarray:
        """Returns why each of these analysed frames does not count, or the empty string for one that does."""
        unfit = unfit_poses(self._flight, frames, self._limits)
        # A turn does no harm to a frame with tie points, since its heading comes from the images.
        unfit[Cause.TURNING] &= ~self._aligner.is_tied(frames)
        unfit[Cause.NO_HEADING] = ~self._aligner.is_placed(frames)
        unfit[Cause.NO_FIELD_OF_VIEW] = ~(self._knows_lens[frames] | self._aligner.is_tied(frames))
        recording = self._flight.telemetry.recording
        faults = dict.fromkeys(self._results) | self._faults
        unfit[Cause.NOT_TRUE_COLOUR] = np.isin(recording[frames], in_false_colour(recording, faults))
        if self._executor.detector.card.gsd_m:
            assumed_m = np.array([self._results[frame].request.gsd_m for frame in frames.tolist()])
            unfit[Cause.WRONG_SCALE] = ~is_same_scale(assumed_m, self._flight.scene.gsd_m(frames))
        return first_reasons(unfit)

    def _rejections(self) -> tuple[np.ndarray, np.ndarray]:
        frames = self._aligner.frames
        reasons = np.r_[self._reasons(frames), np.array(list(self._faults.values()), object)]
        return np.r_[frames, list(self._faults)].astype(int)[reasons != ""], reasons[reasons != ""]

    def _untied_neighbours(self) -> list[tuple[int, int]]:
        linked = set(map(tuple, self._aligner.tie_points.frames.tolist()))
        return [
            pair
            for pair in pairwise(self._aligner.frames.tolist())
            if pair not in linked and self._has_texture[[*pair]].all()
        ]
