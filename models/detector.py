"""Finding plants in an image of any size."""

from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from weedscout.errors import SettingError
from weedscout.models import green
from weedscout.models.card import ModelCard
from weedscout.models.detections import Detections
from weedscout.models.modelfile import ModelFile, read_model
from weedscout.models.runtime import OpenVinoNetwork
from weedscout.models.searching import BATCH_PX, Network, search
from weedscout.models.tiling import TILE_PX, plan_tiles
from weedscout.models.vegetation import green_outside

NEAR_ENOUGH_SCALE = 0.1  # training covers this much; resampling would only blur
GREEN_STEP_PX = 2  # of the model's; video and JPEG keep colour no finer


@dataclass(frozen=True)
class Detector:
    """Safe to call from several threads."""

    card: ModelCard
    network: Network
    digest: str
    tile_px: int = TILE_PX
    batch_px: int = BATCH_PX  # the most that the network is given in one call

    @classmethod
    def load(cls, model: "str | Path | ModelFile | Detector" = "default", min_score: float | None = None) -> "Detector":
        if isinstance(model, Detector):
            detector = model
        elif model == green.CARD.name:
            detector = cls(green.CARD, green.find_green, green.CARD.name)
        else:
            file = model if isinstance(model, ModelFile) else read_model(model)
            detector = cls(file.card, OpenVinoNetwork(file), file.digest, file.card.tile_px)
        if min_score is None:
            return detector
        if not 0 < min_score < 1:
            raise SettingError(f"--min-score is {min_score}; it must lie between 0 and 1.")
        return replace(detector, card=detector.card.with_threshold(min_score))

    def detect(
        self, rgb: np.ndarray, gsd_m: float | None = None, wanted_xyxy: np.ndarray | None = None, is_video: bool = False
    ) -> Detections:
        """Boxes in the image's own pixels. With `gsd_m`, it is first brought to the model's ground resolution.

        `wanted_xyxy` limits the search to a rectangle.
        """
        full_size_px = np.array(rgb.shape[1::-1])
        rgb = at_model_scale(rgb, self.card, gsd_m)
        size_px = rgb.shape[1], rgb.shape[0]
        to_model_px = np.tile(size_px / full_size_px, 2)
        wanted = np.array([0, 0, *size_px]) if wanted_xyxy is None else (wanted_xyxy * to_model_px).round().astype(int)
        tiles = plan_tiles(tuple(wanted), size_px, self.tile_px)
        min_score = self.card.threshold(gsd_m, is_video)
        found = search(rgb, tiles, self.network, min_score, self.card.class_is_weed, self.batch_px)
        return found.with_boxes(found.xyxy_px / to_model_px)

    def unexplained(
        self, rgb: np.ndarray, found: Detections, gsd_m: float | None = None, wanted_xyxy: np.ndarray | None = None
    ) -> Detections:
        """Patches of green in none of the boxes `found`. Each one's score is the green share of its box."""
        if self.card == green.CARD:
            return Detections.empty()
        whole = np.array([0, 0, *rgb.shape[1::-1]])
        x0, y0, x1, y1 = whole if wanted_xyxy is None else wanted_xyxy.round().clip(0).astype(int)
        corner_px, step_px = np.array([x0, y0, x0, y0]), max(1, round(GREEN_STEP_PX / self.card.scale_for(gsd_m)))
        left = green_outside(rgb[y0:y1, x0:x1], found.xyxy_px - corner_px, step_px)
        return left.with_boxes(left.xyxy_px + corner_px)


def at_model_scale(rgb: np.ndarray, card: ModelCard, gsd_m: float | None) -> np.ndarray:
    scale = card.scale_for(gsd_m)
    return rgb if abs(scale - 1) <= NEAR_ENOUGH_SCALE else resized(rgb, scale)


def resized(rgb: np.ndarray, scale: float) -> np.ndarray:
    width, height = np.maximum(1, (np.array(rgb.shape[1::-1]) * scale).round().astype(int))
    return cv2.resize(rgb, (width, height), interpolation=cv2.INTER_AREA if scale < 0.6 else cv2.INTER_LINEAR)
