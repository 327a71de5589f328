"""Detecting in plain images, and drawing what was found."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypedDict

import cv2
import numpy as np
from PIL import Image

from weedscout.cores import usable_cores
from weedscout.errors import ImageryError, SettingError
from weedscout.files import as_paths, written_whole
from weedscout.images import IMAGE_SUFFIXES, read_rgb
from weedscout.models.boxes import corners
from weedscout.models.detections import Detections
from weedscout.models.detector import Detector

WEED_RGB, CROP_RGB = (255, 40, 200), (60, 220, 255)  # both stand out from soil and leaf, also to colour-blind eyes
MAX_ENLARGED_PX = 500e6


class Found(TypedDict):
    image: str
    label: str
    species: str
    score: float
    doubtful: bool
    xyxy: list[float]


def detect(
    images: str | Path | Sequence[str | Path],
    *,
    model: str | Path | Detector = "default",
    min_score: float | None = None,
    gsd_m: float | None = None,
    draw: str | Path | None = None,
    unexplained: bool = False,
) -> list[Found]:
    """The plants in images, or in folders of them. `draw` names a folder for copies with the boxes drawn in.

    Without `gsd_m`, the ground size of a pixel, images are taken to be at the model's own resolution.
    `unexplained` adds the patches of green that no plant explains, labelled "green" and scored by their green share.
    """
    paths = image_files(images)
    detector = Detector.load(model, min_score)
    card = detector.card
    if gsd_m is not None and not 1e-4 <= gsd_m <= (card.max_gsd_m or 1):
        raise SettingError(
            f"--gsd is {gsd_m:g}; the {card.name} model takes 0.0001 to {card.max_gsd_m or 1:g} m a pixel."
        )
    drawings = _drawing_paths(paths, Path(draw)) if draw else {}

    def one(path: Path) -> list[Found]:
        rgb = read_rgb(path)
        if (pixels := rgb[..., 0].size * card.scale_for(gsd_m) ** 2) > MAX_ENLARGED_PX:
            raise ImageryError(
                f"{path}: would have {pixels / 1e6:,.0f} megapixels at the model's resolution, and "
                f"{MAX_ENLARGED_PX / 1e6:.0f} are allowed. Check --gsd, or cut the image up."
            )
        found = detector.detect(rgb, gsd_m)
        if drawings:
            with written_whole(drawings[path]) as scratch:
                Image.fromarray(draw_boxes(rgb, found, card.class_is_weed)).save(scratch, quality=92)
        green = detector.unexplained(rgb, found, gsd_m) if unexplained else Detections.empty()
        both = Detections.join([found, green])
        rows = zip(
            [*card.labels(found.class_id), *["green"] * len(green)],
            [*card.species(found.class_id), *[""] * len(green)],
            both.score.astype(float).round(4).tolist(),
            card.is_doubtful(found.class_id, found.score).tolist() + [True] * len(green),
            both.xyxy_px.astype(float).round(1).tolist(),
            strict=True,
        )
        return [Found(image=str(path), label=a, species=b, score=c, doubtful=d, xyxy=e) for a, b, c, d, e in rows]

    with ThreadPoolExecutor(usable_cores()) as pool:
        return [plant for plants in pool.map(one, paths) for plant in plants]


def image_files(images: str | Path | Sequence[str | Path]) -> list[Path]:
    paths = []
    for given in as_paths(images):
        inside = (
            sorted(p for p in given.glob("[!.]*") if p.suffix.lower() in IMAGE_SUFFIXES) if given.is_dir() else [given]
        )
        if not inside:
            raise ImageryError(f"{given}: holds no images.")
        paths += inside
    return list(dict.fromkeys(paths))


def draw_boxes(rgb: np.ndarray, found: Detections, class_is_weed: np.ndarray) -> np.ndarray:
    canvas, thickness = rgb.copy(), max(2, max(rgb.shape) // 1200)
    outlines = corners(found.xyxy_px).round().astype(np.int32)
    is_weed = class_is_weed[found.class_id]
    for rows, colour in ((~is_weed, CROP_RGB), (is_weed, WEED_RGB)):
        cv2.polylines(canvas, list(outlines[rows]), True, colour, thickness)
    return canvas


def _drawing_paths(images: list[Path], folder: Path) -> dict[Path, Path]:
    """Names that replace no file, whether an input, an earlier drawing or one another."""
    folder.mkdir(parents=True, exist_ok=True)
    taken, drawings = {path.name.casefold() for path in folder.iterdir()}, {}
    for image in images:
        name, copy = f"{image.stem}.detected.jpg", 1
        while name.casefold() in taken:
            name, copy = f"{image.stem}.detected-{copy + 1}.jpg", copy + 1
        taken.add(name.casefold())
        drawings[image] = folder / name
    return drawings
