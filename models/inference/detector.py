"""Finding plants in an image of any size."""

from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from weedscout.errors import ModelError, SettingError
from weedscout.images import Yuv420, interpolation_for
from weedscout.models.boxes import area
from weedscout.models.detections import Detections
from weedscout.models.format.card import USUAL_GSD_M, ModelCard
from weedscout.models.format.model_file import ModelFile
from weedscout.models.loading import read_model
from weedscout.models.patches.cpu import OpenVinoCells
from weedscout.models.patches.layers import Layers
from weedscout.models.patches.weights import SHA256, read_weights
from weedscout.models.runtime import green
from weedscout.models.runtime.cpu import OpenVinoNetwork
from weedscout.models.runtime.sliced_inference import BATCH_PX, FrameNetwork, Network, merged, search
from weedscout.models.tiling import TILE_PX, plan_tiles
from weedscout.models.traits import Traits
from weedscout.models.vegetation import CANOPY_SQUARE_M, Backstop, green_outside

NEAR_ENOUGH_SCALE = 0.1  # a scale this near to 1 is ignored: training covers it, and resampling would blur
FAINT_SCORE_SHARE = 2 / 3  # of the threshold
GREEN_STEP_PX = 2  # in the model's pixels; video and JPEG store colour no finer than this
CLEAR_GREEN_STEP_M, CLEAR_GREEN_M2 = 0.012, 0.002


@dataclass(frozen=True)
class Detector:
    """A model that is ready to find plants. It is safe to call from several threads."""

    card: ModelCard
    network: Network
    digest: str
    tile_px: int = TILE_PX
    batch_px: int = BATCH_PX  # the most pixels that the network is given in one call
    device: str = "the CPU"  # where it runs, as shown to the user
    saved_marks: bytes = b""  # the tensors of `SavedMarks`, if it is `patches` with the marks of another field

    @classmethod
    def load(cls, model: "str | Path | ModelFile | Detector" = "default", min_score: float | None = None) -> "Detector":
        if isinstance(model, Detector):
            detector = model
        elif model == green.CARD.name:
            detector = cls(green.CARD, green.find_green, green.CARD.name)
        else:
            file = model if isinstance(model, ModelFile) else read_model(model)
            if file.card.describes_cells:
                detector = cls.of_cells(
                    file, OpenVinoCells(Layers.of(read_weights(None if file is model else str(model))))
                )
            else:
                detector = cls(file.card, OpenVinoNetwork(file), file.digest, file.card.tile_px)
        if min_score is None:
            return detector
        if not 0 < min_score < 1:
            raise SettingError(f"--min-score is {min_score}; it must lie between 0 and 1.")
        return replace(detector, card=detector.card.with_threshold(min_score))

    @classmethod
    def of_cells(cls, file: ModelFile, network: Network) -> "Detector":
        """Returns `patches`. Its digest is the network's, since saved marks change no descriptor."""
        return cls(file.card, network, SHA256, file.card.tile_px, saved_marks=file.weights_safetensors)

    def detect(
        self,
        rgb: np.ndarray,
        gsd_m: float | None = None,
        wanted_xyxy: np.ndarray | None = None,
        is_video: bool = False,
        yuv: Yuv420 | None = None,
        with_faint: bool = False,
    ) -> Detections:
        """Returns the plants, with boxes in the image's own pixels.

        With `gsd_m`, the image is first resized to a resolution that the model knows. `wanted_xyxy` limits the search
        to a rectangle. `yuv` is the same image in a form that is quicker to send to a GPU. `with_faint` adds what a
        plant detector nearly took for plants, so that the field's classifier can judge them.
        """
        if self.card.describes_cells:
            raise ModelError(f"The {self.card.name} model finds no single plants. Map with it, and then mark the map.")
        scale, full_size_px = _resampling(self.card, gsd_m), np.array(rgb.shape[1::-1])
        size_px, min_score = _size_px(rgb, scale), self.card.threshold(gsd_m, is_video)
        if with_faint and self.card.describes_plants:
            min_score *= FAINT_SCORE_SHARE
        to_model_px = np.tile(size_px / full_size_px, 2)
        wanted = np.array([0, 0, *size_px]) if wanted_xyxy is None else (wanted_xyxy * to_model_px).round().astype(int)
        tiles = plan_tiles(tuple(wanted), size_px, self.tile_px)
        # A plant detector's classes are only first guesses, so two tiles' boxes are joined whatever their classes are.
        class_is_weed = self.card.class_is_weed | self.card.describes_plants
        if isinstance(self.network, FrameNetwork):
            in_tiles, tile = self.network.in_frame(yuv or rgb, size_px, tiles, min_score)
            found = merged(in_tiles, tile, tiles, size_px, class_is_weed)
        else:
            found = search(resized(rgb, scale), tiles, self.network, min_score, class_is_weed, self.batch_px)
        found = found.with_boxes(found.xyxy_px / to_model_px)
        if self.card.min_green_m2:
            return found[green_m2(found, gsd_m or USUAL_GSD_M) >= self.card.min_green_m2]
        return found

    def unexplained(
        self, rgb: np.ndarray, found: Detections, gsd_m: float | None = None, wanted_xyxy: np.ndarray | None = None
    ) -> Detections:
        """Returns the patches of green outside the boxes in `found`. A patch's score is the green share of its box."""
        if self.card == green.CARD:
            return Detections.empty()
        whole = np.array([0, 0, *rgb.shape[1::-1]])
        x0, y0, x1, y1 = whole if wanted_xyxy is None else wanted_xyxy.round().clip(0).astype(int)
        corner_px = np.array([x0, y0, x0, y0])
        plants_px = found.xyxy_px[~self.card.is_faint(found.score)]
        left = green_outside(rgb[y0:y1, x0:x1], plants_px - corner_px, *_backstop(self.card, gsd_m))
        return left.with_boxes(left.xyxy_px + corner_px)


