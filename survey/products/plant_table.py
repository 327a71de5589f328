"""Everything that was found in a field, as it stands before the user's answers."""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from functools import cached_property

import numpy as np

import weedscout
from weedscout.geo.plants import Plants
from weedscout.models.classifier.basis import Described
from weedscout.models.classifier.beliefs import Beliefs
from weedscout.models.classifier.patchiness import Places
from weedscout.models.format.card import ModelCard
from weedscout.survey.analysis.quality import Quality
from weedscout.survey.products.field_rows import FieldRows
from weedscout.survey.store.corrections import row_hint
from weedscout.survey.store.state import JournalState

_MANIFEST_KEYS = "model", "model_sha256", "taught", "is_labelled_by_rows", "field_wkb"


@dataclass(frozen=True, eq=False)
class PlantTable:
    card: ModelCard
    plants: Plants  # Those that were judged to be no plant are here too, as NO_PLANT, since answers may overrule that.
    green: Plants  # the patches that no detection explains
    beliefs: Beliefs | None = None  # None if the model does not describe its plants, which then cannot be taught
    rows: FieldRows | None = None  # None if no search for rows was made
    qualities: list[Quality] = field(default_factory=list)  # of each view
    source: str = ""  # what `table_source` gave when it was made; empty if it must not be used for another map

    @cached_property
    def described(self) -> Described | None:
        if self.beliefs is None:
            return None
        plants = self.plants
        return Described(traits=plants.traits, size_m=plants.size_m, score=plants.score, beliefs=self.beliefs)

    @cached_property
    def places(self) -> Places:
        return Places(np.zeros(len(self.plants), np.int8), self.plants.xy_m)


def table_source(state: JournalState) -> str:
    """Returns a digest of all that a plant table depends on. Answers, drawn areas and spray options are no part of it.

    The frames' detections change only with the model, or when the run is mapped again, which removes its files.
    """
    solution = state.viewpoints.pose_solution
    facts: list[object] = [state.manifest.get(key) for key in _MANIFEST_KEYS]
    facts += [weedscout.__version__, asdict(row_hint(state.corrections, state.viewpoints))]
    facts += [recording["digest"] for recording in state.viewpoints.recordings]
    digest = hashlib.sha256(json.dumps(facts, sort_keys=True).encode())
    poses = solution.scene.poses[solution.view_frames]
    for array in solution.view_frames, solution.view_part_px_wkb, solution.view_is_tied, *vars(poses).values():
        digest.update(array.tobytes())
    return digest.hexdigest()
