"""Networks that mostly gather and scatter: one on graphs, and one that ranks."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from models.zoo.export import Signature
from models.zoo.folder import Cases, Feeds
from models.zoo.tasks import export_seeded

HEADS, WIDTH = 4, 16
FIELDS, CHOICES, HISTORY = 16, 5000, 20


class _GraphAttention(nn.Module):
    """Two layers, in which each node takes a softmax over the edges that reach it."""

    def __init__(self) -> None:
        super().__init__()
        self.project = nn.ModuleList(nn.Linear(n, HEADS * WIDTH) for n in (128, HEADS * WIDTH))
        self.attend = nn.Parameter(torch.empty(2, 2, HEADS, WIDTH))
        self.classify = nn.Linear(HEADS * WIDTH, 7)

    def forward(self, x: Any, edges: Any) -> Any:
        source, target = edges[0], edges[1]

        def arriving(values: Any, like: Any) -> Any:
            index = target.view(-1, *[1] * (values.dim() - 1)).expand_as(values)
            return torch.zeros_like(like).scatter_add(0, index, values)

        for layer, project in enumerate(self.project):
            h = project(x).view(-1, HEADS, WIDTH)
            sent, received = ((h * self.attend[layer, side]).sum(-1) for side in range(2))
            weights = nn.functional.leaky_relu(sent[source] + received[target], 0.2).exp()
            weights = weights / arriving(weights, sent)[target]
            x = nn.functional.elu(arriving(h[source] * weights[..., None], h).flatten(1))
        return self.classify(x).log_softmax(1)


def _graph(nodes: int) -> Feeds:
    rng = np.random.default_rng(nodes)
    return {
        "features": rng.standard_normal((nodes, 128), np.float32),
        "edges": rng.integers(0, nodes, (2, 8 * nodes)),
    }


def graph_attention(path: Path) -> Cases:
    """Export a graph attention network, for 5,000 nodes and 40,000 edges."""
    nodes = {0: "nodes"}
    signature = Signature({"features": nodes, "edges": {1: "edges"}}, {"classes": nodes})
    return export_seeded(_GraphAttention(), signature, [_graph(5000), _graph(301)], path)


class _Ranker(nn.Module):
    """Hashed embeddings, attention over a user's history, and products of all pairs of fields."""

    def __init__(self) -> None:
        super().__init__()
        self.table = nn.Embedding(FIELDS * CHOICES, 32)
        self.bottom = nn.Sequential(nn.Linear(13, 128), nn.ReLU(), nn.Linear(128, 32), nn.ReLU())
        self.pairs = torch.tril_indices(FIELDS + 2, FIELDS + 2, -1)
        self.top = nn.Sequential(
            nn.Linear(32 + self.pairs.shape[1], 256),
            nn.ReLU(),
            nn.Linear(256, 64),
            nn.ReLU(),
            nn.Linear(64, 1),
        )

    def forward(self, counts: Any, ids: Any, history: Any) -> tuple[Any, ...]:
        dense = self.bottom(torch.log1p(counts))
        fields = self.table(ids % CHOICES + CHOICES * torch.arange(FIELDS))
        seen = self.table(history % CHOICES)
        weights = torch.einsum("bd,bhd->bh", fields[:, 0], seen).softmax(1)
        interest = torch.einsum("bh,bhd->bd", weights, seen)
        vectors = torch.cat([dense[:, None], interest[:, None], fields], 1)
        products = (vectors @ vectors.transpose(1, 2))[:, self.pairs[0], self.pairs[1]]
        scores = self.top(torch.cat([dense, products], 1))[:, 0].sigmoid()
        return scores, scores.topk(10).indices


def _candidates(count: int) -> Feeds:
    rng = np.random.default_rng(count)
    return {
        "counts": rng.exponential(9, (count, 13)).astype(np.float32),
        "ids": rng.integers(0, 1 << 40, (count, FIELDS)),
        "history": rng.integers(0, 1 << 40, (count, HISTORY)),
    }


def ranker(path: Path) -> Cases:
    """Export a ranking model in the manner of DLRM, for 1,000 candidates."""
    rows = {0: "candidates"}
    inputs = dict.fromkeys(("counts", "ids", "history"), rows)
    signature = Signature(inputs, {"scores": rows, "best": {}})
    return export_seeded(_Ranker(), signature, [_candidates(1000), _candidates(37)], path)
