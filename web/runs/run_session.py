"""The state and the actions behind the page, for one finished run."""

import secrets
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import shapely
from rasterio import Affine

from weedscout.errors import SettingError
from weedscout.geo.spraying.prescription import Rules, forbidden_ground
from weedscout.geo.units import VOLUME
from weedscout.survey.exporting import export
from weedscout.survey.options.spraying import SprayOptions
from weedscout.survey.prescribing import prescribe
from weedscout.survey.products.report import maps
from weedscout.survey.review.session import Review
from weedscout.survey.review.teaching import export_labels
from weedscout.survey.spray.areas import Areas, rules_of
from weedscout.survey.spray.figure_text import amount_rows, area_text, basis_rows, export_rows, money_saved
from weedscout.survey.spray.job import SprayJob
from weedscout.survey.spray.mixing import mixes_of
from weedscout.survey.store.figures import Figures
from weedscout.web.jobs import ConflictError
from weedscout.web.runs import results
from weedscout.web.runs.drawn_areas import change_areas
from weedscout.web.runs.replies import (
    MEASURES,
    DensityCell,
    ExportNotes,
    Geometry,
    RunState,
    ShownPrescription,
    SprayPlan,
    plain_notices,
)
from weedscout.web.runs.stick import check_display, shown_mix
from weedscout.web.runs.teaching_process import TeachingProcess
from weedscout.web.runs.tiles import Layers, encoded

PICTURE_PX = 512
PLANS_KEPT = 4
MAX_TRACK_POINTS = 4000


