"""A finished run, loaded into memory. It holds no lock, so it can be shown while the run is being rewritten."""

from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import shapely

from weedscout.files import changed_at_ns
from weedscout.geo.plants import Plants
from weedscout.geo.points import are_inside
from weedscout.models.detections import NO_PLANT
from weedscout.survey.options.spraying import SprayOptions
from weedscout.survey.patches.marked_field import DescribedField, MarkedField
from weedscout.survey.products.findings_file import read_findings, read_plant_table
from weedscout.survey.products.outputs import read_summary
from weedscout.survey.products.patch_figures import patch_figures
from weedscout.survey.products.plant_table import table_source
from weedscout.survey.products.spot_checks import answer_figures
from weedscout.survey.products.summary import plant_counts
from weedscout.survey.products.taught_field import TaughtField
from weedscout.survey.store.corrections import Correction
from weedscout.survey.store.folder import FINDINGS, SUMMARY
from weedscout.survey.store.journal import Journal
from weedscout.survey.store.state import JournalState

BLOCK_ROWS = 256


class Snapshot:
    def __init__(self, journal: Journal, earlier: TaughtField | None, state: JournalState | None = None) -> None:
        """Loads the run's files. `earlier` is used again as far as it still holds.

        A caller that has just written the files passes the `state` that they were made from.
        """
        self.folder = folder = journal.folder
        # The time is noted first, so that the snapshot is old if another program changes the run while it is read.
        self._written_ns, self.summary = self._changed_at_ns(), read_summary(folder)
        state = state or JournalState.read(journal)
        self.manifest, self.viewpoints, self._described = state.manifest, state.viewpoints, None
        self.weed_map, self.report_data = read_findings(folder / FINDINGS)
        table = earlier.table if earlier and earlier.table.source == table_source(state) else read_plant_table(folder)
        if table.card.describes_cells:
            self._described = DescribedField.read(journal, self.viewpoints, self.manifest, self.weed_map.field)
        self.stamp = str(self._written_ns)  # It changes whenever the plants or the files do.
        self.options = SprayOptions.of_run(self.manifest["settings"])
        self.units = str(self.options.units)
        self._show(TaughtField.of(table, state, earlier), state)
        if "answers" not in self.summary:  # as in run format 3
            self.summary["answers"] = answer_figures(self.taught, self.weed_map.field)

    def _show(self, taught: TaughtField, state: JournalState) -> None:
        self.taught, self.card, self.corrections = taught, taught.card, state.corrections
        self.marked = MarkedField.of(self._described, self.corrections, self.viewpoints) if self._described else None
        self._found = _Found(taught, self.weed_map.field)

    def with_answers(self, corrections: list[Correction], revision: int) -> Self:
        """Returns the run as these corrections would leave its plants, counts and densities, without writing a file.

        Only the answers about plants, and the marks, may differ from this snapshot's. The prescription stays as it was.
        """
        later, weed_map = copy(self), self.weed_map
        state = JournalState(
            revision=revision, manifest=self.manifest, corrections=corrections, viewpoints=self.viewpoints
        )
        later._show(TaughtField.of(self.taught.table, state, self.taught), state)
        later.stamp = f"{self._written_ns}+{revision}"
        later.summary = self.summary | {"answers": answer_figures(later.taught, weed_map.field)}
        if later.marked:  # Its counts and densities wait for the files, since the page draws the chances themselves.
            later.summary["patches"] = patch_figures(later.marked, self.manifest)
            return later
        found = later.found
        in_field = (found.class_id != NO_PLANT) & are_inside(weed_map.field, found.xy_m)
        later.summary |= plant_counts(later.card, found, in_field)
        weeds = weed_map.grid.total(found.xy_m.compress(in_field & later.card.class_is_weed[found.class_id], axis=0))
        counted_m2 = np.where(weed_map.counted_m2 > 0, weed_map.counted_m2, np.nan)
        later.report_data = replace(self.report_data, weeds_per_m2=weeds / counted_m2)
        return later

    @property
    def found(self) -> Plants:
        """The plants, and then the unexplained green in the field, whose class is NO_PLANT."""
        return self._found.plants

    @property
    def is_old(self) -> bool:
        """Whether the run has newer files. One that is being mapped again has no summary, and so nothing newer yet."""
        return self._changed_at_ns() not in (self._written_ns, None)

    def rows_in(self, west_m: float, south_m: float, east_m: float, north_m: float) -> np.ndarray:
        """Returns the indices into `found` of the plants and green that lie within a rectangle."""
        low_m, high_m = self._found.block_bounds_m
        is_near = (high_m >= (west_m, south_m)).all(axis=1) & (low_m <= (east_m, north_m)).all(axis=1)
        rows = (np.flatnonzero(is_near)[:, None] * BLOCK_ROWS + np.arange(BLOCK_ROWS)).ravel()
        x_m, y_m = self.found.xy_m[rows := rows[rows < len(self.found)]].T
        return rows[(west_m <= x_m) & (x_m <= east_m) & (south_m <= y_m) & (y_m <= north_m)]

    def around(self, xy_m: np.ndarray, within_m: float) -> tuple[Plants, np.ndarray]:
        """Returns the plants and green within `within_m` of a place, and the distance to the centre of each."""
        near = self.found[self.rows_in(*xy_m - within_m - 1, *xy_m + within_m + 1)]
        off_m = np.linalg.norm(near.xy_m - xy_m, axis=1)
        return near[is_near := off_m <= near.size_m / 2 + within_m], off_m[is_near]

    def _changed_at_ns(self) -> int | None:
        return changed_at_ns(self.folder / SUMMARY)


@dataclass(frozen=True, eq=False)
class _Found:
    """What the page draws. It is worked out when it is first needed."""

    taught: TaughtField
    field: shapely.Geometry

    @cached_property
    def plants(self) -> Plants:
        green = self.taught.green
        green = green[are_inside(self.field, green.xy_m)]
        return self.taught.plants(then=[replace(green, class_id=np.full(len(green), NO_PLANT, "i2"))])

    @cached_property
    def block_bounds_m(self) -> tuple[np.ndarray, np.ndarray]:
        """Plants are stored view by view, so a block of rows lies close together, and serves as an index."""
        starts = np.arange(0, len(self.plants), BLOCK_ROWS)
        return np.minimum.reduceat(self.plants.xy_m, starts), np.maximum.reduceat(self.plants.xy_m, starts)
