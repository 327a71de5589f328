"""Pictures of plants, cut from the frames that the run keeps."""

import base64
import io
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from weedscout.survey.fieldmap import FieldMap

FRAMES_OPENED = 3  # a 4K frame takes over a tenth of a second to decode
PER_GROUP = 6
SIDE_PX = 176
LEAST_GROUND_M = 0.3


def cut_samples(mapped: FieldMap) -> list[dict[str, Any]]:
    """Typical and doubtful weeds and crop, from the weediest frame of each part of the flight."""
    plants, is_weed, frame_count = mapped.plants, mapped.is_weed, len(mapped.viewpoints.views.frames)
    worth = np.bincount(plants.view, mapped.in_field * (is_weed + 1e-3), frame_count)
    views = [part[worth[part].argmax()] for part in np.array_split(np.arange(frame_count), FRAMES_OPENED) if len(part)]
    with ThreadPoolExecutor(FRAMES_OPENED) as pool:
        frames = pool.map(mapped.viewpoints.kept_picture, mapped.viewpoints.views.frames[views].tolist())
    pictures = {view: rgb for view, rgb in zip(views, frames, strict=True) if rgb is not None}
    is_shown, samples = mapped.in_field & np.isin(plants.view, list(pictures)), []
    for label, is_kind in (("weed", is_weed), ("crop", ~is_weed)):
        if not len(rows := np.flatnonzero(is_shown & is_kind)):
            continue
        rows, count = rows[np.argsort(plants.score[rows], kind="stable")], min(PER_GROUP, len(rows) // 2)
        from_median = np.abs(plants.score[rows[count:]] - np.median(plants.score[mapped.in_field & is_kind]))
        groups = {"typical": rows[count:][np.argsort(from_median, kind="stable")[:PER_GROUP]], "doubtful": rows[:count]}
        samples += [
            {"group": f"{name} {label}", **_cut(mapped, row, pictures[plants.view[row]])}
            for name, group in groups.items()
            for row in group
        ]
    return samples


def _cut(mapped: FieldMap, row: int, rgb: np.ndarray) -> dict[str, Any]:
    plant = mapped.plants[np.array([row])]
    scene, frame = mapped.viewpoints.scene, mapped.viewpoints.views.frames[plant.view]
    scale = rgb.shape[1] / scene.camera(frame[0]).size_px[0]  # photos are kept as smaller previews
    px_per_m = scale * scene.focal_px(frame)[0] / scene.depth_m(frame, plant.xy_px)[0]
    side_px = min(round(max(LEAST_GROUND_M, 1.6 * plant.size_m[0]) * px_per_m) + 1, *rgb.shape[:2])
    centre_px = plant.xy_px[0] * scale
    left, top = np.clip(centre_px - side_px / 2, 0, np.array(rgb.shape[1::-1]) - side_px).astype(int)
    image = Image.fromarray(rgb[top : top + side_px, left : left + side_px]).resize((SIDE_PX, SIDE_PX))
    box_px = (centre_px - (left, top) + np.outer([-0.5, 0.5], plant.sides_m[0]) * px_per_m) * SIDE_PX / side_px
    ImageDraw.Draw(image).rectangle(np.add(box_px.ravel(), (-4, -4, 4, 4)).tolist(), outline="white", width=2)
    image.save(buffer := io.BytesIO(), "JPEG", quality=85)
    return {
        "jpeg_base64": base64.b64encode(buffer.getvalue()).decode(),
        "species": mapped.card.classes[plant.class_id[0]],
        "score": round(float(plant.score[0]), 2),
        "size_m": round(float(plant.size_m[0]), 3),
    }
