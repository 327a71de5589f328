"""Scout, the default detector: plain convolutions and one output scale, because CPUs run those fastest."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from weedscout.models.architectures.network import ColourConv, TorchNetwork
from weedscout.models.architectures.scout_loss import detection_loss


def _conv(channels_in: int, channels_out: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    padding = (kernel - stride + 1) // 2
    convolution = nn.Conv2d(channels_in, channels_out, kernel, stride, padding, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(channels_out), nn.ReLU(inplace=True))


class _Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.body = nn.Sequential(_conv(channels, channels), _conv(channels, channels)[:2])

    def forward(self, features: Tensor) -> Tensor:
        return functional.relu(features + self.body(features))


class Scout(TorchNetwork):
    """`widths` are the channels at strides 4, 8, 16 and 32. The coarse scales lend context to stride 8."""

    box_channels = 4

    def __init__(self, classes: int, widths: Sequence[int]) -> None:
        super().__init__()
        first = widths[0] // 2  # two small steps, so that a blade of grass is not averaged away
        self.stem = nn.Sequential(
            ColourConv(3, first, 4, 2, 1, bias=False),
            nn.BatchNorm2d(first),
            nn.ReLU(inplace=True),
            _conv(first, widths[0], stride=2),
        )
        self.down = nn.ModuleList(nn.Sequential(_conv(a, b, stride=2), _Residual(b)) for a, b in pairwise(widths))
        self.narrow = nn.ModuleList(_conv(b, a, kernel=1) for a, b in pairwise(widths[1:]))
        self.blend = nn.ModuleList(_conv(width, width) for width in widths[1:-1])
        self.neck = _conv(widths[1], widths[1])
        self.head = nn.Conv2d(widths[1], 4 + classes, 1)
        self.head.bias = nn.Parameter(torch.tensor([0, 0, 1.2, 1.2] + [-4.5] * classes))  # small boxes, 1% scores

    def features(self, rgb: Tensor) -> list[Tensor]:
        scales = [self.stem(rgb)]
        for stage in self.down:
            scales.append(stage(scales[-1]))
        features = scales.pop()
        for narrow, blend in zip(list(self.narrow)[::-1], list(self.blend)[::-1], strict=True):
            features = blend(scales.pop() + functional.interpolate(narrow(features), scale_factor=2.0))
        return [features]

    def grids(self, features: list[Tensor]) -> list[Tensor]:
        return [self.head(self.neck(features[0]))]

    def loss(self, features: list[Tensor], true_xyxy_px: Tensor, true_class: Tensor) -> Tensor:
        return detection_loss(self.grids(features)[0], true_xyxy_px, true_class)

    def class_layers(self) -> list[nn.Conv2d]:
        return [self.head]
