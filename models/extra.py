"""The extras: how to install them, and whether `train`, which `gpu` also installs, is there."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from weedscout.errors import SettingError


def how_to_install(extra: str) -> str:
    # Of all quotes, only these work in every shell.
    return f"""Install the `{extra}` extra: pip install ".[{extra}]" in weedscout's folder."""


def has_train_extra() -> bool:
    """Without importing it. torch alone proves nothing, since many other programs install it."""
    return all(map(find_spec, ("torch", "torchvision", "onnx", "safetensors", "timm", "ultralytics")))


@contextmanager
def train_extra(purpose: str) -> Iterator[None]:
    """Goes around imports that the base install lacks."""
    try:
        yield
    except ModuleNotFoundError as missing:
        raise SettingError(f"{purpose} needs {missing.name}. {how_to_install('train')}") from missing
