"""Time greedy decoding in Kiln and its peers in turns, and print the ratios.

All read the prompt of a test folder's first data set, and then take steps of one token with equal
threads. Kiln carries the cache in a State. ONNX Runtime gets IO binding, and buffers made ahead:
one for past and present where GroupQueryAttention allows that, else two that swap.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

ROOT = Path(__file__).resolve().parents[1]
ZOO = ROOT / ".cache" / "zoo"
PAST = "past_key_values"
SETTLE_SECONDS = 0.2  # until the other engine's idle threads have stopped spinning


@dataclass(frozen=True)
class Turn:
    """The tokens that an engine chose, and its seconds for the prompt and for the steps."""

    tokens: list[int]
    prefill: float
    decode: float


@dataclass(frozen=True)
class Facts:
    """What the benchmark needs to know of a model."""

    shares_cache: bool
    quantised: bool
    weight_bytes: int  # that every step reads


def survey(model: onnx.ModelProto) -> Facts:
    """Look at the nodes that a step runs: in a merged decoder, those of the branch with a cache."""
    graphs = [model.graph] + [
        attribute.g
        for node in model.graph.node
        for attribute in node.attribute
        if attribute.name == "then_branch"
    ]
    nodes = [node for graph in graphs for node in graph.node]
    kinds = {node.op_type for node in nodes}
    looked_up = ("Gather", "GatherBlockQuantized", "RotaryEmbedding", "GroupQueryAttention")
    read = {name for node in nodes if node.op_type not in looked_up for name in node.input}
    size = sum(len(w.raw_data) for graph in graphs for w in graph.initializer if w.name in read)
    return Facts("GroupQueryAttention" in kinds, "MatMulNBits" in kinds, size)


class OnnxRuntime:
    """Decodes with ONNX Runtime."""

    def __init__(self, path: Path, threads: int, capacity: int, shares_cache: bool) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        self.session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        inputs = self.session.get_inputs()
        self.names = [i.name for i in inputs if not i.name.startswith(PAST)]
        pasts = [i for i in inputs if i.name.startswith(PAST)]
        _, self.heads, _, self.depth = pasts[0].shape
        self.capacity, self.shares_cache = capacity, shares_cache
        self.memory = np.zeros((len(pasts), 2, self.heads * capacity * self.depth), np.float32)
        self.caches = [
            (past.name, past.name.replace(PAST, "present"), [half.ctypes.data for half in halves])
            for past, halves in zip(pasts, self.memory, strict=True)
        ]
        self.logits = np.empty((1, capacity, self.session.get_outputs()[0].shape[2]), np.float32)
        self.steps = 0
        self.binding = self.session.io_binding()

    def bind_caches(self, number: int, cached: int, total: int) -> None:
        """Bind the past and the present of a step."""
        if self.shares_cache and number > 0:
            return
        source, target = number % 2, 1 - number % 2
        if self.shares_cache:
            cached, total, target = self.capacity, self.capacity, source
        before, after = ([1, self.heads, length, self.depth] for length in (cached, total))
        for past, present, addresses in self.caches:
            self.binding.bind_input(past, "cpu", 0, np.float32, before, addresses[source])
            self.binding.bind_output(present, "cpu", 0, np.float32, after, addresses[target])

    def step(self, tokens: list[int], cached: int) -> int:
        """Read the tokens that follow so many cached ones, and return the likeliest next."""
        total, logits = cached + len(tokens), self.logits[:, : len(tokens)]
        self.steps = self.steps + 1 if cached else 0
        known = {
            "input_ids": np.array([tokens]),
            "position_ids": np.arange(cached, total)[None],
            "attention_mask": np.ones((1, total), np.int64),
            "use_cache_branch": np.array([cached > 0]),
        }
        for name in self.names:
            self.binding.bind_cpu_input(name, known[name])
        self.bind_caches(self.steps, cached, total)
        self.binding.bind_output("logits", "cpu", 0, np.float32, logits.shape, logits.ctypes.data)
        self.session.run_with_iobinding(self.binding)
        return int(logits[0, -1].argmax())


def decode(step: Callable[[list[int], int], int], steps: int, prompt: list[int]) -> Turn:
    """Read a prompt with a peer, and take some steps."""
    start = time.perf_counter()
    tokens = [step(prompt, 0)]
    middle = time.perf_counter()
    for cached in range(len(prompt), len(prompt) + steps):
        tokens.append(step(tokens[-1:], cached))
    return Turn(tokens, middle - start, time.perf_counter() - middle)


def halve(model: onnx.ModelProto) -> None:
    """Store the model's matrices as float16."""
    for weight in model.graph.initializer:
        if weight.data_type == onnx.TensorProto.FLOAT and len(weight.dims) == 2:
            name, half = weight.name, onnx.numpy_helper.to_array(weight).astype(np.float16)
            weight.CopyFrom(onnx.numpy_helper.from_array(half, f"{name}.half"))
            cast = onnx.helper.make_node("Cast", [weight.name], [name], to=onnx.TensorProto.FLOAT)
            model.graph.node.insert(0, cast)


@contextmanager
def kiln(command: list[Any]) -> Iterator[Any]:
    """Start the Go program, and yield the function that asks it something."""
    pipe = subprocess.PIPE
    with subprocess.Popen(list(map(str, command)), stdin=pipe, stdout=pipe, text=True) as process:

        def ask(request: object) -> Any:
            print(request, file=process.stdin, flush=True)
            answer = process.stdout.readline() if process.stdout else ""
            return json.loads(answer) if answer else sys.exit("Kiln failed")

        yield ask


