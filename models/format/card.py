"""The model card: what a model is, what it was trained on, and how well it did."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import numpy as np

from weedscout.errors import SettingError
from weedscout.models.detections import NO_PLANT
from weedscout.models.format.card_entries import CardScores, TrainingFacts
from weedscout.models.format.recall_table import RecallTable, RecallTableJson
from weedscout.models.grid import SIDE_MULTIPLE_PX
from weedscout.models.tiling import MIN_TILE_PX, TILE_PX
from weedscout.models.traits import FEATURES, PLANT_CLASSES

DOUBTFUL_WEED_MARGIN, SURE_CROP_SCORE, SURE_LABEL = 0.05, 0.75, 0.75
FINEST_GSD_M = 0.0015  # the plant detector reduces finer imagery to this
USUAL_GSD_M = 0.003  # assumed for images of unknown resolution
SINCE_FORMAT_2 = ("describes_plants", "describes_cells", "min_green_m2", "examples")  # older files lack them
MAX_CLASSES, MAX_NAME_BYTES = 10_000, 500


@dataclass(frozen=True, kw_only=True)
class ModelCard:
    name: str
    classes: list[str]
    crop_classes: list[str]  # every other class is a weed
    # The ground size of the pixels that it works on; None takes images as they come. A plant detector works on the
    # imagery's own pixels, and assumes this size if theirs is unknown.
    gsd_m: float | None
    max_gsd_m: float | None  # on coarser imagery it cannot tell crop from weed
    smallest_weed_px: float
    min_score: float  # for photos and mosaics
    video_min_score: float  # compression dulls faint green, and lowers every score
    # Each pair is how many times coarser the imagery is than `gsd_m`, and the factor for the thresholds there.
    score_factors: list[list[float]] = field(default_factory=list)
    recall_by_size: RecallTableJson = field(default_factory=RecallTableJson)  # measured on video; empty if unknown
    tile_px: int = TILE_PX  # the largest tile that it is shown at once
    scale: float = 1.0  # images of unknown resolution are resized by this, as its training images were
    seen: list[str] = field(default_factory=list)  # in words: what it was trained on
    not_seen: list[str] = field(default_factory=list)
    credits: list[str] = field(default_factory=list)
    training: TrainingFacts = field(default_factory=TrainingFacts)
    scores: CardScores = field(default_factory=CardScores)
    describes_plants: bool = False  # True for a plant detector, whose crop is worked out for each field
    describes_cells: bool = False  # True for `patches`, which finds no plants, and learns from the user's marks
    min_green_m2: float = 0.0  # a plant detector drops specks with less leaf area times greenness than this
    # The user's answers that a plant detector was taught. Each row is a class number followed by features.
    examples: list[list[float]] = field(default_factory=list)

    def __post_init__(self) -> None:
        texts = [self.name], self.classes, self.crop_classes, self.seen, self.not_seen, self.credits
        are_texts = all(type(lines) is list and all(type(line) is str for line in lines) for lines in texts)
        are_dicts = all(type(entry) is dict for entry in (self.recall_by_size, self.training, self.scores))
        if not (are_texts and are_dicts):
            raise ValueError("a part of its card is of the wrong kind")
        if len(self.classes) > MAX_CLASSES or not all(
            0 < len(name.encode()) <= MAX_NAME_BYTES for name in self.classes
        ):
            raise ValueError(f"it may have {MAX_CLASSES:,} classes, with names of up to {MAX_NAME_BYTES} bytes")
        if not self.classes or not set(self.crop_classes) <= set(self.classes):
            raise ValueError("its crop classes are not among its classes")
        resolutions_m = [gsd_m for gsd_m in (self.gsd_m, self.max_gsd_m) if gsd_m is not None]
        if not (0 < self.min_score < 1 and 0 < self.video_min_score < 1 and all(1e-5 < m < 10 for m in resolutions_m)):
            raise ValueError("its score threshold or ground resolution is impossible")
        is_tile = type(self.tile_px) is int and self.tile_px in range(MIN_TILE_PX, TILE_PX + 1, SIDE_MULTIPLE_PX)
        if not (is_tile and 0.01 <= self.scale <= 8 and 0 < self.smallest_weed_px < 10_000):
            raise ValueError("its tile size, scale or smallest weed is impossible")
        if self.recall_by_size:
            RecallTable.of(self.recall_by_size)
        if not all(0 < coarser_by < 1000 and 0.001 < factor < 1000 for coarser_by, factor in self.score_factors):
            raise ValueError("its score factors are impossible")
        if type(self.describes_plants) is not bool or (self.describes_plants and not self._fits_plant_detector()):
            raise ValueError("its classes, resolution or taught examples are not those of a plant detector")

    def _fits_plant_detector(self) -> bool:
        examples = np.array(self.examples or np.empty((0, 1 + FEATURES)), float)
        return bool(
            self.classes[:2] == PLANT_CLASSES
            and self.class_is_weed[:2].tolist() == [False, True]
            and self.gsd_m
            and 0 <= self.min_green_m2 < 1
            and examples.shape[1:] == (1 + FEATURES,)
            and (np.abs(examples) < 1e5).all()
            and np.isin(examples[:, 0], np.arange(NO_PLANT, len(self.classes))).all()
        )

    def as_json(self) -> dict[str, object]:
        """Returns the card as it is stored. Unused newer entries are left out, so an older model keeps its digest."""
        return {name: value for name, value in asdict(self).items() if value or name not in SINCE_FORMAT_2}

    def with_threshold(self, min_score: float) -> Self:
        """Returns a card that uses this one threshold for photos and video, at every resolution."""
        return replace(self, min_score=min_score, video_min_score=min_score, score_factors=[])

    def with_classes_of(self, named: "ModelCard", answered: np.ndarray) -> tuple[Self, np.ndarray]:
        """Returns a card that also has the classes that the user's answers name, and the answers renumbered for it.

        `answered` holds indices into the classes of `named`.
        """
        used = np.unique(answered[answered != NO_PLANT])
        classes = list(self.classes)
        renumbered = np.full(len(named.classes) + 1, NO_PLANT, np.int16)
        for class_id in used:
            renumbered[class_id] = class_number(named.classes[class_id], classes)
        crops = [*self.crop_classes, *(name for name in classes[len(self.classes) :] if name in named.crop_classes)]
        return replace(self, classes=classes, crop_classes=crops), renumbered[answered]

    def threshold(self, gsd_m: float | None, is_video: bool) -> float:
        """Returns the score threshold for imagery of this resolution.

        Height lowers scores, as compression does. The threshold is lowered to match, so that weed counts stay right.
        """
        coarser_by = gsd_m / self.gsd_m if gsd_m and self.gsd_m else self.scale
        if not is_video:
            coarser_by = max(coarser_by, 1)
        factor = np.interp(coarser_by, *np.transpose(self.score_factors)) if self.score_factors and gsd_m else 1
        return min(float(factor) * (self.video_min_score if is_video else self.min_score), 0.99)

    @property
    def assumed_gsd_m(self) -> float | None:
        """The ground size of a pixel that is assumed for an image of unknown resolution."""
        return None if self.gsd_m is None else self.gsd_m * self.scale

    @property
    def class_is_weed(self) -> np.ndarray:
        return ~np.isin(self.classes, self.crop_classes)

    def labels(self, class_id: np.ndarray) -> np.ndarray:
        return np.where(self.class_is_weed, "weed", "crop").astype(object)[class_id]

    def species(self, class_id: np.ndarray) -> np.ndarray:
        return np.array(self.classes, object)[class_id]

    def is_faint(self, score: np.ndarray) -> np.ndarray:
        """Returns which of a plant detector's detections count as plants only once answers have shown them to be."""
        return (score < min(self.min_score, self.video_min_score)) & self.describes_plants

    def is_doubtful(self, class_id: np.ndarray, score: np.ndarray, certainty: np.ndarray) -> np.ndarray:
        """Returns which plants have an uncertain label, judged by the field classifier's `certainty`.

        Where that is NaN, the score decides. A weed is doubtful if it barely passed the threshold. A crop plant needs a
        high score, since it may be a weed that the model does not know.
        """
        sure_weed = max(self.min_score, self.video_min_score) + DOUBTFUL_WEED_MARGIN
        sure_score = np.where(self.class_is_weed, sure_weed, max(sure_weed, SURE_CROP_SCORE))[class_id]
        return np.where(np.isnan(certainty), score < sure_score, certainty < SURE_LABEL)

    def scale_for(self, gsd_m: float | None) -> float:
        """Returns the factor by which to resize an image, to give plants the size at which the model learnt them."""
        if self.describes_plants:
            return min(gsd_m / FINEST_GSD_M, 1) if gsd_m else 1
        return gsd_m / self.gsd_m if gsd_m and self.gsd_m else self.scale

    @property
    def is_fine_tuned_on_answers(self) -> bool:
        return "answers_shown" in self.training

    def smallest_weed_m(self, gsd_m: float) -> float:
        """Returns the size of the smallest weed that the model finds at this resolution.

        Imagery that is finer than the model's own resolution is reduced, so it shows no smaller weeds.
        """
        at_m, smallest_m = self._smallest_weeds_m()
        return float(np.interp(gsd_m, at_m, smallest_m) * max(gsd_m / at_m[-1], 1))

    def coarsest_gsd_m(self, weed_size_m: float) -> float:
        """Returns the coarsest resolution at which a weed of this size is still found."""
        at_m, smallest_m = self._smallest_weeds_m()
        rising_m = smallest_m + 1e-9 * np.arange(len(at_m))
        return float(np.interp(weed_size_m, rising_m, at_m) * max(weed_size_m / smallest_m[-1], 1))

    def _smallest_weeds_m(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns some resolutions, and the smallest weed that is found at each.

        Beyond the last resolution, that size grows in proportion to the pixels.
        """
        if self.recall_by_size:
            table = RecallTable.of(self.recall_by_size)
            return table.gsd_m, table.smallest_weeds_m()
        # Without a resolution of its own, a model reduces every image by its `scale`.
        at_m = np.array([self.gsd_m or 1e-6])
        return at_m, at_m * self.smallest_weed_px / (1 if self.gsd_m else self.scale)


def new_card(name: str, classes: list[str], crop: Sequence[str], gsd_m: float | None, **facts: Any) -> ModelCard:
    """Returns the card of a model that is not calibrated yet. Its thresholds are ultralytics' default."""
    check_gsd(gsd_m)
    return ModelCard(
        name=name,
        classes=classes,
        crop_classes=crop_classes(crop, classes),
        gsd_m=gsd_m,
        max_gsd_m=None,
        smallest_weed_px=16,
        min_score=0.25,
        video_min_score=0.25,
        **facts,
    )


def class_number(name: str, classes: list[str]) -> int:
    """Returns a name's place among the classes, whatever its case. A new name is first appended to them."""
    known = [one.casefold() for one in classes]
    if name.casefold() in known:
        return known.index(name.casefold())
    classes.append(name)
    return len(known)


def tidy_name(name: object) -> str:
    """Normalises the Unicode and the spaces in a class's name, so that names that look equal are equal."""
    return " ".join(unicodedata.normalize("NFKC", "" if name is None else str(name)).split())


def check_gsd(gsd_m: float | None) -> None:
    if gsd_m is not None and not 2e-5 <= gsd_m <= 0.2:
        raise SettingError(f"--gsd is {gsd_m}; give metres per pixel, such as 0.003.")


class UnknownCropError(SettingError):
    """It is not clear which classes are crop."""


def crop_classes(crop: Sequence[str], classes: list[str]) -> list[str]:
    """Returns the classes that are crop, and raises UnknownCropError if that is not clear.

    It does not guess, because a wrong guess would spray the crop or spare a weed.
    """
    wanted = {tidy_name(name).casefold() for name in ([crop] if isinstance(crop, str) else crop)}
    if wanted == {"none"}:
        return []
    named = [name for name in classes if name.casefold() in (wanted or {"crop", "crops"})]
    all_are_weeds = all(re.fullmatch(r"(?!no[nt]?[ _-]|nonweed).*weed.*", name.casefold()) for name in classes)
    if len(named) < len(wanted) or not (named or all_are_weeds):
        raise UnknownCropError(f"Say which classes are crop with --crop, from: {', '.join(classes)}; or --crop none.")
    return named
