"""Choosing where a model runs."""

import shutil
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np

from weedscout.errors import SettingError
from weedscout.models import green
from weedscout.models.detector import Detector
from weedscout.models.modelfile import ModelFile, read_model
from weedscout.models.runtime import OpenVinoNetwork
from weedscout.models.searching import Network

DEVICES = "auto", "cpu", "cuda"
GPU_BATCH_PX = 16 << 20
TRIAL_SCORE, TRIAL_CALLS, MAX_TRIAL_MISS = 0.01, 4, 0.05


def load_on(device: str, model: str | Path) -> Detector:
    """`auto` takes a CUDA card if it can, and otherwise notes why not."""
    if device == "cpu" or model == green.CARD.name:  # it has no network
        return Detector.load(model)
    file = read_model(model)
    if not (obstacle := _obstacle(file, needs_tool=device == "auto")):
        try:
            return load_in_torch("cuda", file)
        except RuntimeError as error:
            obstacle = f"the card failed its trial ({str(error).splitlines()[0]})"
    if device == "cuda":
        raise SettingError(f"--device is cuda, but {obstacle}. Give --device cpu.")
    return replace(Detector.load(file), device=f"the CPU, since {obstacle}")


def load_in_torch(device: str, model: ModelFile) -> Detector:
    """In half precision on a card. It is tried against the CPU first, so a faulty driver makes no wrong map."""
    import torch

    from weedscout.models.architectures.folding import folded
    from weedscout.models.gpu import TensorNetwork
    from weedscout.models.training.export import architecture_of, load_network

    architecture, dtype = architecture_of(model), torch.float16 if device == "cuda" else torch.float32
    assert architecture is not None
    layers = folded(load_network(model, architecture), torch.device(device), dtype)
    network = TensorNetwork(layers, model.card.class_is_weed, dtype, uses_graphs=True)
    _try_against(network, OpenVinoNetwork(model, exact=True))
    name = torch.cuda.get_device_name() if device == "cuda" else "the CPU, in torch"
    return Detector(model.card, network, model.digest, model.card.tile_px, GPU_BATCH_PX, name)


def _obstacle(model: ModelFile, needs_tool: bool) -> str:
    if needs_tool and not shutil.which("nvidia-smi"):  # asking torch takes seconds
        return "there is no NVIDIA driver"
    if not find_spec("torch"):
        return "the gpu extra is not installed"
    if model.is_foreign:
        return "a model from ultralytics runs only on the CPU"
    import torch

    return "" if torch.cuda.is_available() else "torch finds no CUDA GPU"


def _try_against(network: Network, reference: Network) -> None:
    """Often enough to be captured as a graph, and on another picture each time."""
    for seed in range(TRIAL_CALLS):
        rng = np.random.default_rng(seed)
        rgb = (rng.normal(1, 0.08, (256, 256, 1)) * [146, 128, 94]).astype(np.uint8)
        for x, y in rng.integers(20, 236, (12, 2)).tolist():
            cv2.ellipse(rgb, ((x, y), rng.uniform(3, 40, 2).tolist(), 4 * x), (80, 125, 60), cv2.FILLED)
        ours, theirs = (one(rgb[None], TRIAL_SCORE)[0].score.max(initial=TRIAL_SCORE) for one in (network, reference))
        if not abs(ours - theirs) < MAX_TRIAL_MISS:
            raise RuntimeError(f"it scored {ours:.2f} where the CPU scored {theirs:.2f}")
