"""Running a network in torch on a CUDA GPU. The same code also runs on the CPU, which is how it is tested."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torchvision.ops import batched_nms

from weedscout.images import AREA_BELOW_SCALE, Yuv420
from weedscout.models.architectures.network import TorchNetwork, as_input
from weedscout.models.architectures.plant_net import PlantNet
from weedscout.models.architectures.scout_loss import cell_boxes
from weedscout.models.detections import Detections
from weedscout.models.format.card import ModelCard
from weedscout.models.grid import STRIDE_PX
from weedscout.models.inference.detector import Detector
from weedscout.models.merging import SAME_PLANT_IOU
from weedscout.models.plant_channels import CENTRE, COVER
from weedscout.models.runtime.instances import LeafCells, find_plants, is_wanted
from weedscout.models.runtime.sliced_inference import batched
from weedscout.models.tiling import PADDING_LEVEL

WORKERS = 3  # one uploads while another computes and a third reads its boxes back
BATCH_PX = 16 << 20
# A CUDA graph is captured after this many calls with one shape. A recorded flight's frames are searched in many shapes,
# and a live feed's in one.
CAPTURE_AFTER = 8
MAX_GRAPHS = 6  # for each worker

Grids = Callable[[Tensor], list[Tensor]]


class _Worker(threading.local):
    """A worker thread's own CUDA stream, pinned buffer and CUDA graphs. All models share the same few workers."""

    def __init__(self) -> None:
        self.stream: torch.cuda.Stream | None = None
        self.staging = torch.empty(0, dtype=torch.uint8)
        self.calls = Counter[tuple[Grids, torch.Size]]()
        self.graphs: dict[tuple[Grids, torch.Size], Grids] = {}
        self.captured: list[torch.cuda.CUDAGraph] = []  # they share memory, so they are freed together
        self.may_capture = True

    def upload(self, arrays: Sequence[np.ndarray], device: torch.device) -> list[Tensor]:
        """Sends the arrays to the device in one copy from pinned memory.

        The buffer can be reused, because the previous call ended with a download, which waited for its upload.
        """
        sizes, is_cuda = [array.size for array in arrays], device.type == "cuda"
        if len(self.staging) < sum(sizes) or (is_cuda and not self.staging.is_pinned()):
            self.staging = torch.empty(sum(sizes), dtype=torch.uint8, pin_memory=is_cuda)
        staged = self.staging[: sum(sizes)]
        for part, array in zip(staged.split(sizes), arrays, strict=True):
            np.copyto(part.numpy().reshape(array.shape), array)
        parts = staged.to(device, non_blocking=True).split(sizes)
        return [part.view(array.shape) for part, array in zip(parts, arrays, strict=True)]

    def through_graph(self, grids: Grids, tiles_rgb: Tensor) -> list[Tensor]:
        """Calls `grids`. Once a shape has come up often enough, the call is captured and replayed as a CUDA graph."""
        self.calls[key := (grids, tiles_rgb.shape)] += 1
        if self.may_capture and self.calls[key] == CAPTURE_AFTER:
            if len(self.graphs) == MAX_GRAPHS:
                self.graphs, self.captured, self.calls = {}, [], Counter()
            try:
                self.graphs[key] = self._capture(grids, tiles_rgb.clone())
            except RuntimeError:  # most likely out of memory; plain calls give the same results
                self.may_capture = False
        return self.graphs.get(key, grids)(tiles_rgb)

    def _capture(self, grids: Grids, given: Tensor) -> Grids:
        pool = self.captured[0].pool() if self.captured else None
        self.captured.append(graph := torch.cuda.CUDAGraph())
        torch.cuda.current_stream().synchronize()
        with _CAPTURING:
            # torch.cuda.graph would wait for the whole device, and empty the cache that other workers use.
            graph.capture_begin(pool, capture_error_mode="thread_local")
            try:
                outputs = grids(given)
            finally:
                graph.capture_end()

        def replay(tiles_rgb: Tensor) -> list[Tensor]:
            given.copy_(tiles_rgb)
            graph.replay()
            return outputs

        return replay


