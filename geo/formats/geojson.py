"""Writing polygons with numeric properties as GeoJSON, by RFC 7946.

The text is laid out in rows of one width, padded with NUL bytes, which are then dropped. So no loop visits a point.
"""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Self

import numpy as np
import shapely

from weedscout.files import atomic_write
from weedscout.geo.shapes import as_area
from weedscout.parallel import in_parallel

BLOCK_POINTS = 50_000
_IN_RING, _END_OF_RING, _END_OF_POLYGON, _END_OF_FEATURE = range(4)
_AFTER_POINT = np.array([b"],[", b"]],[[", b"]]],[[[", b"]]]"])


@dataclass(frozen=True, eq=False, kw_only=True)
class Outlines:
    """The polygons of some features, as ragged arrays. Each array of offsets has one more entry than it has items."""

    lon_lat: np.ndarray  # Rings are closed, and outer ones run anticlockwise.
    ring_offsets: np.ndarray  # into the points
    polygon_offsets: np.ndarray  # into the rings
    feature_offsets: np.ndarray  # into the polygons

    @classmethod
    def of(cls, shapes: np.ndarray) -> Self:
        if not len(shapes):
            return cls.of_rings(np.empty((0, 1, 2)))
        _, lon_lat, (rings, polygons, *features) = shapely.to_ragged_array(shapes)
        parts = features[0] if features else np.arange(len(shapes) + 1)
        return cls(lon_lat=lon_lat, ring_offsets=rings, polygon_offsets=polygons, feature_offsets=parts)

    @classmethod
    def of_rings(cls, lon_lat: np.ndarray) -> Self:
        """Takes (features, points, 2), for features that have one ring each."""
        each = np.arange(len(lon_lat) + 1)
        rings = each * lon_lat.shape[1]
        return cls(lon_lat=lon_lat.reshape(-1, 2), ring_offsets=rings, polygon_offsets=each, feature_offsets=each)

    def cut_at_antimeridian(self) -> Self:
        """Cuts the features that cross the 180th meridian, whether their longitudes jump there or run past it."""
        lon = self.lon_lat[:, 0]
        if not len(lon) or (np.abs(lon).max() <= 180 and np.ptp(lon) < 180):
            return self
        offsets = self.ring_offsets, self.polygon_offsets, self.feature_offsets
        shapes = shapely.from_ragged_array(
            shapely.GeometryType.MULTIPOLYGON, np.c_[lon % 360, self.lon_lat[:, 1]], offsets
        )
        west_deg, _, east_deg, _ = shapely.bounds(shapes).T
        shapes[west_deg >= 180] = shapely.transform(shapes[west_deg >= 180], lambda lon_lat: lon_lat - [360, 0])
        for row in np.flatnonzero((west_deg < 180) & (east_deg > 180)):
            before, beyond = shapely.intersection(shapes[row], shapely.box([0, 180], -90, [180, 360], 90))
            beyond = shapely.transform(beyond, lambda lon_lat: lon_lat - [360, 0])
            shapes[row] = shapely.orient_polygons(as_area(shapely.GeometryCollection([before, beyond])))
        return self.of(shapes)


def write_polygons(path: Path, outlines: Outlines, properties: Mapping[str, np.ndarray], decimals: int) -> None:
    """Writes one feature to a line, with up to nine `decimals`. A property is null where it is NaN or masked."""
    with atomic_write(path) as scratch, scratch.open("wb") as file:
        file.write(b'{"type":"FeatureCollection","name":%b,"features":[' % json.dumps(path.stem).encode())
        file.writelines(_features(outlines.cut_at_antimeridian(), properties, decimals))
        file.write(b"\n]}\n")


