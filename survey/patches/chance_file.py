"""Writing `patches.tif` a part at a time, so that a large field's raster is in memory only in compressed form."""

from pathlib import Path

import numpy as np
import rasterio
from rasterio.enums import Resampling
from rasterio.windows import Window

from weedscout.files import atomic_write
from weedscout.geo.layers import NODATA
from weedscout.geo.projection import MapFrame
from weedscout.survey.patches.cells import PART_PX
from weedscout.survey.patches.marked_field import MarkedField

CACHE_BYTES = 64 << 20


def write_chances(path: Path, marked: MarkedField, map_frame: MapFrame) -> None:
    grid = marked.cells.grid
    layout = {"height": grid.shape[0], "width": grid.shape[1], "bigtiff": "if_safer"}
    layout |= {"tiled": True, "blockxsize": PART_PX, "blockysize": PART_PX}
    coding = {"count": 1, "dtype": "float32", "nodata": NODATA, "compress": "deflate", "zlevel": 1}
    place = {"crs": f"EPSG:{map_frame.epsg}", "transform": grid.transform}
    # GDAL would hide a full disk, so it writes to memory.
    with rasterio.Env(GDAL_CACHEMAX=CACHE_BYTES), rasterio.MemoryFile() as memory:
        with memory.open(driver="GTiff", **layout, **coding, **place) as file:
            file.descriptions = ("weed_chance",)
            for part in marked.cells.parts():
                window = Window(*marked.cells.corner_of(part)[::-1], *part.shape[::-1])
                file.write(np.nan_to_num(marked.over(part).chance, nan=NODATA), 1, window=window)
            levels = int(np.ceil(np.log2(max(grid.shape) / PART_PX)))
            file.build_overviews([2 << level for level in range(levels)], Resampling.average)
        with atomic_write(path) as scratch:
            scratch.write_bytes(memory.getbuffer())
