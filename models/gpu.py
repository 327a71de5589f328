"""Running a network on tensors: on a CUDA card, or on the CPU, where the same code is tested."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torchvision.ops import batched_nms

from weedscout.images import Yuv420
from weedscout.models.architectures.network import TorchNetwork, as_input
from weedscout.models.architectures.scout_loss import cell_boxes
from weedscout.models.card import ModelCard
from weedscout.models.detections import Detections
from weedscout.models.detector import Detector
from weedscout.models.grid import STRIDE_PX
from weedscout.models.merging import SAME_PLANT_IOU
from weedscout.models.tiling import AREA_BELOW_SCALE, PADDING_LEVEL

CAPTURE_AFTER = 3  # calls with one shape. A card's frames are searched in many shapes, and a feed's in one
MAX_GRAPHS = 4  # for each thread; each keeps the network's working memory
_CAPTURING = threading.Lock()  # torch allows a process one capture at a time


@dataclass
class _Lane:
    """A thread's own stream and buffers, so that its copies overlap the other threads' arithmetic."""

    stream: torch.cuda.Stream | None
    staging: Tensor = field(default_factory=lambda: torch.empty(0, dtype=torch.uint8))
    calls: Counter[torch.Size] = field(default_factory=Counter)
    graphs: dict[torch.Size, Callable[[Tensor], list[Tensor]]] = field(default_factory=dict)


class TensorNetwork:
    """Bytes go up, and only the boxes that survive suppression come back. Call it from several threads."""

    def __init__(
        self, network: TorchNetwork, class_is_weed: np.ndarray, dtype: torch.dtype, uses_graphs: bool = False
    ) -> None:
        self._network, self._dtype, self._device = network, dtype, next(network.parameters()).device
        self._is_cuda, self._per_thread = self._device.type == "cuda", threading.local()
        self._uses_graphs = uses_graphs and self._is_cuda
        self._class_is_weed = torch.from_numpy(class_is_weed).to(self._device)
        if self._is_cuda:
            torch.cuda.synchronize(self._device)  # the lanes' streams do not wait for the one that wrote the weights

    def __call__(self, tiles_rgb: np.ndarray, min_score: float) -> tuple[Detections, np.ndarray]:
        with self._lane() as lane:
            return self._find(self._upload([tiles_rgb], lane)[0], min_score, lane)

    def in_frame(
        self, frame: np.ndarray | Yuv420, size_px: tuple[int, int], tiles_xyxy: np.ndarray, min_score: float
    ) -> tuple[Detections, np.ndarray]:
        """As for its tiles, once the frame is in RGB and has `size_px`. All of that is done on the device."""
        with self._lane() as lane:
            if isinstance(frame, Yuv420):
                rgb = _to_rgb(self._upload(frame.planes, lane), frame.to_rgb.tolist())
            else:
                (rgb,) = self._upload([frame], lane)
            return self._find(_cut(_resized(rgb, size_px), tiles_xyxy), min_score, lane)

    def grids(self, tiles_rgb: Tensor) -> list[Tensor]:
        """It neither waits for the device nor copies to it, so that it can be captured as a CUDA graph."""
        is_half = self._dtype != torch.float32
        with torch.autocast("cuda" if self._is_cuda else "cpu", self._dtype if is_half else None, is_half, False):
            return self._network(as_input(tiles_rgb))

    @contextmanager
    def _lane(self) -> Iterator[_Lane]:
        if not hasattr(self._per_thread, "lane"):
            self._per_thread.lane = _Lane(torch.cuda.Stream(self._device) if self._is_cuda else None)
        with torch.no_grad(), ExitStack() as stack:
            if stream := self._per_thread.lane.stream:
                stack.enter_context(torch.cuda.stream(stream))
            yield self._per_thread.lane

    def _upload(self, arrays: Sequence[np.ndarray], lane: _Lane) -> list[Tensor]:
        """In one copy from pinned memory. The last call has ended in a download, so the buffer is free again."""
        sizes = [array.size for array in arrays]
        if len(lane.staging) < sum(sizes):
            lane.staging = torch.empty(sum(sizes), dtype=torch.uint8, pin_memory=self._is_cuda)
        staged = lane.staging[: sum(sizes)]
        for part, array in zip(staged.split(sizes), arrays, strict=True):
            np.copyto(part.numpy().reshape(array.shape), array)
        parts = staged.to(self._device, non_blocking=True).split(sizes)
        return [part.view(array.shape) for part, array in zip(parts, arrays, strict=True)]

    def _find(self, tiles_rgb: Tensor, min_score: float, lane: _Lane) -> tuple[Detections, np.ndarray]:
        lane.calls[shape := tiles_rgb.shape] += 1
        if self._uses_graphs and lane.calls[shape] == CAPTURE_AFTER and len(lane.graphs) < MAX_GRAPHS:
            lane.graphs[shape] = self._captured(tiles_rgb, lane)
        rows = torch.cat(
            [_candidates(grid, shape[1], min_score) for grid in lane.graphs.get(shape, self.grids)(tiles_rgb)]
        )
        group = rows[:, 6].long() * 2 + self._class_is_weed[rows[:, 5].long()]  # a crop never suppresses a weed
        kept = rows[batched_nms(rows[:, :4], rows[:, 4], group, SAME_PLANT_IOU)].cpu().numpy()
        return Detections(kept[:, :4], kept[:, 4], kept[:, 5].astype(np.int16)), kept[:, 6].astype(int)

    def _captured(self, example: Tensor, lane: _Lane) -> Callable[[Tensor], list[Tensor]]:
        """The earlier calls with this shape have let cuDNN choose its kernels."""
        given, graph = example.clone(), torch.cuda.CUDAGraph()
        assert lane.stream is not None
        lane.stream.synchronize()
        with _CAPTURING:
            # Not torch.cuda.graph, which waits for the whole device and empties the cache that other lanes use.
            graph.capture_begin(capture_error_mode="thread_local")
            try:
                grids = self.grids(given)
            finally:
                graph.capture_end()

        def replay(tiles_rgb: Tensor) -> list[Tensor]:
            given.copy_(tiles_rgb)
            graph.replay()
            return grids

        return replay


def torch_detector(network: TorchNetwork, card: ModelCard, dtype: torch.dtype = torch.float32) -> Detector:
    """For a network that is being trained."""
    return Detector(card, TensorNetwork(network, card.class_is_weed, dtype), "", card.tile_px)


def _to_rgb(planes: Sequence[Tensor], matrix: list[list[float]]) -> Tensor:
    """Each pair of colour samples serves its four pixels, as in FFmpeg's own conversion."""
    y, u, v = planes[0], planes[1].float(), planes[2].float()
    rows, columns = u.shape
    colour = torch.stack([u * by_u + v * by_v + offset + 0.5 for _, by_u, by_v, offset in matrix], dim=-1)
    rgb = torch.add(colour[:, None, :, None], y.view(rows, 2, columns, 2, 1), alpha=matrix[0][0])
    return rgb.clamp_(0, 255).to(torch.uint8).view(2 * rows, 2 * columns, 3)