def compare(folder: Path, work: Path, args: argparse.Namespace) -> bool:
    """Print one model's figures, and return whether the tokens agree where they must."""
    path = folder / "model.onnx"
    model = onnx.load(path)
    facts = survey(model)
    if facts.quantised and args.accuracy_level is not None:
        for node in (node for node in model.graph.node if node.op_type == "MatMulNBits"):
            kept = [a for a in node.attribute if a.name != "accuracy_level"]
            del node.attribute[:]
            level = onnx.helper.make_attribute("accuracy_level", args.accuracy_level)
            node.attribute.extend([*kept, level])
        path = work / "model.onnx"
        onnx.save(model, path)
    if args.float16:
        halve(model)
        onnx.save(model, work / "half.onnx")
    del model
    ids = onnx.numpy_helper.to_array(onnx.load_tensor(folder / "test_data_set_0" / "input_0.pb"))[0]
    prompt = np.resize(ids, args.prompt or len(ids)).tolist()

    capacity = len(prompt) + args.tokens
    ort = OnnxRuntime(path, args.threads, capacity, facts.shares_cache)
    flags = ["-threads", args.threads, "-tokens", args.tokens, "-heads", ort.heads]
    command = [work / "decode", *flags, "-depth", ort.depth]
    with ExitStack() as stack:
        ask = stack.enter_context(kiln([*command, path]))
        engines: dict[str, Callable[[list[int]], Turn]] = {
            "Kiln": lambda prompt: Turn(**ask(prompt)),
            f"ONNX Runtime {onnxruntime.__version__}": partial(decode, ort.step, args.tokens),
        }
        if args.llama:
            from bench.llama import LlamaCpp

            llama = LlamaCpp(ZOO / "smollm2-q4_0.gguf", args.threads, capacity)
            engines[llama.label] = partial(decode, llama.step, args.tokens)
        if args.float16:
            ask_half = stack.enter_context(kiln([*command, work / "half.onnx"]))
            engines["Kiln, float16 weights"] = lambda prompt: Turn(**ask_half(prompt))
        turns: dict[str, list[Turn]] = {name: [] for name in engines}
        for _ in range(1 + args.rounds):
            for name, engine in engines.items():
                time.sleep(SETTLE_SECONDS)
                turns[name].append(engine(prompt))
        time.sleep(SETTLE_SECONDS)
        bandwidth = ask("bandwidth")

    cache_bytes = len(ort.caches) * 4 * ort.heads * ort.depth * (len(prompt) + args.tokens / 2)
    step_bytes = facts.weight_bytes + cache_bytes
    ours, theirs, *_ = turns.values()
    share = step_bytes * args.tokens / statistics.median(t.decode for t in ours[1:]) / bandwidth
    print(f"{folder.name}: {len(prompt)} + {args.tokens} tokens, {args.threads} threads")
    print(f"  a step needs {step_bytes / 1e6:.0f} MB of the file and the cache;", end=" ")
    print(f"memory gives {bandwidth / 1e9:.1f} GB/s, and Kiln reaches {share:.0%} of that")
    for name, taken in turns.items():
        print_turns(name, taken[1:], ours[1:])  # the first warmed up
    return facts.quantised or ours[-1].tokens == theirs[-1].tokens


def print_turns(name: str, turns: list[Turn], ours: list[Turn]) -> None:
    """Print an engine's times, and how many times Kiln's they are."""
    step = statistics.median(turn.decode for turn in turns) / (len(turns[0].tokens) - 1)
    prefill = statistics.median(turn.prefill for turn in turns)
    line = f"  {name:24} {1e3 * step:6.2f} ms a token, prompt {1e3 * prefill:4.0f} ms"
    if turns != ours:
        pairs = list(zip(turns, ours, strict=True))
        steps, prompts = (
            [t.decode / o.decode for t, o in pairs],
            [t.prefill / o.prefill for t, o in pairs],
        )
        same = np.cumprod(np.equal(ours[-1].tokens, turns[-1].tokens)).sum()
        line += f"; ratios {statistics.median(steps):.2f} ({min(steps):.2f} to {max(steps):.2f})"
        line += f" and {statistics.median(prompts):.2f}; the first {same} tokens are Kiln's"
    print(line, flush=True)


def main() -> int:
    """Compare on each folder. The status is 1 if a float32 model gave other tokens."""
    parser = argparse.ArgumentParser(description=__doc__)
    add, suite = parser.add_argument, [ZOO / "gpt2-cache", ZOO / "smollm2-q4"]
    add("folders", nargs="*", type=Path, default=suite, metavar="DIR", help="a decoder of the zoo")
    add("--threads", type=int, default=1, metavar="N", help="threads of each engine (default 1)")
    add("--tokens", type=int, default=128, metavar="N", help="steps to take (default 128)")
    add("--rounds", type=int, default=5, metavar="N", help="turns of each engine (default 5)")
    add("--accuracy-level", type=int, metavar="N", help="set it on MatMulNBits; 4 allows int8")
    add("--prompt", type=int, metavar="N", help="repeat or cut the prompt to so many tokens")
    add("--llama", action="store_true", help="also time llama.cpp, on SmolLM2 in Q4_0")
    add("--float16", action="store_true", help="also time Kiln with the matrices stored as float16")
    args = parser.parse_args()
    if min(args.threads, args.tokens, args.rounds) < 1:
        parser.error("--threads, --tokens and --rounds must be at least 1")
    for folder in args.folders:
        if not (folder / "model.onnx").exists():
            parser.error(f"{folder} has no model: run python -m models.zoo {folder.name}")
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        subprocess.run(
            ["go", "build", "-o", work / "decode", "./bench/decode"], cwd=ROOT, check=True
        )
        agree = [compare(folder, work, args) for folder in args.folders]
    return 0 if all(agree) else 1


if __name__ == "__main__":
    sys.exit(main())
