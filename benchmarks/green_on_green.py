"""The `patches` model on docks in pasture: its AUC on mosaics, video and photos, and its speed in larger fields."""

import argparse
import json
import math
import resource
import shutil
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from unittest import mock

import cv2
import numpy as np
import pyproj
import rasterio
import shapely
from rasterio import Affine
from reference import Reference, map_command, measure

import weedscout
from weedscout.models.marks.weed_classifier import auc
from weedscout.models.patches.card import TILE_CELLS
from weedscout.survey.patches.marked_field import DescribedField
from weedscout.survey.patches.windows import disc
from weedscout.web.runs.mark_tiles import draw_chances
from weedscout.web.runs.tiles import TILE_PX as MAP_TILE_PX

TILE_PX, GSD_M, ROWS, COLUMNS = 256, 0.003, 20, 24
EPSG, WEST_M, NORTH_M = 32632, 700_000, 5_364_000
MARKS, DRAWS = 30, 5
FLIGHT = ["--size", "1920x1080", "--lines", "4", "--length", "19", "--weedy", "1"]
# The simulator's field lies this far inside its ground, and is this large.
INSET_M, FIELD_M, SIMULATOR_TILE_PX = np.array([7.76, 5.6]), np.array([19, 17.28]), 640
CASES = "mosaic", "mosaic-10mm", "ortho", "video", "photos", "hectare", "large-field"
LARGE_FIELD_HA, SCREEN_TILES, CLOSE_VIEW_M = 40, 4, 20  # The page shows a square of this many map tiles a side.


