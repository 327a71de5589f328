"""Choosing one sighting of each plant, where overlapping frames show it several times."""

from bisect import bisect
from dataclasses import dataclass
from typing import Self

import numpy as np
import shapely
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from weedscout.geo.points import are_inside, cheapest_holder
from weedscout.parallel import blocks, for_each

MAX_DUPLICATE_DISTANCE_M = 0.3
STRIP_SIGHTINGS = 150_000
STRIP_MARGIN_M = 1.0  # A strip is worked on with the sightings this near it, which may be duplicates of its own.


@dataclass(frozen=True, eq=False, kw_only=True)
class Vantages:
    """Where each view was taken from, and the ground that it searched."""

    outlines: np.ndarray
    position_m: np.ndarray
    clearance_m: np.ndarray
    pixel_per_m: np.ndarray  # the size of a pixel for each metre of range

    def coarseness(self, view: np.ndarray | int, x_m: np.ndarray, y_m: np.ndarray) -> np.ndarray:
        """Returns the size of a pixel of each view at each point."""
        east_m, north_m = x_m - self.position_m[view, 0], y_m - self.position_m[view, 1]
        clearance_m = self.clearance_m[view]
        return (east_m**2 + north_m**2 + clearance_m**2) * (self.pixel_per_m[view] / clearance_m)


@dataclass(frozen=True, eq=False, kw_only=True)
class Sightings:
    """In the order of their views."""

    xy_m: np.ndarray
    size_m: np.ndarray
    view: np.ndarray
    is_weed: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(**{name: column.take(rows, axis=0) for name, column in vars(self).items()})


def distinct_rows(vantages: Vantages, sightings: Sightings, same_plant_share: float) -> np.ndarray:
    """Returns the row of one sighting of each plant, ascending.

    Each piece of ground belongs to the view that shows it best. Near the seam between two views, a plant can fall on
    both sides or on neither, so duplicates are paired there. A crop plant never replaces a weed, unless the two lie
    within `same_plant_share` of the weed's size.
    """
    if not len(sightings.view):
        return np.empty(0, int)
    owner = _owners(vantages, sightings)
    along_m = max(sightings.xy_m.T, key=np.ptp)
    order = np.argsort(along_m)
    is_kept = np.zeros(len(order), bool)

    def choose_in(strip: slice) -> None:
        low_m, high_m = along_m[order[strip.start]], along_m[order[strip.stop - 1]]
        ends_m = low_m - STRIP_MARGIN_M, high_m + STRIP_MARGIN_M
        start, stop = (bisect(order, end_m, key=along_m.__getitem__) for end_m in ends_m)
        rows = np.sort(order[start:stop])
        rows = rows[owner[rows] >= 0]
        chosen = rows[_are_chosen(vantages, sightings[rows], owner[rows], same_plant_share)]
        is_kept[chosen[(low_m <= along_m[chosen]) & (along_m[chosen] <= high_m)]] = True

    for_each(choose_in, blocks(len(order), STRIP_SIGHTINGS))
    return np.flatnonzero(is_kept)


def _owners(vantages: Vantages, sightings: Sightings) -> np.ndarray:
    """Returns the view that best shows each sighting's ground, or -1 if it lies outside its own view's outline."""
    outlines, owner = vantages.outlines, np.full(len(sightings.view), -1, np.int32)
    tree, edges = shapely.STRtree(outlines), np.searchsorted(sightings.view, np.arange(len(outlines) + 1))

    def find_in(view: int) -> None:
        rows = edges[view] + np.flatnonzero(are_inside(outlines[view], sightings.xy_m[edges[view] : edges[view + 1]]))
        rivals, (x_m, y_m) = np.sort(tree.query(outlines[view])), sightings.xy_m.take(rows, axis=0).T.copy()
        cost = vantages.coarseness(rivals[:, None], x_m, y_m).T
        owner[rows] = rivals[cheapest_holder(outlines[rivals], cost, x_m, y_m)]

    for_each(find_in, np.flatnonzero(np.diff(edges)).tolist())
    return owner


def _are_chosen(vantages: Vantages, sightings: Sightings, owner: np.ndarray, same_plant_share: float) -> np.ndarray:
    """Marks each plant's best sighting. One that no other view confirms counts only on its own view's ground."""
    a, b = _duplicate_pairs(sightings, owner)
    count, plant = connected_components(coo_array((np.ones(len(a)), (a, b)), (len(owner),) * 2), directed=False)
    (x_m, y_m), view, is_weed = sightings.xy_m.T, sightings.view, sightings.is_weed
    coarseness = vantages.coarseness(view, x_m, y_m)
    best = _first_least(plant, coarseness, count)
    is_chosen = np.zeros(len(owner), bool)
    is_chosen[best] = (np.bincount(plant) > 1) | (owner[best] == view[best])

    # A weed that was paired with a crop plant stays too, unless the two are in the same place.
    hidden = np.flatnonzero(is_weed & ~is_weed[best[plant]])
    crop = best[plant[hidden]]
    from_crop_m = np.hypot(x_m[hidden] - x_m[crop], y_m[hidden] - y_m[crop])
    hidden = hidden[from_crop_m >= same_plant_share * sightings.size_m[hidden]]
    is_chosen[hidden[_first_least(plant[hidden], coarseness[hidden], count)]] = True
    return is_chosen


def _duplicate_pairs(sightings: Sightings, owner: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the pairs of sightings that are each other's nearest likeness in the other's view."""
    (x_m, y_m), view, size_m = sightings.xy_m.T.copy(), sightings.view, sightings.size_m
    tree = KDTree(sightings.xy_m, balanced_tree=False, compact_nodes=False)
    a, b = tree.query_pairs(MAX_DUPLICATE_DISTANCE_M, output_type="ndarray").T.copy()
    apart_m = np.sqrt((x_m[a] - x_m[b]) ** 2 + (y_m[a] - y_m[b]) ** 2)
    smaller_m, larger_m = np.minimum(size_m[a], size_m[b]), np.maximum(size_m[a], size_m[b])
    # A weed beside a crop plant is much smaller than it.
    alike = np.flatnonzero((apart_m < 0.04 + 0.5 * larger_m) & (larger_m < 2.5 * smaller_m))
    a, b, apart_m = a[alike], b[alike], apart_m[alike]
    view_a, view_b, owner_a, owner_b = view[a], view[b], owner[a], owner[b]
    is_owned = (owner_a == view_a) | (owner_a == view_b) | (owner_b == view_a) | (owner_b == view_b)
    pairs = np.flatnonzero(is_owned & (view_a != view_b))
    a, b, apart_m = a[pairs], b[pairs], apart_m[pairs]
    # In each other view, a sighting votes for its nearest pair.
    votes = np.zeros(len(pairs), np.int8)
    for one, other in (a, b), (b, a):
        keys, group = np.unique(one << 32 | view[other], return_inverse=True)
        votes[_first_least(group, apart_m, len(keys))] += 1
    return a[votes == 2], b[votes == 2]


def _first_least(group: np.ndarray, value: np.ndarray, count: int) -> np.ndarray:
    """Returns the first row with the least value in each of `count` groups, leaving out those that have no row."""
    least, first = np.full(count, np.inf), np.full(count, len(group))
    np.minimum.at(least, group, value)
    rows = np.flatnonzero(value == least[group])
    np.minimum.at(first, group[rows], rows)
    return first[first < len(group)]
