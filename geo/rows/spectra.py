"""Scoring every bearing and spacing of rows in a tile, by the periodogram of its plants."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
import scipy.fft
from scipy.ndimage import uniform_filter1d

from weedscout.geo.points import are_inside
from weedscout.geo.rows.tiles import MIN_SIDE_M, Tiles

MIN_SPACING_M = 0.11
MAX_SPACING_M = 1.56
BEARINGS_RAD = np.radians(np.arange(180))

RASTER_PX = 96
PADDED_PX = 2 * RASTER_PX
CYCLES = np.arange(2, 0.85 * RASTER_PX) / 2  # the frequencies that are sampled, in cycles across the raster
SPECTRUM_COLUMNS = int(2 * CYCLES[-1]) + 1  # as many as those frequencies reach
ROW_WIDTH_M = 0.03  # the standard deviation of the plants about a typical row
SIGNAL_GAIN = 0.8  # It must be below 1, or the likelihood ratio would have no finite mean.


@dataclass(frozen=True, eq=False, kw_only=True)
class Combs:
    """Matched filters for rows. Each one sums the power at the harmonics of one spacing."""

    span_m: float  # the side of the raster
    spacing_m: np.ndarray  # (spacings,)
    teeth: np.ndarray  # (frequencies, spacings)
    log_mean: np.ndarray  # (spacings,), the log of the mean of exp(response) where there are no rows

    @classmethod
    def for_tiles(cls, side_m: float) -> Self:
        span_m = max(side_m, MIN_SIDE_M)
        fundamentals = [span_m / min(MAX_SPACING_M, max(0.8 * side_m, 2 * MIN_SPACING_M))]
        while fundamentals[-1] < min(span_m / MIN_SPACING_M, CYCLES[-1] - 0.5):
            fundamentals.append(fundamentals[-1] + min(0.025 * fundamentals[-1], 0.5))
        spacing_m = span_m / np.array(fundamentals)
        harmonics = np.arange(1, 13)[:, None] * fundamentals
        gain = _falloff(harmonics / span_m, spacing_m) * (harmonics <= CYCLES[-1])
        gain *= SIGNAL_GAIN / np.linalg.norm(gain, axis=0)
        nearness = np.maximum(1 - 2 * np.abs(CYCLES[:, None, None] - harmonics), 0)
        return cls(
            span_m=span_m,
            spacing_m=spacing_m,
            teeth=(nearness * gain).sum(axis=1).astype(np.float32),
            log_mean=-np.log1p(-gain).sum(axis=0).astype(np.float32),
        )

    def log_ratio(self, power: np.ndarray) -> np.ndarray:
        """Returns the log-likelihood ratio of rows against none, as (tiles, bearings, spacings).

        Without rows, each harmonic's power is exponentially distributed with a mean of 1, so the ratio's mean is 1.
        """
        return power @ self.teeth - self.log_mean

    def autocorrelation(self, ray: np.ndarray, spacing_m: np.ndarray, lag_spacings: float) -> np.ndarray:
        """Measures the excess of pairs of plants that lie a given distance apart across each tile's rows."""
        per_m, spacing_m = CYCLES / self.span_m, spacing_m[:, None]
        wave = np.cos(2 * np.pi * per_m * spacing_m * lag_spacings)
        return ((ray - 1) * _falloff(per_m, spacing_m) * wave).sum(axis=1)


def _falloff(per_m: np.ndarray, spacing_m: np.ndarray) -> np.ndarray:
    """Returns the share of a harmonic's power that is left, given that rows have some width."""
    return np.exp(-((2 * np.pi * per_m * np.minimum(ROW_WIDTH_M, 0.12 * spacing_m)) ** 2))


def _polar_index() -> np.ndarray:
    """Returns where each bearing's frequencies lie in a flattened half spectrum. They run across the rows."""
    east, north = np.outer(np.cos(BEARINGS_RAD), 2 * CYCLES), np.outer(-np.sin(BEARINGS_RAD), 2 * CYCLES)
    north = np.where(east < 0, -north, north)
    return np.rint(north).astype(int) % PADDED_PX * SPECTRUM_COLUMNS + np.rint(np.abs(east)).astype(int)


POLAR_INDEX = _polar_index()


def whitened_power(tiles: Tiles, tile: np.ndarray, span_m: float) -> np.ndarray:
    """Returns each tile's periodogram as (tiles, bearings, frequencies), in units of its noise.

    Clumps raise the power equally at all bearings, and rows at only one. So the noise is measured over the bearings.
    """
    size_px = np.clip(np.rint(tiles.sides_m / span_m * RASTER_PX), 1, RASTER_PX).astype(int)
    owner, plant = tiles.members(tile, margin_cells=0)
    from_centre_px = (tiles.xy_m[plant] - tiles.centre_m(tile)[owner]) * (RASTER_PX / span_m)
    column, line = np.clip(from_centre_px + size_px / 2, 0, size_px - 1).astype(int).T
    pixel = (owner * size_px[1] + line) * size_px[0] + column
    raster = np.bincount(pixel, tiles.weight[plant], len(tile) * size_px.prod()).astype(np.float32)
    raster = raster.reshape(len(tile), size_px[1], size_px[0])
    searched = _searched(tiles, tile, size_px)
    mean = raster.sum(axis=(1, 2)) / np.maximum(searched.sum(axis=(1, 2)), 1)
    raster -= mean[:, None, None] * searched  # Otherwise the ground's own edges would look like lines.

    across = scipy.fft.rfft(raster, PADDED_PX, axis=2)[..., :SPECTRUM_COLUMNS]
    magnitude = np.abs(scipy.fft.fft(across, PADDED_PX, axis=1))
    power = np.square(magnitude.reshape(len(tile), -1).take(POLAR_INDEX, axis=1))
    sample = np.sort(power[:, ::4].transpose(0, 2, 1), axis=2)
    ring_noise = uniform_filter1d(sample[..., sample.shape[2] // 2], 5, axis=1) / np.log(2)
    shot_noise = np.bincount(owner, tiles.weight[plant] ** 2, len(tile))
    return power / np.maximum(ring_noise, shot_noise[:, None] + 1e-6).astype(np.float32)[:, None]


def _searched(tiles: Tiles, tile: np.ndarray, size_px: np.ndarray) -> np.ndarray:
    """Returns, for each tile, the share of each pixel that lies on the stand's ground."""
    searched = np.ones((len(tile), size_px[1], size_px[0]), np.float32)
    corner_m = tiles.centre_m(tile) - tiles.sides_m / 2
    east_m, north_m = np.outer(tiles.sides_m, (np.arange(24) + 0.5) / 24)
    if len(cut := np.flatnonzero(~tiles.is_on_ground[tile])):
        points_m = corner_m[cut, None, None] + np.dstack(np.meshgrid(east_m, north_m))
        is_inside = are_inside(tiles.ground, points_m.reshape(-1, 2)).reshape(points_m.shape[:3])
        searched[cut] = [cv2.resize(coarse, size_px.tolist()) for coarse in is_inside.astype(np.float32)]
    return searched
