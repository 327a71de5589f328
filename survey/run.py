"""The Python interface to a finished run folder."""

import shutil
import weakref
from pathlib import Path
from tempfile import mkdtemp

import geopandas as gpd

from weedscout.errors import RunError
from weedscout.survey.georef.readjustment import adjust_again, has_new_control_points
from weedscout.survey.products.field_map import read_field_map
from weedscout.survey.products.findings_file import has_plant_table, stored_table
from weedscout.survey.products.outputs import finished_pose_solution, read_summary, write_into, write_outputs
from weedscout.survey.products.summary import summarise
from weedscout.survey.store.folder import DENSITY_CELLS, FINDINGS, OVERVIEW, PLANTS, PRESCRIPTION, SUMMARY
from weedscout.survey.store.journal import Journal, open_journal
from weedscout.survey.store.state import JournalState
from weedscout.survey.store.summary_keys import Summary

# For each run that this program has corrected, the revision that it left. Writing the files is put off, so that a
# series of answers is quick, but it is still owed.
_owed: dict[Path, int] = {}


class Run:
    """A finished run, whose layers are in WGS 84.

    Each property is read again on every access, and includes every correction. Reading does not change the run: if its
    files are behind its journal, newer ones are made in a temporary folder. Only the files that this program's own
    corrections still owe are written first.
    """

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        self._preview: _Preview | None = None
        with open_journal(self.folder) as journal:
            finished_pose_solution(self.folder, journal)

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r})"

    @property
    def summary(self) -> Summary:
        return read_summary(self._file(SUMMARY).parent)

    @property
    def plants(self) -> gpd.GeoDataFrame:
        return gpd.read_file(self._file(PLANTS))

    @property
    def density(self) -> gpd.GeoDataFrame:
        return gpd.read_file(self._file(DENSITY_CELLS))

    @property
    def prescription(self) -> gpd.GeoDataFrame | None:
        """The spray zones, or None if the run has no prescription, as when no rate was given."""
        return gpd.read_file(self._file(PRESCRIPTION)) if self.summary["prescription"] else None

    def rebuild(self) -> None:
        """Writes every output again from the journal. This needs neither the memory card nor the model."""
        with open_journal(self.folder, write=True) as journal:
            rebuild(journal)

    def _file(self, name: str) -> Path:
        if not (path := self._current_folder() / name).is_file():
            raise RunError(f"{path}: is missing. Run.rebuild() writes it again from the journal.")
        return path

    def _current_folder(self) -> Path:
        """Returns a folder whose files include every correction."""
        with open_journal(self.folder) as journal:
            if not _is_behind(journal):
                return self.folder
            if _owed.get(self.folder.resolve()) != journal.revision:
                if self._preview is None or self._preview.revision != journal.revision:
                    self._preview = _Preview(journal)
                return self._preview.folder
        return up_to_date(self).folder


class _Preview:
    """A run's files as its journal would now make them, in a temporary folder that lasts as long as this object."""

    def __init__(self, journal: Journal) -> None:
        self.folder, self.revision = Path(mkdtemp(prefix="weedscout-")), journal.revision
        weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)
        if has_new_control_points(journal):  # Aligning again changes the journal, so it needs a copy.
            journal.copy_to(self.folder)
            Run(self.folder).rebuild()
        else:
            state = JournalState.read(journal)
            mapped = read_field_map(journal, state, stored_table(journal.folder))
            write_into(self.folder, journal, mapped, summarise(mapped, state.revision), with_overview=False)


def owe_files(journal: Journal) -> None:
    """Notes that this program has just corrected the run, and has yet to write its files."""
    _owed[journal.folder.resolve()] = journal.revision


def aligned_state(journal: Journal) -> JournalState:
    """Returns the journal's state, after aligning the flight again if its control points have changed."""
    solution = finished_pose_solution(journal.folder, journal)
    if has_new_control_points(journal):
        adjust_again(journal, solution)
    return JournalState.read(journal)


def rebuild(journal: Journal, *, is_correction: bool = False) -> None:
    """Writes the run's files from the journal. After a mere correction, it starts from the stored plant table."""
    state = aligned_state(journal)
    write_outputs(  # Neither the table nor the map is given a name here, so that their memory can be freed early.
        journal,
        read_field_map(journal, state, stored_table(journal.folder) if is_correction else None),
        state.revision,
        is_correction=is_correction,
    )


def is_out_of_date(folder: Path) -> bool:
    """Returns whether the run has been corrected since its files were written."""
    with open_journal(folder) as journal:
        return (folder / SUMMARY).is_file() and _is_behind(journal)


def needs_writing(journal: Journal) -> bool:
    """Returns whether the run's files are out of date, or an essential one is missing."""
    has_all = all((journal.folder / name).is_file() for name in (FINDINGS, OVERVIEW))
    return _is_behind(journal) or not (has_all and has_plant_table(journal.folder))


def up_to_date(run: Run | str | Path) -> Run:
    """Returns the run, after writing its files if they need it."""
    run = run if isinstance(run, Run) else Run(run)
    with open_journal(run.folder) as journal:
        if not needs_writing(journal):
            return run
    with open_journal(run.folder, write=True) as journal:
        rebuild(journal, is_correction=True)
    return run


def _is_behind(journal: Journal) -> bool:
    return not (journal.folder / SUMMARY).is_file() or read_summary(journal.folder)["revision"] != journal.revision
