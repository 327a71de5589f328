"""Making a flight's pose solution: by aligning its frames, or from an orthomosaic's own georeferencing."""

from collections import Counter
from concurrent.futures import Executor
from dataclasses import dataclass
from itertools import combinations
from typing import TypedDict

import numpy as np
import shapely

from weedscout.errors import ImageryError, SettingError
from weedscout.geo.alignment.parameters import Bias
from weedscout.geo.alignment.priors import GNSS
from weedscout.notices import Cause, notices_json
from weedscout.survey.frames.executor import FrameExecutor
from weedscout.survey.frames.flight import Flight
from weedscout.survey.frames.pose_limits import (
    REMEDIES,
    Limits,
    coarse_mosaic_refusal,
    frames_by_cause,
    in_false_colour,
)
from weedscout.survey.frames.selection import FrameSelector
from weedscout.survey.georef.control_points import NO_GROUND_CONTROL, GroundControl, listed_markers
from weedscout.survey.georef.coverage import CoverageLoop
from weedscout.survey.georef.gnss_check import GnssCheck
from weedscout.survey.options.mapping import MapOptions
from weedscout.survey.store.corrections import read_corrections
from weedscout.survey.store.journal import PoseSolution
from weedscout.survey.store.manifest import AlignmentFacts, CameraEstimates

SOFTNESS_MARGIN = 1.3  # since a mosaic's real detail is only estimated
WINDOW_MARGIN_M = 0.4  # so that a plant on the seam between two windows is whole in both
MOSAIC_WARP_M = 0.1  # an assumed error, since a mosaic does not say how well it was stitched


@dataclass(frozen=True)
class AlignmentStats:
    """What the alignment found out, besides the poses."""

    facts: AlignmentFacts
    estimates: list[CameraEstimates]  # one for each recording


class ViewErrors(TypedDict):
    """The fields of `PoseSolution` that say how well each view is placed."""

    view_block: np.ndarray
    view_is_tied: np.ndarray
    view_absolute_error_m: np.ndarray
    view_relative_error_m: np.ndarray
    view_narrowest_error_m: np.ndarray


def place_frames(
    executor: FrameExecutor, limits: Limits, options: MapOptions, pool: Executor
) -> tuple[PoseSolution, AlignmentStats]:
    """Chooses, analyses and aligns the frames of videos and photos, and returns their poses."""
    flight = executor.flight
    ground_control = GroundControl(
        flight,
        executor.digests,
        read_corrections(executor.journal),
        listed_markers(options.control, flight, executor.digests),
    )
    gnss_check = GnssCheck(flight, options, ground_control, pool)
    coverage = CoverageLoop(executor, gnss_check.aligner, limits)
    coverage.run(ground_control.control.frames, gnss_check.tie_down)

    views = coverage.views()
    errors, stats = judge_alignment(gnss_check, ground_control, views)
    solution = PoseSolution(
        scene=flight.scene,
        time_s=flight.telemetry.time_s,
        is_located=coverage.is_located(),
        view_frames=views,
        view_part_px_wkb=shapely.to_wkb(coverage.counted_px(views), hex=True).astype(bytes),
        **errors,
    )
    facts = stats.facts | {
        "rejected_frames": coverage.rejected(),
        "unfit_frames": coverage.unfit(),
        "unusable_frames": coverage.unusable(),
    }
    return solution, AlignmentStats(facts, stats.estimates)


def judge_alignment(
    gnss_check: GnssCheck, ground_control: GroundControl, views: np.ndarray
) -> tuple[ViewErrors, AlignmentStats]:
    """Returns how well each view is placed, and the alignment's statistics for the journal."""
    aligner = gnss_check.aligner
    control, accuracy, rows = ground_control.check(aligner), aligner.accuracy(), np.searchsorted(aligner.frames, views)
    facts: AlignmentFacts = {
        **control,
        "gnss": gnss_check.gnss,
        "of_position": {"notices": notices_json([*gnss_check.notices, *ground_control.notices])},
        "tie_misfit_m": accuracy.tie_misfit_m,
    }
    disagreement_m = control["control"]["largest_misfit_m"] if control["control"] else 0
    errors: ViewErrors = {
        "view_block": aligner.blocks(views),
        "view_is_tied": aligner.is_tied(views),
        "view_absolute_error_m": np.hypot(accuracy.absolute_m[rows], disagreement_m),
        "view_relative_error_m": accuracy.relative_m[rows],
        "view_narrowest_error_m": accuracy.narrowest_m[rows],
    }
    estimates = [
        CameraEstimates(
            lag_s=_rounded(bias[Bias.LAG_S]),
            lag_sd_s=_rounded(bias_sd[Bias.LAG_S]),
            hfov_deg=_rounded(camera.hfov_deg),
            hfov_sd_deg=_rounded(np.degrees(np.sin(np.radians(camera.hfov_deg)) * bias_sd[Bias.LOG_FOCAL])),
            readout_s=_rounded(camera.readout_s),
            distortion_k1=_rounded(camera.distortion[0]),
        )
        for camera, bias, bias_sd in zip(aligner.scene.cameras, aligner.parameters.bias, accuracy.bias_sd, strict=True)
    ]
    return errors, AlignmentStats(facts, estimates)


