"""The rows of a mapped field, as the summary, the report and the page show them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import shapely

from weedscout.geo.plants import Plants
from weedscout.geo.projection import MapFrame
from weedscout.geo.rows.types import Rows
from weedscout.models.classifier.field_classifier import Verdict
from weedscout.survey.store.summary_keys import RowFigures

CLOSE_UP_ROWS, CLOSE_UP_SHAPE = 14, np.array([1.0, 0.6])
MAX_CLOSE_UP_PLANTS = 1500


@dataclass(frozen=True, eq=False, kw_only=True)
class FieldRows:
    lines: np.ndarray  # the centre lines, as LineStrings
    found_share: float
    spacing_m: float | None
    bearing_deg: float | None  # from grid north
    verdict: Verdict

    @classmethod
    def of(cls, rows: Rows, verdict: Verdict) -> Self:
        figures = {"spacing_m": rows.spacing_m, "bearing_deg": rows.bearing_deg}
        return cls(lines=rows.lines, found_share=rows.found_share, verdict=verdict, **figures)

    def as_summary(self, map_frame: MapFrame, field: shapely.Geometry) -> RowFigures | None:
        """Returns the rows' figures for the summary, or None if none were found. The bearing is from true north."""
        if self.spacing_m is None or self.bearing_deg is None:
            return None
        north_deg = map_frame.true_north_deg(map_frame.to_lon_lat(shapely.get_coordinates(field.centroid)))[0]
        return {
            "found_share": round(self.found_share, 3),
            "spacing_m": round(self.spacing_m, 3),
            "bearing_deg": round(float(self.bearing_deg - north_deg), 1) % 180,
        }


@dataclass(frozen=True, kw_only=True)
class CloseUp:
    """A few metres of the rows with their plants, small enough that a reader can see whether they fit."""

    bounds_m: list[float]
    plants: list[tuple[float, float, float, bool]]  # east, north and size in metres, and whether it is a weed

    @classmethod
    def of(cls, rows: FieldRows, plants: Plants, is_weed: np.ndarray) -> Self | None:
        """Returns a close-up around the most central plant, or None if there are no rows.

        If no row passes near that plant, the close-up lies around the middle of the longest row.
        """
        if rows.spacing_m is None or not len(rows.lines):
            return None
        longest = rows.lines[shapely.length(rows.lines).argmax()]
        x_m, y_m = plants.xy_m.T
        xy_m = plants.xy_m[((x_m - x_m.mean()) ** 2 + (y_m - y_m.mean()) ** 2).argmin()]
        if not shapely.dwithin(rows.lines, shapely.Point(xy_m), rows.spacing_m).any():
            xy_m = shapely.get_coordinates(longest.interpolate(0.5, normalized=True))[0]
        half_m = CLOSE_UP_ROWS * rows.spacing_m * CLOSE_UP_SHAPE / 2
        shown = np.flatnonzero(np.abs(x_m - xy_m[0]) < half_m[0])
        shown = shown[np.abs(y_m[shown] - xy_m[1]) < half_m[1]][:MAX_CLOSE_UP_PLANTS]
        columns = *plants.xy_m[shown].T.round(3), plants[shown].size_m.astype(float).round(3), is_weed[shown]
        return cls(
            bounds_m=np.r_[xy_m - half_m, xy_m + half_m].tolist(),
            plants=list(zip(*(column.tolist() for column in columns), strict=True)),
        )
