"""What the networks of the group `tasks` share. All have seeded weights."""

from pathlib import Path
from typing import Any

import torch

from models.zoo import seeded
from models.zoo.export import Network, Signature, export
from models.zoo.folder import Cases, Feeds


class _Plain(Network):
    def forward(self, *inputs: Any) -> tuple[Any, ...]:
        result = self.model(*inputs)
        return result if isinstance(result, tuple) else (result,)


def export_seeded(model: Any, signature: Signature, feeds: list[Feeds], path: Path) -> Cases:
    """Draw a model's weights, fit its batch norms to the second set of feeds, and export it."""
    network = _Plain(model, signature)
    seeded.randomise(model)
    seeded.calibrate(model, *network.arguments(feeds[1]))
    return export(network, feeds, path, "torchscript")


def convolution(channels: int, filters: int, size: int, activation: Any, stride: int = 1) -> Any:
    """Return a convolution with batch norm and an activation."""
    return torch.nn.Sequential(
        torch.nn.Conv2d(channels, filters, size, stride, size // 2, bias=False),
        torch.nn.BatchNorm2d(filters),
        activation(),
    )
