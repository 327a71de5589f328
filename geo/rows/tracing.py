"""Tracing each row through a tile whose bearing and period are roughly known.

The model is a mixture: crop scatters normally about the rows, and weeds stand anywhere. Distances across the rows
are in bins, of which a period has a fixed number, so that tiles of any spacing can be worked on together.
"""

from dataclasses import dataclass, replace
from typing import Self

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import convolve1d, maximum_filter1d

from weedscout.geo.rows.segments import KNOTS, MARGIN_CELLS, Frames, Segments, interpolate
from weedscout.geo.rows.viterbi import BINS_PER_PERIOD, MIN_GAP_BINS, follow_shifts, place_rows
from weedscout.parallel import in_parallel

BATCH_PLANTS = 30_000
WIDTHS_BINS = np.array([0.9, 1.7, 3.0])
MIN_CROP_SHARE, MAX_CROP_SHARE = 0.1, 0.8
REACH_BINS = 9  # no plant farther than this from a row is its crop
MAX_SHIFT_BINS = 10
NEARBY_KERNEL = BINS_PER_PERIOD * cv2.getGaussianKernel(3 * BINS_PER_PERIOD + 1, 0.6 * BINS_PER_PERIOD)
MIN_LEAD = 2.0  # the log-likelihood by which a tile's rows must beat the best others
FAINT_CROP_SHARE, MIN_LEAD_OF_FAINT_ROWS = 0.35, 8.0  # among many weeds, some always fall in lines
SLOPE_SD = 0.03
CURVATURE_SD_PER_M = 0.01
WANDER_SD_M = 0.02  # how far one row strays from the shape that it shares with its neighbours


@dataclass(frozen=True, eq=False, kw_only=True)
class Windows:
    """The plants in and around a batch of tiles."""

    window: np.ndarray  # (n,), an index into the batch
    knot: np.ndarray  # (n,)
    across: np.ndarray  # (n,), in bins from the left end of the profile, with the bend taken out
    weight: np.ndarray  # (n,)
    bend: np.ndarray  # (windows, KNOTS), in bins: the shape that all the rows of a window share
    bins: int

    def __len__(self) -> int:
        return len(self.bend)

    def straighten(self, bend: np.ndarray) -> Self:
        return replace(self, across=self.across - interpolate(bend, self.window, self.knot), bend=self.bend + bend)

    def flat_bin(self) -> np.ndarray:
        """Returns each plant's index in a flattened array of shape (windows, bins)."""
        return self.window * self.bins + np.clip(self.across + 0.5, 0, self.bins - 1).astype(int)

    def nearest_knot(self) -> np.ndarray:
        return np.clip(self.knot + 0.5, 0, KNOTS - 1).astype(int)

    def profile(self) -> np.ndarray:
        total = np.bincount(self.flat_bin(), self.weight, len(self) * self.bins)
        return total.reshape(len(self), self.bins).astype(np.float32)