def green_m2(found: Detections, gsd_m: float) -> np.ndarray:
    """Returns each plant's leaf area times its greenness.

    Imagery finer than USUAL_GSD_M is treated as having that resolution, so the smaller plants that it shows count.
    """
    if not len(found):
        return np.empty(0)
    traits = Traits(found.traits)
    return area(found.xyxy_px) * max(gsd_m, USUAL_GSD_M) ** 2 * traits.leaf_share * traits.greenness


def _backstop(card: ModelCard, gsd_m: float | None) -> tuple[int, Backstop]:
    """Returns the side of the squares in which colour is judged, and the rules for what counts as green.

    A plant detector tells straw from leaves better than colour does, so only clear green can overrule it.
    """
    if not card.describes_plants:
        return max(1, round(GREEN_STEP_PX / card.scale_for(gsd_m))), Backstop()
    gsd_m = gsd_m or USUAL_GSD_M
    step_px = max(GREEN_STEP_PX, round(CLEAR_GREEN_STEP_M / gsd_m))
    step_m = step_px * gsd_m
    return step_px, Backstop(
        most_blue=0.92,
        min_strength=4,
        min_area_px=max(CLEAR_GREEN_M2 / step_m**2, 6),
        canopy_square_px=CANOPY_SQUARE_M / step_m,
    )


def at_model_scale(rgb: np.ndarray, card: ModelCard, gsd_m: float | None) -> np.ndarray:
    return resized(rgb, _resampling(card, gsd_m))


def resized(rgb: np.ndarray, scale: float) -> np.ndarray:
    return rgb if scale == 1 else cv2.resize(rgb, _size_px(rgb, scale), interpolation=interpolation_for(scale))


def _resampling(card: ModelCard, gsd_m: float | None) -> float:
    return 1 if abs((scale := card.scale_for(gsd_m)) - 1) <= NEAR_ENOUGH_SCALE else scale


def _size_px(rgb: np.ndarray, scale: float) -> tuple[int, int]:
    return max(1, round(rgb.shape[1] * scale)), max(1, round(rgb.shape[0] * scale))
