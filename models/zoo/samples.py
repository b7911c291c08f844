"""Real inputs that need no network: photographs from scikit-image, and sentences."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import skimage.data
from PIL import Image

from models.zoo.folder import Array, Feeds

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)

PHOTO_BATCHES = (
    ("chelsea",),
    ("coffee", "astronaut"),
    ("rocket", "immunohistochemistry", "chelsea", "hubble_deep_field", "coffee"),
)

SENTENCES = (
    "The film was a delight from start to finish.",
    "I waited an hour for cold soup, and nobody apologised.",
    "Rain is expected in the north on Tuesday, with clearer skies by the end of the week.",
    "Where is the station?",
    "A compiler turns source code into instructions that a processor can run.",
)

PASSAGE = (
    "A kiln is an insulated chamber that gets hot enough to turn clay into pottery. The earliest "
    "ones were pits in the ground, filled with pots and fuel and covered with earth. Later "
    "builders added a chimney, which drew air through the fire and raised the temperature by "
    "several hundred degrees. A modern potter usually fires each piece twice. The first firing "
    "drives out the water and leaves the clay hard but porous, so that it can soak up a glaze. "
    "The second melts the glaze into a thin layer of glass. Both must be slow, because steam "
    "trapped in a thick wall will burst it, and a pot that cools too quickly will crack. Opening "
    "the door the next morning is still the best part of the job, since no two firings ever come "
    "out quite the same."
)


def photo(name: str) -> Image.Image:
    """Return one of the photographs that scikit-image installs."""
    return Image.fromarray(getattr(skimage.data, name)())


def pixels(
    names: Sequence[str],
    size: tuple[int, int] = (224, 224),
    mean: Sequence[float] = IMAGENET_MEAN,
    std: Sequence[float] = IMAGENET_STD,
) -> Array:
    """Return photographs resized to (width, height), as one normalised float32 NCHW batch."""
    images = np.array([photo(name).resize(size, Image.Resampling.BILINEAR) for name in names])
    normalised = (images / 255 - mean) / std
    return np.ascontiguousarray(normalised.transpose(0, 3, 1, 2), dtype=np.float32)


def tokens(tokenizer: Any, texts: Sequence[str], limit: int | None = None) -> Feeds:
    """Return texts as one batch, padded to the longest and cut at limit tokens."""
    batch = tokenizer(list(texts), padding=True, truncation=limit is not None, max_length=limit)
    return {name: np.array(rows, dtype=np.int64) for name, rows in batch.items()}
