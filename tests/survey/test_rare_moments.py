"""What happens only when threads or programs meet, when the disk fills, or when a field is unusually large."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import shapely
from rasterio import Affine
from threadpoolctl import threadpool_info, threadpool_limits

import weedscout
from weedscout.errors import DiskFullError, RunError
from weedscout.models.patches.card import CELLS, FINEST_GSD_M, TILE_PX
from weedscout.models.patches.projection import CODE_BYTES
from weedscout.parallel import one_blas_thread
from weedscout.survey.patches.cells import Cells
from weedscout.survey.products.findings_file import read_plant_table
from weedscout.survey.products.outputs import write_report
from weedscout.survey.store.state import JournalState
from weedscout.web.runs.run_session import RunSession


def while_writing(monkeypatch, action):
    """Makes another thread do something once the next writing of the files is nearly done. Gives its future."""
    done = []

    def report(*arguments):
        monkeypatch.undo()
        with ThreadPoolExecutor(1) as pool:
            done.append(pool.submit(action))
        write_report(*arguments)

    monkeypatch.setattr("weedscout.survey.products.outputs.write_report", report)
    return done


def test_an_answer_that_is_given_while_the_files_are_written_is_on_the_disk_at_once(own_run, tmp_path, monkeypatch):
    review = weedscout.Review(own_run)
    first, second = review.questions(2)

    def answer_and_copy():  # The copy is what a crash would leave.
        review.answer(second, "weed")
        return shutil.copytree(own_run.folder, tmp_path / "left", ignore=shutil.ignore_patterns(".*"))

    review.answer(first, "weed")
    done = while_writing(monkeypatch, answer_and_copy)
    review.apply()
    assert weedscout.Run(done[0].result()).summary["answers"]["weed"] == 2


def test_an_answer_that_fills_the_disk_while_the_files_are_written_says_so(own_run, monkeypatch):
    review = weedscout.Review(own_run)
    first, *others = review.questions(100)

    def answer_until_full():
        with review.journal(write=True) as journal:
            journal._database.execute("PRAGMA max_page_count = 1")  # It cannot fall below the present size.
        for _ in range(50):
            review.answer(others, "weed")

    review.answer(first, "weed")
    done = while_writing(monkeypatch, answer_until_full)
    review.apply()
    assert isinstance(done[0].exception(), DiskFullError)


def test_a_review_catches_up_with_a_prescription_that_was_made_while_it_loaded(own_run, monkeypatch):
    read = JournalState.read

    def read_and_prescribe(journal):
        monkeypatch.undo()
        state = read(journal)
        weedscout.prescribe(own_run, rate_l_ha=77)
        return state

    monkeypatch.setattr(JournalState, "read", read_and_prescribe)
    (review := weedscout.Review(own_run)).apply()
    assert review.snapshot.options.rate_l_ha == review.snapshot.summary["prescription"]["rate_l_ha"] == 77


def test_a_plant_table_with_a_damaged_directory_is_called_damaged(own_run):
    content = bytearray((path := own_run.folder / "plant_table.npz").read_bytes())
    content[content.rindex(b"PK\1\2") + 6] = 255  # the version of zip that the last member needs
    path.write_bytes(content)
    with pytest.raises(RunError, match=r"plant_table\.npz: is damaged"):
        read_plant_table(own_run.folder)


def test_overlapping_work_leaves_the_callers_blas_threads_as_they_were():
    def threads():
        return {library["num_threads"] for library in threadpool_info() if "numpy" in library["filepath"]}

    with threadpool_limits(2, "blas"):
        first, second = one_blas_thread(), one_blas_thread()
        first.__enter__()
        with second:
            first.__exit__(None, None, None)
            assert threads() == {1}
        assert threads() == {2}


def test_the_cells_of_a_long_diagonal_field_keep_their_places(monkeypatch):
    corners_m = np.array([[500_000.0, 5_000_000], [502_000, 4_998_000]])  # of two frames, with one tile each
    scene = SimpleNamespace(
        gsd_m=lambda frames: np.full(len(frames), FINEST_GSD_M),
        to_ground=lambda frames, xy_px: corners_m[frames] + xy_px * [FINEST_GSD_M, -FINEST_GSD_M],
    )
    views = SimpleNamespace(frames=np.arange(2), outlines=shapely.buffer(shapely.points(corners_m), 5))
    journal = SimpleNamespace(
        tile_boxes=lambda *_: np.array([[0, 0, TILE_PX, TILE_PX]]),
        tile_codes=lambda _, frame: np.full(CELLS * CODE_BYTES, frame, np.int8),
        blob=lambda _: b"",
    )
    monkeypatch.setattr("weedscout.survey.patches.cells.Projection.from_bytes", lambda _: None)
    cells = Cells.read(journal, SimpleNamespace(scene=scene, views=views, source=lambda frame: ("", frame)))
    for frame, middle_m in enumerate(corners_m + np.array([0.45, -0.45])):
        assert len(bag := cells.bag(middle_m)) > 100 and (bag == frame).all()


def test_the_page_prepares_no_shape_that_its_requests_share(own_run):
    """Threads that first use one prepared shape together hang or crash, but too rarely for a test to wait for it."""
    session = RunSession(own_run.folder)
    review, prescription = session.review, session.planned(None).prescription
    review.answer(review.spot_checks(1), "weed")
    review.alike(review.questions(1)[0])
    weed_map = review.snapshot.weed_map
    west_m, _, _, north_m = weed_map.field.bounds
    assert session.layers.prescription(Affine(0.02, 0, west_m, 0, -0.02, north_m), prescription).any()
    assert not shapely.is_prepared([weed_map.field, weed_map.unexplained, prescription.allowed]).any()
