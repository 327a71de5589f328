import json
import shutil
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import geopandas as gpd
import pytest
from geopandas.testing import assert_geodataframe_equal
from helpers import assert_mapped_well, small_plan
from pydantic import TypeAdapter

import weedscout
from weedscout.errors import RunError
from weedscout.survey.demo.synthetic_flight import fly
from weedscout.survey.products.report.page import write_report
from weedscout.survey.store.journal import open_journal
from weedscout.survey.store.manifest import Manifest
from weedscout.survey.store.summary_keys import Summary


def test_every_output_comes_back_from_the_journal_alone(run, tmp_path):
    shutil.copy(run.folder / "journal.sqlite", tmp_path)
    rebuilt = weedscout.Run(tmp_path)
    rebuilt.rebuild()
    for name in ("summary.json", "density.geojson", "density.tif", "prescription.geojson"):
        assert (tmp_path / name).read_bytes() == (run.folder / name).read_bytes(), name
    assert_geodataframe_equal(rebuilt.plants, run.plants)


def test_the_way_that_a_large_field_is_cut_up_does_not_change_its_map(own_run, run, monkeypatch):
    monkeypatch.setattr("weedscout.geo.duplicates.STRIP_SIGHTINGS", 20)
    monkeypatch.setattr("weedscout.geo.plants.BLOCK_BOXES", 50)
    monkeypatch.setattr("weedscout.geo.spraying.zones.RUNS_AT_ONCE", 10)
    own_run.rebuild()
    assert_geodataframe_equal(own_run.plants, run.plants)
    assert len(own_run.prescription) > len(run.prescription)
    for rate in (0, 200):
        cut, whole = (one.prescription.query(f"rate_l_ha == {rate}").union_all() for one in (own_run, run))
        assert (cut ^ whole).area < 1e-3 * whole.area


def test_a_correction_gives_the_files_that_the_journal_alone_gives(own_run, tmp_path):
    review, table = weedscout.Review(own_run), own_run.folder / "plant_table.npz"
    written_ns, (first, second) = table.stat().st_mtime_ns, review.questions(2)
    lon, lat = first["lon"], first["lat"]

    def assert_as_if_rebuilt():
        shutil.copy(own_run.folder / "journal.sqlite", tmp_path)
        (rebuilt := weedscout.Run(tmp_path)).rebuild()
        for name in ("summary.json", "density.geojson", "prescription.geojson", "report.html"):
            assert (tmp_path / name).read_bytes() == (own_run.folder / name).read_bytes(), name
        assert_geodataframe_equal(rebuilt.plants, own_run.plants)

    review.answer(first, "weed", "thistle")
    review.apply()
    review.answer(second, "none")
    review.draw("boundary", [(lon - 3e-5, lat - 2e-5), (lon + 3e-5, lat - 2e-5), (lon, lat + 2e-5)])
    weedscout.prescribe(own_run)  # It finds the plants in their file, and not in the review's memory.
    assert_as_if_rebuilt()
    assert table.stat().st_mtime_ns == written_ns
    review.no_rows()
    review.apply()
    assert_as_if_rebuilt()


def test_reading_a_run_that_another_program_has_corrected_writes_nothing(own_run, tmp_path):
    review = weedscout.Review(own_run)
    review.answer(review.questions(1), "weed", "thistle")
    copy = weedscout.Run(shutil.copytree(own_run.folder, tmp_path / "copy"))
    before = {path: path.stat().st_mtime_ns for path in [copy.folder, *copy.folder.iterdir()]}
    assert copy.summary["answers"]["weed"] == 1 and copy.plants.checked.sum() == 1
    assert copy.density.count_thistle.sum() > 0 and len(copy.prescription)
    assert {path: path.stat().st_mtime_ns for path in before} == before


def test_an_answer_is_taken_while_the_files_are_being_written(own_run, monkeypatch):
    review, is_writing, may_go_on = weedscout.Review(own_run), threading.Event(), threading.Event()
    first, second = review.questions(2)

    def slow_report(*arguments):
        is_writing.set()
        assert may_go_on.wait(60)
        write_report(*arguments)

    monkeypatch.setattr("weedscout.survey.products.outputs.write_report", slow_report)
    review.answer(first, "weed")
    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(review.apply)
        assert is_writing.wait(60)
        review.answer(second, "weed")
        assert review.refit().summary["answers"]["weed"] == 2 and not writing.done()
        may_go_on.set()
        writing.result()
    assert review.snapshot.summary["answers"]["weed"] == 2
    assert json.loads((own_run.folder / "summary.json").read_bytes())["answers"]["weed"] == 1
    weedscout.prescribe(own_run)
    assert json.loads((own_run.folder / "summary.json").read_bytes())["answers"]["weed"] == 2


