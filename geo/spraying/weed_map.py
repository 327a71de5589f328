"""All that a prescription needs to know of a flight."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
import shapely

from weedscout.geo.grid import Grid
from weedscout.geo.plants import Plants
from weedscout.geo.projection import MapFrame

MAX_SHIFT_M = 20


@dataclass(frozen=True, eq=False, kw_only=True)
class Weeds:
    xy_m: np.ndarray
    size_m: np.ndarray
    radius_m: np.ndarray  # of the circle around the plant's box
    cover_m2: np.ndarray
    error_m: np.ndarray  # 95%
    class_id: np.ndarray
    in_field: np.ndarray

    @classmethod
    def of(cls, plants: Plants, error_m: np.ndarray, in_field: np.ndarray) -> Self:
        sizes = {"size_m": plants.size_m, "radius_m": plants.radius_m, "cover_m2": plants.cover_m2}
        return cls(xy_m=plants.xy_m, **sizes, error_m=error_m.astype("f4"), class_id=plants.class_id, in_field=in_field)


@dataclass(frozen=True, eq=False, kw_only=True)
class Drawn:
    """What the user traced on the flight's imagery. It shares the map's error, and moves with a shift of the map."""

    no_spray: shapely.Geometry = field(default_factory=shapely.Polygon)  # already grown by that error
    always_spray: shapely.Geometry = field(default_factory=shapely.Polygon)
    boundary: shapely.Geometry = field(default_factory=shapely.Polygon)


@dataclass(frozen=True, eq=False, kw_only=True)
class WeedMap:
    map_frame: MapFrame
    field: shapely.Geometry
    has_boundary: bool
    seen: shapely.Geometry  # including ground beyond the boundary
    unexplained: shapely.Geometry  # seen, but with too much green that no detection explains
    drawn: Drawn
    error_m: float  # 95%, of the whole map
    weeds: Weeds  # including those outside the field that the map's error, or a shift, could bring in
    species: dict[str, int]  # the class of each kind of weed
    unlearnt: list[str]  # species that the user has labelled, but that the model has not been taught
    grid: Grid  # of the density map
    counted_m2: np.ndarray  # the area that each cell's count is divided by; 0 outside the field, NaN if unseen

    @cached_property
    def weed_cells(self) -> np.ndarray:
        """The flat index of each weed's cell in the density grid."""
        return self.grid.flat_cells(self.weeds.xy_m).astype(np.int32)
