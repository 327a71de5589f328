"""Finding plants in an image of any size."""

from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from weedscout.errors import SettingError
from weedscout.images import Yuv420
from weedscout.models import green
from weedscout.models.card import ModelCard
from weedscout.models.detections import Detections
from weedscout.models.modelfile import ModelFile, read_model
from weedscout.models.runtime import OpenVinoNetwork
from weedscout.models.searching import BATCH_PX, FrameNetwork, Network, merged, search
from weedscout.models.tiling import AREA_BELOW_SCALE, TILE_PX, plan_tiles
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
    device: str = "the CPU"  # in words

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
        self,
        rgb: np.ndarray,
        gsd_m: float | None = None,
        wanted_xyxy: np.ndarray | None = None,
        is_video: bool = False,
        yuv: Yuv420 | None = None,
    ) -> Detections:
        """Boxes in the image's own pixels. With `gsd_m`, it is first brought to the model's ground resolution.

        `wanted_xyxy` limits the search to a rectangle. `yuv` is the same image, which is quicker to send to a GPU.
        """
        scale, full_size_px = _resampling(self.card, gsd_m), np.array(rgb.shape[1::-1])
        size_px, min_score = _size_px(rgb, scale), self.card.threshold(gsd_m, is_video)
        to_model_px = np.tile(size_px / full_size_px, 2)
        wanted = np.array([0, 0, *size_px]) if wanted_xyxy is None else (wanted_xyxy * to_model_px).round().astype(int)
        tiles = plan_tiles(tuple(wanted), size_px, self.tile_px)
        if isinstance(self.network, FrameNetwork):
            in_tiles, tile = self.network.in_frame(yuv or rgb, size_px, tiles, min_score)
            found = merged(in_tiles, tile, tiles, size_px, self.card.class_is_weed)
        else:
            found = search(resized(rgb, scale), tiles, self.network, min_score, self.card.class_is_weed, self.batch_px)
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
    return resized(rgb, _resampling(card, gsd_m))


def resized(rgb: np.ndarray, scale: float) -> np.ndarray:
    interpolation = cv2.INTER_AREA if scale < AREA_BELOW_SCALE else cv2.INTER_LINEAR
    return rgb if scale == 1 else cv2.resize(rgb, _size_px(rgb, scale), interpolation=interpolation)


def _resampling(card: ModelCard, gsd_m: float | None) -> float:
    return 1 if abs((scale := card.scale_for(gsd_m)) - 1) <= NEAR_ENOUGH_SCALE else scale


def _size_px(rgb: np.ndarray, scale: float) -> tuple[int, int]:
    return max(1, round(rgb.shape[1] * scale)), max(1, round(rgb.shape[0] * scale))
