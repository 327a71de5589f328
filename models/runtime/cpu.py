"""Running a model's graph on the CPU, in OpenVINO."""

from collections.abc import Iterator
from contextlib import contextmanager
from queue import LifoQueue

import numpy as np
import openvino as ov
from openvino.preprocess import PrePostProcessor

from weedscout.cores import usable_cores
from weedscout.errors import ModelError
from weedscout.models.detections import Detections
from weedscout.models.format.model_file import ModelFile
from weedscout.models.grid import SIDE_MULTIPLE_PX, read_grids
from weedscout.models.merging import suppress
from weedscout.models.runtime.core import CORE
from weedscout.models.runtime.instances import LeafCells, find_plants
from weedscout.models.runtime.quantisation import quantised, stored_ranges
from weedscout.models.runtime.sliced_inference import batched, search
from weedscout.models.runtime.ultralytics_outputs import read_rows
from weedscout.models.tiling import cut_tiles, plan_tiles

# These operations go wrong in bf16: position 300 is a whole pixel off, and near-ties change their order.
NEED_FLOAT32 = {"GridSample", "TopK"}
# With these settings a graph runs on the calling thread. Using OpenVINO's own threads leaves cores idle.
ONE_CORE = {"NUM_STREAMS": 1, "INFERENCE_NUM_THREADS": 1, "ENABLE_CPU_PINNING": False}


class OpenVinoNetwork:
    """Runs a model's graph. Each call uses one core, so call it from as many threads as there are cores.

    Unless `exact` is set, it computes in int8 where the model file allows it, and in bf16 where the CPU has it and the
    graph stays accurate. That has not been checked for models from ultralytics, so those compute in f32.
    """

    def __init__(self, model: ModelFile, exact: bool = False) -> None:
        self._class_is_weed = model.card.class_is_weed
        self._describes_plants = model.card.describes_plants
        self._rows = model.architecture.get("rows")  # the output's layout; set only for an imported ONNX graph
        try:
            graph = CORE.read_model(model.graph_onnx)
            self._batch, _, self._height, self._width = fixed_sizes(graph)
            needs_float32 = (
                exact or model.is_foreign or NEED_FLOAT32 & {node.get_type_name() for node in graph.get_ops()}
            )
            self._settings = ONE_CORE | ({"INFERENCE_PRECISION_HINT": "f32"} if needs_float32 else {})
            ranges = [] if exact else stored_ranges(graph)
            self._graph = quantised(graph, ranges) if ranges else _taking_bytes(graph)
            first = self._new_request()
        except (RuntimeError, ValueError, TypeError, AttributeError) as error:
            raise ModelError(f"{model.card.name}: OpenVINO cannot run this model's graph. Make it again.") from error
        in_floats = first.get_compiled_model().get_property("INFERENCE_PRECISION_HINT").get_type_name()
        self.precision: str = "int8" if ranges else in_floats
        self._idle: LifoQueue[ov.InferRequest | None] = LifoQueue()
        for request in [None] * (usable_cores() - 1) + [first]:  # the others are compiled when calls first overlap
            self._idle.put(request)

    def infer(self, tiles_rgb: np.ndarray) -> list[np.ndarray]:
        """Returns the graph's raw outputs."""
        with self._outputs(tiles_rgb) as outputs:
            if self.precision == "int8":  # Then they are the parts of one grid.
                return [np.concatenate(outputs, axis=1)]
            return [output.copy() for output in outputs]

    @contextmanager
    def _outputs(self, tiles_rgb: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
        """Yields the outputs in OpenVINO's own memory, which is used again once the block has ended."""
        request = self._idle.get()
        try:
            request = request or self._new_request()
            yield request.infer(tiles_rgb, share_inputs=True, share_outputs=True).to_tuple()
        finally:
            self._idle.put(request)

    def _new_request(self) -> ov.InferRequest:
        return CORE.compile_model(self._graph.clone(), "CPU", self._settings).create_infer_request()

    def __call__(self, tiles_rgb: np.ndarray, min_score: float) -> tuple[Detections, np.ndarray]:
        if self._describes_plants:
            with self._outputs(tiles_rgb) as outputs:
                cells = [LeafCells.of(parts, min_score) for parts in zip(*outputs, strict=True)]
            return batched([find_plants(of_tile, min_score) for of_tile in cells])
        if self._rows:
            found, tile = batched([self._of_any_size(rgb, min_score) for rgb in tiles_rgb])
        else:
            found, tile = read_grids(self.infer(tiles_rgb), tiles_rgb.shape[1], min_score)
        kept = suppress(found, tile, self._class_is_weed)
        return found[kept], tile[kept]

    def _of_any_size(self, rgb: np.ndarray, min_score: float) -> Detections:
        """Detects plants in a tile of any size, although an exported graph often takes only one shape.

        A smaller tile is padded, and a larger one is tiled again.
        """
        height, width = rgb.shape[:2]
        takes_width, takes_height = self._width or width, self._height or height
        if width > takes_width or height > takes_height:
            tile_px = min(takes_width, takes_height) // SIDE_MULTIPLE_PX * SIDE_MULTIPLE_PX
            tiles = plan_tiles((0, 0, width, height), (width, height), tile_px)
            return search(rgb, tiles, self, min_score, self._class_is_weed)
        padded = cut_tiles(rgb, np.array([[0, 0, takes_width, takes_height]] * (self._batch or 1)))
        return read_rows(self.infer(padded)[0][0], str(self._rows), len(self._class_is_weed), min_score)


def _taking_bytes(graph: ov.Model) -> ov.Model:
    """Returns the graph with steps before it, so that it takes bytes of (tiles, height, width, 3)."""
    steps = PrePostProcessor(graph)
    steps.input().tensor().set_element_type(ov.Type.u8).set_layout(ov.Layout("NHWC"))
    steps.input().model().set_layout(ov.Layout("NCHW"))
    steps.input().preprocess().convert_element_type(ov.Type.f32).scale(255.0)
    return steps.build()


def fixed_sizes(graph: ov.Model) -> list[int | None]:
    """Returns the batch, channels, height and width of a graph's input, with None for each that may vary."""
    return [size.get_length() if size.is_static else None for size in graph.input().get_partial_shape()]


def fix_sizes(graph: ov.Model, side_px: int) -> list[int]:
    """Sets a graph's variable sizes to one square tile, so every layer has a shape. Returns the input's shape."""
    sizes = [size or usual for size, usual in zip(fixed_sizes(graph), (1, 3, side_px, side_px), strict=True)]
    graph.reshape(sizes)
    return sizes
