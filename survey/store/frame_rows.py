"""A frame's result as a row of the journal."""

import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import shapely

from weedscout.geo.alignment.features import Features
from weedscout.models.detections import Detections
from weedscout.notices import Cause
from weedscout.survey.analysis.frame import FrameRequest, FrameResult
from weedscout.survey.analysis.quality import Quality

_BOX = np.dtype([("xyxy_px", "<f4", 4), ("score", "<f4"), ("class_id", "<i2")])
_FORMAT_3_COLUMNS = """fault, gsd_m, searched_xyxy_px, detections, green, feature_xy_px, descriptors, descriptor_bytes,
    legible_px_wkb, thumbnail_jpeg, chips_jpeg"""


def result_columns(format_version: int) -> str:
    """Returns the SQL that selects a row of the kind that `as_row` makes."""
    return f"{_FORMAT_3_COLUMNS}, {'NULL, NULL' if format_version == 3 else 'traits, quality'}"


def as_row(result: FrameResult) -> tuple[object, ...]:
    request, features = result.request, result.features
    return (
        *(result.fault or "", request.gsd_m, json.dumps(request.search_xyxy_px.tolist())),
        *(packed(result.detections), packed(result.green)),
        *(features.xy_px.astype("<f4").tobytes(), features.descriptors.tobytes(), features.descriptors.shape[1]),
        *(shapely.to_wkb(result.legible_px), result.thumbnail_jpeg, result.chips_jpeg),
        *(packed_traits(result.detections), json.dumps(asdict(result.quality))),
    )


def as_result(index: int, row: Sequence[Any]) -> FrameResult:
    fault, gsd_m, searched, found, green, xy_px, descriptors, width, legible, thumbnail, chips, traits, quality = row
    read = np.frombuffer
    features = Features(read(xy_px, "<f4").reshape(-1, 2), read(descriptors, "u1").reshape(-1, width))
    request = FrameRequest(index, np.array(json.loads(searched)), gsd_m)
    plants = unpacked(found)
    if traits:
        plants = replace(plants, traits=read(traits, "<f2").reshape(len(plants), -1))
    return FrameResult(
        request,
        Cause(fault) if fault else None,
        detections=plants,
        green=unpacked(green),
        features=features,
        legible_px=shapely.from_wkb(legible),
        thumbnail_jpeg=thumbnail,
        chips_jpeg=chips,
        quality=Quality(**json.loads(quality or "{}")),
    )


def packed(found: Detections) -> bytes:
    return np.rec.fromarrays([found.xyxy_px, found.score, found.class_id], _BOX).tobytes()


def packed_traits(found: Detections) -> bytes:
    return found.traits.astype("<f2").tobytes()


def unpacked(blob: bytes) -> Detections:
    boxes = np.frombuffer(blob, _BOX)
    return Detections(boxes["xyxy_px"].copy(), boxes["score"].copy(), boxes["class_id"].copy())
