"""Marking a field that was mapped with `patches`: where to mark next, and carrying marks to another field."""

from pathlib import Path

import cv2
import numpy as np
import shapely
from scipy.spatial import KDTree

from weedscout.errors import ModelError, RunError, SettingError
from weedscout.models.farthest_points import farthest_points
from weedscout.models.format.model_file import ModelFile, prepare_destination
from weedscout.models.loading import read_model
from weedscout.models.marks.weed_classifier import LEAST_MARKS
from weedscout.survey.patches.cells import centres_m
from weedscout.survey.patches.marked_field import MarkedField
from weedscout.survey.review.questions import interleaved
from weedscout.survey.review.replies import Plant
from weedscout.survey.review.snapshot import Snapshot

STROKE_STEP, MAX_STROKE_PLACES = 0.75, 200  # The step is in windows.
MAX_CANDIDATES, DOUBTFUL_CANDIDATES = 20_000, 200
UNLIKE_EVERY = 3  # One proposal in this many is of ground that is unlike the marks.


def marked_field(snapshot: Snapshot) -> MarkedField:
    if snapshot.marked is None:
        raise SettingError("This run's model finds single plants, so it takes no marks. Map it with the patches model.")
    return snapshot.marked


def places_along(marked: MarkedField, path_m: np.ndarray) -> np.ndarray:
    """Returns the places along a tap or a stroke. Their windows overlap a little, so that they leave no gap."""
    step_m = STROKE_STEP * marked.cells.window_m
    if len(path_m) == 1:
        return path_m
    if (stroke := shapely.LineString(path_m)).length > MAX_STROKE_PLACES * step_m:
        raise SettingError("That stroke is too long. Zoom in, and brush less at a time.")
    along_m = np.arange(0, stroke.length + step_m / 4, step_m)
    return shapely.get_coordinates(shapely.line_interpolate_point(stroke, along_m))


def propose(snapshot: Snapshot, count: int) -> list[Plant]:
    """Returns the places that are most worth a mark: those that it is least sure of, and those unlike any mark."""
    marked = marked_field(snapshot)
    cells, blocks = marked.cells, marked.cells.blocks
    is_open = marked.described.is_block_in_field & blocks.is_whole
    is_open &= np.isinf(KDTree(marked.own_xy_m).query(blocks.xy_m, distance_upper_bound=cells.window_m)[0])
    rows = np.flatnonzero(is_open & np.isfinite(marked.chance[cells.grid.cells_of(blocks.xy_m)]))
    xy_m = blocks.xy_m[_varied(marked, rows[:: len(rows) // MAX_CANDIDATES + 1], count)]
    if min(marked.marks.counts) and len(rows):
        doubtful_m = _doubtful_places(marked, rows, count)
        xy_m = xy_m[KDTree(doubtful_m).query(xy_m)[0] > cells.window_m]
        xy_m = np.vstack([doubtful_m, xy_m])[interleaved(len(doubtful_m), len(xy_m), UNLIKE_EVERY)[:count]]
    pixels = cells.grid.cells_of(xy_m)
    is_known = marked.block_raster(marked.is_block_known)[blocks.grid.cells_of(xy_m)]
    labels = np.where(is_known, np.where(marked.is_weed[pixels], "weed", "crop"), "green").tolist()
    lon_lat = snapshot.viewpoints.map_frame.to_lon_lat(xy_m).tolist()
    return [
        Plant(
            lon=lon,
            lat=lat,
            sides_m=[cells.window_m] * 2,
            label=label,
            species=marked.names[target] if label == "weed" else "",
            score=None if label == "green" else round(float(chance), 3),
            doubtful=True,
            checked=False,
        )
        for (lon, lat), label, target, chance in zip(
            lon_lat, labels, marked.target[pixels], marked.chance[pixels], strict=True
        )
    ]


def _doubtful_places(marked: MarkedField, rows: np.ndarray, count: int) -> np.ndarray:
    """Returns places in some of these blocks, each centred on the cell that raises the doubt."""
    cells, blocks_m = marked.cells, marked.cells.blocks.xy_m
    # The fringe of a clear weed has a middling chance too, so each block is judged by the highest chance near it.
    near = np.ones((2 * int(cells.radius_px) + 1,) * 2, np.uint8)
    chance = cv2.dilate(np.nan_to_num(marked.chance), near)[cells.grid.cells_of(blocks_m[rows])]
    # While there are few marks of weed, the likeliest weed is worth more than the most doubtful ground.
    worth = -np.abs(chance - 0.5) if marked.marks.counts[0] >= LEAST_MARKS else chance
    shortlist = rows[np.argsort(-worth, kind="stable")[: min(DOUBTFUL_CANDIDATES, len(rows) // 10 + 1)]]
    pixels = []
    for block_m in blocks_m[_varied(marked, shortlist, count)]:
        around = cells.around(block_m)
        pixels.append(cells.pixel[around][marked.classifier.scorer.evidence(cells.codes[around]).argmax()])
    return centres_m(cells.grid, np.array(list(dict.fromkeys(pixels))))


def _varied(marked: MarkedField, rows: np.ndarray, count: int) -> np.ndarray:
    return rows[farthest_points(marked.cells.blocks.mean_codes[rows], count, marked.block_apart[rows])]


def save_marks(snapshot: Snapshot, out: Path) -> None:
    marked = marked_field(snapshot)
    if not min(marked.marks.counts):
        raise RunError(f"{snapshot.folder}: has no marks to save. Mark some weed, and some other ground, first.")
    prepare_destination(out)
    marked.as_saved().as_model(out.stem).write(out)


def read_marks(path: str | Path) -> ModelFile:
    if not ((model := read_model(path, needs_crop=False)).card.describes_cells and model.weights_safetensors):
        raise ModelError(f"{Path(path).name}: holds no marks. Choose a file that was saved from a marked field.")
    return model
