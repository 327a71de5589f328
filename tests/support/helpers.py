import re
from dataclasses import replace
from itertools import islice
from pathlib import Path

import av
import geopandas as gpd
import numpy as np
import pytest
import shapely
from commands import cli as cli
from PIL import ExifTags, Image
from scipy.spatial import KDTree

from weedscout.stream.telemetry.reading import read_log
from weedscout.survey.demo.synthetic_flight import Plan

REFERENCE = Path(__file__).resolve().parents[3] / "shared"
needs_reference = pytest.mark.skipif(not REFERENCE.is_dir(), reason="the reference data is not beside this checkout")


def small_plan(**changes):
    return replace(Plan(size_px=(1280, 720), lines=2, length_m=7, speed_m_s=1.3), **changes)


def coarse_plan(**changes):
    """The same ground in a quarter of the pixels, for flights that are about something else than their pixels."""
    return replace(small_plan(size_px=(640, 360), gsd_m=0.006), **changes)


def live_plan(**changes):
    """Long enough, and with turns enough, to show the video's delay."""
    return replace(coarse_plan(lines=3, length_m=13, speed_m_s=1.5), **changes)


def metres(layer):
    return layer.to_crs(layer.estimate_utm_crs())


def true_weeds(flight):
    return gpd.GeoSeries(shapely.points(flight.weeds_lon_lat_deg), crs=4326)


def compare_weeds(run, flight, within_m=0.1):
    """The share of planted weeds that the map has in place, and mapped weeds for each planted one."""
    plants, crs = run.plants, run.summary["crs"]
    found = shapely.get_coordinates(plants[(plants.label == "weed") & plants.in_field].to_crs(crs).geometry)
    planted = shapely.get_coordinates(true_weeds(flight).to_crs(crs))
    assert len(planted) > 10
    return np.mean(KDTree(found).query(planted)[0] < within_m), len(found) / len(planted)


def assert_mapped_well(run, flight, within_m=0.1):
    recall, count = compare_weeds(run, flight, within_m)
    assert recall > 0.85
    assert 0.85 < count < 1.1
    assert run.summary["unseen_ha"] <= 0.01 * run.summary["field_ha"]


def codes(result):
    """Gives the codes of the notices of a summary, a prescription or an export."""
    return {notice["code"] for notice in result["notices"]}


def notice(result, code):
    (found,) = (one for one in result["notices"] if one["code"] == code)
    return found


def sprayed_area(run):
    zones = run.prescription.to_crs(run.summary["crs"])
    return zones[zones.rate_l_ha > 0].union_all()


def refilm(flight, change=lambda number, rgb: rgb, every=5, transfer=None, **encoder):
    """Passes frames of the card's video through `change(number, rgb)`, and drops those between. Few are ever mapped."""
    path = flight.card / "DJI_0001.MP4"
    with av.open(str(path)) as source:
        frames = [frame.to_ndarray(format="rgb24") for frame in islice(source.decode(video=0), 0, None, every)]
    with av.open(str(path), "w") as container:
        options = {"preset": "ultrafast", "crf": "18", "g": str(10 // every)} | encoder
        stream = container.add_stream("libx264", rate=10 // every, options=options)
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        stream.codec_context.colorspace = 1
        if transfer:
            stream.codec_context.color_trc = transfer
        for number, rgb in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(change(number * every, rgb), "rgb24")
            frame = frame.reformat(format="yuv420p", dst_colorspace="ITU709")
            if transfer:
                frame.color_trc = transfer
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def edit_subtitles(flight, pattern, replacement):
    srt = flight.card / "DJI_0001.SRT"
    text, count = re.subn(pattern, replacement, srt.read_text())
    assert count
    srt.write_text(text)


def save_photo(path, image, lon_deg=11.7, lat_deg=48.4, taken="2026:05:20 10:30:00", exif_tags=(), **dji_tags):
    """Tags it as a DJI drone does."""
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.FocalLengthIn35mmFilm: 24, ExifTags.Base.DateTimeOriginal: taken} | dict(
        exif_tags
    )
    lat, lon = ((int(degrees), 0, degrees % 1 * 3600) for degrees in (lat_deg, lon_deg))
    exif[ExifTags.IFD.GPSInfo] = {1: "N", 2: lat, 3: "E", 4: lon}
    tags = {"RelativeAltitude": 2.66, "GimbalYawDegree": 45, "GimbalPitchDegree": -90} | dji_tags
    xmp = "".join(f"<drone-dji:{name}>{value}</drone-dji:{name}>" for name, value in tags.items())
    image.save(path, quality=95, exif=exif, xmp=xmp.encode())
    return path


def as_photos(flight, name="DJI_{:04}.JPG", every=8, north_deg=0, **dji_tags):
    """Replaces the card's video with some of its frames. Their positions are wrong by `north_deg`."""
    video, srt = flight.card / "DJI_0001.MP4", flight.card / "DJI_0001.SRT"
    track = read_log(srt).track
    with av.open(str(video)) as container:
        for number, frame in enumerate(container.decode(video=0)):
            if number % every == 0:
                at = min(number + 1, len(track) - 1)  # Photos have no lag.
                place = track.lon_deg[at], track.lat_deg[at] + north_deg, f"2026:05:20 10:30:{number // every:02}"
                path = flight.card / name.format(number)
                save_photo(path, frame.to_image(), *place, GimbalYawDegree=track.yaw_deg[number], **dji_tags)
    video.unlink()
    srt.unlink()
    return flight
