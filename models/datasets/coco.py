"""COCO's JSON: one file for many images."""

from collections import defaultdict
from pathlib import Path, PureWindowsPath
from typing import Any, TypedDict

import numpy as np

from weedscout.models.datasets.labels import (
    Folder,
    LabelProblems,
    Labels,
    box_outline,
    points,
    polygon_outline,
    without_upload_hash,
)

SAME_EXTENT_PX = 2


class _Annotation(TypedDict, total=False):
    """The keys that are read. Their values have not been checked."""

    image_id: object
    category_id: object
    bbox: list[float]
    segmentation: object  # a list of polygons, or a mask
    iscrowd: int
    attributes: dict[str, object]


def read_coco(file: Path, content: dict[str, Any], folder: Folder, problems: LabelProblems) -> list[Labels]:
    names = {category["id"]: category["name"] for category in content["categories"]}
    plants_of: dict[Any, list[_Annotation]] = defaultdict(list)
    for plant in content["annotations"]:
        of_image = plants_of[plant["image_id"]]  # also for a crowd, so that its image is checked below
        if not _is_crowd(plant):
            of_image.append(plant)
    if crowds := sum(map(_is_crowd, content["annotations"])):
        problems.notes.append(f"{file}: {crowds} regions are marked as crowds, not as plants, and are left out.")
    if unlisted_ids := plants_of.keys() - {entry["id"] for entry in content["images"]}:
        problems.errors.append(f"{file}: has annotations for image {unlisted_ids.pop()!r}, which it does not list.")
    found, info = [], content.get("info")
    is_from_label_studio = isinstance(info, dict) and info.get("contributor") == "Label Studio"
    for entry in content["images"]:
        with problems.catching(f"{file}, image {entry.get('file_name')}"):
            original_name = without_upload_hash(PureWindowsPath(entry["file_name"]).name)
            if (image := folder.image(file, entry["file_name"], original_name)) is None:
                raise ValueError(f"is not in {folder.root}")
            plants, size = plants_of[entry["id"]], (entry.get("width"), entry.get("height"))
            if unknown := {plant["category_id"] for plant in plants} - names.keys():
                raise ValueError(f"category {unknown.pop()!r} is not among the file's categories")
            labels = Labels(
                image=image,
                file=file,
                species=[names[plant["category_id"]] for plant in plants],
                outlines=[_outline(plant) for plant in plants],
                polygons=[_polygons(plant) for plant in plants],
                stated_size_px=(int(size[0]), int(size[1])) if all(size) else None,
                is_drawn_upright=is_from_label_studio,
                split=folder.split(file, by_name=True) or folder.split(image),
            )
            found.append(labels)
    return found


def _is_crowd(plant: _Annotation) -> bool:
    """Returns whether an annotation is a crowd, and not a single plant.

    CVAT sets `iscrowd` on every mask, though each is one plant. Its masks are recognised by their `attributes`.
    """
    is_cvat_mask = isinstance(plant.get("segmentation"), dict) and "occluded" in (plant.get("attributes") or {})
    return bool(plant.get("iscrowd")) and not is_cvat_mask


def _polygons(plant: _Annotation) -> list[np.ndarray]:
    parts = plant.get("segmentation")
    return [points(part) for part in parts] if isinstance(parts, list) and any(parts) else []


def _outline(plant: _Annotation) -> np.ndarray:
    """Returns a plant's outline. Its box sets the extent, and its polygons set the shape if they fit the box."""
    shape = polygon_outline(np.vstack(parts)) if (parts := _polygons(plant)) else None
    if shape is not None and not plant.get("bbox"):
        return shape
    if len(corner_and_size := points(plant["bbox"])) != 2 or corner_and_size[1].min() < 0:
        raise ValueError(f"bbox {plant['bbox']} is not x, y, width and height")
    box = corner_and_size.cumsum(axis=0)
    if shape is None or np.abs([shape.min(axis=0), shape.max(axis=0)] - box).max() > SAME_EXTENT_PX:
        return box_outline(box)
    return box[0] + (shape - shape.min(axis=0)) * corner_and_size[1] / np.maximum(np.ptp(shape, axis=0), 1e-9)
