"""What a finished run's journal says at one moment, apart from its frames."""

from dataclasses import dataclass
from typing import Self

from weedscout.survey.store.corrections import Correction, read_corrections
from weedscout.survey.store.journal import Journal
from weedscout.survey.store.manifest import Manifest
from weedscout.survey.store.pose_solution import PoseSolution
from weedscout.survey.store.viewpoints import Viewpoints


@dataclass(frozen=True, eq=False, kw_only=True)
class JournalState:
    """A run's files are made from one of these, so corrections can go on being added meanwhile."""

    revision: int
    manifest: Manifest
    corrections: list[Correction]
    viewpoints: Viewpoints

    @classmethod
    def read(cls, journal: Journal) -> Self:
        with journal.held_still():
            solution = journal.pose_solution()
            assert solution is not None  # `Run` refuses one that was never finished.
            return cls.of(journal, solution, journal.manifest())

    @classmethod
    def of(cls, journal: Journal, solution: PoseSolution, manifest: Manifest) -> Self:
        """Takes poses and a manifest that need not have been stored yet."""
        viewpoints, corrections = Viewpoints.of(journal, solution, manifest), read_corrections(journal)
        return cls(revision=journal.revision, manifest=manifest, corrections=corrections, viewpoints=viewpoints)
