"""Works out the area and volume that a prescription sprays.

A section that touches a patch sprays its whole width, so more is sprayed than the map shows.
"""

from dataclasses import astuple, dataclass
from typing import Self

import cv2
import numpy as np

from weedscout.geo.spraying.prescription import Prescription
from weedscout.parallel import blocks

CACHED_CELLS = 300_000  # so many stay in the processor's cache while each level is counted


@dataclass(frozen=True)
class Usage:
    mapped_ha: float = 0
    mapped_litres: float = 0
    sprayed_ha: float = 0
    litres: float = 0

    def __add__(self, other: Self) -> Self:
        return type(self)(*np.add(astuple(self), astuple(other)).tolist())


def measure_usage(prescription: Prescription, rate_l_ha: np.ndarray, area_m2: np.ndarray) -> Usage:
    """Returns the usage of zones or cells with these rates and areas, which were made from `prescription`."""
    mapped_ha, mapped_litres = area_m2[rate_l_ha > 0].sum() / 1e4, (area_m2 * rate_l_ha).sum() / 1e4
    extra_ha = (sprayed_m2(prescription) - drawn_m2(prescription)) / 1e4
    litres = mapped_litres + extra_ha @ prescription.rates_l_ha
    return Usage(float(mapped_ha), float(mapped_litres), float(mapped_ha + extra_ha[1:].sum()), float(litres))


def drawn_m2(prescription: Prescription) -> np.ndarray:
    """Returns the area of each level as the map shows it, over the cells that are wholly allowed."""
    return _area_m2(prescription.levels, prescription)


def sprayed_m2(prescription: Prescription) -> np.ndarray:
    """Returns the area of each level as it is sprayed, when each section takes the highest rate under it.

    Averaged over every place that the tramlines could have, a gap across the boom loses one section's width. Without a
    heading, the result is the mean of driving north and driving east.
    """
    heading_deg, reach = prescription.heading_deg, prescription.sprayer.section_m / prescription.lattice.cell_m
    headings_deg = (0, 90) if heading_deg is None else (heading_deg,)
    total_m2 = np.zeros(len(prescription.rates_l_ha))
    for angle in np.radians(headings_deg):
        across = np.array([np.sin(angle), np.cos(angle)])  # in rows, which run south, and columns
        whole, part = divmod(reach * np.abs(across).max(), 1)
        for steps, share in ((int(whole), 1 - part), (int(whole) + 1, part)):
            if share > 1e-9:
                boom = _line(across / np.abs(across).max(), steps)
                total_m2 += share * _area_m2(cv2.dilate(prescription.levels, boom), prescription)
    return total_m2 / len(headings_deg)


def _line(step: np.ndarray, steps: int) -> np.ndarray:
    cells = (np.arange(steps + 1)[:, None] * step).round().astype(int)
    kernel = np.zeros(np.ptp(cells, axis=0) + 1, np.uint8)
    kernel[tuple((cells - cells.min(axis=0)).T)] = 1
    return kernel


def _area_m2(levels: np.ndarray, prescription: Prescription) -> np.ndarray:
    cells = np.zeros(len(prescription.rates_l_ha))
    for rows in blocks(len(levels), CACHED_CELLS // levels.shape[1] + 1):
        inside = (levels[rows] + np.uint8(1)) * prescription.is_inside[rows].view(np.uint8)
        cells += [np.count_nonzero(inside == level + 1) for level in range(len(cells))]
    return cells * prescription.lattice.cell_m**2