@dataclass(frozen=True, eq=False, kw_only=True)
class Fit:
    """Straight rows in straightened windows."""

    is_row: np.ndarray  # (windows, bins)
    width_bins: np.ndarray  # (windows,)
    crop_share: np.ndarray  # (windows,)

    def assign(self, windows: Windows) -> tuple[np.ndarray, np.ndarray]:
        """Returns each plant's nearest row, counted through the batch, and how many bins right of it the plant is."""
        window, at = np.nonzero(self.is_row)
        borders = np.where(np.diff(window) == 0, (at[1:] + at[:-1] + 1) // 2, 0) + window[1:] * windows.bins
        row_of_bin = np.repeat(np.arange(len(at)), np.diff(borders, prepend=0, append=self.is_row.size))
        row = row_of_bin[windows.flat_bin()]
        return row, windows.across - at[row]

    def crop_weight(self, windows: Windows, residual: np.ndarray) -> np.ndarray:
        """Returns each plant's weight times the chance that it is crop."""
        odds = crop_odds(residual, self.width_bins[windows.window], self.crop_share[windows.window])
        return windows.weight * odds / (1 + odds)


def crop_odds(residual_bins: np.ndarray, width_bins: np.ndarray, crop_share: np.ndarray) -> np.ndarray:
    """Returns the odds that a plant is crop, given its distance from a row."""
    on_row = crop_share / (1 - crop_share) * BINS_PER_PERIOD / (np.sqrt(2 * np.pi) * width_bins)
    return on_row * np.exp(-0.5 * np.minimum((residual_bins / width_bins) ** 2, 50))


def trace(frames: Frames, period_m: np.ndarray) -> Segments | None:
    """Traces the rows of every tile that has a period. A tile whose rows could as well lie elsewhere gets none."""
    tile = np.flatnonzero(np.isfinite(period_m))
    if not len(tile):
        return None
    load = np.maximum(np.bincount(frames.tiles.tile, minlength=len(period_m))[tile], 100).cumsum()
    batches = np.split(tile, np.flatnonzero(np.diff(load // BATCH_PLANTS)) + 1)
    segments = Segments.join(list(in_parallel(lambda batch: _trace_batch(frames, batch, period_m[batch]), batches)))
    return segments if len(segments) else None


def _trace_batch(frames: Frames, tile: np.ndarray, period_m: np.ndarray) -> Segments:
    bin_m = period_m / BINS_PER_PERIOD
    window, plant = frames.tiles.members(tile, MARGIN_CELLS)
    knot, across_m = frames.to_frame(tile[window], frames.tiles.xy_m.take(plant, axis=0))
    across = across_m / bin_m[window]
    middle = MIN_GAP_BINS * int((np.abs(across).max() + 1.5 * BINS_PER_PERIOD) / MIN_GAP_BINS)
    windows = Windows(
        window=window,
        knot=knot,
        across=across + middle,
        weight=frames.tiles.weight[plant],
        bend=np.zeros((len(tile), KNOTS)),
        bins=2 * middle,
    )

    # The rows and their common shape are found in turn, each from the other.
    fit = _fit_rows(windows, np.full(len(tile), 0.5), WIDTHS_BINS[1:2])
    for widths_bins in WIDTHS_BINS, WIDTHS_BINS:
        windows = windows.straighten(_curve(windows, fit, frames.knot_step_m[tile], bin_m))
        windows = windows.straighten(_common_shifts(windows, fit))
        fit = _fit_rows(windows, _crop_share(windows, fit), widths_bins)
    windows = windows.straighten(_curve(windows, fit, frames.knot_step_m[tile], bin_m))
    fit = replace(fit, crop_share=_crop_share(windows, fit))

    window_of_row, at = np.nonzero(fit.is_row)
    row, residual = fit.assign(windows)
    wander = _wander(windows, fit, row, residual, bin_m)
    residual = residual - interpolate(wander, row, knot)
    is_on = np.abs(residual) < 2 * fit.width_bins[window]
    support = np.bincount(row, windows.weight * is_on, len(at))
    on_share = 4 * fit.width_bins[window_of_row] / BINS_PER_PERIOD
    segments = Segments(
        tile=tile[window_of_row],
        across_m=((at - middle)[:, None] + windows.bend[window_of_row] + wander) * bin_m[window_of_row, None],
        period_m=period_m[window_of_row],
        width_m=(fit.width_bins * bin_m)[window_of_row],
        crop_share=fit.crop_share[window_of_row],
        support=support,
        background=np.bincount(row, windows.weight * ~is_on, len(at)) * on_share / (1 - on_share),
    )
    min_lead = np.where(fit.crop_share < FAINT_CROP_SHARE, MIN_LEAD_OF_FAINT_ROWS, MIN_LEAD)
    return segments[(_lead(windows, fit) > min_lead)[window_of_row]]


def _evidence(
    profile: np.ndarray, width_bins: np.ndarray, crop_share: np.ndarray, row_share: np.ndarray | float = 1.0
) -> np.ndarray:
    """Returns the Poisson log-likelihood ratio of a row at each bin, against weeds alone.

    One row holds `row_share` of a period's crop.
    """
    odds = crop_odds(np.arange(-REACH_BINS, REACH_BINS + 1), width_bins[:, None], crop_share[:, None])
    gain = np.log1p(np.reshape(row_share, (-1, 1)) * odds).astype(np.float32)
    around = sliding_window_view(np.pad(profile, [(0, 0), (REACH_BINS, REACH_BINS)]), gain.shape[1], axis=1)
    # A row is expected to hold its share of the plants nearby, so a dense patch of weeds is no evidence of a row.
    nearby = cv2.sepFilter2D(profile, -1, NEARBY_KERNEL, np.ones(1), borderType=cv2.BORDER_REFLECT)
    return np.einsum("wbk,wk->wb", around, gain) - (row_share * crop_share).astype(np.float32)[:, None] * nearby


def _min_gap_bins(width_bins: np.ndarray) -> np.ndarray:
    """Returns the least gap at which two rows do not claim the same plants."""
    return 4.4 * width_bins + 0.9


def _fit_rows(windows: Windows, crop_share: np.ndarray, widths_bins: np.ndarray) -> Fit:
    """Places single rows of each width, and narrow twin rows. Keeps whichever explains each window best."""
    width_bins, tries = np.repeat([*widths_bins, WIDTHS_BINS[0]], len(windows)), len(widths_bins) + 1
    is_twin = np.arange(len(width_bins)) >= len(widths_bins) * len(windows)
    profile, share = np.tile(windows.profile(), (tries, 1)), np.tile(crop_share, tries)
    evidence = _evidence(profile, width_bins, share, row_share=np.where(is_twin, 0.5, 1.0))
    is_row, score = place_rows(evidence, _min_gap_bins(width_bins), is_twin)
    best = score.reshape(tries, -1).argmax(axis=0) * len(windows) + np.arange(len(windows))
    return Fit(is_row=is_row[best], width_bins=width_bins[best], crop_share=crop_share)


def _lead(windows: Windows, fit: Fit) -> np.ndarray:
    """Returns the log-likelihood by which each window's rows beat the best alternative rows that avoid them."""
    evidence = _evidence(windows.profile(), fit.width_bins, fit.crop_share)
    is_taken = maximum_filter1d(fit.is_row, 7, axis=1)
    both = np.concatenate([evidence, np.where(is_taken, np.minimum(evidence, -evidence), evidence)])
    chosen, rival = place_rows(both, np.tile(_min_gap_bins(fit.width_bins), 2))[1].reshape(2, -1)
    return chosen - rival


def _crop_share(windows: Windows, fit: Fit) -> np.ndarray:
    """Estimates the crop's share of each window, from how many more plants lie on its rows than would by chance."""
    reach = np.ceil(2 * fit.width_bins)
    is_on = np.abs(fit.assign(windows)[1]) < reach[windows.window]
    total = np.bincount(windows.window, windows.weight, len(windows))
    on_share = np.bincount(windows.window, windows.weight * is_on, len(windows)) / total
    by_chance = 2 * reach / BINS_PER_PERIOD
    return np.clip((on_share - by_chance) / (1 - by_chance), MIN_CROP_SHARE, MAX_CROP_SHARE)


def _curve(windows: Windows, fit: Fit, knot_step_m: np.ndarray, bin_m: np.ndarray) -> np.ndarray:
    """Fits a parabola to the crop's residuals in each window, by ridge regression, and returns it at the knots."""
    residual = fit.assign(windows)[1]
    weight = fit.crop_weight(windows, residual)
    index, size = windows.window * KNOTS + windows.nearest_knot(), len(windows) * KNOTS
    total, moment = (np.bincount(index, values, size).reshape(-1, KNOTS) for values in (weight, weight * residual))
    along_m = (np.arange(KNOTS) - KNOTS // 2) * knot_step_m[:, None]
    terms_m = np.stack([np.full_like(along_m, WANDER_SD_M), SLOPE_SD * along_m, CURVATURE_SD_PER_M * along_m**2 / 2], 1)
    terms = terms_m / bin_m[:, None, None]
    normal = (terms * total[:, None]) @ terms.mT + np.eye(3) * fit.width_bins[:, None, None] ** 2
    return (np.linalg.solve(normal, terms @ moment[..., None]) * terms).sum(axis=1)


def _shift_evidence(
    line: np.ndarray,
    knot: np.ndarray,
    residual: np.ndarray,
    weight: np.ndarray,
    width_bins: np.ndarray,
    share: np.ndarray,
) -> np.ndarray:
    """Returns the log-likelihood of each sideways shift of each line at each knot, as (lines, KNOTS, shifts)."""
    shift = np.arange(-MAX_SHIFT_BINS, MAX_SHIFT_BINS + 1)
    index = (line * KNOTS + knot) * BINS_PER_PERIOD + np.rint(residual).astype(int) % BINS_PER_PERIOD
    counts = np.bincount(index, weight, len(width_bins) * KNOTS * BINS_PER_PERIOD).astype(np.float32)
    apart = np.abs((np.arange(BINS_PER_PERIOD)[:, None] - shift + BINS_PER_PERIOD // 2) % BINS_PER_PERIOD - 10)
    gain = np.log1p(crop_odds(np.arange(BINS_PER_PERIOD), width_bins[:, None], share[:, None])).astype(np.float32)
    return counts.reshape(-1, KNOTS, BINS_PER_PERIOD) @ gain[:, apart]


def _common_shifts(windows: Windows, fit: Fit) -> np.ndarray:
    """Follows the bends and jumps that all the rows of a window share."""
    residual = fit.assign(windows)[1]
    knot = windows.nearest_knot()
    evidence = _shift_evidence(windows.window, knot, residual, windows.weight, fit.width_bins, fit.crop_share)
    return follow_shifts(evidence, step_cost=1.0)


def _wander(windows: Windows, fit: Fit, row: np.ndarray, residual: np.ndarray, bin_m: np.ndarray) -> np.ndarray:
    """Returns each row's own departure from the common shape, in bins, as (rows, KNOTS)."""
    window_of_row, knot = np.nonzero(fit.is_row)[0], windows.nearest_knot()
    evidence = _shift_evidence(
        row, knot, residual, windows.weight, fit.width_bins[window_of_row], fit.crop_share[window_of_row]
    )
    # Neighbouring rows share evidence: a seam between frames moves them together, whereas weeds pull at one row only.
    is_beside = (window_of_row[1:] == window_of_row[:-1]).astype(np.float32)[:, None, None]
    shared = 0.6 * evidence
    shared[1:] += 0.3 * is_beside * evidence[:-1]
    shared[:-1] += 0.3 * is_beside * evidence[1:]
    wander = follow_shifts(shared[..., MAX_SHIFT_BINS - 7 : MAX_SHIFT_BINS + 8], step_cost=1.5).astype(float)

    # The remaining residual is under a bin or two. It is averaged along the whole segment, and then near each knot.
    stiffness = ((fit.width_bins * bin_m / WANDER_SD_M) ** 2).clip(1, None)[window_of_row, None]
    for smoothing in np.ones(2 * KNOTS - 1), np.array([0.3, 0.8, 1, 0.8, 0.3]):
        remaining = residual - interpolate(wander, row, windows.knot)
        weight = fit.crop_weight(windows, remaining)
        total, moment = (
            np.bincount(row * KNOTS + knot, x, wander.size).reshape(-1, KNOTS) for x in (weight, weight * remaining)
        )
        total, moment = (convolve1d(x, smoothing, axis=1, mode="constant") for x in (total, moment))
        wander += moment / (total + stiffness)
        stiffness = 4 * stiffness
    return wander
