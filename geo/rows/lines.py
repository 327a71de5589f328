"""Joining the segments of rows into long lines, for drawing."""

import numpy as np
import shapely

from weedscout.geo.points import prepared_copy
from weedscout.geo.rows.segments import Frames, Segments
from weedscout.geo.rows.types import no_lines
from weedscout.parallel import blocks, by_blocks, in_parallel

POINTS_PER_SEGMENT = 7
TOLERANCE_M = 0.015
MIN_LENGTH_M = 0.3
SEGMENTS_AT_ONCE = 20_000  # On a large field, a row is drawn as one line for each such block that it crosses.


def draw_lines(frames: Frames, segments: Segments, found: shapely.Geometry) -> np.ndarray:
    """Returns the rows' centre lines within `found`, in the stand's frame."""
    centre_m, half_m = frames.centre_m[segments.tile], frames.tiles.sides_m / 2
    enters, leaves = segments.crossing(frames, centre_m - half_m, centre_m + half_m)
    crosses = leaves > enters
    segments, enters, leaves = segments[crosses], enters[crosses], leaves[crosses]
    if not len(segments):
        return no_lines()

    def points_along(part: slice) -> np.ndarray:
        knots = np.linspace(enters[part], leaves[part], POINTS_PER_SEGMENT, axis=1)
        segment = np.arange(part.start, part.stop).repeat(POINTS_PER_SEGMENT)
        return segments.points_m(frames, segment, knots.ravel()).reshape(-1, POINTS_PER_SEGMENT, 2)

    points_m = by_blocks(points_along, len(segments), SEGMENTS_AT_ONCE)

    # Ends that lead to each other are moved to one point, so that merging joins them. Segment i has ends 2i and 2i + 1.
    ends_m = points_m[:, [0, -1]].reshape(-1, 2)
    beyond = np.c_[segments.continuation(frames, enters - 0.2), segments.continuation(frames, leaves + 0.2)]
    own, other = np.arange(len(ends_m)) // 2, beyond.ravel()
    leads_back = beyond[other] == own[:, None]
    end = np.flatnonzero(
        (other >= 0) & (other != own) & (leads_back.sum(axis=1) == 1) & (beyond[own, 0] != beyond[own, 1])
    )
    ends_m[end] = (ends_m[end] + ends_m[2 * other[end] + leads_back[end].argmax(axis=1)]) / 2
    points_m[:, [0, -1]] = ends_m.reshape(-1, 2, 2)

    parts = blocks(len(segments), SEGMENTS_AT_ONCE)
    return np.concatenate([*in_parallel(lambda part: _merged(points_m[part], found, frames.tiles.origin_m), parts)])


def _merged(points_m: np.ndarray, found: shapely.Geometry, origin_m: np.ndarray) -> np.ndarray:
    pieces = shapely.linestrings(points_m)
    is_cut = ~shapely.contains_properly(prepared_copy(found), pieces)
    pieces[is_cut] = shapely.intersection(pieces[is_cut], found)
    pieces = shapely.get_parts(pieces)
    pieces = pieces[shapely.length(pieces) > 0]
    if not len(pieces):
        return no_lines()
    lines = shapely.get_parts(shapely.line_merge(shapely.multilinestrings(pieces)))
    lines = shapely.simplify(lines[shapely.length(lines) > MIN_LENGTH_M], TOLERANCE_M, preserve_topology=False)
    return shapely.transform(lines, lambda xy_m: xy_m + origin_m)
