"""Green on green, through the interfaces that users call."""

import asyncio
import shutil
import zipfile

import geopandas as gpd
import numpy as np
import pytest
import rasterio
import shapely
from fields import read_run, save
from helpers import as_photos, cli, codes, metres, notice
from pasture import EPSG, draw_pasture, hub, lon_lat
from pasture import downloaded as downloaded
from pasture import remembering_tiles as remembering_tiles

import weedscout
from weedscout.errors import FieldError, ModelError, RunError, SettingError
from weedscout.models.patches import weights
from weedscout.models.patches.cpu import OpenVinoCells
from weedscout.ray_app.detecting import DetectorReplica, detector_through
from weedscout.survey.analysis.workers import Workers
from weedscout.survey.mapping import survey
from weedscout.survey.patches import cells
from weedscout.survey.store.journal import open_journal

OPTIONS = {"model": "patches", "rate_l_ha": 200, "gnss": "rtk"}
pytestmark = pytest.mark.usefixtures("remembering_tiles")


@pytest.fixture(scope="module")
def pasture(tmp_path_factory):
    return draw_pasture(tmp_path_factory.mktemp("pasture"))


@pytest.fixture(scope="module")
def described(downloaded, pasture, tmp_path_factory):
    return weedscout.map_flight(pasture.card, tmp_path_factory.mktemp("run"), boundary=pasture.boundary, **OPTIONS)


@pytest.fixture
def review(described, tmp_path):
    return weedscout.Review(shutil.copytree(described.folder, tmp_path / "run"))


@pytest.fixture
def tiles_described(monkeypatch):
    counts, describe = [], OpenVinoCells.__call__
    monkeypatch.setattr(OpenVinoCells, "__call__", lambda *given: counts.append(len(given[1])) or describe(*given))
    return counts


def mark(review, places_m, label, species=""):
    for place in lon_lat(places_m):
        review.example(*place, label, species)


def chances(run, places_m):
    with rasterio.open(run.folder / "patches.tif") as file:
        return np.ravel(list(file.sample(places_m)))


def is_sprayed(run, places_m):
    return read_run(run, EPSG).rates_at(places_m) > 0


def test_the_field_is_unseen_until_it_has_enough_marks_of_both_kinds(review, pasture):
    assert chances(review.run, pasture.grass) == pytest.approx(0.5)
    mark(review, pasture.docks[:8], "weed")
    mark(review, [*pasture.grass[:4], pasture.grass[0] + 0.1], "crop")  # The last is the first again.
    run = review.apply()
    assert run.summary["seen_ha"] == 0 and run.density.weed_cover.isna().all() and is_sprayed(run, pasture.grass).all()
    assert "8 of weed, and 4 of other" in notice(run.summary, "too_few_marks")["sentence"]
    assert chances(run, pasture.docks[8:]).min() > chances(run, pasture.grass).max()

    mark(review, pasture.grass[4:5], "crop")
    assert "too_few_marks" not in codes(review.apply().summary)
    review.undo()
    assert review.apply().summary["seen_ha"] == 0


def test_marks_find_the_other_weeds_and_leave_unlike_ground_unseen(review, pasture):
    mark(review, pasture.docks[:6], "weed", "dock")
    mark(review, pasture.thistles[:6], "weed", "Thistle")
    mark(review, pasture.grass[:10], "crop")
    run, weeds = review.apply(), np.vstack([pasture.docks, pasture.thistles])
    figures, south = run.summary["patches"], pasture.far_from_weeds
    assert chances(run, weeds).min() > 0.5 > figures["threshold"] > chances(run, pasture.grass).max()
    assert is_sprayed(run, weeds).all() and not is_sprayed(run, south).any()
    pieces = run.plants.to_crs(EPSG)
    for name, places in (("dock", pasture.docks[6:]), ("Thistle", pasture.thistles[6:])):
        assert set(pieces.species.iloc[pieces.sindex.nearest(shapely.points(places))[1]]) == {name}
    density = run.density.to_crs(EPSG).dropna(subset="weed_cover")
    assert density.weed_cover[density.intersects(shapely.multipoints(weeds))].min() > 0.05
    assert density.weed_cover[density.intersects(shapely.multipoints(south))].max() == 0
    assert (figures["weed_hit"]["right"], figures["crop_spared"]["right"]) == (12, 10)
    assert "100% of the marked weed (12 of 12)" in (run.folder / "report.html").read_text("utf-8")

    # The track is like nothing marked. It has a chance all the same, and it is asked about.
    assert "unlike any ground" in notice(run.summary, "unseen")["sentence"] and is_sprayed(run, pasture.track).all()
    assert (chances(run, pasture.track) >= 0).all() and 0.1 < figures["unlike_share"] < 0.25
    track_lon = lon_lat(pasture.track)[:, 0].min() - 1e-5
    assert any(place["lon"] > track_lon and place["label"] == "green" for place in review.questions(4))
    assert len(review.brush(lon_lat(pasture.track), "crop")["lon_lat"]) == 12
    assert review.apply().summary["patches"]["unlike_share"] < figures["unlike_share"] / 2  # Its verge is still unlike.


