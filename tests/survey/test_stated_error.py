"""The position error that a run states covers the true one, whatever the user or the files claim."""

import re
from dataclasses import replace

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
from helpers import (
    as_photos,
    assert_mapped_well,
    coarse_plan,
    codes,
    edit_subtitles,
    notice,
    refilm,
    save_photo,
    sprayed_area,
    true_weeds,
)
from PIL import ExifTags, Image
from scipy.spatial import KDTree

import weedscout
from testkit.flight_logs import tlog
from testkit.media import write_mosaic
from weedscout.errors import WeedscoutError
from weedscout.stream.telemetry.reading import read_log
from weedscout.survey.demo.synthetic_field import draw_field
from weedscout.survey.demo.synthetic_flight import fly

METRE_NORTH_DEG = 1 / 111_280


def stated_m(run):
    return run.summary["position_error"]["absolute_95_m"]


def share_within_stated_error(run, flight):
    """Of the weeds on the map. Each is paired with the nearest true one, so this sees errors of up to about 0.3 m."""
    weeds = run.plants.query("label == 'weed' and in_field").to_crs(run.summary["crs"])
    true_m = shapely.get_coordinates(true_weeds(flight).to_crs(weeds.crs))
    assert len(weeds) > 10
    return np.mean(KDTree(true_m).query(weeds.get_coordinates())[0] <= weeds.error_m)


def with_tlog(flight, fix_type, north_m=0):
    track = read_log(srt := flight.card / "DJI_0001.SRT").track
    srt.unlink()
    moved = replace(track, lat_deg=track.lat_deg + north_m * METRE_NORTH_DEG)
    (flight.card / "flight.tlog").write_bytes(tlog(moved, fix_type))
    return flight


@pytest.mark.parametrize("kind", ["tlog", "photos"])
def test_a_receiver_that_had_no_rtk_fix_overrules_the_user(kind, own_flight, map_it):
    if kind == "tlog":
        with_tlog(own_flight, lambda time_s: 3, north_m=2)
    else:
        as_photos(own_flight, north_deg=2 * METRE_NORTH_DEG, RtkFlag=16)
    run = map_it(own_flight, gnss="rtk")
    assert stated_m(run) > 2.5 and "no_rtk_fix" in codes(run.summary)
    assert true_weeds(own_flight).to_crs(run.summary["crs"]).within(sprayed_area(run)).all()


def test_post_processed_positions_need_no_fix_in_the_air(own_flight, map_it):
    run = map_it(as_photos(own_flight, RtkFlag=16), gnss="ppk")
    assert stated_m(run) < 0.2 and "no_rtk_fix" not in codes(run.summary)


def test_fixes_without_rtk_do_not_drag_the_others(own_flight, map_it):
    track = read_log(srt := own_flight.card / "DJI_0001.SRT").track
    srt.unlink()
    adrift = replace(track, lat_deg=track.lat_deg + (track.time_s < 3.5) * METRE_NORTH_DEG)
    (own_flight.card / "flight.tlog").write_bytes(tlog(adrift, lambda time_s: 3 if time_s < 3.6 else 6))
    run = map_it(own_flight, gnss="rtk")
    assert "no_rtk_fix" in codes(run.summary) and stated_m(run) < 0.5
    assert_mapped_well(run, own_flight)


def test_the_images_show_that_a_wandering_track_is_not_rtk(live_flight, tmp_path, map_it):
    (card := tmp_path / "card").mkdir()
    (card / "DJI_0001.MP4").symlink_to(live_flight.card / "DJI_0001.MP4")
    wander_m = iter(np.cumsum(np.random.default_rng(0).normal(0, 0.04, 1000)))
    (card / "DJI_0001.SRT").write_text(
        re.sub(
            r"(?<=latitude: )[\d.]+",
            lambda found: f"{float(found[0]) + next(wander_m) * METRE_NORTH_DEG:.7f}",
            (live_flight.card / "DJI_0001.SRT").read_text(),
        )
    )
    summary = map_it(replace(live_flight, card=card), gnss="rtk").summary
    assert "track_not_rtk" in codes(summary)
    assert summary["position_error"]["gnss"] == "standard" and summary["position_error"]["absolute_95_m"] > 2.5


