"""Surveyed markers, which tie the map to the sprayer's coordinates. They come from a file, or from the page."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from weedscout.errors import TableError
from weedscout.geo.alignment.aligner import Aligner
from weedscout.geo.alignment.observations import Control
from weedscout.survey.flight import Flight
from weedscout.survey.journal import files_of
from weedscout.survey.pixel_table import LATITUDE, LONGITUDE, find_pixels, read_pixel_table
from weedscout.survey.review.corrections import Anchor, Correction, frames_of

MAX_GNSS_ERROR_M = 10
MAX_MISFIT_M = 0.25
NO_MARKERS: dict[str, Any] = {"control": None, "listed_markers": [], "marked": []}


class Marker(NamedTuple):
    source: str  # for messages
    anchor: Anchor
    lon_lat_deg: list[float]


def listed_markers(path: Path | None, flight: Flight, digests: Sequence[str]) -> list[Marker]:
    if path is None:
        return []
    table = read_pixel_table(path, with_coordinates=True)
    if not table.rows:
        raise TableError(f"{path}: lists no markers.")
    files = [[str(file.resolve()) for file in recording.files] for recording in flight.recordings]
    frames, xy_px = find_pixels(table, files, flight.scene, flight.logged.time_s)
    surveyed = np.c_[table.numbers(table.first_of(*LONGITUDE)), table.numbers(table.first_of(*LATITUDE))].tolist()
    names = [files_of(digests[number]) for number in flight.scene.recording[frames]]
    return [
        Marker(table.place(row), Anchor(names[row], int(flight.index[frame]), *xy_px[row].tolist()), surveyed[row])
        for row, frame in enumerate(frames)
    ]


class Markers:
    def __init__(
        self, flight: Flight, digests: Sequence[str], corrections: list[Correction], listed: list[Marker]
    ) -> None:
        marked = [one for one in corrections if one.kind == "control"]
        self._facts = {"listed_markers": listed, "marked": [one.id for one in marked]}
        markers = listed + [
            Marker("The control point marked at {1}, {0}".format(*place), one.anchors[0], place)
            for one in marked
            for place in [one.surveyed_lon_lat_deg]
        ]
        first_frames = flight.scene.first_frame(np.arange(len(digests)))
        frames = frames_of([marker.anchor for marker in markers], digests, first_frames)
        flight.warnings.extend(
            f"{markers[row].source}: is not used, since its recording was replaced. Mark it again."
            for row in np.flatnonzero(frames < 0)
        )
        self._markers, frames = [markers[row] for row in np.flatnonzero(frames >= 0)], frames[frames >= 0]
        xy_px = np.reshape([marker.anchor[2:4] for marker in self._markers], (-1, 2))
        xy_m = flight.map_frame.to_map(np.reshape([marker.lon_lat_deg for marker in self._markers], (-1, 2)))
        apart_m = np.linalg.norm(xy_m - flight.scene.poses.position_m[frames, :2], axis=1)
        if (far := np.flatnonzero(~(apart_m < MAX_GNSS_ERROR_M + 2 * flight.scene.clearance_m(frames)))).size:
            raise self._error(far[0], "the marker is nowhere near where the drone then was. Are lon and lat swapped")
        if (blind := np.flatnonzero(~flight.has_telemetry[frames])).size:
            raise self._error(blind[0], "that frame has no telemetry. Mark it in another")
        self.control = Control(frames, xy_px, xy_m)

    def check(self, aligner: Aligner) -> dict[str, Any]:
        """A marker that cannot be used, or that fights the rest, stops the run: it would bend the map unseen.

        Gives the facts for the journal.
        """
        if not self._markers:
            return NO_MARKERS | self._facts
        control, scene = self.control, aligner.scene
        is_used = np.isin(control.frames, aligner.frames) & aligner.is_placed(control.frames)
        if not is_used.all():
            raise self._error(int(is_used.argmin()), "that frame is blurred or cannot be placed. Mark it in another")
        misfit_m = np.linalg.norm(scene.to_ground(control.frames, control.xy_px)[:, :2] - control.xy_m, axis=1)
        allowed_m = MAX_MISFIT_M + 10 * scene.gsd_m(control.frames)
        if (misfit_m > allowed_m).any():
            row = int((misfit_m / allowed_m).argmax())
            raise self._error(
                row,
                f"the marker lies {misfit_m[row]:.1f} m from where the images, the telemetry and the other markers "
                "put it. Check its pixel and its coordinates",
            )
        return self._facts | {
            "control": {"markers": len(misfit_m), "largest_misfit_m": round(float(misfit_m.max()), 3)}
        }

    def _error(self, row: int, problem: str) -> TableError:
        return TableError(f"{self._markers[row].source}: {problem}.")