def test_a_killed_run_resumes_to_the_same_map(run, flight, tmp_path, map_it):
    program = """if True:
        import os, sys, weedscout
        card, out, boundary = sys.argv[1:]
        weedscout.map_flight(card, out, boundary=boundary, gnss="rtk", progress=lambda done, _: done == 8 and os._exit(9))
    """
    assert (
        subprocess.run([sys.executable, "-c", program, flight.card, tmp_path / "run", flight.boundary]).returncode == 9
    )
    with pytest.raises(RunError, match="not finished"):
        weedscout.Run(tmp_path / "run")
    resumed = map_it(flight)
    assert_geodataframe_equal(resumed.plants, run.plants)
    assert resumed.summary["inputs"][0]["frames_decoded"] <= run.summary["inputs"][0]["frames_decoded"] - 8


def test_a_new_rate_reuses_the_frames_and_no_rate_leaves_no_old_prescription(own_run, flight, map_it):
    again = map_it(flight, rate_l_ha=150)
    assert set(again.prescription.rate_l_ha) == {0, 150}
    assert again.summary["inputs"][0]["frames_decoded"] == 1
    assert not (map_it(flight, rate_l_ha="none").folder / "prescription.geojson").exists()


def test_another_model_never_meets_old_detections(own_run, flight, map_it):
    again = map_it(flight, model="green")
    assert set(again.plants.species) == {"vegetation"}
    assert len(list((again.folder / "frames").iterdir())) == again.summary["frames"]["used"]


def test_a_second_battery_joins_the_run_after_the_first_card_is_gone(own_flight, map_it):
    srt = own_flight.card / "DJI_0001.SRT"
    cues = srt.read_text().split("\n\n")
    srt.write_text("\n\n".join(cues[:70]))
    assert map_it(own_flight).summary["unseen_ha"] > 0.001

    (own_flight.card / "DJI_0001.MP4").rename(own_flight.card / "DJI_0002.MP4")
    srt.rename(own_flight.card / "DJI_0002.SRT").write_text("\n\n".join(cues[70:]))
    run = map_it(own_flight, rate_l_ha=None)
    assert run.summary["prescription"]["rate_l_ha"] == 200
    assert_mapped_well(run, own_flight)
    assert set(run.plants.image) == {"DJI_0001.MP4", "DJI_0002.MP4"}


def test_a_new_flight_under_an_old_file_name_is_added_not_swapped_in(own_run, tmp_path, map_it):
    later = fly(tmp_path, small_plan(lines=1, seed=1))
    srt = later.card / "DJI_0001.SRT"
    srt.write_text(srt.read_text().replace(" 10:30:", " 11:15:"))
    assert [recording["start"][11:16] for recording in map_it(later).summary["inputs"]] == ["10:30", "11:15"]


def test_a_refused_second_attempt_leaves_the_map_as_it_was(own_run, flight, map_it, tmp_path):
    before, field = own_run.summary, gpd.read_file(flight.boundary)
    for north_deg in (6.5e-5, 1.3e-4):
        field.set_geometry(field.translate(0, north_deg)).to_file(tmp_path / "beside.geojson")
        with pytest.raises(weedscout.WeedscoutError, match="lies inside"):
            map_it(flight, boundary=tmp_path / "beside.geojson")
        own_run.rebuild()
        assert own_run.summary == before


def test_another_flight_does_not_replace_a_run(own_run, tmp_path, map_it):
    before = own_run.summary
    with pytest.raises(RunError, match="another flight"):
        map_it(fly(tmp_path, small_plan(lines=1, length_m=3, lon_lat_deg=(7, 50))))
    assert own_run.summary == before


def test_files_that_are_not_ours_are_left_alone(flight, tmp_path, map_it):
    (tmp_path / "summary.json").write_text("mine")
    with pytest.raises(RunError, match=r"already holds summary\.json"):
        map_it(flight, out=tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_two_writers_cannot_share_a_run(own_run, flight, map_it):
    with open_journal(own_run.folder, write=True), pytest.raises(RunError, match="another weedscout is working"):
        map_it(flight)


def test_the_stored_types_do_not_load_numpy_before_the_command_has_set_its_threads():
    program = "import sys, weedscout.cli.main, weedscout.survey.store.settings; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_a_newer_format_is_refused(own_run):
    with closing(sqlite3.connect(own_run.folder / "journal.sqlite")) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(RunError, match="newer weedscout"):
        weedscout.Run(own_run.folder)


def test_the_stored_json_has_exactly_its_declared_types(run):
    with open_journal(run.folder) as journal:
        TypeAdapter(Manifest).validate_json(json.dumps(journal.manifest()), extra="forbid")
    summary = TypeAdapter(Summary).validate_json((run.folder / "summary.json").read_bytes(), extra="forbid")
    assert summary.keys() == run.summary.keys()
