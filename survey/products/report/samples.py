"""Choosing pictures of plants for the report, from the few that the journal keeps of each frame."""

import base64
import io

import numpy as np
from PIL import Image

from weedscout.survey.analysis.chips import read_chips
from weedscout.survey.products.field_map import FieldMap
from weedscout.survey.products.findings_file import Sample
from weedscout.survey.store.journal import Journal

FRAMES_OPENED = 40
PER_GROUP = 6


def choose_samples(mapped: FieldMap, journal: Journal) -> list[Sample]:
    """Returns pictures of typical and doubtful weeds and crop, from the weediest frame of each part of the flight."""
    plants, is_weed, frames = mapped.plants, mapped.is_weed, mapped.viewpoints.views.frames
    is_candidate = mapped.in_field & ~plants.is_checked
    candidates = np.flatnonzero(is_candidate)  # They are in the order of their views.
    # A crop plant counts for a little, so that a frame with only crop beats an empty one.
    weediness = np.bincount(view_of := plants.view[candidates], is_weed[candidates] + 1e-3, len(frames))
    chips: dict[int, Image.Image] = {}
    for part in np.array_split(np.arange(len(frames)), FRAMES_OPENED):
        if not len(part):
            continue
        view = part[weediness[part].argmax()]
        result = journal.frame_result(*mapped.viewpoints.source(frames[view]))
        rows = candidates[slice(*np.searchsorted(view_of, [view, view + 1]))]
        assert result is not None
        left_px = plants.xyxy_px[rows, 0]
        for box, chip in zip(result.detections.xyxy_px, read_chips(result.chips_jpeg), strict=False):
            alike = rows[left_px == box[0]]
            chips |= dict.fromkeys(alike[(plants.xyxy_px[alike] == box).all(axis=1)].tolist(), chip)

    samples, shown = [], np.array(list(chips), int)
    # A faint smudge is surely no crop, but that does not make it a sure weed.
    sureness = plants.score * np.nan_to_num(plants.certainty, nan=1)
    for label, is_kind in (("weed", is_weed), ("crop", ~is_weed)):
        if not len(rows := shown[is_kind[shown]]):
            continue
        rows, count = rows[np.argsort(sureness[rows], kind="stable")], min(PER_GROUP, len(rows) // 2)
        from_median = np.abs(sureness[rows[count:]] - np.median(sureness[is_candidate & is_kind]))
        groups = {"typical": rows[count:][np.argsort(from_median, kind="stable")[:PER_GROUP]], "doubtful": rows[:count]}
        samples += [
            _sample(f"{name} {label}", mapped, row, chips[row], sureness[row])
            for name, group in groups.items()
            for row in group
        ]
    return samples


def _sample(group: str, mapped: FieldMap, row: int, chip: Image.Image, sureness: float) -> Sample:
    chip.save(buffer := io.BytesIO(), "JPEG", quality=85)
    return {
        "group": group,
        "jpeg_base64": base64.b64encode(buffer.getvalue()).decode(),
        "species": mapped.card.classes[mapped.plants.class_id[row]],
        "score": round(float(sureness), 2),
        "size_m": round(float(mapped.plants.sides_m[row].max()), 3),
    }
