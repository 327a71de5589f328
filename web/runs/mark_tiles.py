"""Draws what the marks have taught, as a layer over the imagery."""

import cv2
import numpy as np
from rasterio import Affine

from weedscout.models.drawing import WEED_RGB
from weedscout.survey.patches.blocks import NO_BLOCK
from weedscout.survey.patches.marked_field import MarkedField
from weedscout.web.runs.tiles import GREEN_RGB, STRIPE_PX, TILE_PX, warped

TARGET_RGB = np.array([WEED_RGB, (255, 138, 0), (150, 90, 255), (255, 59, 48), (255, 255, 255)], np.uint8)
FAINTEST, STRONGEST, SOLID = 15, 90, 220  # opacities; the leaves must show through a tint


def target_colours(count: int) -> list[str]:
    return [f"#{TARGET_RGB[target % len(TARGET_RGB)].tobytes().hex()}" for target in range(count)]


def draw_chances(marked: MarkedField, to_map: Affine) -> np.ndarray:
    """Returns an RGBA tile. Weedy ground is outlined and tinted by its chance, and unlike ground has thin stripes."""
    east_m, north_m = to_map @ np.meshgrid([0, TILE_PX], [0, TILE_PX])
    bounds_m = np.array([east_m.min(), north_m.min(), east_m.max(), north_m.max()])
    weeds = marked.over(marked.cells.part_to_show(bounds_m, abs(to_map.determinant) ** 0.5))
    is_weed, target, chance = (
        warped(raster, weeds.grid.transform, to_map, cv2.INTER_NEAREST)
        for raster in (weeds.is_weed.view(np.uint8), weeds.target, weeds.chance)
    )
    rgba = np.zeros((TILE_PX, TILE_PX, 4), np.uint8)
    if marked.has_enough_marks:  # Until then everything is unseen, and stripes would only hide the weeds.
        grid, blocks = marked.described.blocks.within(bounds_m)
        is_unlike = ((blocks != NO_BLOCK) & ~marked.is_known(blocks)).view(np.uint8)
        is_stripe = np.add.outer(np.arange(TILE_PX), np.arange(TILE_PX)) % (2 * STRIPE_PX) < 3
        rgba[is_stripe & (warped(is_unlike, grid.transform, to_map, cv2.INTER_NEAREST) > 0)] = (*GREEN_RGB, SOLID)
    is_inside = cv2.erode(is_weed, np.ones((3, 3), np.uint8))
    opacity = np.where(is_inside, FAINTEST + (STRONGEST - FAINTEST) * np.nan_to_num(chance), SOLID)
    tint = np.dstack([TARGET_RGB[target % len(TARGET_RGB)], opacity.astype(np.uint8)])
    return np.where(is_weed[..., None], tint, rgba)
