"""Taking a folder for a run without harming what is in it."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from weedscout.errors import ImageryError, RunError
from weedscout.survey.journal import FILE_NAME, Journal, open_journal

FRAMES = "frames"
REPAIRED = "repaired"
SUMMARY, PRESCRIPTION, REPORT, FINDINGS = "summary.json", "prescription.geojson", "report.html", "findings.npz"
OVERVIEW = "overview.tif"
OUTPUTS = (SUMMARY, PRESCRIPTION, REPORT, FINDINGS, OVERVIEW, "density.geojson", "density.tif", "plants.gpkg")


@contextmanager
def claimed(folder: Path) -> Iterator[Journal]:
    """The folder's journal, locked. A new run that fails with no frame worth resuming from leaves nothing behind."""
    existed, is_new = folder.exists(), not (folder / FILE_NAME).exists()
    if existed and not folder.is_dir():
        raise RunError(f"{folder}: is a file. Give --out a folder.")
    if is_new and (taken := [name for name in (*OUTPUTS, FRAMES, REPAIRED) if (folder / name).exists()]):
        raise RunError(f"{folder}: already holds {taken[0]}, and is not a weedscout run. Give --out another folder.")
    (folder / FRAMES).mkdir(parents=True, exist_ok=True)
    is_unused = False
    try:
        with open_journal(folder, write=True) as journal:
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
