"""A run that is held in memory while it is corrected, and whose files follow the corrections."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from weedscout.errors import BusyError
from weedscout.survey.products.field_map import read_field_map
from weedscout.survey.products.findings_file import stored_table
from weedscout.survey.products.outputs import write_outputs
from weedscout.survey.products.taught_field import TaughtField
from weedscout.survey.review.snapshot import Snapshot
from weedscout.survey.run import Run, aligned_state, needs_writing
from weedscout.survey.store.corrections import Correction, read_corrections
from weedscout.survey.store.database import database_errors
from weedscout.survey.store.journal import Journal, open_journal
from weedscout.survey.store.state import JournalState


class OpenRun:
    """It is safe to use from several threads, and one of them may add corrections while another writes the files.

    The journal takes one writer and refuses a second. So the thread that writes the files lends out its journal.
    """

    def __init__(self, run: Run | str | Path) -> None:
        self.run = run if isinstance(run, Run) else Run(run)
        # A thread that needs both locks takes the first one first.
        self._files_lock, self._journal_lock = threading.RLock(), threading.RLock()
        self._lent: Journal | None = None
        self._snapshot: Snapshot | None = None

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Keeps other threads from the run, so that the caller may open its journal or replace its files."""
        with self._files_lock, self._journal_lock:
            yield

    @contextmanager
    def journal(self, *, write: bool = False) -> Iterator[Journal]:
        """Yields the journal for a brief use, even while the files are being written."""
        _ = self.snapshot  # Loading it later would take the locks in the wrong order.
        with self._journal_lock:
            if self._lent:
                with database_errors(self.run.folder):
                    yield self._lent
            else:
                with open_journal(self.run.folder, write=write) as journal:
                    yield journal

    @property
    def snapshot(self) -> Snapshot:
        """The run as its files last showed it. While they are being rewritten, this is the previous snapshot."""
        if self._snapshot is None:
            self.apply()
        elif self._snapshot.is_old and self._files_lock.acquire(blocking=False):
            try:
                with suppress(BusyError):
                    self.apply()
            finally:
                self._files_lock.release()
        assert self._snapshot is not None
        return self._snapshot

    def apply(self) -> Run:
        """Brings the run's files up to date with the corrections that were made before this call."""
        with self._files_lock:
            with self._journal_lock, open_journal(self.run.folder) as journal:
                is_current = not needs_writing(journal)
                if is_current and (self._snapshot is None or self._snapshot.is_old):
                    self._snapshot = Snapshot(journal, self._taught)
            if not is_current:
                self._write_files()
        return self.run

    def refit(self) -> Snapshot:
        """Returns the run with every answer so far learnt. That writes no file, so it is quicker than `apply`."""
        with self.journal() as journal:
            is_learnt = self._learn_answers(journal)
        if not is_learnt:
            self.apply()
        return self.snapshot

    @property
    def _taught(self) -> TaughtField | None:
        return self._snapshot.taught if self._snapshot else None

    def _write_files(self) -> None:
        with self._lending() as (journal, state):
            earlier = self._taught
            table = earlier.table if earlier and earlier.table.source else stored_table(journal.folder)
            mapped = read_field_map(journal, state, table, earlier)
            write_outputs(journal, mapped, state.revision, is_correction=True)
            snapshot = Snapshot(journal, mapped.taught, state)
            with self._journal_lock:
                self._snapshot = snapshot
                self._learn_answers(journal)  # Those that came meanwhile must not vanish from the page.

    @contextmanager
    def _lending(self) -> Iterator[tuple[Journal, JournalState]]:
        """Yields the journal and its present state, and lets other threads use it until the block ends."""
        with self._journal_lock, open_journal(self.run.folder, write=True) as journal:
            state, self._lent = aligned_state(journal), journal
            self._journal_lock.release()  # It is held while the journal opens and closes, but not in between.
            try:
                yield journal, state
            finally:
                self._journal_lock.acquire()
                self._lent = None

    def _learn_answers(self, journal: Journal) -> bool:
        """Brings the snapshot's answers up to date. Returns False if other corrections need the files to be written."""
        snapshot = self._snapshot
        assert snapshot is not None
        if (corrections := read_corrections(journal)) == snapshot.corrections:
            return True
        if _without_answers(corrections) != _without_answers(snapshot.corrections):
            return False
        self._snapshot = snapshot.with_answers(corrections, journal.revision)
        return True


def _without_answers(corrections: Sequence[Correction]) -> list[Correction]:
    return [one for one in corrections if one.kind not in ("plant", "example")]
