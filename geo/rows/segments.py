"""The rows of a stand, held as one segment for each row of each tile."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Self

import numpy as np

from weedscout.geo.rows.tiles import CELLS_PER_SIDE, Tiles

KNOTS = 13  # A row's shape in a tile is stored at this many evenly spaced points along it.
MARGIN_CELLS = 1  # a tile's rows are fitted to the plants this far around it too


@dataclass(frozen=True, eq=False, kw_only=True)
class Frames:
    """Each tile's own axes, which start at its centre and run along its rows and across them to the right."""

    tiles: Tiles
    bearing_rad: np.ndarray  # (tiles,)

    @cached_property
    def forward(self) -> np.ndarray:
        """The unit vector along each tile's rows."""
        return np.column_stack([np.sin(self.bearing_rad), np.cos(self.bearing_rad)])

    @cached_property
    def centre_m(self) -> np.ndarray:
        return self.tiles.centre_m(np.arange(len(self.tiles)))

    @cached_property
    def window_m(self) -> np.ndarray:
        """The sides of the window, which is a tile with its margin."""
        with_margin = 1 + 2 * MARGIN_CELLS / CELLS_PER_SIDE
        return self.tiles.sides_m * np.minimum(with_margin, self.tiles.shape[::-1])

    @cached_property
    def knot_step_m(self) -> np.ndarray:
        """The distance between knots in each tile. They span its window."""
        return np.abs(self.forward) @ self.window_m / (KNOTS - 1)

    def to_frame(self, tile: np.ndarray, xy_m: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns how far along the rows each point lies, in knots from the first, and how far across, in metres."""
        (x_m, y_m), (east, north) = (xy_m - self.centre_m.take(tile, axis=0)).T, self.forward.take(tile, axis=0).T
        return (x_m * east + y_m * north) / self.knot_step_m[tile] + KNOTS // 2, x_m * north - y_m * east

    def to_ground(self, tile: np.ndarray, knot: np.ndarray, across_m: np.ndarray) -> np.ndarray:
        along_m, (east, north) = (knot - KNOTS // 2) * self.knot_step_m[tile], self.forward[tile].T
        return self.centre_m[tile] + np.c_[along_m * east + across_m * north, along_m * north - across_m * east]


def interpolate(at_knots: np.ndarray, line: np.ndarray, knot: np.ndarray) -> np.ndarray:
    """Interpolates linearly in an array of shape (lines, KNOTS), at a fractional knot of each given line."""
    before = np.clip(knot, 0, KNOTS - 2).astype(int)
    index = line * KNOTS + before
    first = at_knots.take(index)
    return first + (at_knots.take(index + 1) - first) * (knot - before)


@dataclass(frozen=True, eq=False, kw_only=True)
class Segments:
    """Pieces of rows, sorted by tile and then from left to right."""

    tile: np.ndarray
    across_m: np.ndarray  # (n, KNOTS), in the tile's frame
    period_m: np.ndarray
    width_m: np.ndarray  # the standard deviation of the crop about the line
    crop_share: np.ndarray  # the crop's share of the total weight of the window's plants
    support: np.ndarray  # the total weight of the plants on the line
    background: np.ndarray  # the part of the support that the weeds alone would give

    def __len__(self) -> int:
        return len(self.tile)

    def __getitem__(self, which: np.ndarray) -> Self:
        return replace(self, **{column.name: getattr(self, column.name)[which] for column in fields(self)})

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        return cls(**{c.name: np.concatenate([getattr(part, c.name) for part in parts]) for c in fields(cls)})

    @cached_property
    def _first_of_tile(self) -> np.ndarray:
        return np.searchsorted(self.tile, np.arange(self.tile[-1] + 2))

    def nearest(self, tile: np.ndarray, knot: np.ndarray, across_m: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the segment nearest to each point, and the distance to it. Every tile given must have segments."""
        first = self._first_of_tile
        low, high = first[tile], first[tile + 1] - 1
        most_in_tile = int((high - low).max(initial=0)) + 1
        for _ in range(most_in_tile.bit_length()):  # a binary search, for the first one to the right
            middle = (low + high) // 2
            is_left = interpolate(self.across_m, middle, knot) < across_m
            low, high = np.where(is_left, np.minimum(middle + 1, high), low), np.where(is_left, high, middle)
        left = np.maximum(high - 1, first[tile])
        left_m, right_m = (np.abs(interpolate(self.across_m, side, knot) - across_m) for side in (left, high))
        return np.where(left_m < right_m, left, high), np.minimum(left_m, right_m)

    def points_m(self, frames: Frames, segment: np.ndarray, knot: np.ndarray) -> np.ndarray:
        return frames.to_ground(self.tile[segment], knot, interpolate(self.across_m, segment, knot))

    def crossing(self, frames: Frames, low_m: np.ndarray, high_m: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the knots at which each segment enters and leaves a rectangle. They are equal if it misses."""
        segment = np.arange(len(self))
        start_m, end_m = (self.points_m(frames, segment, np.full(len(self), knot)) for knot in (2.0, KNOTS - 3.0))
        per_knot_m = (end_m - start_m) / (KNOTS - 5)
        per_knot_m[np.abs(per_knot_m) < 1e-9] = 1e-9
        at_low, at_high = 2 + (low_m - start_m) / per_knot_m, 2 + (high_m - start_m) / per_knot_m
        enters = np.minimum(at_low, at_high).max(axis=1).clip(0, KNOTS - 1)
        return enters, np.maximum(at_low, at_high).min(axis=1).clip(enters, KNOTS - 1)

    def continuation(self, frames: Frames, knot: np.ndarray) -> np.ndarray:
        """Returns the segment that shows the same row in the tile where each segment's knot falls, or -1."""
        xy_m = self.points_m(frames, np.arange(len(self)), knot)
        tile = frames.tiles.tile_at(xy_m)
        segment = np.flatnonzero(np.isin(tile, self.tile))
        tile = tile[segment]
        other, apart_m = self.nearest(tile, *frames.to_frame(tile, xy_m[segment]))
        is_parallel = np.abs(np.cos(frames.bearing_rad[tile] - frames.bearing_rad[self.tile[segment]])) > 0.9
        is_same = is_parallel & (apart_m < 0.25 * self.period_m[segment])
        found = np.full(len(self), -1)
        found[segment[is_same]] = other[is_same]
        return found
