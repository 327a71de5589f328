"""Draws a run's layers as web map tiles. The browser never holds the plants, so their number does not slow it."""

import threading
from collections.abc import Callable
from functools import cached_property, lru_cache, partial

import cv2
import numpy as np
import rasterio
import shapely
from rasterio import Affine
from rasterio.windows import Window

from weedscout.geo.shapes import as_area, polygons
from weedscout.geo.spraying.prescription import Prescription, Rules
from weedscout.models.detections import NO_PLANT
from weedscout.models.drawing import CROP_RGB, WEED_RGB
from weedscout.survey.analysis.frame import THUMBNAIL_STEP_PX
from weedscout.survey.products.overview import paint
from weedscout.survey.products.report import maps
from weedscout.survey.review.snapshot import Snapshot
from weedscout.survey.spray.areas import Areas, rules_of
from weedscout.survey.spray.job import SprayJob
from weedscout.survey.store.folder import OVERVIEW
from weedscout.survey.store.viewpoints import Viewpoints

TILE_PX = 256
GREEN_RGB = (255, 224, 0)
UNEXPLAINED_RGBA = (*GREEN_RGB, 110)
STRIPE_PX = 8  # A tile holds a whole number of stripes, so they run on into the next.
RINGS_FROM_M = 0.03  # With pixels larger than this, weeds are dots instead of rings and the crop is left out.
MAX_PLANT_M = 2
ROW_RGB, MIN_ROW_GAP_PX = (255, 255, 255), 4


def tile_to_map(snapshot: Snapshot, zoom: int, column: int, row: int) -> Affine | None:
    """Returns the transform from a Web Mercator tile's pixels to the map, or None if it is far from the field."""
    x, y = (np.array([[0, 0], [1, 0], [0, 1]]) + np.array([column, row])).T / 2**zoom
    lon_lat_deg = np.c_[360 * x - 180, np.degrees(np.arctan(np.sinh(np.pi * (1 - 2 * y))))]
    corner_m, right_m, down_m = corners_m = snapshot.weed_map.map_frame.to_map(lon_lat_deg)
    if not (np.abs(corners_m - snapshot.weed_map.field.bounds[:2]) < 1e5).all():
        return None
    (a, d), (b, e) = (right_m - corner_m) / TILE_PX, (down_m - corner_m) / TILE_PX
    return Affine(a, b, corner_m[0], d, e, corner_m[1])


