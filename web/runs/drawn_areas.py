"""A run's areas and control points, as the page lists them, and the areas that come from the user's files."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import shapely

from weedscout.survey.review.session import Review
from weedscout.survey.spray.areas import Areas, rules_of
from weedscout.survey.store.corrections import places_m, read_corrections
from weedscout.web.runs.replies import ListedArea

_KINDS = "boundary", "no_spray", "always_spray", "control"


def list_areas(review: Review) -> Iterator[ListedArea]:
    """Yields the drawn areas and the control points, the oldest first, and then the files of areas."""
    snapshot = review.snapshot
    with review.journal() as journal:
        corrections = [one for one in read_corrections(journal) if one.kind in _KINDS]
        areas = Areas(**journal.manifest().get("areas", {}))
    map_frame = snapshot.viewpoints.map_frame
    for one, xy_m in zip(corrections, places_m(corrections, snapshot.viewpoints), strict=True):
        listed = ListedArea(id=one.id, kind=one.kind, lon_lat=map_frame.to_lon_lat(xy_m).round(8).tolist())
        if one.kind == "control":
            marked_m, surveyed_m = map_frame.to_map(np.array([one.lon_lat_deg[0], one.surveyed_lon_lat_deg]))
            yield listed | {"surveyed": one.surveyed_lon_lat_deg, "shift_m": (surveyed_m - marked_m).tolist()}
        else:
            yield listed | {"area_m2": shapely.Polygon(xy_m).area}
    for kind, files in (("no_spray", areas.exclude), ("always_spray", areas.always)):
        for source, wkb in files.items():
            corners = np.reshape(shapely.from_wkb(wkb).bounds, (2, 2)).tolist()
            yield ListedArea(kind=kind, file=Path(source).name, lon_lat=corners)


def change_areas(review: Review, change: Callable[[Areas], Areas]) -> None:
    """Changes the areas that came from files. The run's own files follow when they are next needed."""
    snapshot = review.snapshot
    with review.journal(write=True) as journal:
        areas = change(Areas(**(manifest := journal.manifest()).get("areas", {})))
        rules_of(snapshot.options, areas, snapshot.weed_map.drawn, manifest)  # It refuses areas that lie far away.
        journal.revise({"areas": areas.as_json()})
