"""Detectors whose graphs end in non-maximum suppression."""

from functools import partial
from pathlib import Path
from typing import Any

import torch
import torchvision
from torch import nn
from torch.nn import functional

from models.zoo import samples
from models.zoo.export import Signature
from models.zoo.folder import Cases, Feeds
from models.zoo.tasks import convolution, export_seeded

CLASSES, BINS, CANDIDATES = 80, 16, 300
FOUND = {name: {0: "found"} for name in ("boxes", "scores", "labels")}

_layer = partial(convolution, activation=nn.SiLU)


class _PartialStage(nn.Module):
    """Residual blocks on half of the channels, with each result kept."""

    def __init__(self, channels: int, filters: int, blocks: int = 1) -> None:
        super().__init__()
        half = filters // 2
        self.enter, self.leave = (
            _layer(channels, filters, 1),
            _layer(half * (2 + blocks), filters, 1),
        )
        self.blocks = nn.ModuleList(
            nn.Sequential(_layer(half, half, 3), _layer(half, half, 3)) for _ in range(blocks)
        )

    def forward(self, *inputs: Any) -> Any:
        x = self.enter(torch.cat(inputs, 1))
        parts = list(x.split(int(x.shape[1]) // 2, 1))
        for block in self.blocks:
            parts.append(parts[-1] + block(parts[-1]))
        return self.leave(torch.cat(parts, 1))


class _OneStage(nn.Module):
    """A small detector in the manner of the YOLO family, with three scales and no anchors."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = _layer(3, 16, 3, stride=2)
        self.stages = nn.ModuleList(
            nn.Sequential(_layer(c // 2, c, 3, stride=2), _PartialStage(c, c, blocks))
            for c, blocks in ((32, 1), (64, 2), (128, 2), (256, 1))
        )
        self.narrow, self.pooled = _layer(256, 128, 1), _layer(512, 256, 1)
        self.up = nn.ModuleList([_PartialStage(384, 128), _PartialStage(192, 64)])
        self.shrink = nn.ModuleList(_layer(c, c, 3, stride=2) for c in (64, 128))
        self.down = nn.ModuleList([_PartialStage(192, 128), _PartialStage(384, 256)])
        self.heads = nn.ModuleList(
            nn.Sequential(_layer(c, 96, 3), _layer(96, 96, 3), nn.Conv2d(96, 4 * BINS + CLASSES, 1))
            for c in (64, 128, 256)
        )

    def features(self, x: Any) -> list[Any]:
        levels = [self.stem(x)]
        for stage in self.stages:
            levels.append(stage(levels[-1]))
        pools = [self.narrow(levels[4])]
        for _ in range(3):
            pools.append(functional.max_pool2d(pools[-1], 5, 1, 2))
        coarse = self.pooled(torch.cat(pools, 1))
        middle = self.up[0](functional.interpolate(coarse, scale_factor=2), levels[3])
        fine = self.up[1](functional.interpolate(middle, scale_factor=2), levels[2])
        middle = self.down[0](self.shrink[0](fine), middle)
        return [fine, middle, self.down[1](self.shrink[1](middle), coarse)]

    def forward(self, pixels: Any) -> tuple[Any, ...]:
        maps = [head(x) for head, x in zip(self.heads, self.features(pixels), strict=True)]
        sides, logits = torch.cat([m.flatten(2) for m in maps], 2)[0].split([4 * BINS, CLASSES])
        reach = (sides.view(4, BINS, -1).softmax(1) * torch.arange(BINS)[:, None]).sum(1).T
        cells = [torch.arange(int(m.shape[2])) + 0.5 for m in maps]
        centres = torch.cat([torch.cartesian_prod(c, c) for c in cells])
        strides = torch.cat([torch.full((len(c) ** 2, 1), 8 << k) for k, c in enumerate(cells)])
        boxes = torch.cat([centres - reach[:, :2], centres + reach[:, 2:]], 1) * strides
        scores, labels = logits.sigmoid().max(0)
        scores, best = scores.topk(CANDIDATES)
        boxes, labels = boxes[best], labels[best]
        kept = torchvision.ops.nms(boxes + 4096 * labels[:, None], scores, 0.3)[:20]
        return boxes[kept], scores[kept], labels[kept]


class _TwoStage(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.detector = torchvision.models.detection.fasterrcnn_mobilenet_v3_large_320_fpn(
            weights_backbone=None, box_score_thresh=0.02, box_detections_per_img=10
        )

    def forward(self, pixels: Any) -> tuple[Any, ...]:
        (found,) = self.detector([pixels[0]])
        return tuple(found[name] for name in FOUND)


def _photos(side: int) -> list[Feeds]:
    plain = {"mean": (0, 0, 0), "std": (1, 1, 1)}
    return [{"pixels": samples.pixels([n], (side, side), **plain)} for n in ("chelsea", "coffee")]


def one_stage(path: Path) -> Cases:
    """Export a one-stage detector on 416x416 pixels."""
    return export_seeded(_OneStage(), Signature({"pixels": {}}, FOUND), _photos(416), path)


def two_stage(path: Path) -> Cases:
    """Export torchvision's Faster R-CNN with MobileNetV3, on 320x320 pixels."""
    return export_seeded(_TwoStage(), Signature({"pixels": {}}, FOUND), _photos(320), path)
