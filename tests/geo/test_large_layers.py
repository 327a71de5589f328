"""The code that stands in for GDAL, GEOS and PROJ on large fields gives what they give."""

import json
import sqlite3
from contextlib import closing

import geopandas as gpd
import numpy as np
import pyogrio
import pytest
import shapely
from rasterio import features

from weedscout.geo.formats.geojson import Outlines, write_polygons
from weedscout.geo.formats.geopackage import as_text, write_points
from weedscout.geo.points import are_inside, to_lon_lat
from weedscout.geo.projection import MapFrame
from weedscout.geo.spraying.outlines import HIDDEN, Runs
from weedscout.geo.spraying.patches import paint

NAMES = ["weed", "", "Acker-Kratzdistel ß", "x" * 200]


def assert_sound(path):
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert database.execute("SELECT rtreecheck('rtree_plants_geom')").fetchall() == [("ok",)]


@pytest.mark.parametrize("count", [0, 1, 51, 52, 51 * 51 + 1, 20_000])
def test_a_geopackage_of_any_size_can_be_read_searched_and_edited(count, tmp_path):
    rng, path = np.random.default_rng(count), tmp_path / "plants.gpkg"
    lon_lat, name, score = rng.uniform(-0.01, 0.01, (count, 2)), rng.integers(len(NAMES), size=count), rng.random(count)
    columns = {"name": as_text(NAMES)[name], "score": score, "is_high": score > 0.5}
    write_points(path, lon_lat, lambda rows: {key: column[rows] for key, column in columns.items()})
    assert_sound(path)

    layer = gpd.read_file(path)
    assert layer.crs == 4326 and np.array_equal(layer.get_coordinates(), lon_lat)
    assert list(layer.name) == [NAMES[number] for number in name] and list(layer.score) == list(score)
    assert layer.is_high.dtype == bool and list(layer.is_high) == list(score > 0.5)
    assert pyogrio.read_info(path)["features"] == count
    window = (-0.002, 0.001, 0.004, 0.008)
    assert sorted(gpd.read_file(path, bbox=window).score) == sorted(layer[layer.within(shapely.box(*window))].score)

    layer[:200].to_file(path, layer="plants", mode="a")
    assert_sound(path)
    assert len(gpd.read_file(path, bbox=(-1, -1, 1, 1))) == count + min(count, 200)


def written(path, shapes, **properties):
    write_polygons(path, Outlines.of(np.array(shapes, object)), properties, 9)
    found = json.loads(path.read_text())["features"]
    return [shapely.geometry.shape(one["geometry"]) for one in found], [one["properties"] for one in found]


def test_geojson_keeps_every_ring_decimal_and_null(tmp_path):
    centres = np.random.default_rng(0).uniform(-2, 2, (1500, 2))  # They need several blocks, and have both signs.
    rings = shapely.orient_polygons(shapely.buffer(shapely.points(centres), 0.1))
    rings[::3] = shapely.difference(rings[::3], shapely.buffer(shapely.points(centres[::3]), 0.01))
    share, count = np.where(centres[:, 0] > 0, centres[:, 1], np.nan), np.ma.masked_less(np.arange(1500), 9)
    shapes, properties = written(tmp_path / "a.geojson", rings, **{"share": share, 'a "b", ß': count})
    assert shapely.equals_exact(shapes, rings, 1e-9).all()
    assert [one["share"] for one in properties] == [None if np.isnan(value) else value for value in share]
    assert [one['a "b", ß'] for one in properties] == count.tolist()
    assert written(tmp_path / "empty.geojson", [], share=np.empty(0)) == ([], [])


@pytest.mark.parametrize("west_deg, east_deg", [(179.5, 180.5), (179.5, -179.5), (-180.5, -179.5)])
def test_geojson_is_cut_at_the_antimeridian(west_deg, east_deg, tmp_path):
    boxes = [shapely.box(west_deg, 0, east_deg, 1), shapely.box(east_deg, 0, east_deg + 1, 1)]
    (across, beyond), _ = written(tmp_path / "a.geojson", boxes, rate=np.zeros(2))
    assert across.equals(shapely.box(179.5, 0, 180, 1) | shapely.box(-180, 0, -179.5, 1))
    assert beyond.geom_type == "Polygon" and beyond.equals(shapely.box(-179.5, 0, -178.5, 1))


@pytest.mark.parametrize("with_holes", [True, False])
def test_the_zones_of_a_random_raster_are_valid_and_cover_their_cells(with_holes):
    rng = np.random.default_rng(0)
    for _ in range(60):
        raster = rng.choice(np.uint8([0, 1, HIDDEN]), rng.integers(1, 25, 2), p=rng.dirichlet([4, 2, 1]))
        raster[0, 0] = 0
        runs = Runs.of(raster, with_holes)
        corners, offsets = runs.outlines()
        zones = shapely.from_ragged_array(shapely.GeometryType.POLYGON, corners.astype(float), offsets)
        values = dict(zip(runs.zone, raster.ravel()[runs.first], strict=True))
        burnt = features.rasterize([(zones[zone], value) for zone, value in values.items()], raster.shape, fill=HIDDEN)
        assert np.array_equal(burnt, raster) and shapely.area(zones).sum() == (raster != HIDDEN).sum()
        assert shapely.is_valid(zones).all()
        if with_holes:
            assert len(zones) == len(list(features.shapes(raster, raster != HIDDEN)))
        else:  # A zone may still close round a hole at a corner, which shrinking opens.
            assert not shapely.get_num_interior_rings(shapely.buffer(zones, -0.01)).any()


def test_each_cell_gets_the_highest_level_of_the_discs_that_touch_it():
    rng, shape = np.random.default_rng(0), (900, 600)  # more than one band
    centres, radii, levels = rng.uniform(-30, 930, (40, 2)), rng.uniform(0.1, 70, 40), rng.integers(1, 9, 40, np.uint8)
    rows, columns = np.ogrid[: shape[0], : shape[1]]
    expected = np.zeros(shape, np.uint8)
    for (column, row), radius, level in zip(centres, radii, levels, strict=True):
        apart = np.hypot((abs(columns + 0.5 - column) - 0.5).clip(0), (abs(rows + 0.5 - row) - 0.5).clip(0))
        expected = np.maximum(expected, level * (apart < radius))
    assert np.array_equal(paint(shape, centres, levels, radii, radii, None), expected)


def test_many_points_are_told_inside_from_outside_exactly():
    area = shapely.Point(0, 0).buffer(300) - shapely.LineString([(-200, 0), (400, 90)]).buffer(0.1)
    area |= shapely.box(500, 500, 500.2, 900)  # The ditch and this strip are narrower than the raster's cells.
    xy_m = np.random.default_rng(0).uniform(-400, 1000, (300_000, 2))
    assert np.array_equal(are_inside(area, xy_m), shapely.contains_xy(area, *xy_m.T))


@pytest.mark.parametrize("lon_lat_deg", [(11.99, 65), (179.99, -16.8), (-57, 0)])
def test_many_points_are_projected_to_a_tenth_of_a_millimetre(lon_lat_deg):
    map_frame = MapFrame.around(*lon_lat_deg)
    xy_m = map_frame.to_map(np.array([lon_lat_deg])) + np.random.default_rng(0).uniform(-5000, 5000, (1000, 2))
    lon_lat = to_lon_lat(map_frame, xy_m, np.r_[xy_m.min(axis=0), xy_m.max(axis=0)])
    assert np.abs(lon_lat).max() <= 180 and np.abs(map_frame.to_map(lon_lat) - xy_m).max() < 1e-4
