"""Describing cells on the CPU. The graph is built here, around the downloaded weights."""

from functools import cached_property
from queue import Empty, SimpleQueue

import numpy as np
import openvino as ov
from openvino import opset13 as ops

from weedscout.models.detections import Detections
from weedscout.models.patches.card import CELL_PX, CELLS, FEATURES
from weedscout.models.patches.layers import HEADS, NORM_EPSILON, Layers, Linear, as_detections, cell_pixels
from weedscout.models.runtime.core import CORE
from weedscout.models.runtime.cpu import ONE_CORE


class OpenVinoCells:
    """A `Network` that describes every cell. Each call uses one core, and calls may overlap."""

    def __init__(self, layers: Layers) -> None:
        self._layers = layers
        self._idle: SimpleQueue[ov.InferRequest] = SimpleQueue()

    @cached_property
    def _graph(self) -> ov.Model:
        """It is built when it is first needed, since a run that is mapped again may have nothing left to describe."""
        return _graph(self._layers)

    def __call__(self, tiles_rgb: np.ndarray, min_score: float) -> tuple[Detections, np.ndarray]:
        try:
            request = self._idle.get_nowait()
        except Empty:
            request = CORE.compile_model(self._graph.clone(), "CPU", ONE_CORE).create_infer_request()
        descriptors = np.concatenate([request.infer(tile[None])[0][:, 1:] for tile in cell_pixels(tiles_rgb)])
        self._idle.put(request)
        return as_detections(descriptors)


def _graph(layers: Layers) -> ov.Model:
    """Returns a graph for one tile. Its output has the class token first, and then a row for each cell."""
    pixels = ops.parameter([1, CELLS, 3 * CELL_PX**2], np.uint8)
    tokens = _linear(ops.convert(pixels, np.float32), layers.embedding)
    tokens = ops.concat([ops.constant(layers.class_token), tokens], 1)
    for block in layers.blocks:
        normal = _normalised(tokens)
        heads = [
            ops.transpose(ops.reshape(_linear(normal, layer), [1, CELLS + 1, HEADS, -1], False), [0, 2, 1, 3])
            for layer in (block.query, block.key, block.value)
        ]
        attended = ops.transpose(ops.scaled_dot_product_attention(*heads), [0, 2, 1, 3])
        tokens = ops.add(tokens, _linear(ops.reshape(attended, [1, CELLS + 1, FEATURES], False), block.attended))
        tokens = ops.add(tokens, _linear(ops.gelu(_linear(_normalised(tokens), block.widen), "erf"), block.narrow))
    descriptors = ops.multiply(_normalised(tokens), ops.constant(layers.gain.copy()))
    return ov.Model([ops.convert(descriptors, np.float16)], [pixels])


def _linear(tokens: ov.Node, layer: Linear) -> ov.Node:
    product = ops.matmul(tokens, ops.constant(layer.matrix), False, True)
    return ops.add(product, ops.constant(np.ascontiguousarray(layer.bias).reshape(1, -1, len(layer.matrix))))


def _normalised(tokens: ov.Node) -> ov.Node:
    return ops.mvn(tokens, ops.constant(np.array([2])), True, NORM_EPSILON, "inside_sqrt")