def test_a_part_of_the_field_is_mapped_as_it_is_within_the_whole(review, pasture, monkeypatch):
    mark(review, pasture.docks[:6], "weed", "dock")
    mark(review, pasture.thistles[:6], "weed", "thistle")
    mark(review, pasture.grass[:6], "crop")
    marked = review.refit().marked
    grid = marked.cells.grid
    whole = marked.over(grid)
    monkeypatch.setattr(cells, "PART_PX", 50)
    for part in marked.cells.parts():
        (top, left), weeds = marked.cells.corner_of(part), marked.over(part)
        inside = np.s_[top : top + part.shape[0], left : left + part.shape[1]]
        np.testing.assert_allclose(weeds.chance, whole.chance[inside], rtol=2e-3)
        assert np.array_equal(weeds.is_weed * (weeds.target + 1), (whole.is_weed * (whole.target + 1))[inside])
    assert marked.at(pasture.docks)[0] == pytest.approx(whole.chance[grid.cells_of(pasture.docks)], rel=2e-3)

    # From afar, the page is given fewer pixels that tell the same.
    far = marked.over(marked.cells.part_to_show(np.array(marked.described.field.bounds), 1))
    assert far.grid.cell_m == pytest.approx(4 * grid.cell_m)
    assert (
        far.is_weed[far.grid.cells_of(pasture.docks)].all() and not far.is_weed[far.grid.cells_of(pasture.grass)].any()
    )


def test_marks_that_tell_nothing_are_shown_to_and_spare_nothing(review, pasture):
    mark(review, pasture.grass[:10], "weed")
    mark(review, pasture.grass[10:20], "crop")
    figures = review.apply().summary["patches"]
    assert figures["weed_hit"]["right"] + figures["crop_spared"]["right"] <= 14
    assert is_sprayed(review.run, pasture.grass[20:]).mean() > 0.8


def test_it_says_when_more_marks_have_stopped_helping(review, pasture):
    weeds = np.vstack([pasture.docks, pasture.thistles])
    for start, has_settled in ((0, False), (1, True)):
        mark(review, weeds[start::2], "weed")
        mark(review, pasture.grass[start::2], "crop")
        assert review.refit().summary["patches"]["has_settled"] is has_settled


def test_saved_marks_start_the_next_field(review, pasture, tmp_path, tiles_described):
    with pytest.raises(RunError, match="no marks to save"):
        weedscout.teach(review.run)
    mark(review, pasture.docks[:8], "weed", "dock")
    mark(review, pasture.grass[:8], "crop")
    weedscout.teach(review.run, marks := tmp_path / "docks.wsm")
    other = draw_pasture(tmp_path / "next", seed=1)
    run = weedscout.map_flight(other.card, tmp_path / "next/run", boundary=other.boundary, **OPTIONS | {"model": marks})
    assert chances(run, other.docks).min() > 0.5 > chances(run, other.grass).max()
    assert "another field" in notice(run.summary, "too_few_marks")["sentence"] and "dock" in set(run.plants.species)
    assert run.summary["patches"]["weed_hit"] is None and is_sprayed(run, other.track).all()

    # The run keeps the marks and the descriptors, so it needs neither their file nor the network again.
    tiles_described.clear()
    moved = shutil.move(marks, tmp_path / "moved.wsm")
    run.rebuild()
    assert run.summary["patches"]["saved_marks"] == 16
    assert weedscout.map_flight(other.card, run.folder, model="patches").summary["seen_ha"] == 0
    assert weedscout.Review(run).start_from(moved).summary["seen_ha"] > 0 and not tiles_described

    with zipfile.ZipFile(moved) as whole, zipfile.ZipFile(marks, "w") as damaged:
        for name in whole.namelist():
            damaged.writestr(name, whole.read(name)[: -9 if name.endswith("safetensors") else None])
    with pytest.raises(ModelError, match=r"docks\.wsm: cannot be used"):
        review.start_from(marks)
    with pytest.raises(ModelError, match="holds no marks"):
        review.start_from("default")


