"""Weeds per square metre, cell by cell."""

from dataclasses import dataclass

import numpy as np
import shapely

from weedscout.errors import SettingError
from weedscout.geo.grid import Grid
from weedscout.geo.plants import Plants
from weedscout.geo.unexplained import green_m2
from weedscout.parallel import by_blocks

MIN_OBSERVED = 0.9
MAX_CELLS = 10e6


@dataclass(frozen=True, eq=False, kw_only=True)
class Density:
    """Holds rasters over `grid`. Counts and densities are NaN in cells where too little of the field was seen."""

    grid: Grid
    field_m2: np.ndarray
    counted_m2: np.ndarray  # the part of `field_m2` that was seen, which counts are divided by
    observed: np.ndarray
    weeds_per_m2: np.ndarray
    weed_cover: np.ndarray
    unexplained_cover: np.ndarray  # also given where so much green makes a cell's density unknown
    counts: dict[str, np.ndarray]  # by species


def check_cell_count(field: shapely.Geometry, cell_m: float) -> None:
    if max(field.area, field.envelope.area / 5) / cell_m**2 > MAX_CELLS:
        raise SettingError(
            f"--cell {cell_m:g} gives this field more than {MAX_CELLS:,.0f} cells. Choose a larger size."
        )


def measure_density(
    field: shapely.Geometry,
    seen: shapely.Geometry,
    plants: Plants,
    green: Plants,
    species: list[str],
    class_is_weed: np.ndarray,
    cell_m: float,
    is_counted: np.ndarray | None = None,
) -> Density:
    """Counts the plants in each cell: all of them, or those that `is_counted` marks.

    Those plants, `seen` and the unexplained `green` must lie within `field`.
    """
    grid = Grid.over(field, cell_m)
    field_m2, seen_m2 = grid.area_m2(field), grid.area_m2(seen)
    observed = np.minimum(seen_m2 / np.where(field_m2 > 1e-6, field_m2, np.nan), 1)
    known = np.where(observed >= MIN_OBSERVED, 1, np.nan)
    cells = by_blocks(lambda rows: grid.flat_cells(plants.xy_m[rows]), len(plants))
    class_id = plants.class_id if is_counted is None else np.where(is_counted, plants.class_id, len(species))
    counts = {name: grid.total_in(cells[class_id == number]) for number, name in enumerate(species)}
    weeds = np.flatnonzero(np.append(class_is_weed, False)[class_id])
    green_cover = np.minimum(
        grid.total(green.xy_m, green_m2(green)) / np.where(np.isnan(observed), np.nan, field_m2), 1
    )
    return Density(
        grid=grid,
        field_m2=field_m2,
        counted_m2=np.where(np.isnan(observed), 0, seen_m2 * known),
        observed=observed,
        weeds_per_m2=grid.total_in(cells[weeds]) / (seen_m2 * known),
        weed_cover=np.minimum(grid.total_in(cells[weeds], plants.cover_m2[weeds]) / (seen_m2 * known), 1),
        unexplained_cover=np.where(green_cover > 0, green_cover, 0 * known),
        counts={name: count * known for name, count in counts.items()},
    )