def _rounded(estimate: float) -> float:
    return round(float(estimate), 3)


def place_windows(executor: FrameExecutor, limits: Limits, options: MapOptions) -> tuple[PoseSolution, AlignmentStats]:
    """Analyses the windows of orthomosaics, and returns the poses that the files give them."""
    flight, scene = executor.flight, executor.flight.scene
    source, gnss = flight.recordings[0].files[0], "rtk" if options.claims_rtk else "standard"
    # Only a datum shift adds error. An RTK network's own frame is not shifted, and the sprayer uses it too.
    datum_error_m = max(r.datum.error_m if r.datum.is_shifted else 0.0 for r in flight.recordings)
    error_m = float(np.hypot(GNSS[gnss].error_95_m, MOSAIC_WARP_M)) + datum_error_m
    if options.control or options.dem:
        raise SettingError(
            f"{source}: a mosaic is used as it is placed, so --control and --dem cannot change it. "
            "Give the markers and the terrain model to the program that stitches it."
        )
    frames = np.arange(len(scene.poses))
    outlines = [shapely.union_all(scene.footprints(frames[scene.recording == n])) for n in range(len(scene.cameras))]
    for (a, first), (b, second) in combinations(zip(outlines, flight.recordings, strict=True), 2):
        if a.intersection(b).area > 0.5 * min(a.area, b.area):
            raise ImageryError(f"{first.files[0]} and {second.files[0]} show the same ground. Name one of them.")
    coarsest = flight.recordings[scene.recording[scene.gsd_m(frames).argmax()]].files[0]
    if (gsd_m := scene.gsd_m(frames).max()) > limits.max_gsd_m * 1.001:
        raise coarse_mosaic_refusal(coarsest, gsd_m, limits)
    reach_m = error_m + 0.3
    if flight.field:
        frames = frames[shapely.dwithin(flight.field, scene.footprints(frames), reach_m)]

    parts_px, causes = _search_windows(executor, frames, reach_m, limits)
    rejected = Counter(cause for frame, cause in causes.items() if frame not in parts_px and cause is not Cause.NO_DATA)
    if not parts_px:
        where = " inside the boundary" if flight.field else ""
        why = "".join(f" It is {cause}. {REMEDIES[cause]}" for cause, _ in rejected.most_common(1))
        raise ImageryError(f"{source}: has no sharp, well exposed imagery in true colour{where}.{why}")
    views = np.array(sorted(parts_px))
    solution = PoseSolution(
        scene=scene,
        time_s=np.full(len(scene.poses), np.nan),
        is_located=np.ones(len(scene.poses), bool),
        view_frames=views,
        view_part_px_wkb=shapely.to_wkb([parts_px[frame] for frame in views.tolist()], hex=True).astype(bytes),
        view_block=np.zeros(len(views), int),
        view_is_tied=np.ones(len(views), bool),
        view_absolute_error_m=np.full(len(views), error_m),
        view_relative_error_m=np.full(len(views), MOSAIC_WARP_M),
        view_narrowest_error_m=np.zeros(len(views)),
    )
    facts: AlignmentFacts = {
        "rejected_frames": dict(rejected.items()),
        "unfit_frames": {},
        "unusable_frames": frames_by_cause(causes),
        "tie_misfit_m": None,
        "gnss": gnss,
        "of_position": {},
        **NO_GROUND_CONTROL,
    }
    return solution, AlignmentStats(facts, [{} for _ in flight.recordings])


def _search_windows(
    executor: FrameExecutor, frames: np.ndarray, reach_m: float, limits: Limits
) -> tuple[dict[int, shapely.Geometry], dict[int, Cause]]:
    """Returns the part of each usable window that counts, and why each wholly or partly lost window was lost."""
    flight, scene = executor.flight, executor.flight.scene
    parts_px, faults, causes, true_gsd_m = {}, {}, {}, {}
    for frame, result in executor.analyse(frames, _window_shares_px(flight, frames, reach_m)):
        faults[frame] = result.fault
        if cause := result.fault or result.quality.spoilt_by:
            causes[frame] = cause
        if not result.fault:
            parts_px[frame] = result.counted_px()
            true_gsd_m[frame] = result.quality.true_gsd_m(result.request.gsd_m, is_mosaic=True)
    if true_gsd_m and (gsd_m := float(np.median(list(true_gsd_m.values())))) > SOFTNESS_MARGIN * limits.max_gsd_m:
        raise coarse_mosaic_refusal(flight.recordings[0].files[0], gsd_m, limits)
    false_colour = in_false_colour(scene.recording, faults)
    for frame in [frame for frame in parts_px if scene.recording[frame] in false_colour]:
        causes[frame] = Cause.NOT_TRUE_COLOUR
        del parts_px[frame]
    return parts_px, causes


def _window_shares_px(flight: Flight, frames: np.ndarray, reach_m: float) -> np.ndarray:
    """Returns the part of each window to search. A mosaic takes no ground from another, since it may be blank there."""
    chooser, recording = FrameSelector.over(flight, reach_m), flight.scene.recording[frames]
    shares_px = np.empty((len(frames), 4))
    for rows in (recording == number for number in np.unique(recording)):
        shares_px[rows] = chooser.shares_px(frames[rows], WINDOW_MARGIN_M)
    return shares_px