def shuffled_pasture(folder: Path, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the tiles as one picture, and which of them hold a dock, in reading order."""
    paths = np.random.default_rng(seed).permutation(np.array(sorted(folder.glob("*.jpg"))))
    tiles = np.array([cv2.imread(str(path), cv2.IMREAD_COLOR_RGB) for path in paths])
    rgb = tiles.reshape(ROWS, COLUMNS, TILE_PX, TILE_PX, 3).swapaxes(1, 2).reshape(ROWS * TILE_PX, -1, 3)
    return rgb, np.array([path.name.startswith("rumex") for path in paths])


def tile_middles_m() -> np.ndarray:
    """East and south of the picture's corner."""
    return (np.c_[np.divmod(np.arange(ROWS * COLUMNS), COLUMNS)[::-1]] + 0.5) * TILE_PX * GSD_M


def write_mosaic(path: Path, rgb: np.ndarray, gsd_m: float, side_px: int | None = None) -> np.ndarray:
    """Returns the longitude and latitude of each tile. With `side_px`, the picture is repeated to fill a square."""
    rgb = cv2.resize(rgb, None, fx=GSD_M / gsd_m, fy=GSD_M / gsd_m, interpolation=cv2.INTER_AREA)
    if side_px:
        rgb = np.pad(rgb, [(0, side_px - rgb.shape[0]), (0, side_px - rgb.shape[1]), (0, 0)], "wrap")
    place = {"crs": f"EPSG:{EPSG}", "transform": Affine(gsd_m, 0, WEST_M, 0, -gsd_m, NORTH_M)}
    layout = {"tiled": True, "compress": "jpeg", "photometric": "ycbcr", "jpeg_quality": 92}
    with rasterio.open(path, "w", "GTiff", *rgb.shape[1::-1], 3, dtype="uint8", **place, **layout) as file:
        file.write(rgb.transpose(2, 0, 1))
    east_m, south_m = tile_middles_m().T
    to_degrees = pyproj.Transformer.from_crs(EPSG, 4326, always_xy=True)
    return np.column_stack(to_degrees.transform(WEST_M + east_m, NORTH_M - south_m))


def fly_over(reference: Reference, rgb: np.ndarray, kind: str, seed: int) -> tuple[Path, np.ndarray]:
    """Flies over the picture. It lies once within the boundary, and only that copy is marked and scored."""
    if not (images := reference.work / f"pasture-{seed}/images/all").exists():
        (labels := images.parents[1] / "labels/all").mkdir(parents=True)
        images.mkdir(parents=True)
        left_px, top_px = (INSET_M / GSD_M).round().astype(int)
        ground = np.pad(rgb, [(top_px, top_px), (left_px, left_px), (0, 0)], "wrap")
        for row, column in np.ndindex(*np.array(ground.shape[:2]) // SIMULATOR_TILE_PX):
            tile = ground[row * SIMULATOR_TILE_PX :, column * SIMULATOR_TILE_PX :][
                :SIMULATOR_TILE_PX, :SIMULATOR_TILE_PX
            ]
            cv2.imwrite(str(images / f"tile_{column}_{row}.jpg"), tile[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 98])
            (labels / f"tile_{column}_{row}.txt").write_text("0 0.4 0.4 0.5 0.4 0.5 0.5\n")  # It needs some label.
    options = [*FLIGHT, "--kind", kind, "--tiles", str(images), *(["--gop", "10"] if kind == "photos" else [])]
    flight = reference.flight(f"pasture-{seed}-{kind}", options)
    ring = json.loads((flight / "boundary.geojson").read_text())["features"][0]["geometry"]["coordinates"][0]
    south_west, _, north_east, north_west = np.array(ring[:4])
    return flight, north_west + (tile_middles_m() / FIELD_M) @ [north_east - north_west, south_west - north_west]


def chances(run: Path, lon_lat: np.ndarray) -> np.ndarray:
    with rasterio.open(run / "patches.tif") as file:
        xy_m = pyproj.Transformer.from_crs(4326, file.crs, always_xy=True).transform(*lon_lat.T)
        return file.read(1)[rasterio.transform.rowcol(file.transform, *xy_m)]


def score(run: Path, lon_lat: np.ndarray, is_dock: np.ndarray, seed: int, count: int) -> dict[str, object]:
    """Marks tiles at their middles, and reads the others at theirs."""
    draws, review = [], weedscout.Review(run)
    for draw in range(count):
        rng = np.random.default_rng([seed, draw])
        marked = np.concatenate([rng.choice(np.flatnonzero(kind), MARKS, False) for kind in (is_dock, ~is_dock)])
        for tile in marked:
            review.example(*lon_lat[tile], "weed" if is_dock[tile] else "crop")
        figures = review.apply().summary["patches"]
        chance, truth = np.delete(chances(run, lon_lat), marked), np.delete(is_dock, marked)
        is_sprayed = chance >= figures["threshold"]
        stated = [figures[name]["right"] / MARKS for name in ("weed_hit", "crop_spared")]
        draws.append([auc(chance, truth), is_sprayed[truth].mean(), 1 - is_sprayed[~truth].mean(), *stated])
        draws[-1].append(figures["unlike_share"])
        for _ in marked:
            review.undo()
    names = "auc", "docks_hit", "others_spared", "stated_hit", "stated_spared", "unlike"
    means = dict(zip(names, np.mean(draws, axis=0).round(3).tolist(), strict=True))
    return means | {"aucs": [round(draw[0], 3) for draw in draws]}


def time_hectare(reference: Reference, rgb: np.ndarray) -> dict[str, object]:
    mosaic, out = reference.work / "pasture-hectare.tif", reference.work / "pasture-hectare"
    write_mosaic(mosaic, rgb, 0.01, 10_000)
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    wall_s, peak_mb = measure(map_command(mosaic, out, "--model", "patches"), out)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return {
        "wall_s": round(wall_s),
        "cpu_s": round(after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime),
        "peak_mb": round(peak_mb),
        "journal_mb": round((out / "journal.sqlite").stat().st_size / 1e6),
    }


def repeated(small: DescribedField, area_ha: float) -> DescribedField:
    """Returns a square field that begins at a small one's north-west corner, and is tiled with its descriptors."""
    cells, tile_px = small.cells, 2 * TILE_CELLS
    side_tiles, block_px = round(100 * area_ha**0.5 / (tile_px * cells.grid.cell_m)), len(disc(cells.radius_px))
    side_px = math.ceil(side_tiles * tile_px / block_px) * block_px
    grid = replace(cells.grid, shape=(side_px, side_px))
    top, left = tile_px * np.indices((side_tiles, side_tiles), np.int32).reshape(2, -1, 1)
    down, across = 2 * np.indices((TILE_CELLS, TILE_CELLS), np.int32).reshape(2, -1) + 1
    corners_px = left + tile_px * np.array([0, 1, 0, 1]), top + tile_px * np.array([0, 0, 1, 1])
    corners_m = np.stack(grid.transform @ corners_px, axis=-1)
    codes = cells.codes[np.arange(side_tiles**2) % len(cells.codes)]
    cells = replace(cells, grid=grid, codes=codes, pixel=(top + down) * side_px + left + across, corners_m=corners_m)
    return replace(small, cells=cells, field=shapely.box(*corners_m.min(axis=(0, 1)), *corners_m.max(axis=(0, 1))))


def cpu_s(work: Callable[[], object]) -> float:
    started_s = time.process_time()
    work()
    return round(time.process_time() - started_s, 2)


def time_marks(run: Path, lon_lat: np.ndarray, is_dock: np.ndarray) -> dict[int, dict[str, float]]:
    """Times what the page does after a mark in a large field, with the usual number of marks and with all the tiles."""
    large = repeated(weedscout.Review(run).snapshot.marked.described, LARGE_FIELD_HA)
    with mock.patch.object(DescribedField, "read", return_value=large):
        (review := weedscout.Review(run)).questions(4)
    grid, times = large.cells.grid, {}

    def mark(tile: int) -> None:
        review.example(*lon_lat[tile], "weed" if is_dock[tile] else "crop")

    def draw(side_m: float) -> None:
        pixel_m = side_m / SCREEN_TILES / MAP_TILE_PX
        for corner_px in MAP_TILE_PX * np.argwhere(np.ones((SCREEN_TILES, SCREEN_TILES))):
            screen = Affine(pixel_m, 0, grid.west_m, 0, -pixel_m, grid.north_m)
            draw_chances(review.snapshot.marked, screen @ Affine.translation(*corner_px))

    for tile in range(len(lon_lat)):
        mark_s = cpu_s(lambda tile=tile: mark(tile))
        if tile + 1 in (2 * MARKS, len(lon_lat)):
            times[tile + 1] = {
                "learn_cpu_s": round(mark_s + cpu_s(review.refit), 2),
                "close_view_cpu_s": cpu_s(lambda: draw(CLOSE_VIEW_M)),
                "propose_cpu_s": cpu_s(lambda: review.questions(4)),
                "whole_view_cpu_s": cpu_s(lambda: draw(grid.shape[0] * grid.cell_m)),
            }
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=CASES)
    parser.add_argument("--seed", type=int, default=0, help="of the tiles' order and the marks")
    parser.add_argument("--draws", type=int, default=DRAWS, help="of the marks")
    reference = Reference(parser)
    seed = reference.args.seed
    rgb, is_dock = shuffled_pasture(reference.args.reference / "data/pasture", seed)
    for case in reference.args.cases or CASES:
        if case == "hectare":
            print(case, json.dumps(time_hectare(reference, rgb)), flush=True)
            continue
        shutil.rmtree(out := reference.work / f"pasture-{case}-run", ignore_errors=True)
        if case in ("mosaic", "mosaic-10mm", "large-field"):
            card, boundary = reference.work / f"pasture-{case}.tif", None
            lon_lat = write_mosaic(card, rgb, GSD_M if case == "mosaic" else 0.01)
        else:
            flight, lon_lat = fly_over(reference, rgb, case, seed)
            card, boundary = flight / "card", flight / "boundary.geojson"
        weedscout.map_flight(card, out, model="patches", boundary=boundary, gnss="rtk")
        if case == "large-field":
            print(case, json.dumps(time_marks(out, lon_lat, is_dock)), flush=True)
        else:
            print(case, json.dumps(score(out, lon_lat, is_dock, seed, reference.args.draws)), flush=True)


if __name__ == "__main__":
    main()
