"""The columns of plants.gpkg."""

from pathlib import Path

import numpy as np
import shapely

from weedscout.geo.formats.geopackage import as_text, write_points
from weedscout.geo.points import to_lon_lat
from weedscout.survey.products.field_map import FieldMap

BOX_ERROR_SHARE = 0.25  # how far a box's centre may lie from its plant's centre, as a share of the plant's size


def write_plants(path: Path, mapped: FieldMap) -> None:
    card, viewpoints, frames = mapped.card, mapped.viewpoints, mapped.viewpoints.views.frames
    labels, species = as_text(card.labels(np.arange(len(card.classes))).tolist()), as_text(card.classes)
    images = as_text([viewpoints.file(frame).replace("\\", "/").rpartition("/")[2] for frame in frames.tolist()])
    pictures = as_text([viewpoints.kept_as(frame) for frame in frames.tolist()])
    time_s = viewpoints.pose_solution.time_s[frames].round(3)
    in_field, is_doubtful = mapped.in_field, mapped.is_doubtful

    def columns(rows: slice) -> dict[str, np.ndarray]:
        plants = mapped.plants[rows]
        left, top, right, bottom = plants.xyxy_px.T
        return {
            "label": labels.take(plants.class_id),
            "species": species.take(plants.class_id),
            "score": plants.score.astype(float).round(3),
            "size_m": plants.size_m.astype(float).round(3),
            "error_m": _errors_m(mapped, plants.view, plants.size_m),
            "in_field": in_field[rows],
            "doubtful": is_doubtful[rows],
            "checked": plants.is_checked,
            "image": images.take(plants.view),
            "time_s": time_s.take(plants.view),
            "frame": pictures.take(plants.view),
            "x": (((left + right) / 2).astype(float) - 0.5).round(1),  # Users count from the first pixel's centre.
            "y": (((top + bottom) / 2).astype(float) - 0.5).round(1),
        }

    bounds_m = shapely.total_bounds(viewpoints.views.outlines)
    write_points(path, to_lon_lat(viewpoints.map_frame, mapped.plants.xy_m, bounds_m), columns)


def _errors_m(mapped: FieldMap, view: np.ndarray, size_m: np.ndarray) -> np.ndarray:
    """Returns each plant's 95% position error. A run of format 3 keeps what it stated, which is its frame's alone."""
    frame_error_m = mapped.viewpoints.views.absolute_error_m[view]
    if "gnss" not in mapped.manifest:
        return frame_error_m.round(2)
    return np.sqrt(frame_error_m**2 + (BOX_ERROR_SHARE * size_m) ** 2).round(3)
