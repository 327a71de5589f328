"""Field boundaries and exclusions, from GIS files. All come back in longitude and latitude."""

import json
import sqlite3
import time
from collections import deque
from contextlib import closing
from itertools import accumulate
from pathlib import Path

import geopandas as gpd
import numpy as np
import pyogrio
import pyogrio.errors
import pyproj
import shapely

from weedscout.errors import FieldError
from weedscout.geo.projection import MapFrame
from weedscout.geo.suffixes import AREA_SUFFIXES, PLAIN_AREA_SUFFIXES
from weedscout.unpacking import LimitError, read_xml, read_zip

MAX_FIELD_HA = 2000
MAX_SPAN_KM = 10
MAX_BYTES, MAX_TEXT_BYTES = 256 << 20, 64 << 20
MAX_LAYERS, MAX_SHAPES, MAX_JSON_VALUES, MAX_CROSSINGS = 500, 200_000, 5_000_000, 10_000
MAX_NAME_CHARACTERS = 200
MAX_VIEWS_S = 2
_SIGNATURES = {".shp": b"\0\0\x27\x0a", ".gpkg": b"SQLite format 3\0"}
_NAME_COLUMNS = "name", "field", "field_name", "fieldname"
_NO_NAMES = "", "untitled polygon", "untitled path", "new polygon", "polygon"  # what drawing programs fill in
_UNREADABLE = (
    pyogrio.errors.DataSourceError,
    pyogrio.errors.DataLayerError,
    pyproj.exceptions.CRSError,
    sqlite3.DatabaseError,
    ValueError,
    RecursionError,
    UnboundLocalError,  # pyogrio's, for a coordinate system that is not UTF-8
)


def read_boundary(path: Path, name: str | None = None) -> shapely.Geometry:
    """`name` picks one field. Fields are never joined silently: one that was not flown would be sprayed as unseen."""
    shapes, names = _read(path)
    is_area = shapely.get_dimensions(shapes) == 2
    if not is_area.any():
        raise FieldError(
            f"{path}: holds no polygon that can be read. Draw the field as an area, not as a line or points."
        )
    shapes, names = shapes[is_area], names[is_area]
    choices = list(dict.fromkeys(names.tolist()))
    chosen = np.char.lower(names) == (choices[0] if name is None else name.strip()).lower()
    if not chosen.any() or (name is None and not chosen.all()):
        problem = f"holds {len(choices)} fields" if name is None else f"has no field called {name!r}"
        listed = ", ".join(choices[:20]) + (", ..." if len(choices) > 20 else "")
        raise FieldError(f"{path}: {problem}. Choose with --field, from: {listed}. Give a field's parts one name.")
    return _joined(shapes[chosen], path)


def read_exclusions(path: Path, setback_m: float | None = None) -> shapely.Geometry:
    """With a setback, a ditch may be a line and a well a point."""
    shapes, _ = _read(path)
    if not len(shapes) or not shapely.get_num_coordinates(shapes).all():
        raise FieldError(f"{path}: holds no shapes, or one that cannot be read. Save it again from your GIS.")
    check_width(shapes, path, setback_m)
    return _joined(shapes, path)


def check_width(exclusions: shapely.Geometry | np.ndarray, source: object, setback_m: float | None) -> None:
    if not setback_m and (shapely.get_dimensions(shapely.get_parts(exclusions)) < 2).any():
        raise FieldError(f"{source}: holds lines or points, which exclude no ground. Give --setback, or draw polygons.")


def read_spray_areas(path: Path) -> shapely.Geometry:
    shapes, _ = _read(path)
    if not len(shapes) or (shapely.get_dimensions(shapes) < 2).any():  # a shape that could not be read too
        raise FieldError(f"{path}: areas to spray must all be readable polygons. Give each line or point a width.")
    return _joined(shapes, path)


