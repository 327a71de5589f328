"""Aligning a finished run again from its journal, when a control point has been marked or taken back."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import shapely

from weedscout.cores import usable_cores
from weedscout.geo.projection import MapFrame
from weedscout.survey.frames.executor import stored_features
from weedscout.survey.frames.flight import assemble
from weedscout.survey.frames.stream_segments import live_recordings
from weedscout.survey.georef.control_points import GroundControl, GroundControlPoint
from weedscout.survey.georef.gnss_check import GnssCheck
from weedscout.survey.georef.poses import judge_alignment
from weedscout.survey.options.mapping import MapOptions
from weedscout.survey.options.remembering import without_overrides
from weedscout.survey.store.corrections import Anchor, read_corrections
from weedscout.survey.store.folder import OVERVIEW
from weedscout.survey.store.journal import Journal, PoseSolution
from weedscout.survey.store.manifest import RecordingEntry
from weedscout.survey.store.recordings import earlier_recordings


def has_new_control_points(journal: Journal) -> bool:
    """Says whether control points have been marked or removed since the flight was last aligned."""
    return journal.manifest()["marked"] != [one.id for one in read_corrections(journal) if one.kind == "control"]


def adjust_again(journal: Journal, solution: PoseSolution, without: int | None = None) -> PoseSolution:
    """Aligns the same frames again, and stores and returns their new poses.

    Of the files that the run was mapped from, it needs only the terrain model, if there was one. `without` is the id of
    a control point to leave out.
    """
    manifest = journal.manifest()
    map_frame, digests = MapFrame(manifest["epsg"]), [entry["digest"] for entry in manifest["recordings"]]
    needed = ("gnss", "dem", "height_m", *(("hfov_deg", "camera") if any(journal.live("leg")) else ()))
    options = MapOptions.of({name: value for name, value in manifest["settings"].items() if name in needed})
    kept = {recording.stored_as: recording for recording in earlier_recordings(journal, [])}
    kept |= {segment.digest: one for segment, one in live_recordings(journal, options.input_overrides())[0].items()}
    boundary = map_frame.shape_to_lon_lat(shapely.from_wkb(manifest["field_wkb"])) if manifest["field_wkb"] else None
    flight = assemble([kept[digest] for digest in digests], boundary, options, map_frame)

    listed = [
        GroundControlPoint(source, Anchor(*anchor), place) for source, anchor, place in manifest["listed_markers"]
    ]
    ground_control = GroundControl(
        flight, digests, [one for one in read_corrections(journal) if one.id != without], listed
    )
    with ThreadPoolExecutor(usable_cores()) as pool:
        gnss_check = GnssCheck(flight, options, ground_control, pool)
        aligner = gnss_check.aligner
        for digest, index in sorted(journal.pictures()):
            if digest in digests and (result := journal.frame_result(digest, index)) and not result.fault:
                frame = int(flight.scene.first_frame(digests.index(digest))) + index
                aligner.add_stored(frame, partial(stored_features, journal, digest, index))
        aligner.update()
        aligner.bundle_adjust()
        gnss_check.tie_down(aligner)
        aligner.predict_others()
        errors, stats = judge_alignment(gnss_check, ground_control, solution.view_frames)
    recordings: list[RecordingEntry] = [
        {**entry, **estimates} for entry, estimates in zip(manifest["recordings"], stats.estimates, strict=True)
    ]
    solution = replace(solution, scene=flight.scene, **errors)
    (journal.folder / OVERVIEW).unlink(missing_ok=True)
    journal.move(solution, {**stats.facts, "recordings": recordings, **without_overrides(manifest["settings"])})
    return solution
