"""Dividing the ground between frames, so that little is searched twice and nothing is missed."""

import numpy as np
import pytest
import shapely
from helpers import as_photos, assert_mapped_well, save_photo
from PIL import Image

from testkit.synthetic_ties import Faults, fly
from weedscout.stream.photos import read_tags
from weedscout.survey.frames.shares import shares
from weedscout.survey.store.journal import open_journal

MARGIN_M = 0.25


@pytest.mark.parametrize(
    "faults", [Faults(), Faults(k1=-0.1, hills_m=1), Faults(pitch_deg=-70), Faults(crab_deg=30)], ids=range(4)
)
def test_shares_cover_the_ground_even_around_a_frame_that_was_searched_too_little(faults):
    scene = fly(4, 8, faults, seed=0, features_a_frame=50).truth
    frames = np.roll(np.arange(32), -13)  # Frame 12, in the middle, comes last.
    offered_px = scene.whole_xyxy_px(frames)
    offered_px[-1] = 1200, 700, 2600, 1500
    shown = scene.footprints(frames, shapely.box(*offered_px.T))
    shapely.prepare(ground := shapely.union_all(shown).buffer(-0.05).intersection(shapely.box(-2, -4, 30, 30)))

    shares_px = shares(scene, frames, offered_px, np.full(32, MARGIN_M), ground, 31)
    searched = scene.footprints(frames, shapely.box(*np.vstack([shares_px, offered_px[-1]]).T))
    assert ground.difference(shapely.union_all(searched)).area < 0.01
    # Wherever the pictures allow it, a seam has a margin on both sides.
    inner, allowed = (shapely.union_all(shapely.buffer(one, -0.6 * MARGIN_M)) for one in (searched, shown))
    assert ground.intersection(allowed).difference(inner).area < 0.3
    if faults == Faults():
        assert shapely.area(searched).sum() < 1.45 * ground.area < 0.7 * shapely.area(shown).sum()


@pytest.mark.parametrize("has_boundary", [True, False])
def test_photos_whose_tags_misplace_their_shares_leave_no_gap(has_boundary, own_flight, map_it, tmp_path):
    photos = sorted(as_photos(own_flight, every=10).card.iterdir())
    options = {} if has_boundary else {"boundary": None, "rate_l_ha": None}
    expected = map_it(own_flight, out=tmp_path / "right", **options).summary
    with open_journal(tmp_path / "right") as journal:
        searched_px = np.array([journal.frame_result(*frame).request.search_xyxy_px for frame in journal.pictures()])
    if has_boundary:
        assert shapely.area(shapely.box(*searched_px.T)).mean() < 0.9 * np.prod(read_tags(photos[0]).size_px)
    for path in photos[len(photos) // 2 :]:  # The second line is tagged back to front.
        tags, image = read_tags(path), Image.open(path).copy()
        place = tags.pose["lon_deg"], tags.pose["lat_deg"], f"{tags.taken:%Y:%m:%d %H:%M:%S}"
        save_photo(path, image, *place, GimbalYawDegree=tags.pose["yaw_deg"] % 360 - 180)
    run = map_it(own_flight, **options)
    assert run.summary["seen_ha"] >= 0.98 * expected["seen_ha"]
    if has_boundary:
        assert_mapped_well(run, own_flight)
