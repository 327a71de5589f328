"""Finding the crop rows of a field from its plants. This runs the steps of the search in order."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import shapely

from weedscout.geo.rows.lines import draw_lines
from weedscout.geo.rows.patterns import Patterns, find_patterns
from weedscout.geo.rows.segments import KNOTS, Frames, Segments
from weedscout.geo.rows.tiles import Tiles
from weedscout.geo.rows.tracing import trace
from weedscout.geo.rows.trust import local_spacing_m, sown_rows, trusted_cells
from weedscout.geo.rows.types import NO_HINT, RowHint, Rows, Stand
from weedscout.parallel import blocks, for_each


def find_rows(stands: Sequence[Stand], known: Sequence[Rows] = (), hint: RowHint = NO_HINT) -> list[Rows]:
    """Finds the crop rows of each stand. Small stands are taken to be of one field, so their evidence is pooled.

    `known` holds the rows of the first few stands, if those were found before. They are not traced again.
    """
    found = [*known, *(_no_rows(stand) for stand in stands[len(known) :])]
    if not hint.has_rows:
        return found
    usable = [i for i, stand in enumerate(stands) if stand.ground.area > 0 and stand.weight.any()]
    grids = [Tiles.cut(stands[i], stands[i].weight) for i in usable]
    for i, tiles, patterns in zip(usable, grids, find_patterns(grids, hint), strict=True):
        if i >= len(known):
            found[i] = _rows_of(stands[i], tiles, patterns)
    return found


def _no_rows(stand: Stand) -> Rows:
    unknown = np.full(len(stand.xy_m), np.nan)
    return Rows(offset_m=unknown, local_spacing_m=unknown.copy(), found_share=0.0, spacing_m=None, bearing_deg=None)


def _rows_of(stand: Stand, tiles: Tiles, patterns: Patterns) -> Rows:
    frames = Frames(tiles=tiles, bearing_rad=patterns.bearing_rad)
    segments = trace(frames, patterns.period_m)
    if segments is None or not len(segments := sown_rows(frames, segments)):
        return _no_rows(stand)

    spacing_m, tile = local_spacing_m(frames, segments), tiles.tile
    has_segments = np.bincount(segments.tile, minlength=len(tiles)) > 0
    segment, offset_m = np.zeros(len(tile), np.int32), np.full(len(tile), np.nan, np.float32)

    def measure(rows: slice) -> None:
        plants = rows.start + np.flatnonzero(has_segments[tile[rows]])
        place = frames.to_frame(tile[plants], tiles.xy_m.take(plants, axis=0))
        segment[plants], offset_m[plants] = segments.nearest(tile[plants], *place)

    for_each(measure, blocks(len(tile)))
    is_trusted = trusted_cells(frames, segments, segment, offset_m)
    if not (is_kept := is_trusted.ravel()[tiles.cell]).any():
        return _no_rows(stand)

    found, kept, tile = _outline(tiles, is_trusted), tiles.plant[is_kept], tile[is_kept]
    per_plant = np.full((2, len(stand.xy_m)), np.nan, np.float32)
    per_plant[0, kept], per_plant[1, kept] = offset_m[is_kept], spacing_m.astype(np.float32)[tile]
    common_m, common_deg = _commonest(frames, segments, np.flatnonzero(np.bincount(tile)), spacing_m)
    return Rows(
        offset_m=per_plant[0],
        local_spacing_m=per_plant[1],
        found_share=min(found.area / tiles.ground.area, 1.0),
        spacing_m=common_m,
        bearing_deg=common_deg,
        draw_lines=partial(draw_lines, replace(frames, tiles=tiles.without_plants()), segments, found),
    )


def _outline(tiles: Tiles, is_marked: np.ndarray) -> shapely.Geometry:
    """Returns the part of the ground that lies in the marked cells."""
    line, column = np.nonzero(np.diff(~is_marked, axis=1, prepend=False, append=False))
    east_m, north_m = tiles.cell_sides_m
    runs = shapely.box(column[::2] * east_m, line[::2] * north_m, column[1::2] * east_m, (line[::2] + 1) * north_m)
    return shapely.difference(shapely.make_valid(tiles.ground), shapely.union_all(runs))


def _commonest(frames: Frames, segments: Segments, tile: np.ndarray, spacing_m: np.ndarray) -> tuple[float, float]:
    """Returns the spacing and the bearing, in degrees, that most of the given tiles have."""
    drift_m = segments.across_m[:, KNOTS - 3] - segments.across_m[:, 2]
    mean_drift_m = np.bincount(segments.tile, drift_m)[tile] / np.bincount(segments.tile)[tile]
    bearing_deg = np.degrees(frames.bearing_rad[tile] + mean_drift_m / ((KNOTS - 5) * frames.knot_step_m[tile]))

    def turn_deg(from_deg: int) -> np.ndarray:
        return (bearing_deg - from_deg + 90) % 180 - 90

    mode_deg = max(range(180), key=lambda degrees: np.maximum(5 - np.abs(turn_deg(degrees)), 0).sum())
    is_common = np.abs(turn_deg(mode_deg)) < 5
    common_m = np.quantile(spacing_m[tile[is_common]], 0.5, method="nearest")
    return float(common_m), float((mode_deg + np.median(turn_deg(mode_deg)[is_common])) % 180)
