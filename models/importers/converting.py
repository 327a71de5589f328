"""Importing a model that was trained with ultralytics, from a `.pt` or an `.onnx` file."""

import ast
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from weedscout.errors import ModelError, SettingError
from weedscout.models.extra import train_extra
from weedscout.models.format.card import ModelCard, UnknownCropError, new_card, tidy_name
from weedscout.models.format.model_file import (
    FOREIGN_FAMILY,
    FOREIGN_SUFFIXES,
    MAX_UNPACKED_BYTES,
    ModelFile,
    prepare_destination,
)
from weedscout.models.grid import SIDE_MULTIPLE_PX
from weedscout.models.runtime.graph_checks import MASK_COEFFICIENTS, gives_rows, read_graph
from weedscout.models.tiling import TILE_PX


def convert(
    model: str | Path,
    out: str | Path,
    *,
    crop: Sequence[str] = (),
    gsd_m: float | None = None,
    scale: float = 1.0,
    min_score: float | None = None,
) -> ModelCard:
    """Writes an ultralytics `.pt` or `.onnx` as a model file, which loads faster and needs no torch.

    `crop` names the classes that are crop. `gsd_m` is the ground size of the pixels in its training images, and `scale`
    is the factor by which training resized them.
    """
    path, out = Path(model), Path(out)
    if not path.is_file() or path.suffix.lower() not in FOREIGN_SUFFIXES:
        raise ModelError(f"{path}: is not a .pt or .onnx file.")
    if not (0.01 <= scale <= 8 and (min_score is None or 0 < min_score < 1)):
        raise SettingError("--scale must lie between 0.01 and 8, and --min-score between 0 and 1.")
    prepare_destination(out)
    file = read_foreign(path, crop, gsd_m)
    score = min_score or file.card.min_score
    model_gsd_m = None if gsd_m is None else gsd_m / scale
    card = replace(file.card, name=out.stem, gsd_m=model_gsd_m, scale=scale, min_score=score, video_min_score=score)
    replace(file, card=card).write(out)
    return card


def read_foreign(
    path: Path, crop: Sequence[str] = (), gsd_m: float | None = None, needs_crop: bool = True
) -> ModelFile:
    if path.stat().st_size > MAX_UNPACKED_BYTES:
        raise ModelError(f"{path}: is larger than the 1 GiB that a model may hold.")
    architecture: dict[str, object] = {"family": FOREIGN_FAMILY}
    if path.suffix.lower() == ".pt":
        with train_extra(f"{path}: reading a .pt"):
            from weedscout.models.architectures.export import export
            from weedscout.models.importers.checkpoints import read_checkpoint
        network, classes = read_checkpoint(path)
        card = _card(path, classes, crop, gsd_m, TILE_PX, needs_crop)  # It may refuse, and the export takes seconds.
        return ModelFile(card, architecture, *export(network))
    graph = path.read_bytes()
    classes, architecture["rows"], tile_px = _describe_onnx(path, graph)
    return ModelFile(_card(path, classes, crop, gsd_m, tile_px, needs_crop), architecture, b"", graph)


def _card(
    path: Path, classes: list[str], crop: Sequence[str], gsd_m: float | None, tile_px: int, needs_crop: bool
) -> ModelCard:
    try:
        return new_card(path.stem, classes, crop, gsd_m, tile_px=tile_px)
    except ValueError as error:
        raise ModelError(f"{path}: cannot be used, since {error}.") from error
    except UnknownCropError as error:
        if not needs_crop:
            return new_card(path.stem, classes, ["none"], gsd_m, tile_px=tile_px)
        raise UnknownCropError(
            f"{path}: does not say which of its classes ({', '.join(classes)}) are crop. Say so once, with "
            f"`weedscout convert {path} --crop CLASS --out {path.stem}.wsm` (or --crop none), and use that file."
        ) from error


def _describe_onnx(path: Path, content: bytes) -> tuple[list[str], str, int]:
    """Returns an ONNX model's classes, the layout of its output, and the largest tile that it takes."""
    remedy = "Export a detection or segmentation model with `yolo export format=onnx`."
    graph, sizes = read_graph(path, content)

    def stated(key: str) -> str:
        return graph.get_rt_info(["framework", key]).astype(str) if graph.has_rt_info(["framework", key]) else ""

    try:
        names: Any = ast.literal_eval(stated("names"))
        classes = [tidy_name(names[number]) for number in range(len(names))]
    except (ValueError, SyntaxError, TypeError, LookupError, RecursionError, MemoryError) as error:
        raise ModelError(f"{path}: does not name its classes. {remedy}") from error
    if stated("task") not in ("", "detect", "segment"):
        raise ModelError(f"{path}: is a model for the task `{stated('task')}`. {remedy}")
    masks = MASK_COEFFICIENTS if stated("task") == "segment" else 0
    is_final = stated("end2end") == "True" or "'nms': True" in stated("args")
    layouts = ["final"] if is_final else ["candidates", "objectness", "final"]
    for rows in layouts:
        if classes and gives_rows(graph, rows, len(classes), masks):
            tile_px = min(TILE_PX, *(side or TILE_PX for side in sizes[2:]))
            return classes, rows, tile_px // SIDE_MULTIPLE_PX * SIDE_MULTIPLE_PX
    shape = graph.output(0).get_partial_shape()
    raise ModelError(f"{path}: its output, of shape {shape}, is not boxes of its {len(classes)} classes. {remedy}")