class Layers:
    """Draws tiles. Each layer's method takes the tile's transform to the map, and returns an RGBA image."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot, self._prescribing = snapshot, threading.Lock()
        self._saved_job: SprayJob | None = None
        # Neighbouring tiles ask for the same frame at once. With these locks it is decoded only once.
        self._decoding = [threading.Lock() for _ in range(16)]
        self._whole = lru_cache(6)(snapshot.viewpoints.best_picture)
        self._reduced = lru_cache(48)(partial(_reduced, snapshot.viewpoints, self._whole))

    def of(self, snapshot: Snapshot) -> "Layers":
        """Returns the layers for a later snapshot. Corrections change no frame, so the decoded frames are kept."""
        later = Layers(snapshot)
        if snapshot.viewpoints.recordings == self.snapshot.viewpoints.recordings:
            later._whole, later._reduced, later._decoding = self._whole, self._reduced, self._decoding
        return later

    def overview(self, to_map: Affine) -> np.ndarray:
        with rasterio.open(self.snapshot.folder / OVERVIEW) as file:
            to_file = ~file.transform @ to_map
            low, high = np.reshape(_bounds(to_file), (2, 2))
            low, high = np.floor(low - 2).clip(0).astype(int), np.ceil(high + 2).clip(0, file.shape[::-1]).astype(int)
            if (high <= low).any():
                return _blank()
            size = np.maximum((high - low) // max(1, int(abs(to_file.determinant) ** 0.5)), 1)
            part = {"window": Window(*low, *(high - low)), "out_shape": tuple(size[::-1])}
            rgba = np.dstack([*(file.read(band, **part) for band in (1, 2, 3)), file.read_masks(1, **part)])
            part_to_map = file.transform @ Affine.translation(*low) @ Affine.scale(*((high - low) / size))
        return warped(rgba, part_to_map, to_map, cv2.INTER_LINEAR)

    def imagery(self, to_map: Affine, side_px: int = TILE_PX) -> np.ndarray:
        """Paints a tile from the frames. A coarse tile comes from the overview, to avoid decoding hundreds of them."""
        if abs(to_map.determinant) ** 0.5 > self.snapshot.summary["gsd_m"] * THUMBNAIL_STEP_PX:
            rgba = self.overview(to_map @ Affine.scale(side_px / TILE_PX))
            return cv2.resize(rgba, (side_px, side_px))
        return paint(self.snapshot.viewpoints, to_map, side_px, self._picture)

    def coverage(self, to_map: Affine) -> np.ndarray:
        """Draws unseen ground in stripes, which show on any imagery and on none, and tints unexplained green."""
        rgba, is_missed = _blank(), _covered(self._missed, to_map)
        is_stripe = np.add.outer(np.arange(TILE_PX), np.arange(TILE_PX)) // STRIPE_PX % 2 == 0
        rgba[is_missed, :3] = tuple(bytes.fromhex(maps.UNSEEN[1:]))
        rgba[is_missed, 3] = np.where(is_stripe, 240, 150)[is_missed]
        rgba[_covered(self.snapshot.weed_map.unexplained, to_map)] = UNEXPLAINED_RGBA
        return rgba

    def density(self, to_map: Affine) -> np.ndarray:
        weed_map = self.snapshot.weed_map
        classes = warped(self._density_classes, weed_map.grid.transform, to_map, cv2.INTER_NEAREST)
        return _coloured(classes * _covered(weed_map.field, to_map), maps.density_legend(self.snapshot.units)[:-1])

    def prescription(self, to_map: Affine, prescription: Prescription) -> np.ndarray:
        steps = np.arange(0.5, TILE_PX)
        east_m, north_m = to_map @ np.meshgrid(steps, steps)
        # The lattice is regular in degrees and not in metres, so its position is worked out for each tile.
        corner, right, down = prescription.lattice.columns_rows(
            np.array([to_map @ at for at in ((0, 0), (1, 0), (0, 1))])
        )
        column, row = np.moveaxis(
            corner + steps[:, None] * (right - corner) + steps[:, None, None] * (down - corner), 2, 0
        )
        rows, columns = prescription.levels.shape
        levels = prescription.levels[row.clip(0, rows - 1).astype(int), column.clip(0, columns - 1).astype(int)]
        # Testing points prepares a shape, and threads must not share one that is prepared. So each tile cuts its own.
        allowed = shapely.clip_by_rect(prescription.allowed, *_bounds(to_map, margin_px=2))
        levels[levels > 0] *= shapely.contains_xy(allowed, east_m[levels > 0], north_m[levels > 0])
        return _coloured(levels, maps.rate_legend(prescription.rules.rates_l_ha, self.snapshot.units))

    def rows(self, to_map: Affine) -> np.ndarray:
        """Draws the crop rows. Where they are too close to tell apart, they become a faint tint over the ground."""
        rgba, figures = _blank(), self.snapshot.summary.get("rows")
        if not figures:
            return rgba
        bounds = _bounds(to_map, margin_px=2)
        lines = shapely.get_parts(
            shapely.clip_by_rect(self._rows.geometries[self._rows.query(shapely.box(*bounds))], *bounds)
        )
        points_m, line = shapely.get_coordinates(lines, return_index=True)
        if len(line):
            paths = np.split(_sixteenths(~to_map, points_m), np.flatnonzero(np.diff(line)) + 1)
            is_distinct = figures["spacing_m"] > MIN_ROW_GAP_PX * abs(to_map.determinant) ** 0.5
            cover = cv2.polylines(rgba[..., 3].copy(), paths, False, (255,), 1 if is_distinct else 3, cv2.LINE_AA, 4)
            rgba[..., :3], rgba[..., 3] = ROW_RGB, cover * (0.8 if is_distinct else 0.3)
        return rgba

    def plants(self, to_map: Affine) -> np.ndarray:
        rgba, snapshot, pixel_m = _blank(), self.snapshot, abs(to_map.determinant) ** 0.5
        margin_px = 2.0
        if pixel_m < RINGS_FROM_M:  # The ring of a plant outside the tile may reach into it.
            margin_px += MAX_PLANT_M / pixel_m
        rows = snapshot.rows_in(*_bounds(to_map, margin_px))
        kind = np.append(snapshot.card.class_is_weed, 2)[snapshot.found.class_id[rows]]  # crop, weed, green
        if pixel_m >= RINGS_FROM_M:
            x, y = (_sixteenths(~to_map, snapshot.found.xy_m[rows[kind == 1]]) + 8).T // 16 + 1
            is_in = (np.minimum(x, y) >= 0) & (np.maximum(x, y) < TILE_PX + 2)
            dots = np.zeros((TILE_PX + 2, TILE_PX + 2), np.uint8)
            dots[y[is_in], x[is_in]] = 1
            side_px = 3 if pixel_m < 4 * RINGS_FROM_M else 1
            rgba[cv2.dilate(dots, np.ones((side_px, side_px), np.uint8))[1:-1, 1:-1] > 0] = (*WEED_RGB, 255)
            return rgba
        found = snapshot.found[rows]
        is_shown = (found.class_id != NO_PLANT) | (found.size_m > 0.6 * snapshot.summary["smallest_weed_m"])
        found, kind = found[is_shown], kind[is_shown]
        radii = (16 * (found.size_m / pixel_m / 2 + 2)).astype(int).tolist()
        for centre, radius, plant_kind, checked in zip(
            _sixteenths(~to_map, found.xy_m).tolist(), radii, kind, found.is_checked, strict=True
        ):
            rgb = (CROP_RGB, WEED_RGB, GREEN_RGB)[plant_kind]
            thickness_px = 4 if checked else 2
            cv2.circle(rgba, centre, radius, (*rgb, 255), thickness_px, cv2.LINE_AA, 4)
        return np.asarray(cv2.cvtColor(rgba, cv2.COLOR_mRGBA2RGBA))  # OpenCV blends its edges towards black

    @cached_property
    def rules(self) -> Rules:
        snapshot = self.snapshot
        areas = Areas(**snapshot.manifest.get("areas", {}))
        return rules_of(snapshot.options, areas, snapshot.weed_map.drawn, snapshot.manifest)

    @property
    def saved_job(self) -> SprayJob | None:
        """The saved prescription. All the tiles on a screen ask for it at once, and it is worked out only once."""
        with self._prescribing:
            if self._saved_job is None and self.snapshot.summary["prescription"]:
                self._saved_job = SprayJob(self.snapshot.weed_map, self.snapshot.options, self.rules)
                _ = self._saved_job.prescription
            return self._saved_job

    @cached_property
    def _density_classes(self) -> np.ndarray:
        return maps.density_classes(self.snapshot.report_data.weeds_per_m2, self.snapshot.units)

    @cached_property
    def _rows(self) -> shapely.STRtree:
        return shapely.STRtree(self.snapshot.report_data.row_lines)

    @cached_property
    def _missed(self) -> shapely.Geometry:
        return as_area(self.snapshot.weed_map.field.difference(self.snapshot.weed_map.seen))

    def _picture(self, frame: int, reduced_by: float) -> np.ndarray | None:
        with self._decoding[hash(str(frame)) % len(self._decoding)]:
            return self._whole(frame) if reduced_by < 2.5 else self._reduced(frame, min(round(np.log2(reduced_by)), 3))


def _reduced(
    viewpoints: Viewpoints, whole: Callable[[int], np.ndarray | None], frame: int, halvings: int
) -> np.ndarray | None:
    rgb = whole(frame) if halvings < 2 else viewpoints.kept_picture(frame)
    width, height = np.array(viewpoints.scene.camera(frame).size_px) >> halvings
    return rgb if rgb is None else cv2.resize(rgb, (width, height), interpolation=cv2.INTER_AREA)


def encoded(rgba: np.ndarray) -> tuple[bytes, str]:
    """Encodes an image as JPEG if it is opaque, or else as PNG. Returns the bytes and their media type."""
    if rgba[..., 3].min() == 255:
        return cv2.imencode(".jpg", rgba[..., 2::-1], [cv2.IMWRITE_JPEG_QUALITY, 90])[1].tobytes(), "image/jpeg"
    return cv2.imencode(".png", cv2.cvtColor(rgba, cv2.COLOR_RGBA2BGRA))[1].tobytes(), "image/png"


def _blank() -> np.ndarray:
    return np.zeros((TILE_PX, TILE_PX, 4), np.uint8)


def _covered(area: shapely.Geometry, to_map: Affine) -> np.ndarray:
    """Returns which of a tile's pixels lie in an area."""
    mask = np.zeros((TILE_PX, TILE_PX), np.uint8)
    if len(rings := shapely.get_rings(polygons(shapely.clip_by_rect(area, *_bounds(to_map, margin_px=2))))):
        cv2.fillPoly(mask, [_sixteenths(~to_map, shapely.get_coordinates(ring)) for ring in rings], (1,), shift=4)
    return mask.view(bool)


