"""Architectures with seeded random weights, for machines with no network."""

import itertools
import math
from pathlib import Path
from typing import Any

import numpy as np
import torch

from models.zoo import samples, signatures
from models.zoo.export import Network, Transformer, export
from models.zoo.folder import Cases, Feeds

SEED = 0
VOCABULARY = 30522
BENCHMARK_TOKENS = 128
IMAGE_BATCHES = (1, 2, 5)
TEXT_SHAPES = ((1, BENCHMARK_TOKENS), (3, 21), (1, 7), (5, 40))
PHOTOS = tuple(dict.fromkeys(itertools.chain(*samples.PHOTO_BATCHES)))
BATCH_NORMS = (torch.nn.BatchNorm1d, torch.nn.BatchNorm2d, torch.nn.BatchNorm3d)


def load(name: str, batch: int = 1) -> tuple[Network, tuple[Any, ...]]:
    """Return the module that `--seeded` exports, and arguments for it: `module(*arguments)`.

    The arguments have the benchmark shape (224x224, or 128 tokens) at the given batch size. Their
    ONNX names are in `module.signature.inputs`. Transformers use PyTorch's fused attention here,
    so that a benchmark meets PyTorch as its users run it.
    """
    network = _network(name)
    if isinstance(network, Transformer):
        network.model.set_attn_implementation("sdpa")
    if network.signature is signatures.BERT:
        return network, network.arguments(_text(batch, BENCHMARK_TOKENS))
    return network, network.arguments(_images(network, batch))


def recipe(name: str, path: Path) -> Cases:
    """Export the named architecture."""
    network = _network(name)
    if network.signature is signatures.BERT:
        feeds = [_text(batch, length) for batch, length in TEXT_SHAPES]
    else:
        feeds = [_images(network, batch) for batch in IMAGE_BATCHES]
    return export(network, feeds, path, "torchscript")


def _network(name: str) -> Network:
    match name:
        case "resnet50":
            return _convolutional("resnet50")
        case "mobilenetv2":
            return _convolutional("mobilenet_v2")
        case "minilm":
            sizes = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}
            return Transformer(_transformer("BertModel", **sizes), signatures.BERT)
        case "bert-base":
            return Transformer(_transformer("BertModel"), signatures.BERT)
        case "vit-base":
            model = _transformer("ViTForImageClassification", num_labels=1000)
            return Transformer(model, signatures.VIT)
    raise ValueError(f"no seeded architecture is called {name}")


def _convolutional(architecture: str) -> Network:
    import torchvision

    with torch.device("meta"):  # Skips the library's own initialisation.
        model = torchvision.models.get_model(architecture)
    model.to_empty(device="cpu")
    randomise(model)
    calibrate(model, torch.from_numpy(samples.pixels(PHOTOS)))
    return Network(model, signatures.IMAGE_CLASSIFIER)


def calibrate(model: Any, *inputs: Any) -> None:
    """Give batch norms the statistics of some inputs, or outputs vanish or explode with depth."""
    model.eval()
    for layer in model.modules():
        if isinstance(layer, BATCH_NORMS):
            layer.reset_running_stats()
            layer.momentum = 1.0
            layer.train()
    with torch.no_grad():
        model(*inputs)
    model.eval()


def _transformer(architecture: str, **settings: int) -> Any:
    import transformers
    from transformers.initialization import no_init_weights

    model_class = getattr(transformers, architecture)
    with no_init_weights():
        model = model_class(model_class.config_class(attn_implementation="eager", **settings))
    randomise(model)
    return model


def randomise(model: Any) -> None:
    """Draw every parameter, so that a dropped bias or scale shows in the outputs."""
    generator = torch.Generator().manual_seed(SEED)
    for layer in model.modules():
        for name, parameter in layer.named_parameters(recurse=False):
            if parameter.dim() > 1:
                high = math.sqrt(3 / parameter[0].numel())  # Keeps the variance of its input.
                low = -high
            elif name == "weight":
                low, high = 0.5, 1.5
            elif isinstance(layer, BATCH_NORMS):
                # With half of all ReLUs off, a deep random network is chaotic: it magnifies
                # rounding until two correct engines disagree.
                low, high = 0.5, 1.5
            else:
                low, high = -0.1, 0.1
            parameter.data.uniform_(low, high, generator=generator)


def _images(network: Network, batch: int) -> Feeds:
    (name,) = network.signature.inputs
    return {name: samples.pixels([PHOTOS[row % len(PHOTOS)] for row in range(batch)])}


def _text(batch: int, length: int) -> Feeds:
    """Return random tokens. The first row is full, and the others end in padding."""
    random = np.random.default_rng([SEED, batch, length])
    lengths = np.append(length, random.integers(length // 2, length, batch - 1))
    mask = (np.arange(length) < lengths[:, np.newaxis]).astype(np.int64)
    return {
        "input_ids": random.integers(1, VOCABULARY, mask.shape) * mask,
        "attention_mask": mask,
        "token_type_ids": (np.arange(length) >= length // 2) * mask,
    }
