"""Whole flights, from real video files to the run folder."""

import json
import re
import subprocess
import sys
import zipfile
from dataclasses import replace

import cv2
import geopandas as gpd
import numpy as np
import pytest
import rasterio
import shapely
from geopandas.testing import assert_geodataframe_equal
from helpers import (
    assert_mapped_well,
    cli,
    coarse_plan,
    codes,
    compare_weeds,
    metres,
    refilm,
    small_plan,
    sprayed_area,
    true_weeds,
)
from scipy.spatial import KDTree
from sharing import shared_flight

import weedscout
from weedscout.survey.demo.synthetic_flight import fly
from weedscout.survey.store.journal import open_journal


def test_weeds_are_mapped_once_where_they_stand(run, flight):
    assert_mapped_well(run, flight, within_m=0.05)
    plants = metres(run.plants)
    crop_m = shapely.get_coordinates(plants[plants.label == "crop"].geometry)
    assert len(crop_m) > 80
    assert not KDTree(crop_m).query_pairs(0.15)
    assert run.summary["inputs"][0]["lag_s"] == pytest.approx(0.1, abs=0.03)


def test_the_outputs_agree_with_each_other(run, flight):
    summary, cells, plants = run.summary, run.density, run.plants
    field = gpd.read_file(flight.boundary).to_crs(summary["crs"]).union_all()
    assert not summary["partial"] and not summary["warnings"]
    assert summary["weeds"] == cells.count_weed.sum() == ((plants.label == "weed") & plants.in_field).sum()
    assert (cells.weeds_per_m2 * cells.field_m2 * cells.observed).sum() == pytest.approx(summary["weeds"], rel=0.01)
    assert metres(cells).area.to_numpy() == pytest.approx(4, abs=0.01)
    assert cells.field_m2.sum() == pytest.approx(field.area, abs=0.01)
    assert all((run.folder / frame).is_file() for frame in plants.frame)
    with rasterio.open(run.folder / "density.tif") as raster:
        assert raster.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        centres = shapely.get_coordinates(cells.to_crs(raster.crs).centroid)
        assert [value[0] for value in raster.sample(centres)] == pytest.approx(cells.weeds_per_m2.tolist(), abs=1e-3)


def test_the_prescription_tiles_the_field_and_hits_every_weed(run, flight):
    crs, spray = run.summary["crs"], run.summary["prescription"]
    zones, field = run.prescription.to_crs(crs), gpd.read_file(flight.boundary).to_crs(crs).union_all()
    assert set(zones.rate_l_ha) == {0, 200} and zones.is_valid.all()
    assert zones.area.sum() == pytest.approx(field.area, abs=0.05)
    assert zones.union_all().symmetric_difference(field).area < 0.05
    assert true_weeds(flight).to_crs(crs).within(sprayed_area(run)).all()
    assert spray["mapped_litres"] == pytest.approx(sprayed_area(run).area / 1e4 * 200, abs=0.002)


def test_geojson_follows_rfc_7946(run):
    for name in ("density.geojson", "prescription.geojson"):
        content = json.loads((run.folder / name).read_text())
        assert "crs" not in content
        for feature in content["features"]:
            polygon = shapely.geometry.shape(feature["geometry"])
            assert polygon.exterior.is_ccw and polygon.within(shapely.box(5.59, 52.49, 5.61, 52.51))


def test_few_frames_reach_the_decoder(run):
    assert run.summary["inputs"][0]["frames_decoded"] < 0.3 * run.summary["inputs"][0]["frames"]


def test_the_buffer_is_metres_wide_unless_rtk_is_stated(run, flight, map_it):
    standard = map_it(flight, gnss="standard").summary
    assert standard["position_error"]["absolute_95_m"] > 2.5 > 0.1 > run.summary["position_error"]["absolute_95_m"]
    assert standard["prescription"]["buffer_m"] > 3 > 1 > run.summary["prescription"]["buffer_m"]


HEVC = {"codec": "libx265", "pixel_format": "yuv420p10le", "encoder": {"g": "25"}}
FLIGHTS = {
    "zone edge in the south, in 10-bit hevc with open gops": {"lon_lat_deg": (-60.0001, -52.0), "crab_deg": 25, **HEVC},
    "antimeridian, with intra-refresh": {
        "lon_lat_deg": (179.9999, -16.8),
        "encoder": {"g": "10", "intra-refresh": "1"},
    },
    "oblique": {"pitch_deg": -70},
    "finer than the model": {"gsd_m": 0.002, "size_px": (1920, 1080), "frames_per_s": 2, "encoder": {"g": "2"}},
    "no gimbal angles, flying sideways": {"logs_gimbal": False, "crab_deg": 90, "sidelap": 0.6},
    "fast, with one keyframe": {"speed_m_s": 3, "frames_per_s": 25, "lag_s": 0.04, "encoder": {"g": "999"}},
}