def _bounds(from_tile: Affine, margin_px: float = 0) -> list[float]:
    x, y = from_tile @ np.meshgrid(*[[-margin_px, TILE_PX + margin_px]] * 2)
    return [x.min(), y.min(), x.max(), y.max()]


def _sixteenths(to_tile: Affine, xy_m: np.ndarray) -> np.ndarray:
    """Converts map positions to OpenCV's drawing units: sixteenths of a pixel from the first pixel's centre."""
    return ((np.column_stack(to_tile @ tuple(xy_m.T)) - 0.5) * 16).round().astype(np.int32)


def warped(raster: np.ndarray, raster_to_map: Affine, tile_to_map: Affine, interpolation: int) -> np.ndarray:
    matrix = Affine.translation(-0.5, -0.5) @ ~raster_to_map @ tile_to_map @ Affine.translation(0.5, 0.5)
    return cv2.warpAffine(
        raster, np.reshape(matrix[:6], (2, 3)), (TILE_PX,) * 2, flags=interpolation | cv2.WARP_INVERSE_MAP
    )


def _coloured(classes: np.ndarray, legend: maps.Legend) -> np.ndarray:
    """Colours a raster of classes by the legend. The first class, and any that the legend lacks, are transparent."""
    table = np.zeros((256, 4), np.uint8)
    table[1 : len(legend)] = [[*bytes.fromhex(colour[1:]), 255] for colour, _ in legend[1:]]
    return table[classes]