def _resized(rgb: Tensor, size_px: tuple[int, int]) -> Tensor:
    if rgb.shape[:2] == size_px[::-1]:
        return rgb
    mode = "area" if size_px[0] < AREA_BELOW_SCALE * rgb.shape[1] else "bilinear"
    planes = functional.interpolate(rgb.permute(2, 0, 1)[None].float(), size_px[::-1], mode=mode)
    return planes[0].round_().to(torch.uint8).permute(1, 2, 0)


def _cut(rgb: Tensor, tiles_xyxy: np.ndarray) -> Tensor:
    beyond_x, beyond_y = np.maximum(tiles_xyxy[:, 2:].max(axis=0) - rgb.shape[1::-1], 0).tolist()
    if beyond_x or beyond_y:
        rgb = functional.pad(rgb, (0, 0, 0, beyond_x, 0, beyond_y), value=PADDING_LEVEL)
    return torch.stack([rgb[y0:y1, x0:x1] for x0, y0, x1, y1 in tiles_xyxy.tolist()])


def _candidates(grid: Tensor, height_px: int, min_score: float) -> Tensor:
    """Rows of corners, score, class and tile, for the cells that reach `min_score`."""
    places = torch.nonzero(grid[:, 4:].amax(dim=1).float() >= float(np.log(min_score / (1 - min_score))))
    tile, row, column = places.T
    cells, stride_px = grid[tile, :, row, column].float(), height_px / grid.shape[2]
    xyxy_px = (torch.stack([column, row, column, row], dim=1) + 0.5 + cell_boxes(cells) / STRIDE_PX) * stride_px
    logit, class_id = cells[:, 4:].max(dim=1)
    return torch.column_stack([xyxy_px, logit.sigmoid(), class_id, tile])
