"""Finding a field's rows from its plants, and labelling each plant as crop or weed with their help."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import shapely
from scipy.spatial import KDTree
from scipy.special import expit

from weedscout.geo.plants import Plants
from weedscout.geo.rows.finding import find_rows
from weedscout.geo.rows.types import NO_HINT, RowHint, Rows, Stand
from weedscout.models.boxes import longer_side
from weedscout.models.classifier.field_classifier import Labels, classify
from weedscout.models.classifier.field_plants import FieldPlants
from weedscout.models.detections import Detections
from weedscout.models.format.card import ModelCard
from weedscout.models.traits import Traits
from weedscout.models.vegetation import CANOPY_SQUARE_M, CLOSED_CANOPY
from weedscout.parallel import by_blocks

# In the search for rows, even a plant that the network takes for a weed has this weight. It may be an unfamiliar crop.
WEED_WEIGHT = 0.15


@dataclass(frozen=True, eq=False, kw_only=True)
class Ground:
    """One piece of a field, with what was found on it, in metres east and north."""

    outline: shapely.Geometry
    plants: Plants
    green: Plants

    @classmethod
    def of_picture(cls, window_px: np.ndarray, gsd_m: float, found: Detections, green: Detections) -> Self:
        """Returns the ground that a picture shows, assuming that it looks straight down with north at the top."""

        def laid_flat(boxes: Detections) -> Plants:
            xyxy_m = boxes.xyxy_px.astype(float) * gsd_m
            return Plants.unchecked(
                xy_m=(xyxy_m[:, :2] + xyxy_m[:, 2:]) / 2 * [1, -1],
                sides_m=(xyxy_m[:, 2:] - xyxy_m[:, :2]).astype(np.float32),
                view=np.zeros(len(boxes), int),
                boxes=boxes,
            )

        outline = shapely.box(*(window_px * gsd_m * [1, -1, 1, -1]))
        return cls(outline=outline, plants=laid_flat(found), green=laid_flat(green))


@dataclass(frozen=True, eq=False, kw_only=True)
class Labelling:
    labels: Labels  # for the plants of all the pieces of ground in turn
    rows: list[Rows]  # for each piece


def has_use_for_rows(card: ModelCard) -> bool:
    """Returns whether the model has both crop and weed classes. Otherwise the rows have nothing to correct."""
    return bool(card.class_is_weed.any() and not card.class_is_weed.all())


def label_field(
    card: ModelCard, pieces: Sequence[Ground], known_rows: Sequence[Rows] = (), hint: RowHint = NO_HINT
) -> Labelling:
    """Finds the rows and labels the plants. The pieces are taken to be of one field, so they share their evidence."""
    rows = find_rows([_as_stand(card, piece) for piece in pieces], known_rows, hint)
    plants = pieces[0].plants if len(pieces) == 1 else Plants.join([piece.plants for piece in pieces])
    is_closed = np.concatenate([_is_in_closed_canopy(piece) for piece in pieces])
    field = FieldPlants(
        stand=np.repeat(np.arange(len(pieces), dtype=np.int32), [len(piece.plants) for piece in pieces]),
        xy_m=plants.xy_m,
        sides_m=plants.sides_m.clip(1e-4),
        gsd_m=plants.size_m / by_blocks(lambda part: longer_side(plants.xyxy_px[part]).clip(1), len(plants)),
        score=plants.score,
        class_id=plants.class_id,
        traits=plants.traits,
        is_in_closed_canopy=is_closed,
        row_offset_m=np.where(is_closed, np.nan, np.concatenate([found.offset_m for found in rows], dtype=np.float32)),
        row_spacing_m=np.concatenate([found.local_spacing_m for found in rows], dtype=np.float32),
    )
    return Labelling(labels=classify(card, field), rows=rows)


def _as_stand(card: ModelCard, piece: Ground) -> Stand:
    def weight(rows: slice) -> np.ndarray:
        plants = piece.plants[rows]
        leaf_m2, crop_chance = np.multiply(*plants.sides_m.T), np.where(card.class_is_weed[plants.class_id], 0.0, 1.0)
        if card.describes_plants and len(plants):
            traits = Traits(plants.traits)
            leaf_m2, crop_chance = leaf_m2 * traits.leaf_share, expit(traits.crop_logit)
        return np.sqrt(leaf_m2) * (WEED_WEIGHT + crop_chance) * ~card.is_faint(plants.score)

    xy_m, size_m = piece.plants.xy_m, piece.plants.size_m
    return Stand(xy_m=xy_m, size_m=size_m, weight=by_blocks(weight, len(xy_m)), ground=piece.outline)


def _is_in_closed_canopy(piece: Ground) -> np.ndarray:
    squares_m = piece.green.xy_m[piece.green.class_id == CLOSED_CANOPY]
    if not len(squares_m):
        return np.zeros(len(piece.plants), bool)
    tree, xy_m, reach_m = KDTree(squares_m), piece.plants.xy_m, 0.71 * CANOPY_SQUARE_M
    return by_blocks(lambda rows: np.isfinite(tree.query(xy_m[rows], distance_upper_bound=reach_m)[0]), len(xy_m))