@pytest.mark.parametrize("name", FLIGHTS)
def test_other_flights(name, tmp_path, map_it):
    flight = fly(tmp_path, coarse_plan(**FLIGHTS[name]))
    assert_mapped_well(map_it(flight), flight)


def test_generous_overlap_costs_no_more_frames_and_adds_no_plants(tmp_path, map_it):
    flight = fly(
        tmp_path, coarse_plan(lines=7, sidelap=0.85, length_m=5, speed_m_s=1, frames_per_s=5, encoder={"g": "2"})
    )
    run = map_it(flight)
    assert_mapped_well(run, flight)
    assert run.summary["frames"]["used"] < 25


def test_strips_between_lines_are_null_and_sprayed(map_it):
    flight = shared_flight(coarse_plan(sidelap=-0.3))
    run = map_it(flight, cell_m=1)
    field = gpd.read_file(flight.boundary).to_crs(run.summary["crs"]).union_all()
    middle, cells = field.centroid, run.density.to_crs(run.summary["crs"])
    assert cells[cells.contains(middle)].weeds_per_m2.isna().all() and cells.weeds_per_m2.notna().any()
    assert (cells.weeds_per_m2.isna() == (cells.observed < 0.9)).all()
    assert sprayed_area(run).contains(shapely.box(middle.x - 1, middle.y - 0.5, middle.x + 1, middle.y + 0.5))
    assert 0.15 < run.summary["unseen_ha"] / run.summary["field_ha"] < 0.35
    with rasterio.open(run.folder / "density.tif") as raster:
        assert next(raster.sample([(middle.x, middle.y)], masked=True)).mask.all()


def with_noise(rgb, seed):
    noise = 2.5 * np.random.default_rng(seed).standard_normal(rgb.shape[:2], np.float32)
    return cv2.add(rgb, cv2.merge([noise] * 3), dtype=cv2.CV_8U)


@pytest.mark.parametrize("sigma_px", [4, 12])
def test_sensor_noise_does_not_pass_for_detail(sigma_px, own_flight, map_it):
    refilm(own_flight, lambda number, rgb: with_noise(cv2.GaussianBlur(rgb, (0, 0), sigma_px), number))
    with pytest.raises(weedscout.WeedscoutError, match="blurred"):
        map_it(own_flight)


@pytest.mark.parametrize(
    "spoil", [lambda rgb: np.full_like(rgb, 255), lambda rgb: cv2.blur(rgb, (21, 21))], ids=["glare", "a drop"]
)
def test_weeds_under_a_spoilt_part_of_the_picture_are_still_sprayed(spoil, own_flight, map_it):
    refilm(own_flight, lambda number, rgb: np.hstack([spoil(rgb[:, :480]), rgb[:, 480:]]))
    run = map_it(own_flight)
    assert run.summary["unseen_ha"] > 0.2 * run.summary["field_ha"]
    assert true_weeds(own_flight).to_crs(run.summary["crs"]).within(sprayed_area(run)).all()


def test_drift_between_lines_that_do_not_overlap_hides_no_gap(tmp_path, map_it):
    flight = fly(tmp_path, small_plan(sidelap=-0.15))
    srt = flight.card / "DJI_0001.SRT"
    cues = srt.read_text().split("\n\n")
    for number, cue in enumerate(cues):
        north_deg = 8e-6 * np.clip((number - 60) / 40, 0, 1)
        cues[number] = re.sub(
            r"(?<=latitude: )[\d.]+", lambda m, north_deg=north_deg: f"{float(m[0]) + north_deg:.7f}", cue
        )
    srt.write_text("\n\n".join(cues))
    run = map_it(flight, gnss="standard", cell_m=0.5)
    cells = run.density.to_crs(run.summary["crs"])
    middle = cells.union_all().centroid
    assert (
        cells[cells.intersects(shapely.box(middle.x - 0.1, middle.y - 1.5, middle.x + 0.1, middle.y + 1.5))]
        .weeds_per_m2.isna()
        .any()
    )


def test_a_blurred_keyframe_is_replaced_by_a_sharp_neighbour(own_flight, map_it):
    refilm(own_flight, lambda number, rgb: cv2.blur(rgb, (1, 25)) if number in (20, 30) else rgb, every=2)
    assert_mapped_well(run := map_it(own_flight), own_flight)
    assert list(run.summary["frames"]["rejected"]) == ["blurred"]


def test_ground_without_texture_falls_back_on_telemetry_and_says_so(run, own_flight, map_it):
    rng = np.random.default_rng(0)  # Only the sensor's noise is left.
    refilm(
        own_flight, lambda number, rgb: rng.integers(5, size=(720, 1280, 1), dtype=np.uint8) + np.uint8([120, 100, 80])
    )
    summary = map_it(own_flight).summary
    assert (summary["frames"]["tied"], summary["weeds"]) == (0, 0)
    assert summary["seen_ha"] > 0.6 * summary["field_ha"] and "untied_frames" in codes(summary)
    assert summary["position_error"]["relative_95_m"] > 5 * run.summary["position_error"]["relative_95_m"]

    srt = own_flight.card / "DJI_0001.SRT"
    srt.write_text(re.sub(r"\[gb_yaw.*", "", srt.read_text()))
    with pytest.raises(weedscout.WeedscoutError, match="no camera heading"):
        map_it(own_flight)


