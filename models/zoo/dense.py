"""Segmentation, video and optical flow."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchvision
from torch import nn

from models.zoo import samples, seeded
from models.zoo.export import BATCH, Signature
from models.zoo.folder import Array, Cases
from models.zoo.tasks import convolution, export_seeded

IMAGES = BATCH | {2: "height", 3: "width"}
SEGMENTER = Signature({"pixels": IMAGES}, {"logits": IMAGES})


class _Picked(nn.Module):
    """A model with one of its results chosen."""

    def __init__(self, model: Any, call: Callable[..., Any]) -> None:
        super().__init__()
        self.model, self.call = model, call

    def forward(self, *inputs: Any) -> Any:
        return self.call(self.model, *inputs)


class _UNet(nn.Module):
    def __init__(self, widths: tuple[int, ...] = (32, 64, 128, 256)) -> None:
        super().__init__()

        def pair(channels: int, filters: int) -> Any:
            return nn.Sequential(
                *(convolution(c, filters, 3, nn.ReLU) for c in (channels, filters))
            )

        self.down = nn.ModuleList(map(pair, (3, *widths), widths))
        self.grow = nn.ModuleList(nn.ConvTranspose2d(2 * c, c, 2, 2) for c in widths[-2::-1])
        self.up = nn.ModuleList(pair(2 * c, c) for c in widths[-2::-1])
        self.classify = nn.Conv2d(widths[0], 2, 1)

    def forward(self, x: Any) -> Any:
        skips = [self.down[0](x)]
        for stage in self.down[1:]:
            skips.append(stage(nn.functional.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for grow, stage in zip(self.grow, self.up, strict=True):
            x = stage(torch.cat([skips.pop(), grow(x)], 1))
        return self.classify(x)


def _segmenter(model: Any, path: Path) -> Cases:
    # A batch norm after a global pool needs several photographs, or it magnifies rounding.
    batches = samples.pixels(["chelsea"]), samples.pixels(seeded.PHOTOS, (128, 96))
    return export_seeded(model, SEGMENTER, [{"pixels": x} for x in batches], path)


def deeplabv3(path: Path) -> Cases:
    """Export torchvision's DeepLabV3 with ResNet-50."""
    model = torchvision.models.segmentation.deeplabv3_resnet50(weights_backbone=None)
    return _segmenter(_Picked(model, lambda m, x: m(x)["out"]), path)


def unet(path: Path) -> Cases:
    """Export a U-Net of four levels."""
    return _segmenter(_UNet(), path)


def _pan(names: list[str], frames: int, height: int, width: int) -> Array:
    """Return clips of a camera that moves over photographs, with time as axis 2."""
    wide = samples.pixels(names, (width + 2 * frames, height))
    return np.stack([wide[..., 2 * t : 2 * t + width] for t in range(frames)], 2)


def r3d_18(path: Path) -> Cases:
    """Export torchvision's 3-D ResNet-18, on 8 frames of 112x112 pixels."""
    signature = Signature(
        {"clip": IMAGES | {2: "frames", 3: "height", 4: "width"}}, {"logits": BATCH}
    )
    clips = _pan(["chelsea"], 8, 112, 112), _pan(["coffee", "astronaut"], 6, 64, 80)
    model = torchvision.models.video.r3d_18()
    return export_seeded(model, signature, [{"clip": x} for x in clips], path)


def raft_small(path: Path) -> Cases:
    """Export torchvision's small RAFT with four updates, on 192x256 pixels."""
    model = _Picked(torchvision.models.optical_flow.raft_small(), lambda m, a, b: m(a, b, 4)[-1])
    clips = (_pan([name], 2, 192, 256) for name in ("chelsea", "coffee"))
    feeds = [{"first": x[:, :, 0].copy(), "second": x[:, :, 1].copy()} for x in clips]
    return export_seeded(model, Signature({"first": {}, "second": {}}, {"flow": {}}), feeds, path)