def test_a_short_flight_of_a_consumer_drone_is_not_believed_to_be_rtk(own_flight, map_it):
    edit_subtitles(own_flight, r" \[gb_yaw.*", "")
    assert stated_m(map_it(own_flight)) < 0.3
    edit_subtitles(own_flight, r"rel_alt: [\d.]+", "rel_alt: 3.1")
    assert "track_not_rtk" in codes((run := map_it(own_flight)).summary) and stated_m(run) > 2.5


def test_a_rolling_shutter_is_allowed_for(tmp_path, map_it):
    plan = coarse_plan(
        speed_m_s=6, length_m=12, frames_per_s=30, readout_s=0.03, lag_s=0.03, encoder={"g": "4", "bf": "0"}
    )
    run = map_it(flight := fly(tmp_path, plan))
    assert share_within_stated_error(run, flight) > 0.9 and stated_m(run) < 0.2
    assert 0.01 < run.summary["inputs"][0]["readout_s"] < 0.04  # The estimate starts from none.


def test_the_error_covers_a_flight_whose_video_is_too_compressed_to_tie(own_flight, map_it):
    refilm(own_flight, every=1, crf="38")
    edit_subtitles(own_flight, r"gb_yaw: (-?[\d.]+)", lambda found: f"gb_yaw: {float(found[1]) + 4:.1f}")
    assert share_within_stated_error(map_it(own_flight), own_flight) > 0.9


@pytest.fixture(scope="module")
def picture():
    return Image.fromarray(draw_field(4, 3, np.array([[2.0, 1.5]]), np.random.default_rng(0)).rgb[:960, :1280])


def test_a_post_processed_exif_position_wins_over_the_xmp_one(picture, tmp_path):
    photo = save_photo(tmp_path / "a.jpg", picture, GpsLatitude="+48.400020", GpsLongitude="+11.700000")
    assert weedscout.inspect(photo)[0]["first"]["lat"] == pytest.approx(48.4, abs=1e-7)
    summary = weedscout.map_flight(photo, tmp_path / "run").summary
    assert "2.2 m" in notice(summary, "positions_differ")["sentence"]


@pytest.mark.parametrize("film_mm", [24, 96])
def test_digital_zoom_is_applied_once(film_mm, picture, tmp_path):
    zoomed = {ExifTags.Base.DigitalZoomRatio: 4.0, ExifTags.Base.FocalLengthIn35mmFilm: film_mm}
    wide, narrow = (
        weedscout.inspect(save_photo(tmp_path / "a.jpg", picture, exif_tags=tags, RelativeAltitude=10))[0]["gsd_m"]
        for tags in ({}, zoomed)
    )
    assert wide / narrow == pytest.approx(4, rel=0.01)


def control_points(run, rows):
    plants = run.plants.query("in_field").sort_values("time_s").iloc[rows]
    return pd.DataFrame(plants[["image", "time_s", "x", "y"]]).assign(lon=plants.geometry.x, lat=plants.geometry.y)


def map_with(points, flight, map_it, tmp_path, gnss="standard"):
    points.to_csv(tmp_path / "control.csv", index=False)
    return map_it(flight, gnss=gnss, control=tmp_path / "control.csv")


def test_one_control_point_is_unchecked_and_cannot_move_the_map_beyond_its_error(run, flight, map_it, tmp_path):
    point = control_points(run, [30])
    with pytest.raises(WeedscoutError, match=r"line 2.*move the map by 7\.0 m"):
        map_with(point.assign(lat=point.lat + 7 * METRE_NORTH_DEG), flight, map_it, tmp_path)
    with pytest.raises(WeedscoutError, match=r"line 2.*too few decimals"):
        map_with(point.round({"lon": 4, "lat": 4}), flight, map_it, tmp_path)
    summary = map_with(point.assign(lat=point.lat + METRE_NORTH_DEG), flight, map_it, tmp_path).summary
    assert "control_unchecked" in codes(summary)
    assert summary["position_error"]["control"]["shift_m"] == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("wrong_by_m", [1.1, 3.3])
