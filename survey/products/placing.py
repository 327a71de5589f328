"""Solving the poses of a recorded or live flight, and noting how it was mapped."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import shapely

from weedscout.cores import usable_cores
from weedscout.geo.boundary import areas_on_map
from weedscout.geo.density import check_cell_count
from weedscout.models.patches.weights import weights_in
from weedscout.stream.recording import Recording
from weedscout.survey.frames.executor import FrameExecutor
from weedscout.survey.frames.pose_limits import Limits
from weedscout.survey.georef.poses import place_frames, place_windows
from weedscout.survey.options.remembering import MapJob
from weedscout.survey.store.journal import PoseSolution
from weedscout.survey.store.manifest import CameraEstimates, Manifest, RecordingEntry
from weedscout.survey.store.recordings import describe


def place(executor: FrameExecutor, job: MapJob) -> tuple[PoseSolution, Manifest]:
    """Solves the poses of the flight's frames. Returns the solution, and the manifest to store in the journal."""
    options = job.options
    flight, detector = executor.flight, executor.detector
    if flight.field:
        check_cell_count(flight.field, options.cell_m)
    excluded_m = areas_on_map(job.excluded.shape, flight.map_frame, options.exclude)
    limits = Limits.of(detector.card, options.weed_size_cm)
    if flight.recordings[0].kind == "mosaic":
        solution, stats = place_windows(executor, limits, options)
    else:
        with ThreadPoolExecutor(usable_cores()) as pool:
            solution, stats = place_frames(executor, limits, options, pool)

    described = zip(flight.recordings, executor.digests, stats.estimates, strict=True)
    return solution, {
        **stats.facts,
        "settings": job.as_settings(),
        "model": detector.card.as_json(),
        "is_labelled_by_rows": True,
        "model_source": str(Path(options.model).resolve() if _is_path(options.model) else options.model),
        "model_sha256": detector.digest,
        "device": detector.device,
        "epsg": flight.map_frame.epsg,
        "field_wkb": shapely.to_wkb(flight.field, hex=True) if flight.field else None,
        "excluded_wkb": shapely.to_wkb(excluded_m, hex=True),
        "recordings": [_describe(recording, digest, estimates) for recording, digest, estimates in described],
        "field_datum_error_m": job.boundary.datum_error_m if job.boundary else 0,
        "excluded_datum_error_m": job.excluded.datum_error_m,
        "passed_over": {},
        "synthetic": False,
        "live": None,
        "live_settings": {},
    }


def _is_path(model: str) -> bool:
    return Path(model).is_file() or weights_in(Path(model)) is not None


def _describe(recording: Recording, digest: str, estimates: CameraEstimates) -> RecordingEntry:
    stored = describe(recording)
    return {
        "kind": stored["kind"],
        "files": stored["files"],
        "telemetry_file": stored["telemetry_file"],
        "start": stored["start"],
        "dropped_fixes": stored["dropped_fixes"],
        "notices": stored["notices"],
        "digest": digest,
        "size_px": recording.camera.size_px,
        "frames": len(recording.track),
        "frames_decoded": recording.frames.packets_decoded,
        **estimates,
    }
