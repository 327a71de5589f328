"""A drawn pasture with docks, thistles and a track, and the pretrained weights that map it."""

import functools
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import cv2
import numpy as np
import pyproj
import pytest
import rasterio
import shapely
from conftest import lack
from fields import save
from filelock import FileLock
from sharing import once

from weedscout.errors import ModelError
from weedscout.models.patches import weights
from weedscout.models.patches.cpu import OpenVinoCells
from weedscout.models.patches.layers import as_detections
from weedscout.survey.demo.synthetic_field import draw_soil

EPSG, CORNER_M, GSD_M, SIDE_PX = 32632, np.array([700_000, 5_364_000]), 0.01, 1120
STEP_M, TRACK_FROM_M = 1.2, 9.6
CACHE = Path(__file__).resolve().parents[2] / "build/test-models"


@functools.cache
def weights_folder():
    """The first test that asks downloads them for all."""
    CACHE.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(CACHE / "tests.lock"):
            return weights.download("patches", CACHE)
    except ModelError as error:
        lack(str(error))


@pytest.fixture(scope="module")
def downloaded():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(weights.FOLDER_VARIABLE, str(folder := weights_folder()))
        yield folder


@pytest.fixture(scope="module")
def remembering_tiles():
    """Lets the real network describe each tile once in a test run, since the tests map the same ground again."""
    describe, first = OpenVinoCells.__call__, []

    def remembered(network, tiles_rgb, min_score):
        first[:] = first or [network]  # They all have the same weights, and each would be compiled anew.

        def traits(rgb):
            return once(("cells", rgb.tobytes()), lambda _: describe(first[0], rgb[None], min_score)[0].traits)

        return as_detections(np.array([traits(rgb) for rgb in tiles_rgb]))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(OpenVinoCells, "__call__", remembered)
        yield


@contextmanager
def hub(monkeypatch, content, status=200):
    """Stands in for the publisher's hub, on loopback. Gives the paths that it is asked for."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield asked
        server.shutdown()


@dataclass
class Pasture:
    """Places are in metres of EPSG."""

    card: Path
    boundary: Path
    docks: np.ndarray
    thistles: np.ndarray
    grass: np.ndarray
    track: np.ndarray

    @property
    def far_from_weeds(self):
        """Grass that lies beyond any spray buffer around the weeds, the track, or the unseen ground off the mosaic."""
        east_m, north_m = (self.grass - CORNER_M).T
        return self.grass[(east_m > 1) & (east_m < 6) & (north_m > -10) & (north_m < -8)]


def lon_lat(xy_m):
    return np.column_stack(pyproj.Transformer.from_crs(EPSG, 4326, always_xy=True).transform(*np.transpose(xy_m)))


def draw_pasture(folder, seed=0):
    """Weeds stand on a lattice in the north, the south is clean, and a bare track runs down the east side."""
    rng = np.random.default_rng(seed)
    rgb = np.full((SIDE_PX, SIDE_PX, 3), (70, 100, 45), np.uint8)
    for start, reach, shade in zip(
        rng.integers(0, SIDE_PX, (90_000, 2)),
        rng.integers(-7, 8, (90_000, 2)),
        rng.uniform(0.6, 1.4, 90_000),
        strict=True,
    ):
        cv2.line(rgb, start.tolist(), (start + reach).tolist(), (92 * shade, 132 * shade, 52 * shade))
    places_m = np.stack(np.meshgrid(np.arange(0.9, 8.5, STEP_M), np.arange(0.9, 10.8, STEP_M)), axis=-1).reshape(-1, 2)
    weeds_m, grass_m = rng.permutation(places_m[places_m[:, 1] < 5]), rng.permutation(places_m[places_m[:, 1] > 6])
    docks_m, thistles_m = weeds_m[:16], weeds_m[16:]
    for plants_m, leaves, leaf_px, colour in (
        (docks_m, 7, (14, 7), (150, 185, 105)),
        (thistles_m, 16, (20, 2), (130, 150, 175)),
    ):
        for middle_px in (plants_m + rng.uniform(-0.1, 0.1, plants_m.shape)) / GSD_M:
            for angle in rng.uniform(0, 2 * np.pi, leaves):
                at_px = middle_px + 0.6 * leaf_px[0] * np.array([np.cos(angle), np.sin(angle)])
                paint = (np.array(colour) * rng.uniform(0.85, 1.15)).tolist()
                cv2.ellipse(rgb, (tuple(at_px), leaf_px, np.degrees(angle)), paint, cv2.FILLED, cv2.LINE_AA)
    track_px = round(TRACK_FROM_M / GSD_M)
    rgb[:, track_px:] = draw_soil(SIDE_PX - track_px, SIDE_PX, rng)

    (card := folder / "card").mkdir(parents=True)
    place = {"crs": f"EPSG:{EPSG}", "transform": rasterio.Affine(GSD_M, 0, CORNER_M[0], 0, -GSD_M, CORNER_M[1])}
    with rasterio.open(card / "pasture.tif", "w", "GTiff", SIDE_PX, SIDE_PX, 3, dtype="uint8", **place) as file:
        file.write(cv2.GaussianBlur(rgb, (3, 3), 0.5).transpose(2, 0, 1))
    corners_m, track_m = np.array([[0.2, 11], [11, 0.2]]), np.c_[np.full(4, 10.5), [2, 4, 7, 9]]
    corners_m, *kinds = (CORNER_M + xy_m * [1, -1] for xy_m in (corners_m, docks_m, thistles_m, grass_m, track_m))
    return Pasture(card, save(folder / "boundary.geojson", shapely.box(*corners_m.ravel()), epsg=EPSG), *kinds)