@pytest.mark.parametrize("wrong", [0, 2])
def test_the_wrong_one_of_three_control_points_is_named(wrong, wrong_by_m, run, flight, map_it, tmp_path):
    points = control_points(run, [0, 50, -1])
    points.iloc[wrong, -1] += wrong_by_m * METRE_NORTH_DEG
    with pytest.raises(WeedscoutError, match=rf"line {wrong + 2}: the \w+( point)? lies {wrong_by_m} m"):
        map_with(points, flight, map_it, tmp_path)


def test_control_points_that_agree_overrule_a_track_that_was_called_rtk(run, own_flight, map_it, tmp_path):
    edit_subtitles(own_flight, r"(?<=latitude: )[\d.]+", lambda found: f"{float(found[0]) + METRE_NORTH_DEG:.7f}")
    placed = map_with(control_points(run, [0, 30, 60, -1]), own_flight, map_it, tmp_path, gnss="rtk")
    assert "track_not_rtk" in codes(placed.summary)
    assert_mapped_well(placed, own_flight)


def test_a_terrain_model_in_another_datum_gives_its_shape_and_is_named(own_flight, map_it, tmp_path):
    edit_subtitles(own_flight, r"\[rel_alt: ([\d.]+)\]", r"[rel_alt: \1 abs_alt: 60.000]")
    place = {"crs": "EPSG:4326", "transform": rasterio.Affine(1e-5, 0, 5.599, 0, -1e-5, 52.501)}
    with rasterio.open(tmp_path / "dem.tif", "w", "GTiff", 200, 200, 1, dtype="float32", **place) as file:
        file.write(np.full((1, 200, 200), 14.3))
    run = map_it(own_flight, dem=tmp_path / "dem.tif")
    assert_mapped_well(run, own_flight)
    assert "43 m below" in notice(run.summary, "terrain_datum")["sentence"]


@pytest.mark.parametrize(
    ("epsg", "lon_lat_deg", "least_m"), [(27700, (-1.3, 52.1), 1.7), (31467, (9.2, 50.1), 1), (26714, (-98, 41), 4.7)]
)
def test_an_old_datum_widens_the_setback_by_its_own_error(epsg, lon_lat_deg, least_m, tmp_path, map_it):
    flight = fly(tmp_path, coarse_plan(lon_lat_deg=lon_lat_deg, lines=1, length_m=15, speed_m_s=3))
    field = gpd.read_file(flight.boundary).to_crs(epsg)
    west, south, _, north = field.total_bounds
    (pond := gpd.GeoSeries([shapely.box(west - 5, south - 5, west + 1, north + 5)], crs=epsg)).to_file(
        tmp_path / "pond.shp"
    )
    run = map_it(flight, gnss="standard", model="green", exclude=tmp_path / "pond.shp")
    error_m = run.summary["prescription"]["datum_error_m"]
    assert error_m >= least_m
    assert sprayed_area(run).distance(pond.to_crs(run.summary["crs"])[0]) == pytest.approx(error_m, abs=0.3)


def test_a_datum_that_is_not_recognised_is_refused(flight, map_it, tmp_path):
    gpd.GeoSeries([shapely.box(450_000, 250_000, 450_020, 250_020)], crs=27700).to_file(tmp_path / "pond.shp")
    prj = tmp_path / "pond.prj"
    prj.write_text(re.sub("(GCS|D)_OSGB_1936|British_National_Grid", "Ordnance", prj.read_text()))
    with pytest.raises(WeedscoutError, match=r"pond\.shp: its datum, Ordnance.*WGS 84"):
        map_it(flight, exclude=tmp_path / "pond.shp")


def test_a_field_that_lies_wholly_within_a_datums_error_of_a_pond_gets_a_rate_of_zero(tmp_path):
    mosaic = write_mosaic(tmp_path / "ortho.tif", draw_field(2, 2, np.ones((1, 2)), np.random.default_rng(0)).rgb)
    pond = gpd.GeoSeries([mosaic.box_m(-900, 0, 550, 666)], crs=mosaic.epsg).to_crs(23031)  # ED50, good to a metre
    pond.to_file(tmp_path / "pond.gpkg")
    run = weedscout.map_flight(mosaic.path, tmp_path / "run", exclude=tmp_path / "pond.gpkg", rate_l_ha=200)
    assert gpd.read_file(run.folder / "prescription.geojson").rate_l_ha.tolist() == [0]
