"""Time the way from text to tokens, and from text to vectors, beside Python's libraries."""

import json
import os
import random
import statistics
import subprocess
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import onnx  # noqa: F401 (it must load its C++ library before ONNX Runtime does)
import onnxruntime
import tokenizers
from huggingface_hub import hf_hub_download

from bench import compare
from models.zoo.samples import PASSAGE

MODEL = "Xenova/all-MiniLM-L6-v2"
VOCABULARIES = [MODEL, "openai-community/gpt2", "FacebookAI/xlm-roberta-base"]
SENTENCES, BATCH, ROUNDS = 2000, 32, 5


def sentences(count: int) -> list[str]:
    """Return sentences of 4 to about 80 words, most of them short."""
    rng, words = random.Random(0), PASSAGE.split()
    lengths = [min(4 + int(rng.expovariate(1 / 16)), 80) for _ in range(count)]
    return [" ".join(rng.choices(words, k=length)) for length in lengths]


def kiln_seconds(texts: list[str], *args: str, threads: int) -> float:
    """Return how long a command takes on lines, once it has loaded and answered a first one."""
    command = [str(compare.ROOT / "bin" / "kiln"), *args]
    environment = os.environ | {"GOMAXPROCS": str(threads)}
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment) as process:
        assert process.stdin and process.stdout
        process.stdin.write(b"ready\n")
        process.stdin.flush()
        process.stdout.readline()
        start = time.perf_counter()
        printed, _ = process.communicate("\n".join(texts).encode())
        elapsed = time.perf_counter() - start
    assert printed.count(b"\n") == len(texts)
    return elapsed


def report(name: str, ours: Callable[[], float], theirs: Callable[[], object]) -> None:
    """Print the peer's time over Kiln's."""
    turns = []
    for _ in range(ROUNDS):
        peer = compare.milliseconds(theirs) / 1000
        time.sleep(compare.SETTLE_SECONDS)
        turns.append((ours(), peer))
    own, ratios = statistics.median(a for a, _ in turns), sorted(b / a for a, b in turns)
    spread = f"{ratios[0]:.2f}-{ratios[-1]:.2f}"
    print(f"| {name} | {own:.2f} s | {statistics.median(ratios):.2f} | {spread} |", flush=True)


def embed(
    session: onnxruntime.InferenceSession, tokenizer: tokenizers.Tokenizer, texts: list[str]
) -> None:
    """Embed as sentence-transformers does: sorted by length, in padded batches."""
    ordered = sorted(texts, key=len)
    for start in range(0, len(texts), BATCH):
        batch = tokenizer.encode_batch(ordered[start : start + BATCH])
        ids, mask = np.array([e.ids for e in batch]), np.array([e.attention_mask for e in batch])
        feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
        sums = (session.run(None, feeds)[0] * mask[..., None].astype(np.float32)).sum(1)
        sums /= np.linalg.norm(sums, axis=1, keepdims=True)


def tokenize(tokenizer: tokenizers.Tokenizer, texts: list[str]) -> None:
    """Do what kiln tokenize does."""
    for encoded in map(tokenizer.encode, texts):
        json.dumps({"ids": encoded.ids, "tokens": encoded.tokens})


def main() -> None:
    """Print the table."""
    print(f"{compare.processor()}\n\n| Case | Kiln | Ratio | Spread |\n|---|--:|--:|--:|")
    texts, cores = sentences(10 * SENTENCES), compare.usable_cores()
    for name in VOCABULARIES:
        tokenizer = tokenizers.Tokenizer.from_pretrained(name)
        tokenizer.no_padding()
        ours = partial(kiln_seconds, texts, "tokenize", f"hf://{name}", threads=1)
        report(f"tokenize, {name}", ours, partial(tokenize, tokenizer, texts))
    tokenizer, texts = tokenizers.Tokenizer.from_pretrained(MODEL), texts[:SENTENCES]
    tokenizer.enable_padding()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = cores
    session = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"), options)
    ours = partial(kiln_seconds, texts, "embed", f"hf://{MODEL}", threads=cores)
    report(f"embed, {MODEL}", ours, partial(embed, session, tokenizer, texts))


if __name__ == "__main__":
    main()
