"""From a flight to the placement of its frames: by alignment, or for an orthomosaic, as the file has it."""

from collections import Counter
from concurrent.futures import Executor
from itertools import combinations
from typing import Any

import numpy as np
import shapely

from weedscout.errors import ImageryError, SettingError
from weedscout.geo.alignment.aligner import Aligner
from weedscout.geo.alignment.priors import GNSS
from weedscout.geo.alignment.unknowns import Bias
from weedscout.survey.covering import Covering
from weedscout.survey.fitness import Limits
from weedscout.survey.flight import Flight
from weedscout.survey.journal import Placement
from weedscout.survey.looking import NO_DATA
from weedscout.survey.markers import NO_MARKERS, Markers, listed_markers
from weedscout.survey.review.corrections import read_corrections
from weedscout.survey.scanning import Scanner
from weedscout.survey.settings import Settings

MOSAIC_WARP_M = 0.1  # allowed for: a mosaic does not say how well it was stitched


def place_frames(
    scanner: Scanner, limits: Limits, settings: Settings, pool: Executor
) -> tuple[Placement, dict[str, Any]]:
    """Also gives what was learnt on the way, for the journal."""
    flight = scanner.flight
    markers = Markers(
        flight,
        scanner.digests,
        read_corrections(scanner.journal),
        listed_markers(settings.control, flight, scanner.digests),
    )
    aligner = make_aligner(flight, settings.gnss, markers, pool)
    covering = Covering(scanner, aligner, limits)
    covering.run(required=markers.control.frames)

    views = covering.views()
    errors, learnt = judge_alignment(aligner, markers, views)
    placement = Placement(
        scene=flight.scene,
        time_s=flight.logged.time_s,
        is_located=covering.is_located(),
        view_frames=views,
        view_part_px_wkb=shapely.to_wkb(covering.counted_px(views), hex=True).astype(bytes),
        **errors,
    )
    return placement, learnt | {"rejected_frames": covering.rejected(), "unfit_frames": covering.unfit()}


def make_aligner(flight: Flight, gnss: str, markers: Markers, pool: Executor) -> Aligner:
    has_own_rtk = gnss != "rtk" and all(recording.has_rtk_fix for recording in flight.recordings)
    return Aligner(flight.scene, flight.logged, GNSS["own rtk" if has_own_rtk else gnss], markers.control, pool.map)


def judge_alignment(aligner: Aligner, markers: Markers, views: np.ndarray) -> tuple[dict[str, Any], dict[str, Any]]:
    """How well each view is placed, for the placement; and what was learnt, for the journal."""
    learnt, accuracy, rows = markers.check(aligner), aligner.accuracy(), np.searchsorted(aligner.frames, views)
    errors = {
        "view_block": aligner.blocks(views),
        "view_is_tied": aligner.is_tied(views),
        "view_absolute_error_m": accuracy.absolute_m[rows],
        "view_relative_error_m": accuracy.relative_m[rows],
        "view_narrowest_error_m": accuracy.narrowest_m[rows],
    }
    estimates = [
        {
            "lag_s": bias[Bias.LAG_S],
            "lag_sd_s": bias_sd[Bias.LAG_S],
            "hfov_deg": camera.hfov_deg,
            "hfov_sd_deg": np.degrees(np.sin(np.radians(camera.hfov_deg)) * bias_sd[Bias.LOG_FOCAL]),
            "distortion_k1": camera.distortion[0],
        }
        for camera, bias, bias_sd in zip(aligner.scene.cameras, aligner.unknowns.bias, accuracy.bias_sd, strict=True)
    ]
    return errors, learnt | {
        "estimates": [{name: round(float(value), 3) for name, value in each.items()} for each in estimates],
        "tie_misfit_m": accuracy.tie_misfit_m,
    }


def place_windows(scanner: Scanner, limits: Limits, settings: Settings) -> tuple[Placement, dict[str, Any]]:
    flight, scene = scanner.flight, scanner.flight.scene
    source, error_m = flight.recordings[0].files[0], float(np.hypot(GNSS[settings.gnss].error_95_m, MOSAIC_WARP_M))
    if settings.control or settings.dem:
        raise SettingError(f"{source}: a mosaic is used as it is placed. Give markers and terrain to its stitcher.")
    frames = np.arange(len(scene.poses))
    outlines = [shapely.union_all(scene.footprints(frames[scene.recording == n])) for n in range(len(scene.cameras))]
    for (a, first), (b, second) in combinations(zip(outlines, flight.recordings, strict=True), 2):
        if a.intersection(b).area > 0.5 * min(a.area, b.area):
            raise ImageryError(f"{first.files[0]} and {second.files[0]} show the same ground. Name one of them.")
    coarsest = flight.recordings[scene.recording[scene.gsd_m(frames).argmax()]].files[0]
    if (gsd_m := scene.gsd_m(frames).max()) > limits.max_gsd_m * 1.001:
        raise ImageryError(
            f"{coarsest}: a pixel covers {gsd_m * 1000:.1f} mm, and beyond {limits.max_gsd_m * 1000:.1f} mm "
            f"{limits.why}. Export it finer, or fly at {limits.max_gsd_m / gsd_m:.0%} of the height."
        )
    if flight.field:
        frames = frames[shapely.dwithin(flight.field, scene.footprints(frames), error_m + 0.3)]

    parts_px, rejected = {}, Counter[str]()
    for frame, look in scanner.scan(frames, scene.whole_xyxy_px(frames)):
        if not look.fault:
            parts_px[frame] = look.counted_px()
        elif look.fault != NO_DATA:
            rejected[look.fault] += 1
    if not parts_px:
        raise ImageryError(
            f"{source}: has no sharp, well exposed imagery{' inside the boundary' * bool(flight.field)}."
        )
    views = np.array(sorted(parts_px))
    placement = Placement(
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
    learnt = {"rejected_frames": dict(rejected), "unfit_frames": {}, "tie_misfit_m": None, **NO_MARKERS}
    return placement, learnt | {"estimates": [{} for _ in flight.recordings]}
