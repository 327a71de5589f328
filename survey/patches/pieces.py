"""A marked field in the terms of any other map: weeds, and ground that is unseen."""

from dataclasses import dataclass

import numpy as np
import shapely
from rasterio import features

from weedscout.geo.plants import Plants
from weedscout.survey.patches.marked_field import MarkedField, WeedRasters
from weedscout.survey.store.viewpoints import Viewpoints

PIECE_M = 1.0  # A patch is cut into pieces, so that the boxes around them follow its outline.


@dataclass(frozen=True, eq=False, kw_only=True)
class Pieces(Plants):
    """Pieces of weedy ground, which stand in for plants. Unlike a plant's, their cover is known exactly."""

    area_m2: np.ndarray

    @property
    def cover_m2(self) -> np.ndarray:
        return self.area_m2


def weedy_pieces(marked: MarkedField, viewpoints: Viewpoints, density_cell_m: float) -> Pieces:
    """Returns the weedy ground, cut so that each piece has one target, and lies in one cell of the density map."""
    grid, parts = marked.cells.grid, [_cut(marked.over(part), density_cell_m) for part in marked.cells.parts()]
    low_m, high_m, chance, target, pixels = map(np.concatenate, zip(*parts, strict=True))
    middle_m, sides_m = (low_m + high_m) / 2, (high_m - low_m + grid.cell_m).astype(np.float32)
    view, xy_px = viewpoints.nearest(middle_m)
    half_px = sides_m / 2 / viewpoints.scene.gsd_m(viewpoints.views.frames)[view, None]
    return Pieces(
        xy_m=middle_m,
        sides_m=sides_m,
        view=view,
        xyxy_px=np.hstack([xy_px - half_px, xy_px + half_px]).astype(np.float32),
        score=chance.astype(np.float32),
        class_id=target.astype(np.int16),
        is_checked=np.zeros(len(pixels), bool),
        certainty=chance.astype(np.float32),
        traits=np.empty((len(pixels), 0), np.float16),
        area_m2=pixels * grid.cell_m**2,
    )


def _cut(weeds: WeedRasters, density_cell_m: float) -> tuple[np.ndarray, ...]:
    """Returns the lowest and highest corner of each piece, its highest chance, its target and its number of pixels."""
    grid, (rows, columns) = weeds.grid, np.nonzero(weeds.is_weed)
    east_m, _ = grid.transform @ (np.arange(grid.shape[1]) + 0.5, 0)
    _, north_m = grid.transform @ (0, np.arange(grid.shape[0]) + 0.5)
    # Each sum changes at every cut of either kind.
    column_strip, row_strip = (
        np.unique(axis_m // PIECE_M + axis_m // density_cell_m, return_inverse=True)[1] for axis_m in (east_m, north_m)
    )
    target = weeds.target[rows, columns]
    piece = np.ravel_multi_index((row_strip[rows], column_strip[columns], target), (*grid.shape, 256))
    order = np.argsort(piece, kind="stable")
    starts = np.flatnonzero(np.diff(piece[order], prepend=-1))
    values = np.c_[east_m[columns], north_m[rows], np.nan_to_num(weeds.chance[rows, columns])][order]
    low, high = (bound.reduceat(values, starts) for bound in (np.minimum, np.maximum))
    return low[:, :2], high[:, :2], high[:, 2], target[order[starts]], np.diff(starts, append=len(rows))


def known_ground(marked: MarkedField) -> shapely.Geometry:
    """Returns the ground that was described, and that is like something that was marked."""
    blocks = marked.described.blocks
    is_known = marked.is_known(blocks.number)
    outlines = features.shapes(is_known.view(np.uint8), is_known, transform=blocks.grid.transform)
    return shapely.MultiPolygon([shapely.geometry.shape(outline) for outline, _ in outlines])
