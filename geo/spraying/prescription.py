"""Works out the spray rate for every place: on around weeds and over unseen ground, and off where it is forbidden."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import shapely

from weedscout.errors import FieldError
from weedscout.geo.points import distances_outside_m
from weedscout.geo.projection import MapFrame
from weedscout.geo.shapes import as_area
from weedscout.geo.spraying.lattice import Lattice
from weedscout.geo.spraying.patches import close_gaps, crowded, paint, raise_slivers, smallest_gap, wide_parts
from weedscout.geo.spraying.sprayer import Sprayer
from weedscout.geo.spraying.targets import Thresholds, even_limits, find_targets, levels_of
from weedscout.geo.spraying.weed_map import WeedMap
from weedscout.parallel import by_blocks

FINEST_CELL_M, USUAL_CELL_M = 0.1, 0.25
USUAL_CELLS, MAX_CELLS, MAX_SPANS = 16e6, 80e6, 40e6
MAX_GAP_CELLS = 24
MIN_UNSEEN_M2 = 0.01
# Weeds grow in patches and no detector finds them all, so the ground among and around close ones is sprayed too.
# Each weed is spread over a Gaussian of PATCH_SPREAD_M, and ground is sprayed where the sum reaches PATCH_PER_M2.
# A weed by itself peaks at 0.25 a square metre, so it adds nothing.
PATCH_SPREAD_M, PATCH_PER_M2 = 0.8, 0.27
ROUNDING_M = 0.001  # a margin around forbidden ground, so that rounding a file's coordinates cannot reach into it
SETBACK_SLACK = 1.015  # GEOS draws arcs as chords, and may simplify an outline by a hundredth of its buffer


@dataclass(frozen=True, kw_only=True)
class Rules:
    """What the user decides. Shapes are in the map frame."""

    rates_l_ha: tuple[float, ...]  # rising; the last is the label rate
    sprayer: Sprayer
    thresholds: Thresholds = field(default_factory=Thresholds)
    zone_limits_per_m2: tuple[float, ...] | None = None
    heading_deg: float | None = None  # of the tramlines
    buffer_m: float | None = None
    sprays_unseen: bool = True
    shift_m: tuple[float, float] = (0, 0)  # true east and north
    excluded: shapely.Geometry = field(default_factory=shapely.Polygon)
    setback_m: float = 0
    datum_error_m: float = 0  # of the exclusions, which widens their setback
    boundary_holes: shapely.Geometry = field(default_factory=shapely.Polygon)  # grown by the boundary's datum error
    always: shapely.Geometry = field(default_factory=shapely.Polygon)


@dataclass(frozen=True, eq=False, kw_only=True)
class Prescription:
    """Holds a rate level for each cell, which applies only to its `allowed` part. Shapes are in the map frame."""

    lattice: Lattice
    levels: np.ndarray  # uint8, into `rates_l_ha`
    rates_l_ha: np.ndarray  # rising from 0
    field: shapely.Geometry
    allowed: shapely.Geometry  # the field less its exclusions
    rules: Rules
    is_inside: np.ndarray  # cells that are wholly allowed
    is_touched: np.ndarray  # cells that are at least partly allowed

    @property
    def sprayer(self) -> Sprayer:
        return self.rules.sprayer

    @property
    def heading_deg(self) -> float | None:
        return self.rules.heading_deg

    def coarser(self, factor: int) -> Self:
        """Merges cells, `factor` to a side. Each new cell takes the highest level in it, so that no patch shrinks."""
        return replace(
            self,
            lattice=self.lattice.coarser(factor),
            levels=_highest(self.levels, factor),
            is_inside=_lowest(self.is_inside, factor),
            is_touched=_highest(self.is_touched, factor),
        )

    def window(self, rows: slice, columns: slice) -> Self:
        rasters = {name: getattr(self, name)[rows, columns] for name in ("levels", "is_inside", "is_touched")}
        return replace(self, lattice=self.lattice.window(rows, columns), **rasters)


def blank_prescription(
    field: shapely.Geometry, allowed: shapely.Geometry, lattice: Lattice, rules: Rules
) -> Prescription:
    is_edge = lattice.cells_under(allowed.boundary, touched=True)
    is_held = lattice.cells_under(allowed)
    return Prescription(
        lattice=lattice,
        levels=np.zeros(lattice.shape, np.uint8),
        rates_l_ha=np.array([0, *rules.rates_l_ha], float),
        field=field,
        allowed=allowed,
        is_inside=is_held & ~is_edge,
        is_touched=is_held | is_edge,
        rules=rules,
    )


def forbidden_ground(rules: Rules, around: shapely.Geometry) -> shapely.Geometry:
    """Returns the exclusions grown by their setback, and the boundary's holes.

    A file may hold a whole county's streams, so only the exclusions near `around` are grown.
    """
    width_m = rules.setback_m + rules.datum_error_m
    nearby = rules.excluded.intersection(around.envelope.buffer(2 * width_m + 1))
    grown = nearby.buffer(width_m * SETBACK_SLACK + 2 * ROUNDING_M, quad_segs=16)
    return grown.union(rules.boundary_holes) if rules.boundary_holes else grown


def excluded_m2(field: shapely.Geometry, rules: Rules) -> float:
    return field.intersection(forbidden_ground(rules, field)).area


def sprayable_ground(field: shapely.Geometry, rules: Rules) -> tuple[shapely.Geometry, shapely.Geometry]:
    """Returns the field, shrunk by ROUNDING_M, and the part of it that may be sprayed."""
    inner = field.buffer(-ROUNDING_M, join_style="mitre")
    if (allowed := inner.difference(forbidden_ground(rules, field))).area < 1:
        raise FieldError("The exclusions and their setback cover the whole field. Check --exclude and --setback.")
    return inner, allowed


class Prescriber:
    """Applies one set of rules to one weed map. Each step is worked out when it is first asked for."""

    def __init__(self, weed_map: WeedMap, rules: Rules) -> None:
        self.weed_map, self.rules = weed_map, rules
        self.shift_m = shift_on_map(rules.shift_m, weed_map.map_frame, weed_map.field)
        self.seen = self._shifted(weed_map.seen)
        if not weed_map.has_boundary:
            field = self.seen
        elif weed_map.drawn.boundary:
            field = self._shifted(weed_map.drawn.boundary)
        else:
            field = weed_map.field
        self.field, self.allowed = sprayable_ground(field, rules)
        self.buffer_m = rules.sprayer.buffer_m(weed_map.error_m) if rules.buffer_m is None else rules.buffer_m
        lattice = Lattice.over(field, weed_map.map_frame, self._cell_m(field))
        self.blank = blank_prescription(self.field, self.allowed, lattice, rules)

        weeds = weed_map.weeds
        outside_m = distances_outside_m(self.allowed, weeds.xy_m + self.shift_m)
        self.is_allowed = outside_m == 0
        self.may_be_allowed = outside_m <= weeds.radius_m + np.maximum(weeds.error_m, weed_map.error_m)
        self.columns_rows = by_blocks(
            lambda rows: lattice.columns_rows(weeds.xy_m[rows] + self.shift_m), len(outside_m)
        )
        self.targets, self.target_per_m2 = self.find(rules.thresholds)

    def find(self, thresholds: Thresholds) -> tuple[np.ndarray, np.ndarray]:
        """Returns the weeds to spray that may stand on allowed ground, and the weed density around each."""
        rows, per_m2 = find_targets(self.weed_map, thresholds)
        return rows[self.may_be_allowed[rows]], per_m2[self.may_be_allowed[rows]]

    @cached_property
    def zone_limits_per_m2(self) -> np.ndarray:
        if self.rules.zone_limits_per_m2:
            return np.array(self.rules.zone_limits_per_m2)
        return even_limits(self.weed_map, self.targets, self.target_per_m2, len(self.rules.rates_l_ha))

    @cached_property
    def unseen(self) -> shapely.Geometry:
        """The ground that was not seen or has unexplained green, up to the map's error beyond the allowed ground."""
        possible = self.allowed.buffer(self.weed_map.error_m)
        missed = possible.difference(self.seen) if self.weed_map.has_boundary else shapely.Polygon()
        unexplained = as_area(self._shifted(self.weed_map.unexplained).intersection(possible))
        return as_area(missed.union(unexplained), MIN_UNSEEN_M2)

    @cached_property
    def prescription(self) -> Prescription:
        top = len(self.rules.rates_l_ha)
        level = levels_of(self.target_per_m2, self.zone_limits_per_m2, top)
        levels = self.around_weeds(self.targets, self.rules.buffer_m, level)
        np.maximum(levels, self.around_whole_area * np.uint8(top), out=levels)
        np.maximum(levels, self.among_targets * level.min(initial=top), out=levels)
        section = self.rules.sprayer.section_m / self.blank.lattice.cell_m
        return replace(self.blank, levels=raise_slivers(self.closed(levels), top, section))

    @cached_property
    def among_targets(self) -> np.ndarray:
        return self.among_weeds(self.targets)

    def among_weeds(self, *nested: np.ndarray) -> np.ndarray:
        """Takes sets of weeds, each within the one before. Returns how many of them stand close together in each cell.

        It is all zero if the user gave a buffer, since that is then the only margin.
        """
        lattice = self.blank.lattice
        counts = np.zeros(lattice.shape, np.uint8)
        if self.rules.buffer_m is not None:
            return counts
        spread, least = PATCH_SPREAD_M / lattice.cell_m, PATCH_PER_M2 * lattice.cell_m**2
        for rows in nested:
            counts += crowded(lattice.shape, self.columns_rows.take(rows, axis=0), spread, least).view(np.uint8)
        return wide_parts(counts, self._smallest_gap)

    def around_weeds(self, rows: np.ndarray, buffer_m: float | None, level: np.ndarray | None = None) -> np.ndarray:
        """Returns the highest level of the weeds whose patches touch each cell. By default, each has the level 1."""
        weeds, columns_rows = self.weed_map.weeds, self.columns_rows.take(rows, axis=0)
        return self._paint(columns_rows, level, weeds.radius_m[rows], weeds.error_m[rows], buffer_m)

    def closed(self, levels: np.ndarray) -> np.ndarray:
        return close_gaps(levels, self._smallest_gap) * self.blank.is_touched

    def levels_at_weeds(self, prescription: Prescription, rows: np.ndarray) -> np.ndarray:
        """Returns the level at each weed on allowed ground, in this prescription or a coarser one made from it."""
        factor = prescription.lattice.step_nano[0] // self.blank.lattice.step_nano[0]
        columns, cell_rows = self.columns_rows[rows].astype(np.intp).T // factor
        return prescription.levels[cell_rows, columns]

    @cached_property
    def whole_area(self) -> shapely.Geometry:
        """The ground that is sprayed at the label rate whatever grows there."""
        always = as_area(self.rules.always.intersection(self.allowed))
        return always.union(self.unseen) if self.rules.sprays_unseen else always

    @cached_property
    def around_whole_area(self) -> np.ndarray:
        lattice, rules, area = self.blank.lattice, self.rules, self.whole_area
        if area.is_empty:
            return np.zeros(lattice.shape, bool)
        outline = lattice.columns_rows(shapely.get_coordinates(shapely.segmentize(area, lattice.cell_m)))
        radius_m, error_m = np.full(len(outline), lattice.cell_m / 2), np.full(len(outline), self.weed_map.error_m)
        return lattice.cells_under(area) | (self._paint(outline, None, radius_m, error_m, rules.buffer_m) > 0)

    @cached_property
    def _smallest_gap(self) -> np.ndarray:
        sprayer, cell_m = self.rules.sprayer, self.blank.lattice.cell_m
        return smallest_gap(sprayer.valve_m / cell_m, sprayer.section_m / cell_m, self.rules.heading_deg)

    def _shifted(self, shape: shapely.Geometry) -> shapely.Geometry:
        return shapely.transform(shape, lambda xy_m: xy_m + self.shift_m)

    def _paint(
        self,
        columns_rows: np.ndarray,
        level: np.ndarray | None,
        radius_m: np.ndarray,
        error_m: np.ndarray,
        buffer_m: float | None,
    ) -> np.ndarray:
        sprayer, lattice, heading_deg = self.rules.sprayer, self.blank.lattice, self.rules.heading_deg
        across_m = radius_m + (sprayer.side_buffer_m(error_m) if buffer_m is None else buffer_m)
        along_m = across_m + (sprayer.timing_error_m if buffer_m is None else 0)
        # Without a heading, a patch must hold one section for one valve's time whichever way the sprayer drives.
        shortest_m = sprayer.valve_m if heading_deg is not None else math.hypot(sprayer.valve_m, sprayer.section_m)
        along_m, across_m = np.maximum(along_m, shortest_m / 2), np.maximum(across_m, sprayer.section_m / 2)
        level = np.ones(len(radius_m), np.uint8) if level is None else level.astype(np.uint8)
        return paint(
            lattice.shape, columns_rows, level, along_m / lattice.cell_m, across_m / lattice.cell_m, heading_deg
        )

    def _cell_m(self, field: shapely.Geometry) -> float:
        """Returns the finest cell that time and memory allow. Patches round outward by about two thirds of a cell."""
        sprayer, box_m2 = self.rules.sprayer, field.envelope.area
        sizes_m = (
            np.clip((box_m2 / USUAL_CELLS) ** 0.5, FINEST_CELL_M, USUAL_CELL_M),
            (box_m2 / MAX_CELLS) ** 0.5,
            max(sprayer.valve_m, sprayer.section_m) / MAX_GAP_CELLS,
            self.buffer_m * min(2 * len(self.weed_map.weeds.xy_m) / MAX_SPANS, 0.1),
        )
        return round(float(max(sizes_m)), 2)


def shift_on_map(shift_m: tuple[float, float], map_frame: MapFrame, near: shapely.Geometry) -> np.ndarray:
    """Converts a shift from true east and north to grid east and north."""
    turn = np.radians(map_frame.true_north_deg(map_frame.to_lon_lat(shapely.get_coordinates(near.centroid)))[0])
    return np.array([[np.cos(turn), np.sin(turn)], [-np.sin(turn), np.cos(turn)]]) @ shift_m


def _highest(raster: np.ndarray, factor: int) -> np.ndarray:
    """Returns the maximum of each square of cells, `factor` to a side."""
    for axis in (0, 1):
        raster = np.maximum.reduceat(raster, np.arange(0, raster.shape[axis], factor), axis)
    return raster


def _lowest(is_set: np.ndarray, factor: int) -> np.ndarray:
    """Returns whether each square of cells is wholly set. A square that overhangs the raster is not."""
    return ~_highest(~np.pad(is_set, [(0, -side % factor) for side in is_set.shape]), factor)
