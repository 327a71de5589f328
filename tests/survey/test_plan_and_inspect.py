import json
import re

import geopandas as gpd
import numpy as np
import pytest
import shapely
from flown import Site, read_mission
from helpers import assert_mapped_well, cli, small_plan
from sharing import shared_flight

import weedscout
from weedscout.errors import SettingError
from weedscout.survey.demo.synthetic_flight import fly


def test_a_good_flight_has_no_problems(flight, run):
    (report,) = json.loads(cli("inspect", flight.card, "--boundary", flight.boundary, "--json").stdout)
    assert (report["problems"], report["fixes"], report["coverage"]["share"]) == ([], report["frames"], 1)
    assert report["first"]["height_m"] == pytest.approx(2.66, abs=0.01) and report["hfov_deg"] == 71.6
    assert report["smallest_weed_m"] == pytest.approx(run.summary["smallest_weed_m"], abs=0.003)
    assert cli("inspect", flight.card).stdout.endswith("No problems found.\n")


@pytest.mark.parametrize("has_boundary", [True, False])
def test_a_gap_is_reported_with_its_place(has_boundary, tmp_path):
    flight = shared_flight(small_plan(sidelap=-0.4))
    (report,) = weedscout.inspect(flight.card, boundary=flight.boundary if has_boundary else None)
    gap, field = report["coverage"]["gaps"][0], gpd.read_file(flight.boundary).union_all()
    assert 0.6 < report["coverage"]["share"] < 0.9
    assert field.contains(shapely.Point(gap["lon"], gap["lat"]))
    assert "not covered" in report["problems"][0]

    given = ["--boundary", flight.boundary] if has_boundary else []
    done = cli("inspect", flight.card, *given, "--mission", tmp_path / "gaps.kmz")
    if not has_boundary:
        assert done.returncode == 2 and "--boundary" in done.stderr
        return
    assert "gaps-sheet.txt" in done.stdout and "does not name its aircraft" in done.stdout
    mission, site = read_mission(tmp_path / "gaps.kmz"), Site(gap["lon"], gap["lat"])
    filmed = shapely.LineString(mission.points(site)[mission.filmed[0] : mission.filmed[1] + 1])
    assert filmed.distance(shapely.Point(0, 0)) < 1 and len(filmed.coords) == 2
    assert set(mission.height) == {10}  # The flight was lower than any mission may be.


@pytest.mark.parametrize(
    ("pattern", "replacement", "advice"),
    [
        (r"rel_alt: [\d.]+", "rel_alt: 40.0", r"fly at most \d+ m"),
        (r"\[focal_len", "[color_md: dlog_m] [focal_len", "normal colour mode"),
        ("gb_pitch: -90", "gb_pitch: -30", "Point the camera"),
        (r"(itude: \d+\.\d{4})\d+", r"\1", "too coarse to place a weed"),
    ],
)
def test_each_problem_comes_with_what_to_do(pattern, replacement, advice, own_flight):
    srt = own_flight.card / "DJI_0001.SRT"
    srt.write_text(re.sub(pattern, replacement, srt.read_text()))
    (report,) = weedscout.inspect(own_flight.card)
    assert report["fixes"] > 100 and re.search(advice, report["problems"][0])


def test_flying_the_plan_finds_weeds_of_that_size_from_keyframes_alone(tmp_path, map_it):
    (lens := tmp_path / "lens.toml").write_text("width_px = 1280\nheight_px = 720\nfocal_px = 887.4")
    plan = weedscout.plan(lens, 6, gnss="rtk")
    sidelap = 1 - plan["line_spacing_m"] / (1280 * plan["gsd_m"])
    assert 0.3 < plan["recall"] < weedscout.plan(lens, 9)["recall"]
    flight = fly(tmp_path, small_plan(gsd_m=plan["gsd_m"], speed_m_s=plan["speed_m_s"], sidelap=sidelap, length_m=14))
    run = map_it(flight, weed_size_cm=6)
    assert_mapped_well(run, flight)
    assert run.summary["smallest_weed_m"] == pytest.approx(plan["smallest_weed_m"], abs=0.003)
    assert run.summary["inputs"][0]["frames_decoded"] < 1.6 * run.summary["frames"]["used"]


def test_a_plan_for_a_field(tmp_path):
    field = gpd.GeoSeries([shapely.box(500_000, 5_400_000, 500_300, 5_400_600)], crs=32632)
    field.to_file(tmp_path / "field.gpkg")
    plan = json.loads(
        cli("plan", "--camera", "Mavic-3", "--weed-size", 8, "--boundary", tmp_path / "field.gpkg", "--json").stdout
    )
    assert (plan["field_ha"], plan["line_bearing_deg"] % 180) == (18, 0)
    assert plan["lines"] == np.ceil(300 / plan["line_spacing_m"])
    assert 1 < plan["minutes"] / (plan["lines"] * 600 / plan["speed_m_s"] / 60) < 1.15
    assert plan["speed_m_s"] * plan["shutter_s"] <= 2 * plan["gsd_m"]
    assert plan["saving"]["rtk"]["unsprayed_share"] > plan["saving"]["standard"]["unsprayed_share"] + 0.2
    markers = gpd.GeoSeries([shapely.Point(m["lon"], m["lat"]) for m in plan["markers"]], crs=4326).to_crs(32632)
    assert markers.within(field[0]).all() and markers.buffer(250).union_all().contains(field[0])
    assert "Without RTK" in cli("plan", "--camera", "mini-3", "--weed-size", 6).stdout
    with pytest.raises(SettingError, match="finds weeds only from"):
        weedscout.plan("mini-3", 1)


@pytest.mark.parametrize(
    "given", [["--units", "us", "--height", 10, "--weed-size", 3], ["--height", "10ft", "--weed-size", "3in"]]
)
def test_feet_and_inches_are_understood(given, flight):
    def printed(*arguments):
        return json.loads(cli(*arguments, "--json").stdout)

    metric = printed("inspect", flight.card, "--height", 3.048, "--weed-size", 7.62)
    assert printed("inspect", flight.card, *given)[0]["gsd_m"] == metric[0]["gsd_m"]
    weed_size = [word for word in given if word not in ("--height", 10, "10ft")]
    assert printed("plan", "--camera", "mini-3", *weed_size)["height_m"] == weedscout.plan("mini-3", 7.62)["height_m"]