def _features(outlines: Outlines, properties: Mapping[str, np.ndarray], decimals: int) -> Iterator[memoryview]:
    """Yields the features' text in blocks. Each point is a row, and the text before a feature's first fills several."""
    polygon_starts = outlines.ring_offsets[outlines.polygon_offsets]
    starts, is_multiple = polygon_starts[outlines.feature_offsets], np.diff(outlines.feature_offsets) > 1
    ending = np.full(len(outlines.lon_lat), _IN_RING, np.uint8)
    ending[outlines.ring_offsets[1:] - 1] = _END_OF_RING
    ending[polygon_starts[1:] - 1] = _END_OF_POLYGON
    ending[starts[1:] - 1] = _END_OF_FEATURE
    values = {name: _as_json(column) for name, column in properties.items()}

    def text(features: slice) -> memoryview:
        first, ends = starts[features.start], starts[features.start + 1 : features.stop + 1]
        lon, lat = outlines.lon_lat[first : ends[-1]].T
        after = _AFTER_POINT[ending[first : ends[-1]]]
        after[ends - first - 1] = np.where(is_multiple[features], b"]]]]}}", b"]]]}}")
        points = _side_by_side([*_decimal(lon, decimals), b",", *_decimal(lat, decimals), after], len(lon))

        head: list[bytes | np.ndarray] = [b',\n{"type":"Feature","properties":{']
        for number, (name, (texts, which)) in enumerate(values.items()):
            head += [b"," * (number > 0) + json.dumps(name).encode() + b":", texts[which[features]]]
        kind = np.where(is_multiple[features], b'"MultiPolygon","coordinates":[[[[', b'"Polygon","coordinates":[[[')
        heads = _side_by_side([*head, b'},"geometry":{"type":', kind], len(ends), multiple_of=points.itemsize)
        rows_each = heads.itemsize // points.itemsize
        rows = np.insert(points, (starts[features] - first).repeat(rows_each), heads.view(points.dtype))
        padded = rows.view(np.uint8)[0 if features.start else 1 :]  # No comma comes before the first feature.
        return padded[padded != 0].data

    firsts = np.flatnonzero(np.diff(starts[:-1] // BLOCK_POINTS, prepend=-1))
    cuts = [*firsts.tolist(), len(is_multiple)]
    return in_parallel(text, [slice(start, stop) for start, stop in pairwise(cuts)])


def _as_json(column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the text of each distinct value, and which of those each row has."""
    distinct, which = np.unique(np.ma.getdata(column), return_inverse=True)
    texts = json.dumps([*distinct.tolist(), None]).replace("NaN", "null")[1:-1].split(", ")
    return np.array(texts, "S"), np.where(np.ma.getmaskarray(column), -1, which)


def _decimal(degrees: np.ndarray, decimals: int) -> list[np.ndarray]:
    """Returns the parts of each number's text: its sign and whole degrees, and then its decimals in threes."""
    whole, fraction = np.divmod(np.rint(np.abs(degrees) * 10**decimals).astype(np.int64), 10**decimals)
    parts, left = [_whole_degrees()[whole + 181 * (degrees < 0)]], fraction.astype(np.uint32)
    while decimals:
        digits = min(decimals, 3)
        decimals -= digits
        group = left // 10**decimals
        parts.append(_digits(digits).take(group))
        left -= group * 10**decimals
    return parts


@cache
def _whole_degrees() -> np.ndarray:
    return np.array([f"{sign}{whole}." for sign in ("", "-") for whole in range(181)], "S")


@cache
def _digits(count: int) -> np.ndarray:
    return np.array([f"{number:0{count}}" for number in range(10**count)], "S")


def _side_by_side(parts: list[bytes | np.ndarray], count: int, multiple_of: int = 1) -> np.ndarray:
    """Joins columns of text into `count` padded rows. A part that is plain bytes is the same in every row."""
    kinds = [np.asarray(part).dtype for part in parts]
    width = sum(kind.itemsize for kind in kinds)
    names = [f"f{number}" for number in range(len(parts))]
    rows = np.zeros(count, {"names": names, "formats": kinds, "itemsize": width + -width % multiple_of})
    for name, part in zip(names, parts, strict=True):
        rows[name] = part
    return rows.view(f"V{rows.itemsize}")
