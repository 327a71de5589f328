"""Finding the zones of a raster and tracing their outlines. Both work on runs, which are far fewer than the cells."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import breadth_first_order, connected_components

HIDDEN = 255  # as a cell's value: it belongs to no zone


@dataclass(frozen=True, eq=False, kw_only=True)
class Runs:
    """A row is made of runs of one value, and a zone of runs that overlap from row to row."""

    width: int
    first: np.ndarray  # each run's first cell in the flattened raster, ascending
    end: np.ndarray  # the cell after its last
    zone: np.ndarray  # numbered from 0 without gaps, in the order of their last rows

    @classmethod
    def of(cls, raster: np.ndarray, with_holes: bool) -> Self:
        """A zone has a hole where its runs form a loop.

        Unless `with_holes`, such a zone is split into chains of one run a row, which can have no hole.
        """
        is_start = np.ones(raster.shape, bool)
        np.not_equal(raster[:, 1:], raster[:, :-1], out=is_start[:, 1:])
        starts, flat, width = np.flatnonzero(is_start), raster.ravel(), raster.shape[1]
        overlaps = np.flatnonzero(is_start[:-1] | is_start[1:])
        above = np.cumsum(is_start.ravel()[overlaps]) - 1
        below = np.cumsum(is_start.ravel()[overlaps + width]) + np.count_nonzero(is_start[0]) - 1
        joined = np.flatnonzero(flat[overlaps] == flat[overlaps + width])
        if not with_holes:
            joined = joined[np.argsort(-np.diff(overlaps, append=raster.size - width)[joined], kind="stable")]
        above, below = above[joined], below[joined]
        zone = _components(above, below, len(starts))
        if not with_holes:
            is_kept = np.bincount(zone[above], minlength=zone.max() + 1)[zone[above]] < np.bincount(zone)[zone[above]]
            longest_down, longest_up = (np.unique(runs, return_index=True)[1] for runs in (above, below))
            is_kept[np.intersect1d(longest_down, longest_up)] = True
            zone = _components(above[is_kept], below[is_kept], len(starts))
        is_shown = flat[starts] != HIDDEN
        first, end, zone = starts[is_shown], np.r_[starts[1:], raster.size][is_shown], zone[is_shown]
        last_row = np.full(zone.max() + 1, len(raster))
        last_row[zone] = 0
        np.maximum.at(last_row, zone, first // width)
        return cls(width=width, first=first, end=end, zone=np.argsort(np.argsort(last_row, kind="stable"))[zone])

    def has_any(self, mask: np.ndarray) -> np.ndarray:
        """Returns whether each zone holds any cell that is set in a mask."""
        cells = np.flatnonzero(mask)
        return np.bincount(self.zone, np.searchsorted(cells, self.first) < np.searchsorted(cells, self.end)) > 0

    def outlines(self) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
        """Returns a valid polygon for each zone, as shapely's ragged arrays of columns and rows.

        A ring goes down the left side of a run, and up its right side. Run i has the sides 2i and 2i + 1.
        """
        row = self.first // self.width
        column = (np.column_stack([self.first, self.end]) - (row * self.width)[:, None]).ravel()
        row, zone, is_right = row.repeat(2), self.zone.repeat(2), np.arange(len(column)) & 1
        exit_line, entry_line = row + 1 - is_right, row + is_right

        def along_lines(line: np.ndarray) -> np.ndarray:
            # Left sides come first, so that where a zone touches itself at a corner, no ring passes it twice.
            return np.argsort(((zone * (row[-1] + 2) + line) * (self.width + 1) + column) * 2 + is_right)

        # Along a line between two rows, the ends of a zone's sides pair off in order, and each pair has one exit.
        following = np.empty(len(column), np.int32)
        following[along_lines(exit_line)] = along_lines(entry_line)
        side, ring, ring_zone = _in_rings(following, zone)
        turns = np.flatnonzero(column[side] != column[following[side]])
        side, ring = side[turns], ring[turns]
        corners = np.column_stack([column[side], exit_line[side], column[following[side]], exit_line[side]])
        corners, ends = corners.reshape(-1, 2), 2 * np.cumsum(np.bincount(ring))
        closed = np.insert(np.arange(len(corners)), ends, np.r_[0, ends[:-1]])
        offsets = np.r_[0, ends + 1 + np.arange(len(ends))], np.r_[0, np.cumsum(np.bincount(ring_zone))]
        return corners.take(closed, axis=0), offsets


def _components(one: np.ndarray, other: np.ndarray, count: int) -> np.ndarray:
    return connected_components(coo_array((np.ones(len(one)), (one, other)), (count, count)), directed=False)[1]


def _in_rings(following: np.ndarray, zone: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the sides in the order of their rings, the ring of each of those, and the zone of each ring.

    Rings are sorted by zone, and then by their first side, which puts a zone's outer ring before its holes.
    """

    def graph(successor: np.ndarray) -> csr_array:
        return csr_array((np.ones(len(successor)), successor, np.arange(len(successor) + 1, dtype=np.int32)), shape)

    shape = (len(following),) * 2
    count, ring = connected_components(graph(following), connection="strong")
    first = np.full(count, len(following))
    np.minimum.at(first, ring, np.arange(len(following)))
    order = np.lexsort((first, zone[first]))
    # Leading each ring's last side on to the next ring's first makes one path through them all.
    leads_to = np.arange(len(following), dtype=np.int32)
    leads_to[first[order]] = np.roll(first[order], -1)
    side = breadth_first_order(graph(leads_to[following]), first[order[0]], return_predecessors=False)
    return side, np.argsort(order)[ring[side]], zone[first[order]]
