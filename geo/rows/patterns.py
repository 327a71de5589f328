"""Deciding which tiles have rows, and at what bearing and spacing. The tiles of one group pool their evidence."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from weedscout.geo.rows.spectra import BEARINGS_RAD, Combs, whitened_power
from weedscout.geo.rows.tiles import Tiles
from weedscout.geo.rows.types import NO_HINT, RowHint
from weedscout.parallel import in_parallel

FALSE_ALARM_RATE = 1e-3  # for a whole search, whatever its area
BLOCK_SIDE_TILES = 4
MAX_SMALL_STAND_TILES = 6  # A stand with no more tiles than this, such as one photo, is pooled with other small stands.
MAX_GROUP_TILES = 128
MAX_LOG_RATIO = 30.0  # Beyond this, rival patterns differ because the model is imperfect, and not by chance.
MIN_POSTERIOR = 0.85
MIN_TILES_ALIKE = 3
MIN_REPEAT = 0.2  # The measure of repetition is 1 for endless even rows, 0.5 for two rows, and 0 for a single line.
HINT_TURN_RAD = np.radians(12)  # how far the rows may turn from one that the user drew
HINT_SPACING_SHARE = 0.08  # how far their spacing may differ from the one that the user gave

# The tiles of one group, as pairs of a stand's index and some of its tiles.
type Group = list[tuple[int, np.ndarray]]


@dataclass(frozen=True, eq=False, kw_only=True)
class Patterns:
    """The rough bearing and period of the rows in each tile of a stand. Both are NaN in a tile without rows."""

    bearing_rad: np.ndarray
    period_m: np.ndarray  # from one row to the next, or from one pair of twin rows to the next


def find_patterns(stands: Sequence[Tiles], hint: RowHint = NO_HINT) -> list[Patterns]:
    found = [Patterns(bearing_rad=np.full(len(t), np.nan), period_m=np.full(len(t), np.nan)) for t in stands]
    groups = list(_groups(stands))
    tests = sum(2 + sum(len(tile) for _, tile in group) for group in groups)
    combs_for = cache(Combs.for_tiles)

    def search(group: Group) -> tuple[np.ndarray, np.ndarray]:
        combs = combs_for(max(float(stands[stand].sides_m.max()) for stand, _ in group))
        power = np.concatenate([whitened_power(stands[stand], tile, combs.span_m) for stand, tile in group])
        if hint == NO_HINT:
            return _choose(power, combs, np.log(tests / FALSE_ALARM_RATE))
        return _as_hinted(power, combs, hint)

    for group, (bearing_rad, period_m) in zip(groups, in_parallel(search, groups), strict=True):
        start = 0
        for stand, tile in group:
            found[stand].bearing_rad[tile] = bearing_rad[start : start + len(tile)]
            found[stand].period_m[tile] = period_m[start : start + len(tile)]
            start += len(tile)
    return found


def _groups(stands: Sequence[Tiles]) -> Iterator[Group]:
    """Groups the tiles of a large stand in square blocks, and those of all the small stands together."""
    small_stands: Group = []
    for stand, tiles in enumerate(stands):
        tile = np.flatnonzero(tiles.total_weight > 0)
        if len(tile) > MAX_SMALL_STAND_TILES:
            blocks = np.maximum(np.rint(np.divide(tiles.shape, BLOCK_SIDE_TILES)), 1).astype(int)
            line, column = (np.column_stack(np.divmod(tile, tiles.shape[1])) * blocks // tiles.shape).T
            block = line * blocks[1] + column
            order = np.argsort(block, kind="stable")
            for part in np.split(tile[order], np.flatnonzero(np.diff(block[order])) + 1):
                yield [(stand, part)]
        elif len(tile):
            small_stands.append((stand, tile))
    parts = -(-sum(len(tile) for _, tile in small_stands) // MAX_GROUP_TILES)
    for i in range(parts):
        yield small_stands[i * len(small_stands) // parts : (i + 1) * len(small_stands) // parts]


def _choose(power: np.ndarray, combs: Combs, log_threshold: float) -> tuple[np.ndarray, np.ndarray]:
    """Returns the bearing and the period of each tile of one group."""
    log_ratio = combs.log_ratio(power)
    peak = log_ratio.max(axis=(1, 2))
    log_ratio *= (MAX_LOG_RATIO / np.maximum(peak, MAX_LOG_RATIO))[:, None, None]
    ratio = np.exp(log_ratio)

    # Without rows each of these likelihood ratios has a mean of 1.
    # By Markov's inequality, its chance of exceeding x is at most 1/x.
    pooled = log_ratio.sum(axis=0)
    all_alike = pooled.max() + np.log(np.exp(pooled - pooled.max()).mean())
    same_spacing = np.logaddexp.reduce(np.log(ratio.mean(axis=1)).sum(axis=0)) - np.log(len(combs.spacing_m))
    best_alone = np.log(ratio.mean(axis=(1, 2)).max())
    if max(all_alike, same_spacing, best_alone) < log_threshold:
        return np.full(len(power), np.nan), np.full(len(power), np.nan)

    prior, fallow_prior = _learn_prior(ratio, pooled)
    posterior = ratio * prior
    bearing, spacing = np.divmod(posterior.reshape(len(power), -1).argmax(axis=1), len(combs.spacing_m))
    by_bearing = posterior.sum(axis=2)
    nearby = (bearing[:, None] + np.arange(-8, 9)) % len(BEARINGS_RAD)
    chance = np.take_along_axis(by_bearing, nearby, axis=1).sum(axis=1) / (by_bearing.sum(axis=1) + fallow_prior)
    period_m = combs.spacing_m[spacing]
    has_lines = chance > MIN_POSTERIOR
    has_rows = has_lines & _repeats(power[np.arange(len(power)), bearing], period_m, has_lines, combs)
    # The join between two passes of the drill upsets a tile's period, so it takes that of the parallel rows around it.
    is_parallel = (np.abs(np.sin(BEARINGS_RAD[bearing, None] - BEARINGS_RAD[bearing])) < 0.05) & has_rows
    for tile in np.flatnonzero(has_lines & ~has_rows & (is_parallel.sum(axis=1) >= MIN_TILES_ALIKE)):
        period_m[tile], has_rows[tile] = np.median(period_m[is_parallel[tile]]), True
    return np.where(has_rows, BEARINGS_RAD[bearing], np.nan), np.where(has_rows, period_m, np.nan)


def _as_hinted(power: np.ndarray, combs: Combs, hint: RowHint) -> tuple[np.ndarray, np.ndarray]:
    """Returns the bearing and the period of each tile of one group: the likeliest that agree with the user's word."""
    log_ratio = combs.log_ratio(power)
    if hint.bearing_rad is not None:
        log_ratio[:, np.abs(np.sin(BEARINGS_RAD - hint.bearing_rad)) > np.sin(HINT_TURN_RAD)] = -np.inf
    if hint.spacing_m is not None:
        off = np.abs(np.log(combs.spacing_m / hint.spacing_m))
        log_ratio[:, :, off > max(HINT_SPACING_SHARE, off.min())] = -np.inf
    # The group's sum decides for a tile that shows little by itself.
    best = (log_ratio + log_ratio.sum(axis=0)).reshape(len(power), -1).argmax(axis=1)
    bearing, spacing = np.divmod(best, len(combs.spacing_m))
    return BEARINGS_RAD[bearing], combs.spacing_m[spacing]


