"""Ending a live run: the bundle adjustment and every output, made by the same stages that map a card."""

from dataclasses import fields, replace

import numpy as np

from weedscout.geo.alignment.delay import KNOWN_WITHIN_S
from weedscout.models.inference.detector import Detector
from weedscout.notices import Code, Notice
from weedscout.survey.analysis.workers import Workers
from weedscout.survey.frames.executor import FrameExecutor
from weedscout.survey.frames.flight import assemble
from weedscout.survey.frames.stream_segments import StreamSegment, live_recordings
from weedscout.survey.options.remembering import MapJob
from weedscout.survey.products.finishing import finish
from weedscout.survey.products.placing import place
from weedscout.survey.store.folder import FRAMES
from weedscout.survey.store.journal import Journal, PoseSolution
from weedscout.survey.store.manifest import FeedFigures, RecordingEntry

CONFIRMED_LAG_SD_S = 0.15
MIN_TIED_SHARE = 0.8


def end_run(journal: Journal, detector: Detector, job: MapJob, live: FeedFigures) -> bool:
    """Aligns the feed's frames and writes the outputs, with `live` in the summary.

    Returns False if no frame has telemetry, so that there is no map.
    """
    out = journal.folder
    recordings, problems = live_recordings(journal, job.options.input_overrides())
    if problems and not recordings:
        raise problems[0]
    if not recordings:
        return False
    flight = assemble(list(recordings.values()), job.boundary_lon_lat, job.options)
    executor = FrameExecutor(flight, detector, journal, out / FRAMES, Workers(), lambda finished, total: None)
    solution, manifest = place(executor, job)

    notices = [Notice(Code.PART_LOST, str(problem)) for problem in problems]
    by_digest = {segment.digest: segment for segment in recordings}
    segments, segment_of_view = [by_digest[d] for d in executor.digests], solution.scene.recording[solution.view_frames]
    is_timed = np.array(
        [
            _is_timed(segment, entry, solution.view_is_tied[segment_of_view == number])
            for number, (segment, entry) in enumerate(zip(segments, manifest["recordings"], strict=True))
        ]
    )
    delays_s = [
        round(segment.delay.delay_s + segment.wait_s - entry["lag_s"], 2)
        for segment, entry, timed in zip(segments, manifest["recordings"], is_timed, strict=True)
        if timed
    ]
    is_view_timed = is_timed[segment_of_view]
    if is_view_timed.any() and not is_view_timed.all():
        solution = _with_views(solution, is_view_timed)
        sentence = f"{(~is_view_timed).sum()} frames are left out, since the video's delay could not be found for them."
        notices.append(Notice(Code.PART_LOST, sentence))
    if (dropped := live["frames"].get("dropped")) and not any(segment.waiting_s for segment in segments):
        notices.append(Notice(Code.PART_LOST, f"{dropped} frames were dropped, since the machine fell behind."))
    manifest["live"] = {**live, "provisional": not is_view_timed.any(), "delay_s": delays_s[-1] if delays_s else None}
    finish(out, executor, solution, manifest, job, notices)
    return True


def _is_timed(segment: StreamSegment, entry: RecordingEntry, is_tied: np.ndarray) -> bool:
    """Says whether a stream segment's delay is known.

    A segment with no turn of its own counts if its tie points with other lines confirm the expected delay.
    """
    is_confirmed = entry["lag_sd_s"] < CONFIRMED_LAG_SD_S and abs(entry["lag_s"]) < KNOWN_WITHIN_S
    return segment.delay.is_known or (is_confirmed and is_tied.sum() > MIN_TIED_SHARE * len(is_tied))


def _with_views(solution: PoseSolution, rows: np.ndarray) -> PoseSolution:
    names = [column.name for column in fields(solution) if column.name.startswith("view_")]
    return replace(solution, **{name: getattr(solution, name)[rows] for name in names})