class RunSession:
    def __init__(self, folder: Path) -> None:
        self.review, self.teaching = Review(folder), TeachingProcess(folder)
        self._layers = Layers(self.review.snapshot)
        self._plans: dict[str, SprayJob] = {}  # The latest comes last.

    @property
    def layers(self) -> Layers:
        if (snapshot := self.review.snapshot) is not self._layers.snapshot:
            self._layers = self._layers.of(snapshot)
        return self._layers

    def planned(self, plan_id: str | None) -> SprayJob | None:
        """Returns the plan with this id, or without one, the saved prescription."""
        return self._plans.get(plan_id) if plan_id else self.layers.saved_job

    def state(self) -> RunState:
        layers = self.layers
        snapshot, units, rules = layers.snapshot, layers.snapshot.units, layers.rules
        weed_map, options, weeds_per_m2 = snapshot.weed_map, snapshot.options, snapshot.report_data.weeds_per_m2
        summary = {name: value for name, value in snapshot.summary.items() if name not in ("inputs", "settings")}
        track_m = snapshot.report_data.track_m[:: len(snapshot.report_data.track_m) // MAX_TRACK_POINTS + 1]
        is_mosaic = snapshot.summary["inputs"][0]["kind"] == "mosaic"
        if is_mosaic:  # An orthomosaic has no flight track.
            track_m = track_m[:0]

        def outline(area: shapely.Geometry) -> Geometry | None:
            return weed_map.map_frame.shape_to_lon_lat(area.simplify(0.02)).__geo_interface__ if area else None

        return {
            "stamp": str(snapshot.stamp),
            "name": options.field_name,
            "folder": snapshot.folder.name,
            "summary": summary | {"notices": plain_notices(snapshot.summary["notices"])},
            "units": {name: [measure.unit(units), measure.convert(1, units)] for name, measure in MEASURES.items()},
            "options": options.as_json() | {"setback_m": rules.setback_m or None},
            "prescription": _shown(figures, rules) if (figures := snapshot.summary["prescription"]) else None,
            "field": outline(weed_map.field),
            "excluded": outline(forbidden_ground(rules, weed_map.field) if rules.excluded else rules.excluded),
            "always": outline(rules.always),
            "track": weed_map.map_frame.to_lon_lat(track_m).round(7).tolist(),
            "densest_per_m2": float(np.nan_to_num(weeds_per_m2).max()),
            "weed_species": list(weed_map.species),
            "takes_control": not is_mosaic,
        }

    def cell_at(self, lon: float, lat: float) -> DensityCell | None:
        snapshot = self.review.snapshot
        weed_map, grid = snapshot.weed_map, snapshot.weed_map.grid
        point = shapely.points(xy_m := weed_map.map_frame.to_map(np.array([[lon, lat]])))[0]
        if not weed_map.field.contains(point):
            return None
        row, column = grid.cells_of(xy_m)
        square, weeds_per_m2 = grid.squares(row, column)[0], float(snapshot.report_data.weeds_per_m2[row, column][0])
        middle_lon, middle_lat = weed_map.map_frame.shape_to_lon_lat(square.centroid).coords[0]
        return {
            "lon": middle_lon,
            "lat": middle_lat,
            "side_m": grid.cell_m,
            "weeds_per_m2": None if np.isnan(weeds_per_m2) else weeds_per_m2,
            "unexplained": bool(weed_map.unexplained.contains(point)),
        }

    def picture(self, lon: float, lat: float, side_m: float) -> tuple[bytes, str]:
        """Returns an image of the square around a position, with grid north up, and its media type."""
        ((east_m, north_m),) = self.review.on_map([[lon, lat]])
        to_map = Affine(side_m / PICTURE_PX, 0, east_m - side_m / 2, 0, -side_m / PICTURE_PX, north_m + side_m / 2)
        return encoded(self.layers.imagery(to_map, PICTURE_PX))

    def plan(self, changes: Mapping[str, Any]) -> SprayPlan:
        """Works out the prescription with these changes to the spray options. Only pending corrections are saved."""
        options = self._changed_options(changes)
        snapshot = self.review.snapshot
        rules = rules_of(
            options, Areas(**snapshot.manifest.get("areas", {})), snapshot.weed_map.drawn, snapshot.manifest
        )
        figures = (job := SprayJob(snapshot.weed_map, options, rules)).figures
        plan_id = secrets.token_hex(8)
        self._plans = dict([*self._plans.items(), (plan_id, job)][-PLANS_KEPT:])
        return {
            "id": plan_id,
            "figures": {
                "mix_litres": figures["mix_litres"],
                "sprayed_share": figures["sprayed_share"],
                "saving_share": figures["saving_share"],
                "buffer_m": figures["buffer_m"],
            },
            "rows": [*amount_rows(figures, figures["options"]), *basis_rows(figures)],
            "advice": figures["advice"],
            "notices": figures["notices"],
            "legend": maps.rate_legend(rules.rates_l_ha, job.units)[1:],
        }

    def save(self, changes: Mapping[str, Any], shown: str | None) -> RunState:
        """Saves the prescription with these changes, and returns the run's new state."""
        with self.review.alone():
            self._check_shown(shown)
            if (options := self.review.snapshot.options.changed(changes)).rate_l_ha is not None:
                prescribe(self.review.run, checks_species=False, **changes)
            else:  # The options are kept for when there is a rate.
                with self.review.journal(write=True) as journal:
                    journal.revise({"settings": journal.manifest()["settings"] | {"prescribed": options.as_json()}})
                self.review.apply()
            return self.state()

    def add_areas(self, files: Sequence[Path], is_excluded: bool, setback: float | str | None) -> None:
        """Adds the areas of some files. `setback` may widen the one that holds for all exclusions."""
        setback_m = max(SprayOptions.from_values({"setback_m": setback}).setback_m or 0, self.layers.rules.setback_m)
        exclude, always = (files, ()) if is_excluded else ((), files)
        change_areas(self.review, lambda areas: areas.adding(exclude, always, setback_m, lambda path: path.name))

    def remove_areas(self, file_name: str) -> None:
        change_areas(self.review, lambda areas: areas.without(file_name))

    def stick(self, display: str, shown: str | None) -> tuple[ExportNotes, Iterator[bytes]]:
        """Exports the saved prescription, and returns the export's notes and its files as a zip."""
        check_display(display)
        scratch = TemporaryDirectory(prefix="weedscout-stick-")
        with self.review.alone():
            self._check_shown(shown)
            result = export(self.review.run, display, scratch.name)
        return {
            "rows": list(export_rows(result)),
            "warnings": result["warnings"],
            "notices": result["notices"],
        }, _zipped(scratch)

    def labels(self) -> Iterator[bytes]:
        scratch = TemporaryDirectory(prefix="weedscout-labels-")
        with self.review.alone():
            export_labels(self.review.run, Path(scratch.name, "labels"))
        return _zipped(scratch)

    def _check_shown(self, stamp: str | None) -> None:
        """Refuses to go on if the run has changed since the caller saw `stamp`."""
        self.review.apply()
        if stamp not in (None, str(self.review.snapshot.stamp)):
            raise ConflictError(
                "This map was changed on another screen. Look at it again, as it is now, and then go on."
            )

    def _changed_options(self, changes: Mapping[str, Any]) -> SprayOptions:
        self.review.apply()
        if (options := self.review.snapshot.options.changed(changes)).rate_l_ha is None:
            raise SettingError("Give the label's rate first.")
        return options


def _shown(figures: Figures, rules: Rules) -> ShownPrescription:
    options, units = figures["options"], figures["options"]["units"]
    return {
        "area": area_text(figures["sprayed_ha"], units),
        "volume": VOLUME.text(figures["mix_litres"], units),
        "money_saved": money_saved(figures, options),
        "mix": next(map(shown_mix, mixes_of([(figures, options)])), None),
        "rows": list(basis_rows(figures)),
        "legend": maps.rate_legend(rules.rates_l_ha, units)[1:],
    }


def _zipped(scratch: TemporaryDirectory) -> Iterator[bytes]:
    with scratch as folder:
        yield from results.zipped(Path(folder))
