"""Outlines and settings that the writers of layers rarely meet."""

import sqlite3
from contextlib import closing
from types import SimpleNamespace

import geopandas as gpd
import numpy as np
import pyogrio
import pytest
import shapely

from weedscout.geo.exports.isoxml import _boundary
from weedscout.geo.formats.geopackage import as_text, write_points
from weedscout.geo.projection import MapFrame
from weedscout.geo.spraying.lattice import Lattice


@pytest.fixture(params=["page_size=1024", "page_size=65536", "auto_vacuum=1"])
def pragma(request):
    pyogrio.set_gdal_config_options({"OGR_SQLITE_PRAGMA": request.param})
    yield request.param
    pyogrio.set_gdal_config_options({"OGR_SQLITE_PRAGMA": None})


def test_a_geopackage_is_sound_whatever_gdal_is_told_about_sqlite(pragma, tmp_path):
    lon_lat, names = np.random.default_rng(0).uniform(-1, 1, (300, 2)), as_text(["", "🌱" * 300] * 150)
    write_points(path := tmp_path / "plants.gpkg", lon_lat, lambda rows: {"name": names[rows]})
    assert pyogrio.get_gdal_config_option("OGR_SQLITE_PRAGMA") == pragma
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    assert sorted(gpd.read_file(path, bbox=(-1, -1, 1, 1)).name) == [""] * 150 + ["🌱" * 255] * 150


@pytest.mark.parametrize("seed", [18, 71, 110])  # With these, GEOS strays beyond its tolerance.
def test_a_simplified_isoxml_boundary_stays_on_allowed_ground(seed):
    rng, map_frame, turns = np.random.default_rng(seed), MapFrame(32632), np.linspace(0, 2 * np.pi, 300, endpoint=False)

    def ragged_disc(radius_m):
        radii_m = radius_m + rng.normal(0, 0.3, len(turns)).cumsum().clip(-10, 10)
        return shapely.Polygon(radii_m[:, None] * np.c_[np.cos(turns), np.sin(turns)] + [500_000, 5_000_000])

    allowed = ragged_disc(150) - ragged_disc(30)
    outlines = _boundary(SimpleNamespace(allowed=allowed, lattice=Lattice.over(allowed, map_frame, 1)), max_points=150)
    assert shapely.get_num_coordinates(outlines).sum() <= 150
    assert map_frame.shape_to_map(shapely.union_all(outlines)).within(allowed.buffer(0.002))
