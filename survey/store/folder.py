"""Locking a run's folder and replacing its outputs, without harming other files in it."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from weedscout.errors import ImageryError, RunError
from weedscout.files import SCRATCH_FILES, SCRATCH_FOLDER, disk_full_errors, move_over, remove, scratch_folder
from weedscout.survey.store.database import FILE_NAME
from weedscout.survey.store.journal import Journal, open_journal

FRAMES = "frames"
REPAIRED = "repaired"
ANNOTATED = "annotated"
SUMMARY, PRESCRIPTION, REPORT, FINDINGS = "summary.json", "prescription.geojson", "report.html", "findings.npz"
OVERVIEW, TAUGHT, PATCHES = "overview.tif", "taught.wsm", "patches.tif"
PLANTS, PLANT_TABLE, DENSITY_CELLS, DENSITY_RASTER = "plants.gpkg", "plant_table.npz", "density.geojson", "density.tif"
OUTPUTS = SUMMARY, PRESCRIPTION, REPORT, FINDINGS, OVERVIEW, PATCHES, DENSITY_CELLS, DENSITY_RASTER, PLANTS, PLANT_TABLE
STATUS, LATEST = LIVE_FILES = "live.json", "latest.jpg"


@contextmanager
def lock_run_folder(folder: Path) -> Iterator[Journal]:
    """Locks the folder and yields its journal.

    If a new run fails before it has any frame worth resuming from, what it created is removed.
    """
    existed, is_new = folder.exists(), not (folder / FILE_NAME).exists()
    if existed and not folder.is_dir():
        raise RunError(f"{folder}: is a file. Give --out a folder.")
    if is_new and (taken := [name for name in (*OUTPUTS, FRAMES, REPAIRED) if _holds_anything(folder / name)]):
        raise RunError(f"{folder}: already holds {taken[0]}, and is not a weedscout run. Give --out another folder.")
    with disk_full_errors(folder):
        (folder / FRAMES).mkdir(parents=True, exist_ok=True)
    is_unused = False
    try:
        with open_journal(folder, write=True) as journal:
            _remove_scratch_files(folder)
            try:
                yield journal
            except BaseException as error:
                is_unused = is_new and (isinstance(error, ImageryError) or not journal.pictures())
                raise
    finally:
        if is_unused:
            (folder / FILE_NAME).unlink()
            for name in (FRAMES, REPAIRED):
                shutil.rmtree(folder / name, ignore_errors=True)
            if not existed:
                with suppress(OSError):
                    folder.rmdir()


@contextmanager
def replacing(folder: Path, names: Sequence[str]) -> Iterator[Path]:
    """Yields a scratch folder, whose files then replace the files called `names` in a locked run.

    Old and new files are never mixed. The summary is removed first and put back last, so while it exists the other
    files are complete.
    """
    with scratch_folder(folder) as staged:
        yield staged
        for name in (SUMMARY, *names):
            remove(folder / name)
        for path in sorted(staged.iterdir(), key=lambda path: (path.name == SUMMARY, path.name)):
            move_over(path, folder / path.name)


def _holds_anything(path: Path) -> bool:
    return any(path.iterdir()) if path.is_dir() else path.exists()


def _remove_scratch_files(folder: Path) -> None:
    """Removes the scratch files that a killed process left behind."""
    shutil.rmtree(folder / SCRATCH_FOLDER, ignore_errors=True)
    for part in ("", FRAMES, REPAIRED, ANNOTATED):
        for scratch in (folder / part).glob(SCRATCH_FILES):
            scratch.unlink()
