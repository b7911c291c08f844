"""Time greedy decoding on a GPU: Kiln on 4-bit weights, beside PyTorch's eager generation in fp16.

The model has the sizes of SmolLM2-135M and seeded weights, so nothing is downloaded. Each engine
reads a prompt, and then makes one token at a time. Only those steps count.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import onnx
import torch
from transformers import LlamaConfig, LlamaForCausalLM

from models.zoo import llama, seeded

ROUNDS = 5


def architecture(layers: int) -> Any:
    """Return the model in float32."""
    sizes: dict[str, Any] = {
        "vocab_size": 49152,
        "hidden_size": 576,
        "intermediate_size": 1536,
        "num_hidden_layers": layers,
        "num_attention_heads": 9,
        "num_key_value_heads": 3,
        "max_position_embeddings": 8192,
    }
    model: Any = LlamaForCausalLM(LlamaConfig(**sizes))
    seeded.randomise(model)
    return model.eval()


def kiln_runs(command: list[str], prompt: list[int], count: int) -> list[Any]:
    """Return what bench/decode says of decoding a prompt so many times."""
    requests = f"{json.dumps(prompt)}\n" * count
    done = subprocess.run(command, input=requests, stdout=subprocess.PIPE, text=True, check=True)
    return [json.loads(line) for line in done.stdout.splitlines()]


def torch_seconds(model: Any, prompt: list[int], steps: int) -> float:
    """Return how long the steps after the first token take."""
    ids = torch.tensor([prompt], device=model.device)

    def generate(count: int) -> float:
        limits = {"min_new_tokens": count, "max_new_tokens": count, "pad_token_id": 0}
        start = time.perf_counter()
        model.generate(ids, attention_mask=torch.ones_like(ids), do_sample=False, **limits).cpu()
        return time.perf_counter() - start

    return generate(steps + 1) - generate(1)


def main() -> None:
    """Run the comparison."""
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--decoder", required=True, help="the program built from bench/decode")
    add("--prompts", type=int, nargs="+", default=[128, 2048], help="their lengths")
    add("--steps", type=int, default=128)
    add("--layers", type=int, default=30)
    add("--device", default="cuda", choices=["cuda", "cpu"], help="cpu only tries this script")
    options = parser.parse_args()

    model = architecture(options.layers)
    config, steps = model.config, options.steps
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        onnx.save(llama.in_four_bits(llama.write(model)), path)
        model.to(options.device, torch.float16)
        cache = [f"-heads={config.num_key_value_heads}", f"-depth={config.head_dim}"]
        program = [options.decoder, *cache, f"-tokens={steps}", "-threads=4"]
        chosen = [*program, f"-cuda={options.device == 'cuda'}", str(path)]
        print("| prompt | Kiln, tokens/s | PyTorch, tokens/s | ratio | tokens as on the CPU |")
        for length in options.prompts:
            prompt = [7919 * (i + 1) % config.vocab_size for i in range(length)]
            (on_cpu,) = kiln_runs([*program, str(path)], prompt, 1)
            runs = kiln_runs(chosen, prompt, ROUNDS + 1)[1:]  # The first compiles the kernels.
            peer_runs = [torch_seconds(model, prompt, steps) for _ in range(ROUNDS + 1)][1:]
            ours = steps / statistics.median(run["decode"] for run in runs)
            theirs = steps / statistics.median(peer_runs)
            pairs = enumerate(zip(runs[0]["tokens"], on_cpu["tokens"], strict=True))
            same = next((i for i, (a, b) in pairs if a != b), steps + 1)
            cells = f"{ours:.0f} | {theirs:.0f} | {ours / theirs:.2f}x | {same} of {steps + 1}"
            print(f"| {length} | {cells} |")


if __name__ == "__main__":
    main()
