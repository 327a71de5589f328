"""Dropping the traced rows that hold no crop, and marking the ground on which the rest can be trusted."""

import numpy as np
from scipy.ndimage import binary_dilation, uniform_filter

from weedscout.geo.rows.segments import KNOTS, Frames, Segments
from weedscout.geo.rows.spectra import MAX_SPACING_M
from weedscout.geo.rows.tiles import CELLS_PER_SIDE, Tiles
from weedscout.geo.rows.tracing import crop_odds
from weedscout.geo.rows.viterbi import BINS_PER_PERIOD
from weedscout.parallel import by_blocks

# These three are log-likelihood ratios.
EMPTY_ROW = -3.0
CONTRADICTED = -10.0
DOUBTED = -1.5

MAX_WIDE_SHARE = 0.3  # At most this share of the ground may lie in gaps wider than any crop's row spacing.
MAX_TURN_RAD = np.radians(20)  # the most that the same rows turn from one tile to the next


def length_in_window_m(frames: Frames, segments: Segments) -> np.ndarray:
    tiles, centre_m = frames.tiles, frames.centre_m[segments.tile]
    extent_m = tiles.sides_m * tiles.shape[::-1]
    low_m, high_m = np.maximum(centre_m - frames.window_m / 2, 0), np.minimum(centre_m + frames.window_m / 2, extent_m)
    enters, leaves = segments.crossing(frames, low_m, high_m)
    return (leaves - enters) * frames.knot_step_m[segments.tile]


