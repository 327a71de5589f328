"""The `train` extra, which `gpu` also installs."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from weedscout.errors import SettingError


def has_train_extra() -> bool:
    """Without importing it. torch alone proves nothing, since many other programs install it."""
    return all(map(find_spec, ("torch", "torchvision", "onnx", "safetensors", "timm", "ultralytics")))


@contextmanager
def train_extra(purpose: str) -> Iterator[None]:
    """Goes around imports that the base install lacks."""
    try:
        yield
    except ModuleNotFoundError as missing:
        raise SettingError(
            f"{purpose} needs {missing.name}. Install the `train` extra: pip install '.[train]' in weedscout's folder."
        ) from missing