def areas_on_map(areas_lon_lat: shapely.Geometry, map_frame: MapFrame, source: object) -> shapely.Geometry:
    """Only what lies in or near the map's UTM zone, since the rest of the world cannot be projected into it."""
    middle_deg = map_frame.epsg % 100 * 6 - 183 + np.array([-360, 0, 360])
    near = areas_lon_lat.intersection(shapely.MultiPolygon(list(shapely.box(middle_deg - 9, -89, middle_deg + 9, 89))))
    if near.is_empty and not areas_lon_lat.is_empty:
        raise FieldError(f"{source}: lies in another part of the world than the field. Check the order of its axes.")
    return shapely.make_valid(map_frame.shape_to_map(near.segmentize(0.1)))


def check_size(field_m: shapely.Geometry, source: object) -> None:
    west, south, east, north = field_m.bounds
    span_km = max(east - west, north - south) / 1000
    if not (field_m.area <= MAX_FIELD_HA * 1e4 and span_km <= MAX_SPAN_KM):
        raise FieldError(
            f"{source}: covers {field_m.area / 1e4:.0f} ha and spans {span_km:.0f} km; a field may have "
            f"{MAX_FIELD_HA} ha and span {MAX_SPAN_KM} km. Give the boundary of one field."
        )


def _read(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Every shape of every layer, and its name: its number, if it has no other."""
    try:
        layers = _layers(path)
    except LimitError as error:
        raise FieldError(f"{path}: {error}. Save just this field's part of it.") from error
    except _UNREADABLE as error:
        raise FieldError(f"{path}: cannot be read as a boundary. Save it again from your GIS as GeoJSON.") from error

    shapes: list[shapely.Geometry] = []
    names: list[str] = []
    for layer in layers:
        if layer.empty:
            continue
        if layer.crs is None:
            raise FieldError(f"{path}: does not say which coordinate system it is in. Keep its .prj file beside it.")
        try:
            shapes += list(layer.to_crs(4326).geometry.values)
        except pyproj.exceptions.ProjError as error:
            raise FieldError(f"{path}: its coordinate system is not tied to the Earth. Save it in WGS 84.") from error
        labels = {str(column).lower(): values for column, values in layer.drop(columns="geometry").items()}
        named = [*(c for c in _NAME_COLUMNS if c in labels), *(c for c in labels if "name" in c), *({"id"} & {*labels})]
        texts = (labels[column].astype("string").fillna("").str.strip().str[:MAX_NAME_CHARACTERS] for column in named)
        given = next((text for text in texts if any(text)), [""] * len(layer))
        numbered = enumerate(given, len(names) + 1)
        names += [str(number) if name.lower() in _NO_NAMES else name for number, name in numbered]
    return shapely.force_2d(np.array(shapes, object)), np.array(names, str)


def _layers(path: Path) -> list[gpd.GeoDataFrame]:
    layers, room = [], MAX_SHAPES
    for source in _sources(path):
        for layer, geometry_type in pyogrio.list_layers(source):
            if geometry_type:
                with np.errstate(invalid="ignore"):  # a NaN is refused later
                    layers.append(gpd.read_file(source, layer=layer, rows=room + 1, on_invalid="fix"))
                if (room := room - len(layers[-1])) < 0 or len(layers) > MAX_LAYERS:
                    raise LimitError(f"has more than {MAX_SHAPES:,} shapes, or {MAX_LAYERS} layers")
    return layers


def _sources(path: Path) -> list[str]:
    if not path.is_file():
        raise FieldError(f"{path}: no such file.")
    if path.stat().st_size > MAX_BYTES:
        raise LimitError(f"is larger than {MAX_BYTES >> 20} MB")
    if path.suffix.lower() in PLAIN_AREA_SUFFIXES:
        return [_as_its_format(str(path.resolve()), path.read_bytes())]
    if path.suffix.lower() not in AREA_SUFFIXES:
        raise FieldError(f"{path}: a boundary must be GeoJSON, a shapefile (zipped or not), KML, KMZ or a GeoPackage.")
    members = read_zip(path, MAX_BYTES)
    names = [name for name in members if name.lower().endswith(PLAIN_AREA_SUFFIXES) and "/._" not in f"/{name}"]
    names = [name for name in names if not name.lower().endswith(".json")] or names  # often mere metadata
    return [_as_its_format(f"/vsizip/{{{path.resolve().as_posix()}}}/{name}", members[name]) for name in names]


def _as_its_format(source: str, content: bytes) -> str:
    """GDAL goes by content, not by name, and some of its formats can name other files or hosts."""
    suffix = Path(source).suffix.lower()
    if suffix in _SIGNATURES:
        is_right = content.startswith(_SIGNATURES[suffix])
        if is_right and suffix == ".gpkg":
            _check_views(content)
    elif len(content) > MAX_TEXT_BYTES:
        raise LimitError(f"is larger than the {MAX_TEXT_BYTES >> 20} MB that GeoJSON or KML may be")
    elif suffix == ".kml":
        is_right = read_xml(content).tag.rpartition("}")[2] == "kml"
    elif sum(map(content.count, b",[{")) > MAX_JSON_VALUES:
        raise LimitError(f"has more than {MAX_JSON_VALUES:,} values")
    else:
        links: list[bool] = []
        text = content.decode("utf-8-sig", "replace")
        json.loads(text, strict=False, object_pairs_hook=lambda pairs: links.extend(map(_is_link, pairs)))
        is_right, source = not any(links), f"GeoJSON:{source}"
    if not is_right:
        raise ValueError("its content is not what its name says, or it links to another file")
    return source


def _check_views(geopackage: bytes) -> None:
    """A view is a query, and GDAL would wait for one that never ends."""
    with closing(sqlite3.connect(":memory:")) as database:
        database.deserialize(geopackage[:18] + b"\1\1" + geopackage[20:])  # in memory, it cannot be in WAL mode
        deadline_s = time.thread_time() + MAX_VIEWS_S
        database.set_progress_handler(lambda: time.thread_time() > deadline_s, 100)
        database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_TEXT_BYTES)
        for (name,) in database.execute("SELECT replace(name, '`', '``') FROM sqlite_master WHERE type = 'view'"):
            try:
                deque(database.execute(f"SELECT * FROM `{name}`"), maxlen=0)
            except sqlite3.DatabaseError as error:
                raise LimitError("has a view that takes too long, or needs a GIS's functions") from error


def _is_link(pair: tuple[str, object]) -> bool:
    return pair[0].lower() == "type" and str(pair[1]).lower().startswith(("link", "url"))


def _joined(shapes: np.ndarray, path: Path) -> shapely.Geometry:
    if not (np.abs(shapely.get_coordinates(shapes)) <= [180, 90]).all():
        raise FieldError(f"{path}: its coordinates are not longitude and latitude. Save it again in WGS 84.")
    if _is_scribble(shapes[~shapely.is_valid(shapes)]):
        raise FieldError(
            f"{path}: its outline crosses itself over {MAX_CROSSINGS:,} times. Draw it once round the area."
        )
    area = shapely.union_all(shapely.make_valid(shapes, method="structure", keep_collapsed=False))
    if area.is_empty:
        raise FieldError(f"{path}: its polygon encloses no area.")
    return area


def _is_scribble(shapes: np.ndarray) -> bool:
    """Mending costs by the crossing, and a few thousand corners in the wrong order make millions."""
    corners, ring = shapely.get_coordinates(
        shapely.get_rings(shapely.get_parts(shapely.get_parts(shapes))), return_index=True
    )
    edges = shapely.linestrings(np.stack([corners[:-1], corners[1:]], axis=1)[ring[:-1] == ring[1:]])
    tree = shapely.STRtree(edges)
    counts = accumulate(len(tree.query(edge, "crosses")) for edge in edges)
    return any(count > 2 * MAX_CROSSINGS for count in counts)