@pytest.mark.parametrize("kind", ["video", "photos"])
def test_a_flight_is_described_once_and_resumed(downloaded, own_flight, kind, tmp_path, tiles_described):
    flight = as_photos(own_flight, every=5) if kind == "photos" else own_flight
    whole = metres(gpd.read_file(flight.boundary))
    field = whole.centroid[0].buffer(1.5, cap_style="square")
    options = {"boundary": save(tmp_path / "part.geojson", field, epsg=whole.crs.to_epsg()), **OPTIONS}

    def interrupt(finished, total):
        if sum(tiles_described) > 8:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        weedscout.map_flight(flight.card, tmp_path / "run", progress=interrupt, **options)
    run = weedscout.map_flight(flight.card, tmp_path / "run", **options)
    with rasterio.open(run.folder / "patches.tif") as file, open_journal(run.folder) as journal:
        inside = shapely.get_coordinates(field.buffer(-0.05).segmentize(0.1))
        assert np.ravel(list(file.sample(inside))) == pytest.approx(0.5)
        described_m2 = (file.read(1) >= 0).sum() * file.res[0] ** 2
        tiles = sum(len(journal.tile_boxes(*frame)) for frame in journal.pictures())
    assert tiles * (224 * 0.004) ** 2 < 1.8 * described_m2
    tiles_described.clear()
    weedscout.map_flight(flight.card, run.folder, **options)
    assert not tiles_described


def test_what_does_not_go_with_marks_is_refused(review, run, pasture, tmp_path):
    place = lon_lat(pasture.grass)[0]
    for error, words, call in [
        (SettingError, "weed or crop", lambda: review.example(*place, "none")),
        (FieldError, "not described", lambda: review.example(place[0] + 0.001, place[1], "weed")),
        (SettingError, "too long", lambda: review.brush([place, place + 0.01], "weed")),
        (SettingError, "takes no marks", lambda: weedscout.Review(run).example(*place, "weed")),
        (RunError, "mapped by marking", lambda: weedscout.export_labels(review.run, tmp_path / "labels")),
        (ModelError, "finds no single plants", lambda: weedscout.detect(pasture.card, model="patches")),
        (
            SettingError,
            "cannot map a feed",
            lambda: weedscout.live("rtsp://127.0.0.1:9/a", tmp_path / "live", **OPTIONS),
        ),
    ]:
        with pytest.raises(error, match=words):
            call()
    assert not review.corrections()


def test_only_download_fetches_and_only_the_pinned_file_is_kept(downloaded, pasture, tmp_path, monkeypatch):
    monkeypatch.setenv(weights.FOLDER_VARIABLE, str(folder := tmp_path / "models"))
    for content, status, words in ((b"other weights", 200, "was not kept"), (b"", 404, "status 404")):
        with hub(monkeypatch, content, status), pytest.raises(ModelError, match=words):
            weedscout.download("patches")
    assert not list(folder.iterdir())
    with hub(monkeypatch, (downloaded / weights.FILE_NAME).read_bytes()) as asked:
        with pytest.raises(ModelError, match="`weedscout download patches`"):
            weedscout.map_flight(pasture.card, tmp_path / "run", model="patches")
        assert not asked
        result = cli("download", "patches", "--to", own := tmp_path / "own")
        assert f"--model {own}" in result.stdout and weedscout.download("patches", own) == own
        assert asked == [f"/facebook/dinov2-small/resolve/{weights.REVISION}/model.safetensors"]
    (own / weights.FILE_NAME).rename(own / "model.safetensors")  # as in a copy of the publisher's folder
    assert weedscout.map_flight(pasture.card, tmp_path / "run", model=own).summary["patches"]
    (own / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(ModelError, match="is damaged"):
        weedscout.map_flight(pasture.card, tmp_path / "other", model=own)


def test_a_replica_describes_the_ground_as_this_process_does(described, pasture, tmp_path):
    replica = DetectorReplica("cpu", "green", 1, 1 << 20)

    class Remote(Workers):
        def detector(self, model, device="auto"):
            return detector_through(lambda name, *given: asyncio.run(getattr(replica, name)(*given)), model, False)

    options = {"boundary": pasture.boundary, **OPTIONS}
    survey([pasture.card], tmp_path / "run", options, lambda finished, total: None, workers=Remote())
    ours, theirs = (weedscout.Review(folder).snapshot.marked.cells for folder in (described.folder, tmp_path / "run"))
    assert np.array_equal(ours.codes, theirs.codes) and ours.codes.any()
