"""Writing a GeoPackage of millions of points, with its spatial index.

GDAL makes the empty file, so the schema, the metadata and the triggers are its own. The rows are then added as pages.
"""

import io
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyogrio.raw

from weedscout.files import atomic_write
from weedscout.geo.formats.sqlite_pages import PageWriter
from weedscout.parallel import by_blocks, threads

MAX_TEXT_CHARACTERS = 255  # so that a row always fits in a page
NODE_ENTRIES = 51  # SQLite's R*Tree has this many in a node.
# "GP", version 1, little-endian without an envelope, EPSG:4326; and then a little-endian WKB point.
_POINT_PREFIX = b"GP\0\1" + (4326).to_bytes(4, "little") + b"\1\1\0\0\0"
_POINT = np.dtype([("prefix", f"V{len(_POINT_PREFIX)}"), ("lon_lat", "V16")])
_ENTRY = np.dtype([("id", ">i8"), ("west", ">f4"), ("east", ">f4"), ("south", ">f4"), ("north", ">f4")])
_NODE = np.dtype([("depth", ">u2"), ("count", ">u2"), ("entries", f"V{NODE_ENTRIES * _ENTRY.itemsize}")])


def as_text(values: list[str]) -> np.ndarray:
    """Returns texts in the form that a column must have."""
    return np.array([text[:MAX_TEXT_CHARACTERS].encode(errors="replace") for text in values], "S")


def write_points(path: Path, lon_lat: np.ndarray, columns: Callable[[slice], dict[str, np.ndarray]]) -> None:
    """Writes one layer, named after the file. `columns` gives the attributes of some rows, from any thread."""
    layer, count, lon_lat = path.stem, len(lon_lat), np.ascontiguousarray(lon_lat, "<f8")

    def attributes(rows: slice) -> list[np.ndarray]:
        points = np.empty(rows.stop - rows.start, _POINT)
        points["prefix"], points["lon_lat"] = _POINT_PREFIX, lon_lat[rows].view("V16")[:, 0]
        return [points.view(f"V{_POINT.itemsize}"), *columns(rows).values()]

    database, root_of = _empty_file(layer, lon_lat, columns(slice(0, 0)))
    with atomic_write(path) as scratch, scratch.open("wb") as file, threads(1) as pool:
        indexing, pages = pool.submit(lambda: list(_index_levels(lon_lat))), PageWriter(file, database)
        pages.fill(root_of[layer], attributes, count)
        if levels := indexing.result():
            _write_index(
                pages, levels, *(root_of[f"rtree_{layer}_geom_{name}"] for name in ("node", "parent", "rowid"))
            )


def _empty_file(layer: str, lon_lat: np.ndarray, columns: dict[str, np.ndarray]) -> tuple[bytes, dict[str, int]]:
    """Returns a GeoPackage that lacks only its rows, and the root page of each of its tables."""
    with _usual_pages():
        pyogrio.raw.write(
            buffer := io.BytesIO(),
            np.empty(0, object),
            [column.astype(object) if column.dtype.kind == "S" else column for column in columns.values()],
            list(columns),
            layer=layer,
            driver="GPKG",
            geometry_type="Point",
            crs="EPSG:4326",
            # The older version opens without a warning in the GDAL that long-term QGIS releases carry.
            dataset_options={"VERSION": "1.2"},
        )
    with closing(sqlite3.connect(":memory:", autocommit=True)) as database:
        database.deserialize(buffer.getvalue())
        if count := len(lon_lat):
            bounds = [float(bound(axis)) for bound in (np.min, np.max) for axis in lon_lat.T]
            database.execute("UPDATE gpkg_contents SET min_x = ?, min_y = ?, max_x = ?, max_y = ?", bounds)
            database.execute("UPDATE gpkg_ogr_contents SET feature_count = ?", (count,))
            database.execute("DELETE FROM sqlite_sequence")
            database.execute("INSERT INTO sqlite_sequence VALUES (?, ?)", (layer, count))
        return database.serialize(), dict(database.execute("SELECT name, rootpage FROM sqlite_master"))


@contextmanager
def _usual_pages() -> Iterator[None]:
    """Sets aside the user's SQLite settings for GDAL, since `PageWriter` cannot extend every layout of file."""
    if not (theirs := pyogrio.get_gdal_config_option("OGR_SQLITE_PRAGMA")):
        yield
        return
    pyogrio.set_gdal_config_options({"OGR_SQLITE_PRAGMA": "page_size=4096"})
    try:
        yield
    finally:
        pyogrio.set_gdal_config_options({"OGR_SQLITE_PRAGMA": theirs})