def sown_rows(frames: Frames, segments: Segments) -> Segments:
    """Returns the segments that were really sown.

    It drops lines that were traced only to keep the spacing even, as in a tramline, and tiles whose lines are wheel
    tracks.
    """
    tile, length_m, count = segments.tile, length_in_window_m(frames, segments), len(frames.tiles)
    crop = np.maximum(segments.support - segments.background, 0)
    # Weighting each row by its crop gives the density of a row that was sown, however many are empty.
    per_m = np.bincount(tile, crop**2, count) / np.maximum(np.bincount(tile, crop * length_m, count), 1e-9)
    thin_crop = 0.4 * per_m[tile] * length_m
    evidence = segments.support * np.log1p(thin_crop / (segments.background + 0.5)) - thin_crop
    is_sown = (evidence > EMPTY_ROW) & (length_m > 0)

    # A row that is certain in one tile is kept in the next, even if it has a gap there.
    is_certain = evidence > -EMPTY_ROW
    continuations = [
        segments.continuation(frames, np.full(len(segments), knot)) for knot in (0.0, KNOTS // 2, KNOTS - 1.0)
    ]
    for _ in range(3):
        for continuation in continuations:
            is_certain |= is_certain[continuation] & (continuation >= 0)
    is_sown |= is_certain
    # A row outside the window has no plants to judge it by, but it may still be the nearest row to those at the edge.
    is_outside = length_m == 0

    gap_m = np.diff(segments.across_m[is_sown, KNOTS // 2])
    tile_of_gap = tile[is_sown][1:]
    gap_m[tile_of_gap != tile[is_sown][:-1]] = 0
    wide_m, all_m = (
        np.bincount(tile_of_gap, gap_m * (gap_m > 1.03 * MAX_SPACING_M), count),
        np.bincount(tile_of_gap, gap_m, count),
    )
    # A few weeds between two tracks can pass for a row in one tile, so the tiles around it must agree.
    wide_around_m, all_around_m = (uniform_filter(x.reshape(frames.tiles.shape), 5).ravel() for x in (wide_m, all_m))
    is_crop = (all_m > 0) & (wide_m <= 0.5 * all_m) & (wide_around_m <= MAX_WIDE_SHARE * all_around_m)
    return segments[(is_sown | is_outside) & is_crop[tile]]


def local_spacing_m(frames: Frames, segments: Segments) -> np.ndarray:
    """Returns each tile's mean distance between rows, or NaN if it has none."""
    segments = segments[length_in_window_m(frames, segments) > 0]
    gap_m = np.diff(segments.across_m.mean(axis=1))
    is_gap = (np.diff(segments.tile) == 0) & (gap_m < 1.03 * MAX_SPACING_M)
    # Gaps are taken two at a time, since twin rows have a narrow one and a wide one in turn.
    is_pair = is_gap[1:] & is_gap[:-1]
    tile, count = segments.tile[2:][is_pair], len(frames.tiles)
    total_m, pairs = np.bincount(tile, (gap_m[1:] + gap_m[:-1])[is_pair] / 2, count), np.bincount(tile, minlength=count)
    spacing_m = np.full(count, np.nan)
    spacing_m[segments.tile] = segments.period_m
    spacing_m[pairs > 0] = total_m[pairs > 0] / pairs[pairs > 0]
    return spacing_m


def trusted_cells(frames: Frames, segments: Segments, segment: np.ndarray, offset_m: np.ndarray) -> np.ndarray:
    """Marks the cells whose plants agree with their tile's rows. `offset_m` is NaN for a plant without a segment."""
    tiles = frames.tiles
    has_rows = np.isin(np.arange(len(tiles)), segments.tile).reshape(tiles.shape)
    evidence = _cell_evidence(tiles, segments, segment, offset_m)
    around = 9 * uniform_filter(evidence, 3, mode="constant")
    is_wrong = (around < CONTRADICTED) | ((evidence < CONTRADICTED) & (around < 0))

    # Near rows at another bearing, the test is stricter: the cell and those beside it must support their own rows.
    is_contested = _per_cell(_meets_other_rows(frames.bearing_rad.reshape(tiles.shape), has_rows))
    is_doubted = is_wrong | (is_contested & ((evidence < DOUBTED) | (around < 0)))
    return _per_cell(has_rows) & ~binary_dilation(is_doubted, np.ones((3, 3), bool))


def _per_cell(per_tile: np.ndarray) -> np.ndarray:
    return per_tile.repeat(CELLS_PER_SIDE, axis=0).repeat(CELLS_PER_SIDE, axis=1)


def _cell_evidence(tiles: Tiles, segments: Segments, segment: np.ndarray, offset_m: np.ndarray) -> np.ndarray:
    """Returns each cell's log-likelihood ratio of the traced rows against plants that ignore them."""
    cells = tiles.cell_shape[0] * tiles.cell_shape[1]
    has_row = np.isfinite(offset_m)
    total = np.bincount(tiles.cell, tiles.weight * has_row, cells)
    # In a cell with more plants than most, the extra ones are taken to be weeds.
    usual = np.median(total[np.bincount(tiles.cell, has_row, cells) > 0])
    thinning = np.minimum(usual / np.maximum(total, 1e-9), 1)

    def evidence(rows: slice) -> np.ndarray:
        own = segment[rows]
        share, bin_m = segments.crop_share[own] * thinning[tiles.cell[rows]], segments.period_m[own] / BINS_PER_PERIOD
        odds = crop_odds(offset_m[rows] / bin_m, segments.width_m[own] / bin_m, share)
        return np.where(has_row[rows], tiles.weight[rows] * np.log((1 - share) * (1 + odds)), 0)

    return np.bincount(tiles.cell, by_blocks(evidence, len(segment)), cells).reshape(tiles.cell_shape)


def _meets_other_rows(bearing_rad: np.ndarray, has_rows: np.ndarray) -> np.ndarray:
    """Marks the tiles that have a neighbour with rows at another bearing."""
    padded = np.pad(np.where(has_rows, bearing_rad, np.nan), 1, constant_values=np.nan)
    neighbours = np.lib.stride_tricks.sliding_window_view(padded, (3, 3))
    return (np.abs(np.sin(neighbours - bearing_rad[..., None, None])) > np.sin(MAX_TURN_RAD)).any(axis=(2, 3))
