"""Dividing the ground between the frames that show it, so that the detector searches each piece about once."""

import numpy as np
import shapely

from weedscout.geo.scene import Scene
from weedscout.geo.shapes import as_area

MIN_PIECE_M2 = 0.01
# Shares follow the blocks of JPEG and video. A plant's traits change a little with their place in the detector's grid,
# which would make one frame's crop seem unlike another's.
BLOCK_PX = 16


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
    shown = on_ground(offered[:count], ground)
    row, rival = shapely.STRtree(reliable).query(shown)
    apart_m = np.linalg.norm(nadir_m[rival] - nadir_m[row], axis=1)
    order = np.lexsort((apart_m, row))
    order = order[apart_m[order] > 0]
    row, rival = row[order], rival[order]
    sizes_m = shapely.length(offered)
    beyond = _nearer_to(nadir_m[rival], nadir_m[row], sizes_m[row] + sizes_m[rival])
    own, rank = shown.copy(), np.arange(len(row)) - np.searchsorted(row, row)
    for turn in range(rank.max(initial=-1) + 1):  # The nearest rivals go first, and leave little for the others.
        pairs = np.flatnonzero(rank == turn)
        pairs = pairs[shapely.intersects(own[row[pairs]], beyond[pairs])]
        taken = shapely.intersection(reliable[rival[pairs]], beyond[pairs])
        own[row[pairs]] = shapely.difference(own[row[pairs]], taken)
    own = np.array([as_area(shape, MIN_PIECE_M2) for shape in own], object)
    own = np.where(shapely.is_empty(own), shown, own)  # Such a frame was chosen as a second view of that ground.

    frames, whole_px = frames[:count], scene.whole_xyxy_px(frames[:count])
    reach_px = (margin_m[:count] / scene.gsd_m(frames))[:, None] * [-1, -1, 1, 1]
    blocks = ((scene.bounds_px(frames, own) + reach_px) / BLOCK_PX).round()
    shares_px = (blocks * BLOCK_PX).clip(0, np.tile(whole_px[:, 2:], 2))
    return np.where(shapely.is_empty(own)[:, None], whole_px, shares_px)


def on_ground(shapes: np.ndarray, ground: shapely.Geometry | None) -> np.ndarray:
    """Returns the part of each shape that lies on the prepared `ground`, if there is one."""
    if ground is None:
        return shapes
    parts, is_cut = shapes.copy(), ~shapely.contains(ground, shapes)
    parts[is_cut] = shapely.intersection(shapes[is_cut], ground)
    return parts


def _nearer_to(one_m: np.ndarray, other_m: np.ndarray, reach_m: np.ndarray) -> np.ndarray:
    """Returns the half of the plane that is nearer to `one_m` than to `other_m`, as far as `reach_m`."""
    one, other = one_m @ [1, 1j], other_m @ [1, 1j]
    corners = ((one + other) / 2)[:, None] + np.outer(np.sign(one - other) * reach_m, [1j, -1j, 1 - 1j, 1 + 1j])
    return shapely.polygons(np.stack([corners.real, corners.imag], axis=-1))
