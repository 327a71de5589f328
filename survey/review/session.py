"""Checking and correcting a run. The page uses the same calls as Python users do."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, get_args

import numpy as np
import shapely

from weedscout.errors import FieldError, SettingError
from weedscout.geo.rows.spectra import MAX_SPACING_M, MIN_SPACING_M
from weedscout.geo.units import SIZE
from weedscout.models.detections import NO_PLANT
from weedscout.survey.options.spraying import plain_text
from weedscout.survey.patches.marked_field import keep_marks
from weedscout.survey.products.labelling import has_use_for_rows
from weedscout.survey.products.spot_checks import next_checks
from weedscout.survey.review.marking import marked_field, places_along, propose, read_marks, save_marks
from weedscout.survey.review.open_run import OpenRun
from weedscout.survey.review.questions import choose_alike, choose_questions
from weedscout.survey.review.recording import add_correction, check_area, new_correction, remove_correction
from weedscout.survey.review.replies import ListedCorrection, Plant, PlantBox, list_corrections, list_plants
from weedscout.survey.review.snapshot import Snapshot
from weedscout.survey.run import Run, owe_files
from weedscout.survey.store.corrections import Area, Correction, Kind, Label, read_corrections
from weedscout.survey.store.journal import Journal

MISSED_PLANT_M = 0.08  # the box side of an added plant, if there is no unexplained green to measure it by
MAX_CORNERS = 2000
MAX_REACH_M = 10_000
MAX_SHEET = 100
LEAST_ROW_M = 0.5


class Review(OpenRun):
    """A session of checking and correcting one run. It is safe to use from several threads.

    Each correction is in the run's journal when its call returns. Its files follow when they are next needed.
    """

    def __init__(self, run: Run | str | Path) -> None:
        super().__init__(run)
        self._undone: dict[int, Correction] = {}
        self._undoing = threading.Lock()

    def corrections(self) -> list[ListedCorrection]:
        """Returns the corrections, the oldest first, each at the place where it lies on the present map."""
        with self.journal() as journal:
            corrections = read_corrections(journal)
        return list_corrections(corrections, self.snapshot)

    def questions(self, count: int = 100) -> list[Plant]:
        """Returns the plants that are most worth an answer, the best first. Each answer changes what is best next."""
        snapshot = self.refit()
        return propose(snapshot, count) if snapshot.marked else list_plants(choose_questions(snapshot, count), snapshot)

    def alike(self, plant: PlantBox, count: int = 11) -> list[Plant]:
        """Returns up to `count` unanswered plants that look like this one, so that they can be answered together."""
        snapshot = self.refit()
        return list_plants(choose_alike(snapshot, self.on_map([[plant["lon"], plant["lat"]]])[0], count), snapshot)

    def spot_checks(self, count: int = 60) -> list[Plant]:
        """Returns plants that were drawn at random. Answer them in order, and the summary says how right the map is."""
        snapshot = self.refit()
        plants = snapshot.taught.predicted[next_checks(snapshot.taught, snapshot.weed_map.field, count)]
        return [plant | {"is_spot_check": True} for plant in list_plants(plants, snapshot)]

    def plant_at(self, lon: float, lat: float, within_m: float = 0) -> Plant | None:
        """Returns the nearest plant or unexplained green that is within `within_m` of a place, or None.

        A place that lies on a plant is always within that distance of it.
        """
        snapshot = self.refit()
        near, off_m = snapshot.around(self.on_map([[lon, lat]])[0], within_m)
        return list_plants(near[off_m.argmin(0, keepdims=True)], snapshot)[0] if len(near) else None

    def answer(self, plant: PlantBox | Sequence[PlantBox], label: Label, species: str = "") -> ListedCorrection:
        """Records that a plant, or each of several, is "crop", a "weed", or "none" (no plant), and teaches the model.

        A plant needs only its lon, lat and sides_m. Several plants make one correction, and are undone together.
        """
        return self._answer(plant if isinstance(plant, Sequence) else [plant], label, species, is_added=False)

    def _answer(self, plants: Sequence[PlantBox], label: Label, species: str, is_added: bool) -> ListedCorrection:
        if label not in get_args(Label):
            raise SettingError(f"The answer is {label!r}; it must be crop, weed or none.")
        if not 0 < len(plants) <= MAX_SHEET:
            raise SettingError(f"One answer is about 1 to {MAX_SHEET} plants.")
        if self.snapshot.marked:
            return self._mark(self.on_map([[plant["lon"], plant["lat"]] for plant in plants]), label, species)
        sides_m = [side_m for plant in plants for side_m in plant["sides_m"]]
        if any(len(plant["sides_m"]) != 2 for plant in plants) or not all(0 < side_m < 20 for side_m in sides_m):
            raise SettingError("A plant's `sides_m` are two lengths, above 0 and under 20 m.")
        xy_m = self.on_map([[plant["lon"], plant["lat"]] for plant in plants], is_filmed=True)
        kind = {"is_added": is_added, "is_spot_check": all(plant.get("is_spot_check") for plant in plants)}
        return self._record("plant", xy_m, label=label, species=species, sides_m=sides_m, **kind)

    def add(self, lon: float, lat: float, label: Label = "weed", species: str = "") -> ListedCorrection:
        """Adds a plant that the model missed. It takes the box of any unexplained green at that place."""
        snapshot = self.snapshot
        near, off_m = snapshot.around(self.on_map([[lon, lat]])[0], MISSED_PLANT_M / 4)
        near, off_m = near[near.class_id == NO_PLANT], off_m[near.class_id == NO_PLANT]
        place = PlantBox(lon=lon, lat=lat, sides_m=[MISSED_PLANT_M] * 2)
        plants = list_plants(near[off_m.argmin(0, keepdims=True)], snapshot) if len(near) else [place]
        return self._answer(plants, label, species, is_added=True)

    def example(self, lon: float, lat: float, label: Label, species: str = "") -> ListedCorrection:
        """Marks a place for the `patches` model: "weed" if there is any around it, and "crop" if there is none."""
        return self.brush([[lon, lat]], label, species)

    def brush(self, path_lon_lat: Sequence[Sequence[float]], label: Label, species: str = "") -> ListedCorrection:
        """Marks examples all along a path. They make one correction, and are undone together."""
        if not 0 < len(path_lon_lat) <= MAX_CORNERS:
            raise SettingError(f"A stroke has from 1 to {MAX_CORNERS:,} points.")
        return self._mark(places_along(marked_field(self.snapshot), self.on_map(path_lon_lat)), label, species)

    def _mark(self, xy_m: np.ndarray, label: Label, species: str) -> ListedCorrection:
        if label not in ("weed", "crop"):
            raise SettingError(f"The mark is {label!r}; it must be weed or crop.")
        cells = marked_field(self.snapshot).cells
        if not len(xy_m := xy_m[[len(cells.bag(place_m)) > 0 for place_m in xy_m]]):
            raise FieldError("That place was not described, since it is outside the field or no picture shows it.")
        return self._record("example", xy_m, label=label, species=species if label == "weed" else "")

    def save_marks(self, out: str | Path) -> None:
        """Writes the marks as a model file, which gives the next field a start."""
        save_marks(self.refit(), Path(out))

    def start_from(self, marks: str | Path | None, name: str = "") -> Run:
        """Adds the marks that were saved from another field, in place of any such before. None takes them away."""
        marked_field(self.snapshot)
        model = None if marks is None else read_marks(marks)
        with self.alone(), self.journal(write=True) as journal:
            source = keep_marks(journal, model.card, model.weights_safetensors) if model else None
            journal.revise({"saved_marks": source and source | {"name": plain_text(name) or source["name"]}})
        return self.apply()

    def set_rows(self, row_lon_lat: Sequence[Sequence[float]] = (), spacing_m: float | None = None) -> ListedCorrection:
        """Puts the crop rows right, by two points on one row, by their spacing, or by both."""
        if len(row_lon_lat) != 2 and (len(row_lon_lat) or spacing_m is None):
            raise SettingError("Give two points on one row, or the spacing of the rows.")
        if spacing_m is not None and not MIN_SPACING_M <= spacing_m <= MAX_SPACING_M:
            least, most = (SIZE.text(100 * limit_m, self.snapshot.units) for limit_m in (MIN_SPACING_M, MAX_SPACING_M))
            raise SettingError(f"Rows can be from {least} to {most} apart.")
        xy_m = self.on_map(row_lon_lat, is_filmed=True) if len(row_lon_lat) else np.empty((0, 2))
        if len(xy_m) and np.linalg.norm(xy_m[1] - xy_m[0]) < LEAST_ROW_M:
            raise FieldError("Those two points are too close to show the row's direction. Choose two further apart.")
        return self._record_rows(xy_m, row_spacing_m=spacing_m)

    def no_rows(self) -> ListedCorrection:
        """Records that the field has no crop rows, so that only the answers say what is crop."""
        return self._record_rows(np.empty((0, 2)), has_rows=False)

    def _record_rows(self, xy_m: np.ndarray, **details: Any) -> ListedCorrection:
        snapshot = self.snapshot
        if not (snapshot.manifest.get("is_labelled_by_rows") and has_use_for_rows(snapshot.taught.table.card)):
            raise SettingError("This run's model makes no use of rows. Teach it first, which detects its plants again.")
        return self._record("rows", xy_m, **details)

    def draw(self, kind: Area, corners_lon_lat: Sequence[Sequence[float]]) -> ListedCorrection:
        """Adds an area that was traced on the imagery.

        `kind` is "no_spray", "always_spray", or "boundary" to replace the run's boundary.
        """
        if kind not in get_args(Area):
            raise SettingError(f"An area is {kind!r}; it must be boundary, no_spray or always_spray.")
        if not 3 <= len(corners_lon_lat) <= MAX_CORNERS:
            raise FieldError(f"An area needs from 3 to {MAX_CORNERS:,} corners.")
        check_area(kind, shapely.Polygon(xy_m := self.on_map(corners_lon_lat)), self.snapshot.weed_map)
        return self._record(kind, xy_m)

    def mark(self, lon: float, lat: float, surveyed_lon: float, surveyed_lat: float) -> ListedCorrection:
        """Adds a ground control point, and aligns the flight again.

        `lon` and `lat` are where the map shows the marker. The surveyed coordinates are where it really is.
        """
        if self.snapshot.viewpoints.recordings[0]["kind"] == "mosaic":
            raise SettingError("A mosaic cannot be aligned again. Give the markers to the stitcher that made it.")
        if not (abs(surveyed_lon) <= 180 and abs(surveyed_lat) <= 85):
            raise SettingError("A marker's coordinates are latitude and longitude in decimal degrees.")
        xy_m = self.on_map([[lon, lat]], is_filmed=True)
        kept = self._record("control", xy_m, surveyed_lon_lat_deg=[surveyed_lon, surveyed_lat])
        self.apply()
        return kept | {"lon_lat": [[surveyed_lon, surveyed_lat]]}

    def undo(self, number: int | None = None) -> ListedCorrection:
        """Takes back the correction whose `id` is `number`, or else the latest one."""
        with self._undoing:
            with self.journal() as journal:
                chosen = [one for one in read_corrections(journal) if number in (None, one.id)]
            if not chosen:
                raise SettingError("There is no such correction to undo.")
            with self._writing(chosen[-1].kind) as (journal, snapshot):
                remove_correction(journal, snapshot.viewpoints, chosen[-1])
            self._undone[chosen[-1].id] = chosen[-1]
        return list_corrections(chosen[-1:], snapshot)[0]

    def restore(self, number: int) -> ListedCorrection:
        """Brings back a correction that this review took back. It gets a new `id`."""
        with self._undoing:
            if (undone := self._undone.get(number)) is None:
                raise SettingError("There is no such correction to bring back.")
            with self._writing(undone.kind) as (journal, snapshot):
                added = add_correction(journal, snapshot.viewpoints, self._undone.pop(number))
        return list_corrections([added], snapshot)[0]

    @contextmanager
    def _writing(self, kind: Kind) -> Iterator[tuple[Journal, Snapshot]]:
        """A control point moves the frames, so unlike other corrections it waits while the files are being written."""
        with self.alone() if kind == "control" else nullcontext():
            snapshot = self.snapshot
            with self.journal(write=True) as journal:
                yield journal, snapshot
                owe_files(journal)

    def _record(self, kind: Kind, xy_m: np.ndarray, **details: Any) -> ListedCorrection:
        with self._writing(kind) as (journal, snapshot):
            added = add_correction(journal, snapshot.viewpoints, new_correction(journal, snapshot, kind, xy_m, details))
        return list_corrections([added], snapshot)[0]

    def on_map(self, lon_lat_deg: Sequence[Sequence[float]], is_filmed: bool = False) -> np.ndarray:
        """Returns points in map coordinates. They must be near the field, and with `is_filmed`, on filmed ground."""
        weed_map = self.snapshot.weed_map
        xy_m = weed_map.map_frame.to_map(np.array(lon_lat_deg, float))
        if not (np.abs(xy_m - weed_map.field.bounds[:2]) < MAX_REACH_M).all():
            raise FieldError("That place is nowhere near the field. Are lon and lat swapped?")
        if is_filmed and not shapely.dwithin(weed_map.seen, shapely.points(xy_m), weed_map.error_m).all():
            raise FieldError("No picture shows that place.")
        return xy_m
