"""Language models: GPT-2 with and without a key/value cache, SmolLM2 and T5."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer, DynamicCache

from models.zoo.export import BATCH, BATCH_SEQUENCE, Network, Signature, Transformer, export
from models.zoo.folder import Array, Cases, Feeds
from models.zoo.samples import PASSAGE, SENTENCES, tokens

BENCHMARK_TOKENS = 64
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


class CachedDecoder(Network):
    """A language model whose cache goes in and comes out as a key and a value tensor per layer."""

    def __init__(self, model: Any) -> None:
        layers = range(model.config.num_hidden_layers)
        parts = [f"{n}.{part}" for n in layers for part in ("key", "value")]
        self.past_names = [f"past_key_values.{part}" for part in parts]
        inputs = {
            "input_ids": BATCH_SEQUENCE,
            "attention_mask": BATCH | {1: "total_sequence"},
            "position_ids": BATCH_SEQUENCE,
        }
        past = dict.fromkeys(self.past_names, BATCH | {2: "past_sequence"})
        present = {f"present.{part}": BATCH | {2: "total_sequence"} for part in parts}
        super().__init__(model, Signature(inputs | past, {"logits": BATCH_SEQUENCE} | present))

    def forward(self, *inputs: Any) -> tuple[Any, ...]:
        """Return the logits, then the cache extended by the new tokens."""
        ids, mask, positions, *past = inputs
        cache = DynamicCache(zip(past[::2], past[1::2], strict=True))
        logits = self.model(
            input_ids=ids, attention_mask=mask, position_ids=positions, past_key_values=cache
        ).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))

    def prefill(self, prompt: Feeds) -> Feeds:
        """Return the inputs that read a tokenised prompt into an empty cache."""
        config, mask = self.model.config, prompt["attention_mask"]
        heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
        depth = config.hidden_size // config.num_attention_heads
        empty = np.zeros((len(mask), heads, 0, depth), np.float32)
        positions = np.maximum(mask.cumsum(axis=1) - 1, 0)
        return prompt | {"position_ids": positions} | dict.fromkeys(self.past_names, empty)

    def step(self, feeds: Feeds, ids: Array | None = None) -> Feeds:
        """Run feeds, and return the inputs that continue with ids, or with the likeliest tokens."""
        logits, *present = self.run(feeds)
        if ids is None:
            ids = logits[:, -1:].argmax(axis=-1)
        return {
            "input_ids": ids,
            "attention_mask": np.hstack([feeds["attention_mask"], np.ones_like(ids)]),
            "position_ids": feeds["position_ids"][:, -1:] + 1 + np.arange(ids.shape[1]),
            **dict(zip(self.past_names, present, strict=True)),
        }


def gpt2(path: Path) -> Cases:
    """GPT-2 from tokens to logits, with no cache."""
    repository = "openai-community/gpt2"
    model = AutoModelForCausalLM.from_pretrained(repository, use_cache=False)
    tokenizer = AutoTokenizer.from_pretrained(repository, pad_token="<|endoftext|>")
    signature = Signature(
        dict.fromkeys(["input_ids", "attention_mask"], BATCH_SEQUENCE), {"logits": BATCH_SEQUENCE}
    )
    feeds = [
        tokens(tokenizer, [PASSAGE], limit=BENCHMARK_TOKENS),
        tokens(tokenizer, SENTENCES[:3]),
        tokens(tokenizer, SENTENCES[3:4]),
    ]
    return export(Transformer(model, signature), feeds, path, "torchscript")


def cached_decoder(repository: str) -> tuple[CachedDecoder, list[Feeds]]:
    """Return a model with its cache, prefills into an empty one, and the steps that follow."""
    decoder = CachedDecoder(AutoModelForCausalLM.from_pretrained(repository, dtype="float32"))
    tokenizer = AutoTokenizer.from_pretrained(
        repository, pad_token="<|endoftext|>", padding_side="left"
    )
    single = decoder.prefill(tokens(tokenizer, [PASSAGE], limit=BENCHMARK_TOKENS))
    padded = decoder.prefill(tokens(tokenizer, SENTENCES[:3]))
    # This one is traced: an empty cache would bake a past length of 0 into the mask.
    chunk = decoder.step(padded, tokens(tokenizer, [" And after that,"] * 3)["input_ids"])
    first_step = decoder.step(single)
    steps = [first_step, decoder.step(first_step), decoder.step(padded)]
    return decoder, [single, chunk, padded, *steps]


def distilgpt2(path: Path) -> Cases:
    """DistilGPT2 with its cache."""
    return export(*cached_decoder("distilbert/distilgpt2"), path, "torchscript")


def gpt2_cache(path: Path) -> Cases:
    """GPT-2 with its cache."""
    return export(*cached_decoder("openai-community/gpt2"), path, "torchscript")


def smollm2(path: Path) -> Cases:
    """SmolLM2-135M with its cache, and with rotation and grouped heads written out."""
    return export(*cached_decoder(SMOLLM2), path, "torchscript")


class FirstStep(Network):
    """A CachedDecoder that starts from no cache."""

    def __init__(self, decoder: CachedDecoder) -> None:
        inputs = decoder.signature.inputs.items()
        kept = {name: axes for name, axes in inputs if name not in decoder.past_names}
        super().__init__(decoder, Signature(kept, decoder.signature.outputs))

    def forward(self, *inputs: Any) -> tuple[Any, ...]:
        """Return the logits, then the cache of the tokens."""
        return tuple(self.model(*inputs))


def distilgpt2_merged(path: Path) -> Cases:
    """DistilGPT2 without and with a cache, as the branches of an If that share their weights."""
    decoder, feeds = cached_decoder("distilbert/distilgpt2")
    export(FirstStep(decoder), [feeds[0], feeds[2]], path, "torchscript")
    first = onnx.load(path)
    export(decoder, feeds, path, "torchscript")
    later = onnx.load(path)

    weights: dict[tuple[Any, ...], onnx.TensorProto] = {}
    branches: dict[str, Any] = {
        "else_branch": as_branch(first.graph, "first/", weights),
        "then_branch": as_branch(later.graph, "later/", weights),
    }
    switch = onnx.helper.make_tensor_value_info("use_cache_branch", onnx.TensorProto.BOOL, [1])
    names = [output.name for output in later.graph.output]
    choice = onnx.helper.make_node("If", [switch.name], names, "choice", **branches)
    inputs, shared = [*later.graph.input, switch], list(weights.values())
    graph = onnx.helper.make_graph([choice], "merged", inputs, later.graph.output, shared)
    later.graph.CopyFrom(graph)
    onnx.save(later, path)
    cached = [np.array([case[decoder.past_names[0]].size > 0]) for case in feeds]
    feeds = [case | {switch.name: flag} for case, flag in zip(feeds, cached, strict=True)]
    return Cases(feeds, decoder.run)


def as_branch(
    graph: onnx.GraphProto, prefix: str, weights: dict[tuple[Any, ...], onnx.TensorProto]
) -> onnx.GraphProto:
    """Return a graph that captures its inputs and its weights, which join those given."""
    graph = onnx.compose.add_prefix_graph(graph, prefix, rename_inputs=False)
    shared = {
        weight.name: weights.setdefault((*weight.dims, weight.raw_data), weight).name
        for weight in graph.initializer
    }
    for node in graph.node:
        node.input[:] = [shared.get(name, name) for name in node.input]
    return onnx.helper.make_graph(graph.node, prefix, [], graph.output)


def t5_small(path: Path) -> Cases:
    """T5-small, encoder and decoder in one graph, scoring its own translations."""
    repository = "google-t5/t5-small"
    model = AutoModelForSeq2SeqLM.from_pretrained(repository, use_cache=False)
    tokenizer = AutoTokenizer.from_pretrained(repository)
    target = BATCH | {1: "target_sequence"}
    signature = Signature(
        {
            "input_ids": BATCH_SEQUENCE,
            "attention_mask": BATCH_SEQUENCE,
            "decoder_input_ids": target,
        },
        {"logits": target, "encoder_last_hidden_state": BATCH_SEQUENCE},
    )
    network = Transformer(model, signature)

    def translate(texts: tuple[str, ...], decoder_tokens: int) -> Feeds:
        prompts = [f"translate English to German: {text}" for text in texts]
        feeds = tokens(tokenizer, prompts, limit=128)
        start = np.full((len(texts), 1), model.config.decoder_start_token_id)
        return decode_greedily(network, feeds | {"decoder_input_ids": start}, decoder_tokens)

    feeds = [translate((PASSAGE,), 16), translate(SENTENCES[:3], 7), translate(SENTENCES[3:4], 1)]
    return export(network, feeds, path, "dynamo")


def decode_greedily(network: Network, feeds: Feeds, length: int) -> Feeds:
    """Return feeds with decoder_input_ids extended to length by the model's likeliest tokens."""
    while (ids := feeds["decoder_input_ids"]).shape[1] < length:
        likeliest = network.run(feeds)[0][:, -1:].argmax(axis=-1)
        feeds = feeds | {"decoder_input_ids": np.hstack([ids, likeliest])}
    return feeds
