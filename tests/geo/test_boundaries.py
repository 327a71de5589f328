"""Boundary files as farmers, terminals and guidance programs write them."""

import zipfile

import geopandas as gpd
import numpy as np
import pytest
import shapely
from fields import ORIGIN_M, box, places, save
from helpers import cli

import weedscout
from testkit.made_runs import make_run
from weedscout.errors import WeedscoutError


def hectares(boundary, field=None):
    return weedscout.plan("mavic-3", 8, boundary=boundary, field=field)["field_ha"]


def lon_lat(shape):
    return gpd.GeoSeries([shape], crs=32632).to_crs(4326).get_coordinates().to_numpy()


@pytest.mark.parametrize(
    ("columns", "second"),
    [
        ({"CLIENT_NAM": ["Home", "River"], "FIELD_NAME": ["North 80"] * 2}, "River/North 80"),
        ({"FARM_NAME": ["Home"] * 2, "FIELD_ID": ["7", "9"]}, "9"),
        ({"name": ["North 80"] * 2}, "North 80 (2)"),
    ],
)
def test_fields_that_share_a_name_are_not_joined(columns, second, tmp_path):
    shapes = [box(0, 0, 100, 100), box(2000, 0, 2200, 100)]
    gpd.GeoDataFrame(columns, geometry=shapes, crs=32632).to_file(path := tmp_path / "fields.shp")
    with pytest.raises(WeedscoutError, match="holds 2 fields"):
        hectares(path)
    assert hectares(path, second) == pytest.approx(2, abs=0.01)


def test_an_unnamed_polygon_inside_a_field_is_a_hole(tmp_path):
    layer = gpd.GeoDataFrame({"Name": ["North", None]}, geometry=[box(0, 0, 100, 100), box(30, 30, 70, 70)], crs=32632)
    layer.to_crs(4326).to_file(path := tmp_path / "Field.kml", driver="KML")
    assert hectares(path) == hectares(path, "North") == pytest.approx(0.84, abs=0.01)


@pytest.mark.parametrize("given", ["stick", "stick/TASKDATA", "stick/TASKDATA/TASKDATA.XML", "task.zip"])
def test_the_fields_of_a_terminals_task_data(given, tmp_path):
    def polygon(kind, shape):
        points = "".join(f'<PNT A="2" C="{lat:.8f}" D="{lon:.8f}"/>' for lon, lat in lon_lat(shape))
        return f'<PLN A="{kind}"><LSG A="1">{points}</LSG></PLN>'

    north = f'<PFD A="PFD1" C="North" D="0">{polygon(1, box(0, 0, 100, 100))}{polygon(3, box(30, 30, 70, 70))}</PFD>'
    files = {
        "TASKDATA.XML": f'<ISO11783_TaskData>{north}<XFR A="PFD00001" B="1"/></ISO11783_TaskData>',
        "PFD00001.XML": f'<XFC><PFD A="PFD2" C="South" D="0">{polygon(1, box(0, -300, 100, -100))}</PFD></XFC>',
    }
    (folder := tmp_path / "stick/TASKDATA").mkdir(parents=True)
    with zipfile.ZipFile(tmp_path / "task.zip", "w") as archive:
        for name, text in files.items():
            (folder / name).write_text(text)
            archive.writestr(f"TASKDATA/{name}", text)
    assert [hectares(tmp_path / given, name) for name in ("North", "South")] == pytest.approx([0.84, 2], abs=0.01)


def test_a_trailing_comma_is_refused_in_the_parsers_words_and_no_librarys_warning_is_shown(tmp_path):
    ring = lon_lat(box(0, 0, 100, 100)).tolist()
    (path := tmp_path / "field.geojson").write_text(f'{{"type": "Polygon", "coordinates": [{ring},]}}')
    refused = cli("plan", "--camera", "mavic-3", "--weed-size", 8, "--boundary", path)
    assert refused.returncode == 2 and "trailing comma" in refused.stderr and "line 1" in refused.stderr
    path.write_text(f'{{"type": "Polygon", "coordinates": [{ring[:-1]}]}}')  # GDAL warns of a ring that is not closed.
    planned = cli("plan", "--camera", "mavic-3", "--weed-size", 8, "--boundary", path)
    assert (planned.returncode, planned.stderr) == (0, "")


def test_a_boundary_with_very_many_corners_and_ponds_is_planned_and_exported(run, tmp_path):
    """It has more corners than a mission may fly round, and ten times as many as a terminal takes."""
    rng, angle = np.random.default_rng(0), np.linspace(0, 2 * np.pi, 21_000, endpoint=False)
    radius_m = 150 + rng.uniform(0, 0.3, len(angle))
    field = shapely.Polygon(ORIGIN_M + radius_m[:, None] * np.c_[np.cos(angle), np.sin(angle)])
    ponds = shapely.buffer(shapely.points(ORIGIN_M + rng.uniform(-90, 90, (100, 2))), 1, quad_segs=32)
    assert hectares(save(tmp_path / "field.gpkg", field)) == pytest.approx(7.08, abs=0.02)
    made = make_run(run.folder, tmp_path / "run", field, places(120, 0))
    weedscout.prescribe(made, exclude=save(tmp_path / "ponds.gpkg", *ponds))
    assert weedscout.export(made, "isoxml", tmp_path / "stick")["litres"] > 0
