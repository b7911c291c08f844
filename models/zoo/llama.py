"""Llama-style language models, in the graph that ONNX Runtime's model builder publishes."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from transformers import AutoModelForCausalLM, AutoTokenizer

from models.zoo import llama_float64
from models.zoo.decoders import BENCHMARK_TOKENS, SMOLLM2, CachedDecoder
from models.zoo.folder import Array, Cases
from models.zoo.samples import PASSAGE, SENTENCES, tokens

CONTRIB = "com.microsoft"


class LlamaWriter:
    """Writes a checkpoint with GroupQueryAttention, RotaryEmbedding and fused normalisations."""

    def __init__(self, config: Any, weights: dict[str, Array]) -> None:
        self.config, self.weights = config, weights
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, Array] = {}

    def constant(self, name: str, value: Array) -> str:
        """Add an initializer."""
        self.constants[name] = value
        return name

    def node(self, op: str, name: str, inputs: list[str], *outputs: str, **attrs: Any) -> str:
        """Add a node whose first output has its name, and whose others are outputs."""
        self.nodes.append(helper.make_node(op, inputs, [name, *outputs], name, **attrs))
        return name

    def linear(self, name: str, x: str) -> str:
        """Multiply by the checkpoint's matrix of that name."""
        matrix = self.constant(f"{name}.weight", self.weights[f"{name}.weight"].T)
        return self.node("MatMul", name, [x, matrix])

    def norm(self, name: str, x: str, skip: str | None) -> tuple[str, str]:
        """Return x plus skip normalised, and that sum."""
        scale = self.constant(f"{name}.weight", self.weights[f"{name}.weight"])
        epsilon = self.config.rms_norm_eps
        if skip is None:
            return self.node("SimplifiedLayerNormalization", name, [x, scale], epsilon=epsilon), x
        op, total = "SkipSimplifiedLayerNormalization", f"{name}.sum"
        self.node(op, name, [skip, x, scale], "", "", total, domain=CONTRIB, epsilon=epsilon)
        return name, total

    def attention(self, layer: int, x: str) -> str:
        """Add a layer's attention, with its projections."""
        name = f"model.layers.{layer}.self_attn"
        q, k, v = (self.linear(f"{name}.{part}_proj", x) for part in "qkv")
        angles = ["position_ids", "cos_cache", "sin_cache"]
        q, k = (
            self.node("RotaryEmbedding", f"{part}.rotary", [part, *angles], domain=CONTRIB)
            for part in (q, k)
        )
        past = [f"past_key_values.{layer}.{part}" for part in ("key", "value")]
        y = self.node(
            "GroupQueryAttention",
            name,
            [q, k, v, *past, "seqlens_k", "total_sequence_length"],
            *(f"present.{layer}.{part}" for part in ("key", "value")),
            domain=CONTRIB,
            num_heads=self.config.num_attention_heads,
            kv_num_heads=self.config.num_key_value_heads,
        )
        return self.linear(f"{name}.o_proj", y)

    def feed_forward(self, name: str, x: str) -> str:
        """Add a gated feed-forward block."""
        gate, up = self.linear(f"{name}.gate_proj", x), self.linear(f"{name}.up_proj", x)
        silu = self.node("Mul", f"{name}.silu", [gate, self.node("Sigmoid", f"{name}.on", [gate])])
        return self.linear(f"{name}.down_proj", self.node("Mul", f"{name}.gated", [silu, up]))

    def positions(self) -> None:
        """Add the rotary tables, and the lengths that follow from the mask."""
        config, one = self.config, self.constant("one", np.array(1))
        exponents = np.arange(0, config.head_dim, 2) / config.head_dim
        speeds = config.rope_parameters["rope_theta"] ** -exponents
        angles = np.outer(np.arange(config.max_position_embeddings), speeds)
        self.constant("cos_cache", np.cos(angles).astype(np.float32))
        self.constant("sin_cache", np.sin(angles).astype(np.float32))
        axes = self.constant("axes", np.array([1]))
        lengths = self.node("ReduceSum", "lengths", ["attention_mask", axes], keepdims=0)
        last = self.node("Sub", "last", [lengths, one])
        self.node("Cast", "seqlens_k", [last], to=TensorProto.INT32)
        total = self.node("Gather", "total", [self.node("Shape", "shape", ["attention_mask"]), one])
        self.node("Cast", "total_sequence_length", [total], to=TensorProto.INT32)

    def model(self) -> onnx.ModelProto:
        """Return the model in float32."""
        config, table = self.config, self.weights["model.embed_tokens.weight"]
        self.positions()
        x = self.node("Gather", "embedded", [self.constant("embeddings", table), "input_ids"])
        skip = None
        for layer in range(config.num_hidden_layers):
            name = f"model.layers.{layer}"
            x, skip = self.norm(f"{name}.input_layernorm", x, skip)
            x, skip = self.norm(f"{name}.post_attention_layernorm", self.attention(layer, x), skip)
            x = self.feed_forward(f"{name}.mlp", x)
        self.linear("lm_head", self.norm("model.norm", x, skip)[0])
        self.nodes[-1].output[0] = "logits"

        def cache(prefix: str, length: str) -> list[onnx.ValueInfoProto]:
            shape = ["batch", config.num_key_value_heads, length, config.head_dim]
            return [
                helper.make_tensor_value_info(f"{prefix}.{layer}.{part}", TensorProto.FLOAT, shape)
                for layer in range(config.num_hidden_layers)
                for part in ("key", "value")
            ]

        lengths = {"input_ids": "sequence", "attention_mask": "total", "position_ids": "sequence"}
        inputs = [
            helper.make_tensor_value_info(name, TensorProto.INT64, ["batch", length])
            for name, length in lengths.items()
        ]
        logits = ["batch", "sequence", config.vocab_size]
        graph = helper.make_graph(
            self.nodes,
            "llama",
            inputs + cache("past_key_values", "past"),
            [
                helper.make_tensor_value_info("logits", TensorProto.FLOAT, logits),
                *cache("present", "total"),
            ],
            [numpy_helper.from_array(value, name) for name, value in self.constants.items()],
        )
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid(CONTRIB, 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def write(original: Any) -> onnx.ModelProto:
    """Return a PyTorch model's graph in float32."""
    weights = {name: tensor.numpy() for name, tensor in original.state_dict().items()}
    return LlamaWriter(original.config, weights).model()


def in_four_bits(model: onnx.ModelProto) -> onnx.ModelProto:
    """Quantise all of a model's matrices."""
    quantizer = MatMulNBitsQuantizer(
        model, block_size=32, is_symmetric=True, op_types_to_quantize=("MatMul", "Gather")
    )
    quantizer.process()
    quantised: onnx.ModelProto = quantizer.model.model
    return quantised


def smollm2_q4(path: Path) -> Cases:
    """SmolLM2-135M with all its matrices in 4 bits: prefills, and the steps that follow."""
    original = AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype="float32")
    model = write(original)

    decoder = CachedDecoder(original)
    tokenizer = AutoTokenizer.from_pretrained(SMOLLM2)
    single = decoder.prefill(tokens(tokenizer, [PASSAGE], limit=BENCHMARK_TOKENS))
    pair = decoder.prefill(tokens(tokenizer, SENTENCES[:2], limit=4))
    first_step = decoder.step(single)
    feeds = [single, pair, first_step, decoder.step(first_step), decoder.step(pair)]

    # Quantising changes the results, so the graph is checked against PyTorch before that.
    session = onnxruntime.InferenceSession(model.SerializeToString())
    for case in feeds:
        got = session.run(["logits"], case)[0]
        np.testing.assert_allclose(got, decoder.run(case)[0], rtol=1e-3, atol=1e-3)

    quantised = in_four_bits(model)
    onnx.save(quantised, path)
    return Cases(feeds, float64=partial(llama_float64.run, quantised))
