"""The names in the zoo. A recipe is imported only when it is built: PyTorch takes seconds."""

import pkgutil
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from models.zoo.folder import Recipe, write_test_folder


@dataclass(frozen=True)
class Entry:
    """A model's group, its recipe as `file:function`, and whether seeded.py also has it.

    `source` names the model that a quantised one is made from. Its recipe gets that folder first.
    """

    group: str
    recipe: str
    has_seeded: bool = False
    source: str | None = None


CATALOG = {
    "resnet50": Entry("core", "vision:resnet50", has_seeded=True),
    "minilm": Entry("core", "encoders:minilm", has_seeded=True),
    "mobilenetv2": Entry("core", "vision:mobilenetv2", has_seeded=True),
    "vit-base": Entry("wide", "vision:vit_base", has_seeded=True),
    "vit-base-dynamo": Entry("wide", "vision:vit_base_dynamo"),
    "detr-resnet-50": Entry("wide", "vision:detr_resnet50"),
    "bert-base": Entry("wide", "encoders:bert_base", has_seeded=True),
    "bert-base-dynamo": Entry("wide", "encoders:bert_base_dynamo"),
    "distilbert-sst2": Entry("wide", "encoders:distilbert_sst2"),
    "gpt2": Entry("wide", "decoders:gpt2"),
    "distilgpt2": Entry("wide", "decoders:distilgpt2"),
    "distilgpt2-merged": Entry("wide", "decoders:distilgpt2_merged"),
    "gpt2-cache": Entry("wide", "decoders:gpt2_cache"),
    "smollm2": Entry("wide", "decoders:smollm2"),
    "smollm2-q4": Entry("wide", "llama:smollm2_q4"),
    "t5-small": Entry("wide", "decoders:t5_small"),
    "whisper-tiny": Entry("wide", "speech:whisper_tiny"),
    "piper-ljspeech": Entry("wide", "speech:piper_ljspeech"),
    "sklearn-forest": Entry("wide", "tabular:forest"),
    "sklearn-boosting": Entry("wide", "tabular:boosting"),
    "sklearn-logistic": Entry("wide", "tabular:logistic"),
    "detector": Entry("tasks", "detection:one_stage"),
    "faster-rcnn": Entry("tasks", "detection:two_stage"),
    "deeplabv3": Entry("tasks", "dense:deeplabv3"),
    "unet": Entry("tasks", "dense:unet"),
    "r3d-18": Entry("tasks", "dense:r3d_18"),
    "raft-small": Entry("tasks", "dense:raft_small"),
    "keyword-spotter": Entry("tasks", "keywords:keyword_spotter"),
    "graph-attention": Entry("tasks", "sparse:graph_attention"),
    "ranker": Entry("tasks", "sparse:ranker"),
    "minilm-int8": Entry("quantised", "quantised:dynamic", source="minilm"),
    "bert-base-int8": Entry("quantised", "quantised:dynamic", source="bert-base"),
    "minilm-fp16": Entry("quantised", "quantised:float16", source="minilm"),
    "resnet50-qdq": Entry("quantised", "quantised:qdq", source="resnet50"),
    "resnet50-qlinear": Entry("quantised", "quantised:qlinear", source="resnet50"),
}


def groups(seeded: bool) -> dict[str, list[str]]:
    """Return the models of each group, `all` included; if seeded, those with a seeded form."""
    members: dict[str, list[str]] = {}
    for name, entry in CATALOG.items():
        if entry.has_seeded or not seeded:
            members.setdefault(entry.group, []).append(name)
    return members | {"all": [name for names in members.values() for name in names]}


def build(name: str, folder: Path, seeded: bool, threads: int) -> None:
    """Build one model's test folder."""
    recipe: Recipe
    if seeded:
        recipe = partial(pkgutil.resolve_name("models.zoo.seeded:recipe"), name)
    else:
        recipe = pkgutil.resolve_name(f"models.zoo.{CATALOG[name].recipe}")
        if source := CATALOG[name].source:
            recipe = partial(recipe, folder.with_name(source))
    write_test_folder(folder, recipe, threads)
