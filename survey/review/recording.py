"""Checking a new correction against the run, and adding it to the journal or taking it out again."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import shapely

from weedscout.errors import FieldError, SettingError, WeedscoutError
from weedscout.geo.boundary import check_size
from weedscout.geo.density import check_cell_count
from weedscout.geo.spraying.weed_map import WeedMap
from weedscout.models.format.card import ModelCard, tidy_name
from weedscout.survey.georef.readjustment import adjust_again
from weedscout.survey.options.spraying import plain_text
from weedscout.survey.review.snapshot import Snapshot
from weedscout.survey.store.corrections import Area, Correction, Kind, anchors_at, read_corrections
from weedscout.survey.store.journal import Journal
from weedscout.survey.store.viewpoints import Viewpoints

MAX_SPECIES, MAX_SPECIES_CHARACTERS = 50, 40


def new_correction(
    journal: Journal, snapshot: Snapshot, kind: Kind, xy_m: np.ndarray, details: Mapping[str, Any]
) -> Correction:
    """Returns a correction that is anchored to the frames. `details` are its other fields."""
    viewpoints = snapshot.viewpoints
    new = Correction(
        kind=kind,
        lon_lat_deg=viewpoints.map_frame.to_lon_lat(xy_m).tolist(),
        anchors=anchors_at(xy_m, viewpoints),
        map_error_m=snapshot.weed_map.error_m,
        **details,
    )
    return replace(new, species=_species(new, snapshot.taught.table.card, journal))


def add_correction(journal: Journal, viewpoints: Viewpoints, correction: Correction) -> Correction:
    """Returns the correction with its id. A control point is kept only if the flight can be aligned to it."""
    added = replace(correction, id=journal.add_correction(correction.as_json()))
    if correction.kind == "control":
        try:
            adjust_again(journal, viewpoints.pose_solution)
        except WeedscoutError:
            journal.remove_correction(added.id)
            raise
    return added


def remove_correction(journal: Journal, viewpoints: Viewpoints, correction: Correction) -> None:
    if correction.kind == "control":  # Align first, so that a failure leaves the run as it was.
        adjust_again(journal, viewpoints.pose_solution, without=correction.id)
    journal.remove_correction(correction.id)


def check_area(kind: Area, area: shapely.Polygon, weed_map: WeedMap) -> None:
    if not area.is_valid or area.area < 0.01:
        raise FieldError("The outline crosses itself, or encloses nothing. Draw it once round the area.")
    if kind == "boundary":
        check_size(area, "The boundary")
        check_cell_count(area, weed_map.grid.cell_m)
        if area.intersection(weed_map.seen).area < 1:
            raise FieldError("The boundary holds none of the ground that was filmed.")


def _species(answer: Correction, card: ModelCard, journal: Journal) -> str:
    """Tidies and checks a species' name, which will become the name of a class and of a column."""
    if not (name := tidy_name(plain_text(answer.species))) or answer.label == "none":
        return ""
    if len(name) > MAX_SPECIES_CHARACTERS or "=" in name:
        raise SettingError(f"A species' name has at most {MAX_SPECIES_CHARACTERS} characters, and no =.")
    known = dict(zip(map(str.casefold, card.classes), card.labels(np.arange(len(card.classes))), strict=True))
    known |= {one.species.casefold(): one.label for one in read_corrections(journal) if one.species}
    if known.setdefault(name.casefold(), answer.label) != answer.label:
        raise SettingError(f"{name} is already the name of a {known[name.casefold()]}. Choose another.")
    if len(known) > max(MAX_SPECIES, len(card.classes)):
        raise SettingError(f"A run may have {MAX_SPECIES} species.")
    return name