_WORKER, _POOL = _Worker(), ThreadPoolExecutor(WORKERS, "cuda-worker")
_CAPTURING = threading.Lock()  # torch allows a process one capture at a time


class TensorNetwork:
    """Uploads images as bytes, and downloads only the boxes that survive NMS. Call it from several threads."""

    def __init__(
        self, network: TorchNetwork, class_is_weed: np.ndarray, dtype: torch.dtype, uses_graphs: bool = False
    ) -> None:
        self._network, self._dtype, self._device = network, dtype, next(network.parameters()).device
        self._is_cuda = self._device.type == "cuda"
        self._uses_graphs = uses_graphs and self._is_cuda
        self._class_is_weed = torch.from_numpy(class_is_weed).to(self._device)
        if self._is_cuda:
            # The workers' streams do not wait for the one that wrote the weights. Waiting for the whole device is an
            # error while a worker captures another model's graph.
            torch.cuda.current_stream(self._device).synchronize()

    def __call__(self, tiles_rgb: np.ndarray, min_score: float) -> tuple[Detections, np.ndarray]:
        return self._in_worker(lambda: _WORKER.upload([tiles_rgb], self._device)[0], min_score)

    def in_frame(
        self, frame: np.ndarray | Yuv420, size_px: tuple[int, int], tiles_xyxy: np.ndarray, min_score: float
    ) -> tuple[Detections, np.ndarray]:
        """Converts a frame to RGB, resizes it to `size_px`, cuts its tiles and searches them, all on the device."""

        def tiles() -> Tensor:
            if isinstance(frame, Yuv420):
                rgb = _to_rgb(_WORKER.upload(frame.planes, self._device), frame.to_rgb.tolist())
            else:
                (rgb,) = _WORKER.upload([frame], self._device)
            return _cut(_resized(rgb, size_px), tiles_xyxy)

        return self._in_worker(tiles, min_score)

    def grids(self, tiles_rgb: Tensor) -> list[Tensor]:
        """Runs the network. This neither waits for the device nor copies to it, so it can be captured as a graph."""
        is_half = self._dtype != torch.float32
        with torch.autocast("cuda" if self._is_cuda else "cpu", self._dtype if is_half else None, is_half, False):
            return self._network(as_input(tiles_rgb))

    def _in_worker(self, tiles: Callable[[], Tensor], min_score: float) -> tuple[Detections, np.ndarray]:
        def work[Result](read: Callable[[Tensor, float], Result]) -> Result:
            if self._is_cuda and _WORKER.stream is None:
                _WORKER.stream = torch.cuda.Stream(self._device)
                torch.cuda.set_stream(_WORKER.stream)
            with torch.no_grad():
                return read(tiles(), min_score)

        if isinstance(self._network, PlantNet):
            # The cells are joined into plants on the CPU, after the worker is free again.
            cells = _POOL.submit(work, self._leaf_cells).result()
            return batched([find_plants(of_tile, min_score) for of_tile in cells])
        kept = _POOL.submit(work, self._boxes).result()
        return Detections(kept[:, :4], kept[:, 4], kept[:, 5].astype(np.int16)), kept[:, 6].astype(int)

    def _in_batches(self, tiles_rgb: Tensor) -> Iterator[tuple[int, list[Tensor]]]:
        """Yields the index of each batch's first tile, and its grids. The next batch may overwrite those grids."""
        count, height_px, width_px, _ = tiles_rgb.shape
        for first in range(0, count, per_batch := max(1, BATCH_PX // (height_px * width_px))):
            batch = tiles_rgb[first : first + per_batch]
            yield first, _WORKER.through_graph(self.grids, batch) if self._uses_graphs else self.grids(batch)

    def _leaf_cells(self, tiles_rgb: Tensor, min_score: float) -> list[LeafCells]:
        cells = []
        for _, (grid,) in self._in_batches(tiles_rgb):
            places = torch.nonzero(is_wanted(grid[:, COVER].float(), grid[:, CENTRE].float(), min_score))
            values = grid[places[:, 0], :, places[:, 1], places[:, 2]].cpu().float().numpy()
            tile, row, column = places.cpu().numpy().T
            ends = np.searchsorted(tile, np.arange(len(grid) + 1))
            cells += [LeafCells(row[a:b], column[a:b], values[a:b].T) for a, b in pairwise(ends)]
        return cells

    def _boxes(self, tiles_rgb: Tensor, min_score: float) -> np.ndarray:
        parts = []
        for first, grids in self._in_batches(tiles_rgb):
            parts += [_candidates(grid, first, tiles_rgb.shape[1], min_score) for grid in grids]
        rows = torch.cat(parts)
        group = rows[:, 6].long() * 2 + self._class_is_weed[rows[:, 5].long()]  # a crop never suppresses a weed
        return rows[batched_nms(rows[:, :4], rows[:, 4], group, SAME_PLANT_IOU)].cpu().numpy()


def torch_detector(network: TorchNetwork, card: ModelCard, dtype: torch.dtype = torch.float32) -> Detector:
    """Returns a detector that runs a torch network as it is, for example during training."""
    return Detector(card, TensorNetwork(network, card.class_is_weed, dtype), "", card.tile_px)


def _to_rgb(planes: Sequence[Tensor], matrix: list[list[float]]) -> Tensor:
    """Converts YUV 4:2:0 to RGB. Each pair of colour samples covers four pixels, as in FFmpeg's conversion."""
    y, u, v = planes[0], planes[1].float(), planes[2].float()
    rows, columns = u.shape
    colour = torch.stack([u * by_u + v * by_v + offset + 0.5 for _, by_u, by_v, offset in matrix], dim=-1)
    rgb = torch.add(colour[:, None, :, None], y.view(rows, 2, columns, 2, 1), alpha=matrix[0][0])
    return rgb.clamp_(0, 255).to(torch.uint8).view(2 * rows, 2 * columns, 3)


def _resized(rgb: Tensor, size_px: tuple[int, int]) -> Tensor:
    if rgb.shape[:2] == size_px[::-1]:
        return rgb
    if size_px[0] < AREA_BELOW_SCALE * rgb.shape[1]:
        small = _averaged(_averaged(rgb, size_px[1]).transpose(0, 1), size_px[0]).transpose(0, 1)
    else:
        small = functional.interpolate(rgb.permute(2, 0, 1)[None].float(), size_px[::-1], mode="bilinear")[0].permute(
            1, 2, 0
        )
    return small.round_().to(torch.uint8)


def _averaged(image: Tensor, rows: int) -> Tensor:
    """Reduces an image to `rows` rows by averaging, and weighs partly covered rows as OpenCV does.

    torch's own "area" mode takes whole rows, and blurs more.
    """
    edges = torch.linspace(0, len(image), rows + 1, device=image.device)
    cut = edges.long().clamp(max=len(image) - 1)
    up_to = image.cumsum(0, dtype=torch.float32)[cut] - image[cut] * (cut + 1 - edges)[:, None, None]
    return up_to.diff(dim=0) * (rows / len(image))


def _cut(rgb: Tensor, tiles_xyxy: np.ndarray) -> Tensor:
    beyond_x, beyond_y = np.maximum(tiles_xyxy[:, 2:].max(axis=0) - rgb.shape[1::-1], 0).tolist()
    if beyond_x or beyond_y:
        rgb = functional.pad(rgb, (0, 0, 0, beyond_x, 0, beyond_y), value=PADDING_LEVEL)
    return torch.stack([rgb[y0:y1, x0:x1] for x0, y0, x1, y1 in tiles_xyxy.tolist()])


def _candidates(grid: Tensor, first_tile: int, height_px: int, min_score: float) -> Tensor:
    """Returns a row of x0, y0, x1, y1, score, class and tile for each cell that reaches `min_score`."""
    places = torch.nonzero(grid[:, 4:].amax(dim=1).float() >= float(np.log(min_score / (1 - min_score))))
    tile, row, column = places.T
    cells, stride_px = grid[tile, :, row, column].float(), height_px / grid.shape[2]
    xyxy_px = (torch.stack([column, row, column, row], dim=1) + 0.5 + cell_boxes(cells) / STRIDE_PX) * stride_px
    logit, class_id = cells[:, 4:].max(dim=1)
    return torch.column_stack([xyxy_px, logit.sigmoid(), class_id, first_tile + tile])