def _learn_prior(ratio: np.ndarray, pooled: np.ndarray) -> tuple[np.ndarray, float]:
    """Estimates by expectation-maximisation the share of a group's tiles with each pattern, and with no rows."""
    flat = ratio.reshape(len(ratio), -1)
    shared = np.exp(np.maximum(pooled - pooled.max(), -MAX_LOG_RATIO))
    prior, fallow = 0.4 * _spread(shared / shared.sum()) + 0.4 / shared.size, 0.2
    for _ in range(4):
        per_total = 1 / (flat @ prior.ravel() + fallow)
        fallow = float(np.clip(fallow * per_total.mean(), 0.02, 0.98))
        common = prior * (per_total @ flat).reshape(prior.shape)
        prior = (1 - fallow) * _spread(common / common.sum())
    return prior, fallow


def _spread(chance: np.ndarray) -> np.ndarray:
    """Smooths a prior so that a tile may differ from the rest: slightly, in its bearing alone, or altogether."""
    wrapped = np.concatenate([chance[-6:], chance, chance[:6]])
    near = cv2.GaussianBlur(wrapped, (7, 13), sigmaX=1.0, sigmaY=1.5)[6:-6]
    return 0.9 * near + 0.09 * near.mean(axis=0) + 0.01 / near.size


def _repeats(ray: np.ndarray, period_m: np.ndarray, has_rows: np.ndarray, combs: Combs) -> np.ndarray:
    """Returns whether each tile's lines repeat one period further on. A single line, a wheel track or an edge does not.

    A small tile may hold only one row, so tiles with the same period are judged together. In a large group, a period
    that hardly any other tile shares is put down to chance.
    """
    on_line, between, on_next = (combs.autocorrelation(ray, period_m, lag) for lag in (0, 0.5, 1))
    is_alike = (np.abs(np.log(period_m[:, None] / period_m)) < 0.1) & has_rows
    is_shared = is_alike.sum(axis=1) >= (MIN_TILES_ALIKE if len(ray) > MAX_SMALL_STAND_TILES else 1)
    return is_shared & (is_alike @ (on_next - between) > MIN_REPEAT * np.abs(is_alike @ (on_line - between)))
