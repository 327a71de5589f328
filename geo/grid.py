"""Square cells over a field. Row 0 is the northern one, as in a raster."""

import warnings
from dataclasses import dataclass
from typing import Self

import numpy as np
import shapely
from rasterio import Affine, features
from rasterio.errors import NotGeoreferencedWarning

# rasterio hides this warning about its own scratch raster, but in a way that fails when two threads rasterise at once.
warnings.filterwarnings("ignore", category=NotGeoreferencedWarning, module="rasterio.features")

BLOCK_CELLS = 32


@dataclass(frozen=True)
class Grid:
    west_m: float
    north_m: float
    cell_m: float
    shape: tuple[int, int]  # rows, columns

    @classmethod
    def over(cls, area: shapely.Geometry, cell_m: float, margin_m: float = 0) -> Self:
        """Makes a grid that covers `area`. Cells lie on multiples of their size, so two flights share them."""
        west, south = np.floor((np.array(area.bounds[:2]) - margin_m) / cell_m).astype(int).tolist()
        east, north = np.ceil((np.array(area.bounds[2:]) + margin_m) / cell_m).astype(int).tolist()
        return cls(west * cell_m, north * cell_m, cell_m, (north - south, east - west))

    @property
    def transform(self) -> Affine:
        return Affine(self.cell_m, 0, self.west_m, 0, -self.cell_m, self.north_m)

    def cells_of(self, xy_m: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the row and column of each point. A point outside the grid takes the nearest cell."""
        rows, columns = (self.north_m - xy_m[:, 1]) / self.cell_m, (xy_m[:, 0] - self.west_m) / self.cell_m
        return rows.astype(int).clip(0, self.shape[0] - 1), columns.astype(int).clip(0, self.shape[1] - 1)

    def flat_cells(self, xy_m: np.ndarray) -> np.ndarray:
        """Returns each point's index in the flattened raster."""
        rows, columns = self.cells_of(xy_m)
        return rows * self.shape[1] + columns

    def total(self, xy_m: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """Returns a raster of the number of points in each cell, or of the sum of their weights."""
        return self.total_in(self.flat_cells(xy_m), weights)

    def total_in(self, cells: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """Does the same for points whose flat cells are known."""
        return np.bincount(cells, weights, self.shape[0] * self.shape[1]).reshape(self.shape)

    def squares(self, rows: np.ndarray, columns: np.ndarray, cells_a_side: int = 1) -> np.ndarray:
        west, north = self.west_m + columns * self.cell_m, self.north_m - rows * self.cell_m
        return shapely.box(west, north - cells_a_side * self.cell_m, west + cells_a_side * self.cell_m, north)

    def area_m2(self, area: shapely.Geometry) -> np.ndarray:
        """Returns exactly how much of `area` lies in each cell."""
        if area.is_empty:
            return np.zeros(self.shape)
        raster = {"out_shape": self.shape, "transform": self.transform, "dtype": "uint8"}
        area_m2 = features.rasterize([area], **raster) * float(self.cell_m) ** 2
        rows, columns = np.nonzero(features.rasterize([area.boundary], all_touched=True, **raster))
        # Clipping to blocks first keeps each cell's intersection small, however long the outline.
        blocks, block = np.unique(np.c_[rows, columns] // BLOCK_CELLS * BLOCK_CELLS, axis=0, return_inverse=True)
        pieces = shapely.intersection(area, self.squares(blocks[:, 0], blocks[:, 1], BLOCK_CELLS))
        area_m2[rows, columns] = shapely.area(shapely.intersection(pieces[block], self.squares(rows, columns)))
        return area_m2
