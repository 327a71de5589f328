"""Kills and full disks: a few of those that benchmarks/kills.py tries by the dozen."""

import numpy as np
import pytest

pytest.importorskip("resource", reason="these faults need fork and a limit on the size of files")

import weedscout
from testkit.faults import INTERRUPT, KILL, SIZE_LIMIT, Fault, size_limit
from testkit.interruptions import Case, Inputs, contents, draw_faults
from weedscout.errors import DiskFullError


@pytest.fixture
def inputs(flight, run, tmp_path):
    inputs = Inputs(tmp_path, flight)
    inputs.run = run.folder
    return inputs


def test_a_map_resumes_from_its_first_moment_and_its_last(inputs, tmp_path):
    case = Case(inputs.map, tmp_path / "disk", tmp_path / "before")
    for fault in (Fault(KILL, step=4), Fault(KILL, step=case.undisturbed.ending_steps - 4, from_ending=True)):
        assert case.try_out(fault).status


@pytest.mark.parametrize("name", ["prescribe", "export"])
def test_seeded_faults_leave_the_old_files_or_the_new(name, inputs, tmp_path):
    case = Case(getattr(inputs, name), tmp_path / "disk", tmp_path / "before")
    faults = list(
        draw_faults([SIZE_LIMIT, KILL, KILL, SIZE_LIMIT, INTERRUPT], case.undisturbed, np.random.default_rng(0))
    )
    assert sum(bool(case.try_out(fault).status) for fault in faults) >= 3


def test_a_broken_off_second_mapping_leaves_the_first_its_own_detections(flight, inputs, map_it):
    def interrupt(finished, asked):
        if finished == asked > 4:
            raise KeyboardInterrupt

    before = contents((first := map_it(flight, boundary=inputs.narrow_boundary)).folder)
    with pytest.raises(KeyboardInterrupt):
        map_it(flight, progress=interrupt)
    first.rebuild()
    assert before.items() <= contents(first.folder).items()


@pytest.mark.parametrize("target", ["agras", "shapefile"])
def test_no_file_of_an_export_is_silently_cut_short(target, run, tmp_path):
    weedscout.export(run, target, stick := tmp_path / "stick")
    whole = contents(stick)
    for size in {(stick / name).stat().st_size for name in whole if name.endswith((".shp", ".dbf", ".tiff"))}:
        with size_limit(size - 1), pytest.raises(DiskFullError, match="the disk is full"):
            weedscout.export(run, target, stick)
    assert contents(stick) == whole


def test_a_full_disk_leaves_a_run_as_it_was(own_run):
    before = contents(own_run.folder)
    with (
        size_limit((own_run.folder / "plants.gpkg").stat().st_size - 1),
        pytest.raises(DiskFullError, match="run: the disk"),
    ):
        own_run.rebuild()
    assert contents(own_run.folder) == before and not list(own_run.folder.glob(".*"))
