"""Making the plant table from the journal's frames: each plant on the map once, labelled with the help of the rows."""

from dataclasses import replace
from typing import Literal

import numpy as np
import shapely

from weedscout.geo.plants import Plants, deduplicate, georeference, rows_to_keep
from weedscout.geo.rows.types import RowHint
from weedscout.models.detections import Detections
from weedscout.models.format.card import ModelCard
from weedscout.survey.analysis.quality import Quality
from weedscout.survey.products.field_rows import FieldRows
from weedscout.survey.products.labelling import Ground, has_use_for_rows, label_field
from weedscout.survey.products.plant_table import PlantTable, table_source
from weedscout.survey.store.corrections import row_hint
from weedscout.survey.store.journal import Journal
from weedscout.survey.store.manifest import Manifest
from weedscout.survey.store.state import JournalState
from weedscout.survey.store.viewpoints import Viewpoints


def make_table(
    journal: Journal, state: JournalState, searched: shapely.Geometry, same_plant_share: float
) -> PlantTable:
    """`searched` is the ground in which to look for rows. `distinct_rows` explains `same_plant_share`."""
    viewpoints, card = state.viewpoints, _untaught_card(state.manifest)
    scene, views = viewpoints.scene, viewpoints.views
    # A plant detector's classes are only guesses, so two sightings in one place are one plant whatever they say.
    same_plant_share = same_plant_share if card.describes_plants else 0

    green = _sightings(journal, viewpoints, "green")
    green = deduplicate(scene, views, green, np.zeros(len(green), bool), same_plant_share)
    plants = _sightings(journal, viewpoints, "detections")
    kept = rows_to_keep(scene, views, plants, card.class_is_weed[plants.class_id], same_plant_share)
    first_of_view = np.searchsorted(plants.view, np.arange(len(views.frames)))
    plants = plants[kept]
    plants, qualities = _with_traits(journal, viewpoints, plants, kept - first_of_view[plants.view])
    table = PlantTable(card, plants, green, qualities=qualities, source=table_source(state))
    # A run of format 3 keeps the model's own labels.
    if state.manifest.get("is_labelled_by_rows") and has_use_for_rows(card):
        return _labelled(table, searched, row_hint(state.corrections, viewpoints))
    return table


def _sightings(journal: Journal, viewpoints: Viewpoints, kind: Literal["detections", "green"]) -> Plants:
    """Returns every view's boxes on the map. Their traits are left out, since many of them are duplicates."""
    parts = [journal.boxes(*viewpoints.source(frame), kind) for frame in viewpoints.views.frames.tolist()]
    view = np.repeat(np.arange(len(parts), dtype=np.int32), [len(part) for part in parts])
    boxes = Detections.join(parts)
    del parts  # to free their memory
    return georeference(viewpoints.scene, viewpoints.views, view, boxes)


def _with_traits(
    journal: Journal, viewpoints: Viewpoints, plants: Plants, number: np.ndarray
) -> tuple[Plants, list[Quality]]:
    """Returns the plants with their traits, and each view's quality. `number` is each plant's place in its frame."""
    frames, traits, qualities = viewpoints.views.frames.tolist(), plants.traits, []
    edges = np.searchsorted(plants.view, np.arange(len(frames) + 1))
    for frame, start, stop in zip(frames, edges, edges[1:], strict=False):
        result = journal.frame_result(*viewpoints.source(frame))
        assert result is not None
        qualities.append(result.quality)
        if stop > start:
            if start == 0:  # Only a frame that has plants shows how many traits there are.
                traits = np.empty((len(plants), result.detections.traits.shape[1]), np.float16)
            traits[start:stop] = result.detections.traits.take(number[start:stop], axis=0)
    return replace(plants, traits=traits), qualities


def _untaught_card(manifest: Manifest) -> ModelCard:
    """Returns the model's card without the examples that came from this run, whose answers teach it directly."""
    card = ModelCard(**manifest["model"])
    if manifest["model_sha256"] in manifest["taught"]:
        return replace(card, examples=card.examples[card.training.get("own_examples", 0) :])
    return card


def _labelled(table: PlantTable, searched: shapely.Geometry, hint: RowHint) -> PlantTable:
    labelling = label_field(table.card, [Ground(outline=searched, plants=table.plants, green=table.green)], hint=hint)
    labels = labelling.labels
    plants = replace(table.plants, class_id=labels.class_id, certainty=labels.certainty)
    return replace(table, plants=plants, beliefs=labels.beliefs, rows=FieldRows.of(labelling.rows[0], labels.verdict))
