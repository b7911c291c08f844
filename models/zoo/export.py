"""PyTorch modules to ONNX, through either of PyTorch's exporters."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch

from models.zoo.folder import Array, Cases, Feeds

Exporter = Literal["torchscript", "dynamo"]
Axes = dict[int, str]
"""The names of a tensor's dynamic dimensions, by position."""

BATCH: Axes = {0: "batch"}
BATCH_SEQUENCE: Axes = {0: "batch", 1: "sequence"}


@dataclass(frozen=True)
class Signature:
    """A model's inputs and outputs, in order."""

    inputs: dict[str, Axes]
    outputs: dict[str, Axes]


class Network(torch.nn.Module):
    """A model in eval mode that takes its signature's inputs in order and returns a tuple."""

    def __init__(self, model: Any, signature: Signature) -> None:
        super().__init__()
        self.model = model
        self.signature = signature
        self.eval().requires_grad_(False)

    def forward(self, *inputs: Any) -> tuple[Any, ...]:
        """Call a model that returns one tensor."""
        return (self.model(*inputs),)

    def arguments(self, feeds: Feeds) -> tuple[Any, ...]:
        """Return feeds as the arguments of forward."""
        return tuple(torch.from_numpy(feeds[name]) for name in self.signature.inputs)

    def run(self, feeds: Feeds) -> list[Array]:
        """Run in PyTorch."""
        return [output.numpy() for output in self(*self.arguments(feeds))]


class Transformer(Network):
    """A model from the transformers library, which names its arguments and results."""

    def forward(self, *inputs: Any) -> tuple[Any, ...]:
        """Call the model by the signature's names."""
        result = self.model(**dict(zip(self.signature.inputs, inputs, strict=True)))
        return tuple(result[name] for name in self.signature.outputs)


def export(network: Network, feeds: list[Feeds], path: Path, exporter: Exporter) -> Cases:
    """Write network to path, and return feeds as its cases.

    The second set of feeds is the one traced. Give it a batch above 1 and some padding, because
    tracing specialises on a size of 1 and on a mask that hides nothing.
    """
    signature = network.signature
    options: dict[str, Any]
    if exporter == "dynamo":
        options = {"dynamic_shapes": (tuple(signature.inputs.values()),), "external_data": False}
    else:
        options = {"dynamic_axes": signature.inputs | signature.outputs, "opset_version": 17}
    with warnings.catch_warnings():
        # They say that the trace might not hold for other inputs, which the cases then test.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            network,
            network.arguments(feeds[1]),
            str(path),
            input_names=list(signature.inputs),
            output_names=list(signature.outputs),
            dynamo=exporter == "dynamo",
            verbose=False,
            **options,
        )
    return Cases(feeds, network.run)