@dataclass(frozen=True, eq=False, kw_only=True)
class _Level:
    """One level of a packed R-tree. Each node holds the next NODE_ENTRIES entries."""

    child: np.ndarray  # each entry's index among the points, or among the nodes of the level below
    boxes: np.ndarray  # (entries, 4) float32: west, east, south, north

    @property
    def node_count(self) -> int:
        return -(-len(self.child) // NODE_ENTRIES)

    def node_of_child(self) -> np.ndarray:
        node = np.empty(len(self.child), np.int32)
        node[self.child] = np.arange(len(node), dtype=np.int32) // NODE_ENTRIES
        return node

    def nodes(self, rows: slice, first_child_id: int) -> np.ndarray:
        part = slice(rows.start * NODE_ENTRIES, rows.stop * NODE_ENTRIES)
        nodes, count = np.zeros(rows.stop - rows.start, _NODE), len(self.child[part])
        entries = np.zeros(len(nodes) * NODE_ENTRIES, _ENTRY)
        entries["id"][:count] = self.child[part] + first_child_id
        for name, side in zip(("west", "east", "south", "north"), self.boxes[part].T, strict=True):
            entries[name][:count] = side
        nodes["entries"] = entries.view(_NODE["entries"])
        nodes["count"] = np.minimum(count - NODE_ENTRIES * np.arange(len(nodes)), NODE_ENTRIES)
        return nodes


def _index_levels(lon_lat: np.ndarray) -> Iterator[_Level]:
    """Packs the points into an R-tree by sort-tile-recursive. Yields its levels from the leaves to the root."""
    if not len(lon_lat):
        return
    order = _in_strips(*lon_lat.T)

    def boxes_around(rows: slice) -> np.ndarray:
        sides = lon_lat.take(order[rows], axis=0).repeat(2, axis=1)
        # Moving each side out by one step of single precision keeps the point inside when the box is rounded.
        return (sides + np.abs(sides) * np.finfo(np.float32).eps * [-1, 1, -1, 1]).astype(np.float32)

    yield (level := _Level(child=order, boxes=by_blocks(boxes_around, len(order))))
    while level.node_count > 1:
        starts, bounds = np.arange(0, len(level.child), NODE_ENTRIES), (np.minimum, np.maximum) * 2
        sides = [bound.reduceat(side, starts) for bound, side in zip(bounds, level.boxes.T, strict=True)]
        child = _in_strips(sides[0], sides[2])
        yield (level := _Level(child=child, boxes=np.column_stack(sides)[child]))


def _in_strips(lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
    """Returns an order that runs up and down strips, whose width makes the nodes about square."""
    west, south, width, height = lon.min(), lat.min(), np.ptp(lon) + 1e-6, np.ptp(lat) + 1e-6
    strip_deg = np.sqrt(width * height * NODE_ENTRIES / len(lon))

    def distance(rows: slice) -> np.ndarray:
        strip, along = ((lon[rows] - west) / strip_deg).astype(np.int64), (lat[rows] - south) / height
        return strip + np.where(strip & 1, 1 - along, along)

    return np.argsort(by_blocks(distance, len(lon))).astype(np.int32)


def _write_index(pages: PageWriter, levels: list[_Level], node_root: int, parent_root: int, rowid_root: int) -> None:
    """Fills the three tables of an SQLite R*Tree. Nodes are numbered from 1, level by level from the root."""
    levels = levels[::-1]
    firsts = np.cumsum([1, *(level.node_count for level in levels)]).tolist()
    first_children = [*firsts[1:-1], 1]  # The leaves' entries are the features, whose ids start at 1.

    def nodes(rows: slice) -> list[np.ndarray]:
        parts = []
        for level, first, first_child in zip(levels, firsts, first_children, strict=False):
            start, stop = np.clip([rows.start + 1 - first, rows.stop + 1 - first], 0, level.node_count)
            parts.append(level.nodes(slice(start, stop), first_child))
        parts[0]["depth"] = len(levels) - 1  # Only the root states it.
        return [np.concatenate([part.view(f"V{_NODE.itemsize}") for part in parts])]

    pages.fill(node_root, nodes, firsts[-1] - 1)
    *upper, leaf = (first + level.node_of_child() for level, first in zip(levels, firsts, strict=False))
    parent = np.concatenate([np.empty(0, np.int32), *upper])
    pages.fill(parent_root, lambda rows: [parent[rows]], len(parent), first_id=2)
    pages.fill(rowid_root, lambda rows: [leaf[rows]], len(leaf))
