"""A speech front end, from the waveform on."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from models.zoo.export import BATCH, Signature
from models.zoo.folder import Array, Cases
from models.zoo.tasks import export_seeded

RATE, FRAME, HOP, BANDS, WIDTH = 16_000, 400, 160, 80, 128


class _KeywordSpotter(nn.Module):
    """A normalised log-mel spectrogram, separable convolutions over time, and a GRU."""

    def __init__(self) -> None:
        super().__init__()
        from transformers.audio_utils import mel_filter_bank

        bank = mel_filter_bank(FRAME // 2 + 1, BANDS, 0, RATE / 2, RATE, mel_scale="slaney")
        self.bank = torch.from_numpy(bank.T.astype(np.float32))
        self.window = torch.hann_window(FRAME)
        layers = [nn.Conv1d(BANDS, WIDTH, 5, 2, 2)]
        for size in (11, 13, 15):
            layers.append(nn.Conv1d(WIDTH, WIDTH, size, 1, size // 2, groups=WIDTH))
            layers += [nn.Conv1d(WIDTH, WIDTH, 1), nn.BatchNorm1d(WIDTH), nn.ReLU()]
        self.layers = nn.Sequential(*layers)
        self.recurrent, self.classify = nn.GRU(WIDTH, 64), nn.Linear(64, 35)

    def forward(self, audio: Any) -> Any:
        audio = nn.functional.pad(audio[:, None], (FRAME // 2,) * 2, mode="reflect")[:, 0]
        bins = torch.stft(audio, FRAME, HOP, window=self.window, center=False, return_complex=False)
        x = (self.bank @ bins.pow(2).sum(-1)).clamp(min=1e-5).log()
        x = (x - x.mean(2, keepdim=True)) / (x.std(2, keepdim=True) + 1e-5)
        states, _ = self.recurrent(self.layers(x).permute(2, 0, 1))
        return self.classify(states.mean(0))


def _chirps(batch: int, seconds: int) -> Array:
    rng, time = np.random.default_rng(batch), np.arange(seconds * RATE) / RATE
    tones = np.sin(rng.uniform(500, 3000, (batch, 1)) * time**2)
    return (0.3 * tones + rng.normal(0, 0.05, tones.shape)).astype(np.float32)


def keyword_spotter(path: Path) -> Cases:
    """Export the network, for five seconds of sound."""
    signature = Signature({"audio": BATCH | {1: "samples"}}, {"logits": BATCH})
    feeds = [{"audio": _chirps(1, 5)}, {"audio": _chirps(3, 1)}]
    return export_seeded(_KeywordSpotter(), signature, feeds, path)
