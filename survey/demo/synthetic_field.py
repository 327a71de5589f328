"""A drawn potato field in which every plant's place is known."""

from dataclasses import dataclass

import cv2
import numpy as np

GSD_M = 0.003
ROW_SPACING_M = 0.75
PLANT_SPACING_M = 0.6
SOIL_RGB = np.array([146, 128, 94], np.float32)
SHADOW_RGB = np.array([76, 72, 46])


@dataclass(frozen=True, eq=False)
class SyntheticField:
    """A field's picture and its plants. Positions are metres east and south of the picture's top-left corner."""

    rgb: np.ndarray
    crop_m: np.ndarray
    weeds_m: np.ndarray


def draw_field(width_m: float, height_m: float, patches_m: np.ndarray, rng: np.random.Generator) -> SyntheticField:
    """Draws a field whose rows run east. Weeds grow between the rows, within about a metre of each of `patches_m`."""
    rgb = draw_soil(round(width_m / GSD_M), round(height_m / GSD_M), rng)
    rows_m = np.arange(ROW_SPACING_M / 2, height_m, ROW_SPACING_M)
    crop_m = np.stack(np.meshgrid(np.arange(0.3, width_m, PLANT_SPACING_M), rows_m), axis=-1).reshape(-1, 2)
    crop_m += rng.normal(0, [0.06, 0.02], crop_m.shape)

    # The weeds stand on a jittered lattice, so that no two weeds touch.
    places_m = np.stack(np.meshgrid(np.arange(0.2, width_m, 0.3), rows_m + ROW_SPACING_M / 2), axis=-1).reshape(-1, 2)
    places_m += rng.uniform(-1, 1, places_m.shape) * [0.05, 0.12]
    to_patch_m = np.linalg.norm(places_m[:, None] - patches_m, axis=2).min(axis=1)
    weeds_m = places_m[rng.uniform(0.7, 1.6, len(places_m)) > to_patch_m]

    for xy_m in crop_m:
        _potato(rgb, xy_m / GSD_M, rng)
    for xy_m in weeds_m:
        _grass(rgb, xy_m / GSD_M, rng)
    return SyntheticField(cv2.GaussianBlur(rgb, (3, 3), 0.6), crop_m, weeds_m)


def draw_soil(width_px: int, height_px: int, rng: np.random.Generator) -> np.ndarray:
    shade = 1 - 0.09 * np.cos(np.arange(height_px, dtype=np.float32) * GSD_M / ROW_SPACING_M * 2 * np.pi)[:, None]
    for grain_px, strength in ((2, 0.06), (5, 0.08), (13, 0.06), (70, 0.04)):
        noise = rng.standard_normal((height_px // grain_px + 2, width_px // grain_px + 2), np.float32)
        layer: np.ndarray = cv2.resize(noise, (width_px, height_px), interpolation=cv2.INTER_CUBIC)
        layer *= strength
        shade = np.add(layer, shade, out=layer)
    return cv2.merge([cv2.convertScaleAbs(shade, alpha=float(level)) for level in SOIL_RGB])


def _potato(rgb: np.ndarray, xy_px: np.ndarray, rng: np.random.Generator) -> None:
    angles = rng.uniform(0, 2 * np.pi, 130)
    lobes = 0.85 + 0.15 * np.sin(5 * angles + rng.uniform(0, 6))
    reach_px = rng.uniform(28, 48) * lobes * rng.random(len(angles)) ** 0.5
    _leaves(rgb, xy_px, angles, reach_px, (14, 9), np.array([82, 122, 56]), rng)


def _grass(rgb: np.ndarray, xy_px: np.ndarray, rng: np.random.Generator) -> None:
    angles = np.linspace(0, 2 * np.pi, 5, endpoint=False) + rng.uniform(0, 0.8, 5) + rng.uniform(0, 6)
    length_px = rng.uniform(12, 17)
    _leaves(rgb, xy_px, angles, np.full(5, length_px / 2), (length_px, 2), np.array([104, 132, 72]), rng)


def _leaves(
    rgb: np.ndarray,
    xy_px: np.ndarray,
    angles: np.ndarray,
    reach_px: np.ndarray,
    leaf_px: tuple[float, float],
    green: np.ndarray,
    rng: np.random.Generator,
) -> None:
    centres_px = xy_px + np.c_[np.cos(angles), np.sin(angles)] * reach_px[:, None]
    colours = green * rng.uniform(0.7, 1.2, (len(angles), 1))
    for shift_px, paints in ((1.5, np.full_like(colours, SHADOW_RGB)), (0, colours)):
        leaves = np.c_[centres_px + shift_px, np.degrees(angles), paints].tolist()
        for x, y, angle, *paint in leaves:
            cv2.ellipse(rgb, ((x, y), leaf_px, angle), paint, cv2.FILLED, cv2.LINE_AA)
