"""Dividing the ground between the frames that show it, so that the detector searches each piece about once."""

import numpy as np
import shapely

from weedscout.geo.scene import Scene
from weedscout.geo.shapes import as_area
from weedscout.models.tiling import BLOCK_PX

MIN_PIECE_M2 = 0.01


def shares(
    scene: Scene,
    frames: np.ndarray,
    offered_px: np.ndarray,
    margin_m: np.ndarray,
    ground: shapely.Geometry | None,
    count: int,
) -> np.ndarray:
    """Returns a rectangle for each of the first `count` frames, around the `ground` that no other shows from nearer.

    A frame takes ground only inside its rectangle in `offered_px`, and a margin from that rectangle's edge. Each share
    is widened by the margin, for errors of pose and for the plants that stand on a seam.
    """
    offered = scene.footprints(frames, shapely.box(*offered_px.T))
    reliable, nadir_m = shapely.buffer(offered, -margin_m, join_style="mitre"), scene.poses.position_m[frames, :2]
    own = on_ground(reliable[:count], ground)  # The margin adds the rim again.
    row, rival = shapely.STRtree(reliable).query(own)
    apart_m = np.linalg.norm(nadir_m[rival] - nadir_m[row], axis=1)
    order = np.lexsort((apart_m, row))
    order = order[apart_m[order] > 0]
    row, rival = row[order], rival[order]
    sizes_m = shapely.length(offered)
    beyond = _nearer_to(nadir_m[rival], nadir_m[row], sizes_m[row] + sizes_m[rival])
    rank = np.arange(len(row)) - np.searchsorted(row, row)
    for turn in range(rank.max(initial=-1) + 1):  # The nearest rivals go first, and leave little for the others.
        pairs = np.flatnonzero(rank == turn)
        pairs = pairs[shapely.intersects(own[row[pairs]], beyond[pairs])]
        taken = shapely.intersection(reliable[rival[pairs]], beyond[pairs])
        own[row[pairs]] = shapely.difference(own[row[pairs]], taken)
    own = np.array([as_area(shape, MIN_PIECE_M2) for shape in own], object)
    is_spare = shapely.is_empty(own)  # Such a frame was chosen as a second view, or for the ground at its rim.
    own[is_spare] = on_ground(offered[:count][is_spare], ground)
    return _around_px(scene, frames[:count], own, margin_m[:count])


def _around_px(scene: Scene, frames: np.ndarray, parts_m: np.ndarray, margin_m: np.ndarray) -> np.ndarray:
    """Returns the rectangle a margin around each part. It is the whole picture if the part is empty."""
    whole_px, outward = scene.whole_xyxy_px(frames), np.array([-1, -1, 1, 1])
    reach_px = np.maximum(margin_m / scene.gsd_m(frames), BLOCK_PX)[:, None]  # Rounding must not open a gap.
    around_px = ((scene.bounds_px(frames, parts_m) + outward * reach_px) / BLOCK_PX).round() * BLOCK_PX
    # One that nearly reaches the edge goes all the way, since the margin is not the same in pixels everywhere.
    is_at_edge = outward * (whole_px - around_px) <= reach_px / 2
    return np.where(is_at_edge | shapely.is_empty(parts_m)[:, None], whole_px, around_px)


def on_ground(shapes: np.ndarray, ground: shapely.Geometry | None) -> np.ndarray:
    """Returns the part of each shape that lies on the prepared `ground`, if there is one."""
    if ground is None:
        return shapes.copy()
    parts, is_cut = shapes.copy(), ~shapely.contains(ground, shapes)
    parts[is_cut] = shapely.intersection(shapes[is_cut], ground)
    return parts


def _nearer_to(one_m: np.ndarray, other_m: np.ndarray, reach_m: np.ndarray) -> np.ndarray:
    """Returns the half of the plane that is nearer to `one_m` than to `other_m`, as far as `reach_m`."""
    # As complex numbers, the sign is the direction from the other point to this one, and 1j turns it to the left.
    one, other = one_m @ [1, 1j], other_m @ [1, 1j]
    corners = ((one + other) / 2)[:, None] + np.outer(np.sign(one - other) * reach_m, [1j, -1j, 1 - 1j, 1 + 1j])
    return shapely.polygons(np.stack([corners.real, corners.imag], axis=-1))
