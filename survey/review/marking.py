"""Marking a field that was mapped with `patches`: where to mark next, and carrying marks to another field."""

from pathlib import Path

import numpy as np
import shapely
from scipy.spatial import KDTree

from weedscout.errors import ModelError, RunError, SettingError
from weedscout.models.farthest_points import farthest_points
from weedscout.models.format.model_file import ModelFile, prepare_destination
from weedscout.models.loading import read_model
from weedscout.models.marks.weed_classifier import LEAST_MARKS
from weedscout.survey.patches.marked_field import MarkedField
from weedscout.survey.patches.windows import centres_m
from weedscout.survey.review.questions import interleaved
from weedscout.survey.review.replies import Plant
from weedscout.survey.review.snapshot import Snapshot

STROKE_STEP, MAX_STROKE_PLACES = 0.75, 200  # The step is in windows.
DOUBTFUL_CANDIDATES = 200
SPARE_CANDIDATES = 3  # For each doubtful place that is wanted, this many are looked at closely.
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
    cells, blocks, sampled = marked.cells, marked.described.blocks, marked.described.sample.blocks
    is_far_from_marks = marked.sample_nearest_mark[0] > cells.window_m
    is_open = is_far_from_marks & blocks.is_whole[sampled] & np.isfinite(marked.sample_chance)
    xy_m = blocks.xy_m[_varied(marked, sampled[is_open], count)]
    if min(marked.marks.counts) and len(xy_m):
        doubtful_m = _doubtful_places(marked, sampled[is_open], marked.sample_chance[is_open], count)
        xy_m = xy_m[KDTree(doubtful_m).query(xy_m)[0] > cells.window_m]
        xy_m = np.vstack([doubtful_m, xy_m])[interleaved(len(doubtful_m), len(xy_m), UNLIKE_EVERY)[:count]]
    chances, targets = marked.at(xy_m)
    is_known = marked.is_known(blocks.at(xy_m))
    labels = np.where(is_known, np.where(marked.is_weedy(chances), "weed", "crop"), "green").tolist()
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
        for (lon, lat), label, target, chance in zip(lon_lat, labels, targets, chances, strict=True)
    ]


def _doubtful_places(marked: MarkedField, blocks: np.ndarray, chance: np.ndarray, count: int) -> np.ndarray:
    """Returns places in some of these blocks, each centred on the cell that raises the doubt."""

    def most_worth(chance: np.ndarray, count: int) -> np.ndarray:
        # While there are few marks of weed, the likeliest weed is worth more than the most doubtful ground.
        worth = -np.abs(chance - 0.5) if marked.marks.counts[0] >= LEAST_MARKS else chance
        return np.argsort(-worth, kind="stable")[:count]

    cells, pixels = marked.cells, []
    shortlist = blocks[most_worth(chance, min(DOUBTFUL_CANDIDATES, len(blocks) // 10 + 1))]
    for block_m in marked.described.blocks.xy_m[_varied(marked, shortlist, SPARE_CANDIDATES * count)]:
        around = cells.around(block_m)
        pixels.append(cells.pixel.flat[around[marked.classifier.scorer.evidence(cells.codes_of(around)).argmax()]])
    xy_m = centres_m(cells.grid, np.unique(np.array(pixels, int)))
    # The fringe of a clear weed has a middling chance too, which is no longer so once the place is centred on it.
    return xy_m[most_worth(marked.at(xy_m)[0], count)]


def _varied(marked: MarkedField, blocks: np.ndarray, count: int) -> np.ndarray:
    return blocks[farthest_points(marked.described.blocks.mean_codes[blocks], count, marked.apart(blocks))]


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
