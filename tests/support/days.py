"""A contractor's day: one card over two customers' fields of the same name, and the file that holds their boundaries."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import geopandas as gpd
import pytest
import shapely
from helpers import coarse_plan
from sharing import once

from weedscout.survey.demo.synthetic_flight import fly

EPSG = 32631
RIDGE, BROOK, CROSSED = ("Ridge", "Home", "North"), ("Brook & <b>Co</b>", "River", "North"), ("Ridge", "Home", "Lane")


@dataclass(frozen=True)
class Day:
    card: Path
    boundaries: Path  # a shapefile, with John Deere's columns
    fields_m: dict  # by customer, farm and field


def fly_day(folder):
    """The two fields lie side by side under one video. It also crosses a third, and a fourth lies far away."""
    flight = fly(folder, coarse_plan(length_m=14, speed_m_s=1.6, seed=1))
    west, south, east, north = gpd.read_file(flight.boundary).to_crs(EPSG).total_bounds
    south, north = south + 0.4, north - 0.4
    middle = (west + east) / 2
    fields_m = {
        RIDGE: shapely.box(west, south, middle, north),
        BROOK: shapely.box(middle + 0.2, south, east - 0.3, north),
        CROSSED: shapely.box(east, south, east + 9, north),
        ("Ridge", "Hill", "Top"): shapely.box(west, south + 60, west + 30, south + 80),
    }
    columns = dict(zip(("CLIENT_NAM", "FARM_NAME", "FIELD_NAME"), zip(*fields_m, strict=True), strict=True))
    (folder / "boundaries").mkdir()
    layer = gpd.GeoDataFrame(columns, geometry=list(fields_m.values()), crs=EPSG)
    layer.to_crs(4326).to_file(path := folder / "boundaries/fields.shp")
    path.with_suffix(".shp.xml").write_text("<metadata/>")
    return Day(flight.card, path, fields_m)


@pytest.fixture(scope="session")
def day():
    return once("day", fly_day)


def plug_in(day, drive, date="2026-05-20"):
    """Puts the day's recordings on a card, as if they were flown on `date`."""
    shutil.copytree(day.card, folder := drive / "DCIM" / date)
    (srt := folder / "DJI_0001.SRT").write_text(srt.read_text().replace("2026-05-20", date))
    return drive


def summaries(folder):
    """Gives the summary of each run in a folder, by its customer, farm and field."""
    found = [json.loads(path.read_bytes()) for path in sorted(folder.glob("*/summary.json"))]
    return {tuple(summary["settings"]["boundary_name"]): summary for summary in found}
