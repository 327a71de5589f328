"""Running one of weedscout's own networks in 8-bit integers, which CPUs do more than twice as fast.

The model file's graph stays in floats. Its metadata holds the largest value that each convolution after the first is
given. The first needs no range, since it is given the picture's own bytes.
"""

import json
from collections.abc import Iterable

import numpy as np
import openvino as ov
from openvino import opset13 as ops
from openvino import passes

from weedscout.models.runtime.core import CORE

RANGES_KEY = "convolution_input_ranges"
KERNEL_STEPS = 127  # on each side of zero
# OpenVINO copies an output of up to 15 channels out of its own memory layout eight times as fast as a wider one.
CHANNELS_PER_OUTPUT = 8


def measure_ranges(graph: ov.Model, tiles_rgb: Iterable[np.ndarray]) -> list[float]:
    """Returns the largest input value that each convolution after the first gets on these tiles."""
    layers = _layers(graph, "Convolution")[1:]
    peaks = [ops.reduce_max(layer.input_value(0), [0, 1, 2, 3]).output(0) for layer in layers]
    probe = CORE.compile_model(ov.Model(peaks, graph.get_parameters()), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    found = [probe(rgb.transpose(2, 0, 1)[None] / np.float32(255)).to_tuple() for rgb in tiles_rgb]
    return [float(f"{peak:.3g}") for peak in np.max(found, axis=0).clip(1e-3)]


def stored_ranges(graph: ov.Model) -> list[float]:
    place = ["framework", RANGES_KEY]  # where OpenVINO puts ONNX's metadata
    return json.loads(graph.get_rt_info(place).astype(str)) if graph.has_rt_info(place) else []


def quantised(graph: ov.Model, ranges: list[float]) -> ov.Model:
    """Rebuilds a graph so that it computes in integers.

    The new graph takes bytes of (tiles, height, width, 3). Its outputs, joined along the channels, are the old one's.
    """
    passes.ConstantFolding().run_on_model(graph)
    first, *inner, last = _layers(graph, "Convolution")
    pixels = ops.parameter([-1, -1, -1, 3], np.uint8)
    first.output(0).replace(_on_pixels(first, pixels))
    for layer, peak in zip(inner, ranges[: len(inner)], strict=True):
        _round_input(layer, peak)
        layer.input(1).replace_source_output(_rounded_kernels(_constant(layer, 1)))
    for layer in _layers(graph, "Interpolate"):
        # Its result is a part of a sum, so the sum's range holds it. Bytes are four times less to enlarge than floats.
        total = _only_reader(layer)
        _round_input(layer, float(_constant(_only_reader(total), 2)))
    if len(ranges) > len(inner):  # Older model files hold no range for the last convolution.
        _round_input(last, ranges[len(inner)])
    return ov.Model(_in_parts(last), [pixels])


def _on_pixels(layer: ov.Node, pixels: ov.Node) -> ov.Output:
    """Returns the first convolution, applied to bytes.

    The graph scales the pixels and subtracts grey from them. Here the kernels do the one and a bias does the other.
    """
    grey = 255 * _constant(layer.input_value(0).get_node(), 1)
    kernels = _constant(layer, 1) / 255
    # AVX2 adds a pixel's products in 16 bits, so its weights of one sign must not sum to more steps than one may have.
    # Two steps are left for the rounding.
    largest_sum = np.maximum(*(_largest(side.clip(0).sum(axis=1, keepdims=True)) for side in (kernels, -kernels)))
    step = largest_sum / (KERNEL_STEPS - 2)
    kernels = _round_keeping_sums(kernels / step) * step
    before, after = ([0, *layer.get_attributes()[side], 0] for side in ("pads_begin", "pads_end"))
    padded = ops.pad(pixels, before, after, "constant", np.uint8(grey.round()))
    levels = _rounded(ops.convert(ops.transpose(padded, [0, 3, 1, 2]), np.float32).output(0), 0, 255, 256)
    sums = _convolution(levels, _rounded_kernels(kernels, step * KERNEL_STEPS), layer)
    return ops.add(sums, -grey * kernels.sum(axis=(1, 2, 3))[None, :, None, None]).output(0)


def _round_keeping_sums(kernels: np.ndarray) -> np.ndarray:
    """Rounds to whole numbers, and carries each error on to the next weight of the same colour.

    A kernel then answers to plain colours as it did, which is what tells faint green from soil.
    """
    running_sums = kernels.reshape(*kernels.shape[:2], -1).cumsum(axis=2).round()
    return np.diff(running_sums, prepend=np.float32(0)).reshape(kernels.shape)


def _in_parts(layer: ov.Node) -> list[ov.Output]:
    """Returns the last convolution, which is 1 by 1 and has a bias, as several of a few channels each."""
    kernels, bias = _constant(layer, 1), _constant(_only_reader(layer), 1)
    parts = []
    for first in range(0, len(kernels), CHANNELS_PER_OUTPUT):
        part = slice(first, first + CHANNELS_PER_OUTPUT)
        sums = _convolution(layer.input_value(0), _rounded_kernels(kernels[part]), layer)
        parts.append(ops.add(sums, bias[:, part]).output(0))
    return parts


def _convolution(values: ov.Output, kernels: ov.Output, like: ov.Node) -> ov.Node:
    """Returns a convolution with the strides of another, and with no padding."""
    return ops.convolution(values, kernels, like.get_attributes()["strides"], [0, 0], [0, 0], [1, 1])


def _round_input(layer: ov.Node, peak: float) -> None:
    """Lets a layer's input be rounded to 8 bits. Every input follows a ReLU, so its range starts at zero."""
    source = layer.input_value(0)
    if source.get_node().get_type_name() != "FakeQuantize":
        readers, rounded = source.get_target_inputs(), _rounded(source, 0, peak, 256)
        for reader in readers:  # including a residual path, or else the layer before must write floats
            reader.replace_source_output(rounded)


def _rounded_kernels(kernels: np.ndarray, most: np.ndarray | None = None) -> ov.Output:
    if most is None:
        most = _largest(kernels)
    return _rounded(ops.constant(kernels).output(0), -most, most, 2 * KERNEL_STEPS + 1)


def _largest(kernels: np.ndarray) -> np.ndarray:
    return np.abs(kernels).max(axis=(1, 2, 3), keepdims=True).clip(1e-9)


def _rounded(values: ov.Output, least: np.ndarray | float, most: np.ndarray | float, levels: int) -> ov.Output:
    low, high = (ops.constant(np.asarray(limit, np.float32)) for limit in (least, most))
    return ops.fake_quantize(values, low, high, low, high, levels).output(0)


def _layers(graph: ov.Model, kind: str) -> list[ov.Node]:
    return [node for node in graph.get_ordered_ops() if node.get_type_name() == kind]


def _only_reader(layer: ov.Node) -> ov.Node:
    (reader,) = layer.output(0).get_target_inputs()
    return reader.get_node()


def _constant(layer: ov.Node, input_number: int) -> np.ndarray:
    return layer.input_value(input_number).get_node().get_data().copy()