@pytest.mark.parametrize(
    ("written", "instead"),
    [
        ("[focal_len: 24.00]", ""),
        ("[focal_len: 24.00]", "[focal_len: 17.00]"),
        ("rel_alt: 2.", "rel_alt: 4."),
        ("rel_alt: 2.", "rel_alt: 8."),
        ("rel_alt: 2.", "rel_alt: 10."),  # so coarse that the first frames are not searched
    ],
)
def test_the_images_correct_a_wrong_scale(written, instead, own_flight, map_it):
    srt = own_flight.card / "DJI_0001.SRT"
    assert written in srt.read_text()
    srt.write_text(srt.read_text().replace(written, instead))
    assert_mapped_well(run := map_it(own_flight), own_flight)
    with open_journal(run.folder) as journal:  # The drawn plants are found at a wrong scale too, but real ones are not.
        (digest,), frames = journal.recordings(), journal.pose_solution().view_frames.tolist()
        searched_at_m = [journal.frame_result(digest, frame).request.gsd_m for frame in frames]
    assert searched_at_m == pytest.approx([small_plan().gsd_m] * len(frames), rel=0.26)


def test_two_flights_over_one_field_count_each_plant_once(own_flight, map_it):
    for suffix in ("MP4", "SRT"):
        (own_flight.card / f"DJI_0002.{suffix}").write_bytes((own_flight.card / f"DJI_0001.{suffix}").read_bytes())
    assert_mapped_well(map_it(own_flight), own_flight)


def test_exclusions_are_never_sprayed(run, flight, map_it, tmp_path):
    weeds = true_weeds(flight).to_crs(28992)
    (ditch := weeds[:1].buffer(0.7)).to_file(tmp_path / "ditch.shp")
    with zipfile.ZipFile(tmp_path / "ditch.zip", "w") as archive:
        for part in tmp_path.glob("ditch.[sdp][hbr]?"):
            archive.write(part, f"my fields/{part.name}")
    excluded = map_it(flight, exclude=tmp_path / "ditch.zip")
    ditch = ditch.to_crs(run.summary["crs"])[0]
    assert sprayed_area(run).intersects(ditch) and not sprayed_area(excluded).intersects(ditch)
    assert metres(excluded.prescription).area.sum() == pytest.approx(metres(run.prescription).area.sum(), abs=0.02)


def test_without_a_boundary_or_a_rate(flight, map_it):
    run = map_it(replace(flight, boundary=None), rate_l_ha=None)
    assert run.prescription is None and not (run.folder / "prescription.geojson").exists()
    assert run.summary["unseen_ha"] == 0
    assert compare_weeds(run, flight)[0] > 0.85


def test_the_green_model_calls_every_plant_a_weed(run, flight, map_it):
    summary = map_it(flight, model="green").summary
    assert summary["crop_plants"] == 0
    assert summary["weeds"] == pytest.approx(run.summary["weeds"] + run.summary["crop_plants"], rel=0.2)


def test_the_command_prints_its_result_and_needs_no_torch_or_network(flight, run, tmp_path):
    """Its Python remembers nothing, so it also shows that what the other tests share is what a user gets."""
    program = """if True:
        import sys
        sys.addaudithook(lambda event, args: event.startswith("socket.") and event != "socket.gethostname" and print("NETWORK", event))
        from weedscout.cli.main import main
        assert main(sys.argv[1:]) == 0 and "torch" not in sys.modules
    """
    arguments = ["map", flight.card, "--boundary", flight.boundary, "--rate", "200", "--gnss", "rtk"]
    arguments += ["--out", out := tmp_path / "né run"]
    done = subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, text=True, check=True)
    assert re.search(
        r"Seen +0\.004 ha; unseen 0\.000 ha\n +Weeds +\d+.*\n +Crop .*\n.*\n +Spray +\d+% of the field", done.stdout
    )
    assert "100%" in done.stderr and "NETWORK" not in done.stdout
    assert_geodataframe_equal(weedscout.Run(out).plants, run.plants)


def test_demo(tmp_path):
    done = cli("demo", cwd=tmp_path)
    assert done.returncode == 0 and done.stdout.startswith("Synthetic map")
    summary = weedscout.Run(tmp_path / "demo-run").summary
    assert summary["synthetic"] and summary["weeds"] > 20 and 0.05 < summary["prescription"]["sprayed_share"] < 0.6


def test_a_flight_that_is_far_too_high_is_refused_without_searching_it(flight, map_it, monkeypatch):
    monkeypatch.setattr(
        "weedscout.models.inference.detector.Detector.detect", lambda *_: pytest.fail("it was searched")
    )
    with pytest.raises(weedscout.WeedscoutError, match="cannot tell crop from weed"):
        map_it(flight, height_m=60)
