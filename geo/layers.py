"""The run's maps as GIS files."""

from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import rasterio
import shapely

from weedscout.files import atomic_write_buffer
from weedscout.geo.density import Density
from weedscout.geo.formats.geojson import Outlines, write_polygons
from weedscout.geo.grid import Grid
from weedscout.geo.projection import MapFrame
from weedscout.geo.spraying import lattice
from weedscout.geo.spraying.zones import Zones

DECIMALS = 8  # eight decimals of a degree are about a millimetre
NODATA = -9999.0


def write_density_cells(path: Path, density: Density, map_frame: MapFrame) -> None:
    rings = _cell_rings(density, map_frame)
    write_polygons(path, Outlines.of_rings(rings), _cell_columns(density), DECIMALS)


def density_cells(density: Density, map_frame: MapFrame) -> gpd.GeoDataFrame:
    columns = {
        name: pd.arrays.IntegerArray(column.data, column.mask) if isinstance(column, np.ma.MaskedArray) else column
        for name, column in _cell_columns(density).items()
    }
    return gpd.GeoDataFrame(columns, geometry=shapely.polygons(_cell_rings(density, map_frame)), crs=4326)


def _cell_columns(density: Density) -> dict[str, np.ndarray]:
    cells = np.nonzero(np.isfinite(density.observed))
    columns = {
        "weeds_per_m2": density.weeds_per_m2[cells].round(4),
        "weed_cover": density.weed_cover[cells].round(5),
        "unexplained_cover": density.unexplained_cover[cells].round(5),
        "observed": np.floor(density.observed[cells] * 1000 + 1e-6) / 1000,  # 0.8996 must not read as 0.9
        "field_m2": density.field_m2[cells].round(4),
    }
    for name, count in density.counts.items():
        columns[f"count_{name}"] = np.ma.array(np.nan_to_num(count[cells]), np.int32, mask=np.isnan(count[cells]))
    return columns


def _cell_rings(density: Density, map_frame: MapFrame) -> np.ndarray:
    """Returns each cell's closed ring in longitude and latitude. A corner that cells share is projected only once."""
    rows, columns = np.nonzero(np.isfinite(density.observed))
    across = density.grid.shape[1] + 1
    corner = (rows * across + columns)[:, None] + [across + 1, 1, 0, across, across + 1]
    lon_lat = np.empty(((density.grid.shape[0] + 1) * across, 2))
    used = np.flatnonzero(np.bincount(corner.ravel()))
    lon_lat[used] = map_frame.to_lon_lat(np.column_stack(density.grid.transform @ np.divmod(used, across)[::-1]))
    return lon_lat.take(corner, axis=0)


def write_density_raster(path: Path, density: Density, map_frame: MapFrame) -> None:
    seen_enough = np.isfinite(density.weeds_per_m2)
    bands = {"weeds_per_m2": density.weeds_per_m2, "weed_cover": density.weed_cover, "observed": density.observed}
    bands |= {f"count_{name}": count for name, count in density.counts.items()}
    bands = {name: np.where(seen_enough, band, np.nan) for name, band in bands.items()}
    bands["unexplained_cover"] = density.unexplained_cover
    write_raster(path, bands, density.grid, map_frame)


def write_raster(path: Path, bands: dict[str, np.ndarray], grid: Grid, map_frame: MapFrame) -> None:
    rows, columns = grid.shape
    layout = {"width": columns, "height": rows, "count": len(bands), "dtype": "float32", "nodata": NODATA}
    place = {"crs": f"EPSG:{map_frame.epsg}", "transform": grid.transform}
    with (
        atomic_write_buffer(path) as buffer,
        rasterio.open(buffer, "w", "COG", compress="deflate", resampling="average", **layout, **place) as file,
    ):
        file.write(np.nan_to_num(np.array(list(bands.values()), np.float32), nan=NODATA))
        file.descriptions = tuple(bands)


def write_prescription(path: Path, zones: Zones, area_m2: np.ndarray) -> None:
    columns = {"rate_l_ha": zones.rate_l_ha, "area_ha": (area_m2 / 1e4).round(7)}
    write_polygons(path, Outlines.of(zones.polygons), columns, lattice.DECIMALS)
