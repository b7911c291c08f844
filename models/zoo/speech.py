"""A voice, and a recogniser that listens to it."""

import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download

from models.zoo.folder import Cases, Feeds, reference_session

VOICES = "rhasspy/piper-voices"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"

# Sentences, and the IPA that the voice reads for them.
PHONEMES = {
    "The kiln is hot, and the clay is dry.": "ðə kˈɪln ɪz hˈɑːt, ænd ðə klˈeɪ ɪz dɹˈaɪ.",
    "Where is the station?": "wˈɛɹ ɪz ðə stˈeɪʃən?",
    "Good morning.": "ɡˈʊd mˈɔːɹnɪŋ.",
}


def piper_ljspeech(path: Path) -> Cases:
    """Piper's en_US-ljspeech-medium voice, from the ONNX file as published."""
    shutil.copyfile(hf_hub_download(VOICES, VOICE), path)
    config = _voice_config()
    long, medium, short = PHONEMES.values()
    return Cases([_utterances(config, batch) for batch in ([long], [medium, short], [short])])


def whisper_tiny(path: Path) -> Cases:
    """Whisper-tiny, encoder and decoder in one graph, scoring transcripts of Piper's speech."""
    from scipy.signal import resample_poly
    from transformers import WhisperForConditionalGeneration, WhisperProcessor

    from models.zoo.export import BATCH, BATCH_SEQUENCE, Signature, Transformer, export

    repository = "openai/whisper-tiny"
    model = WhisperForConditionalGeneration.from_pretrained(repository)
    model.config.use_cache = False
    processor = WhisperProcessor.from_pretrained(repository, language="en", task="transcribe")
    rate = processor.feature_extractor.sampling_rate
    config = _voice_config()
    voice = reference_session(Path(hf_hub_download(VOICES, VOICE)), threads=1)

    def speak(sentence: str) -> Any:
        (audio,) = voice.run(None, _utterances(config, [PHONEMES[sentence]]))
        return resample_poly(audio.ravel(), rate, config["audio"]["sample_rate"])

    def hear(*sentences: str) -> Feeds:
        audio = processor.feature_extractor([speak(s) for s in sentences], sampling_rate=rate)
        text = processor.tokenizer([f" {s}" for s in sentences], padding=True)
        return {
            "input_features": np.array(audio["input_features"], np.float32),
            "decoder_input_ids": np.array(text["input_ids"], np.int64),
        }

    signature = Signature(
        {"input_features": BATCH, "decoder_input_ids": BATCH_SEQUENCE}, {"logits": BATCH_SEQUENCE}
    )
    long, medium, short = PHONEMES
    feeds = [hear(long), hear(medium, short), hear(short)]
    return export(Transformer(model, signature), feeds, path, "dynamo")


def _voice_config() -> Any:
    return json.loads(Path(hf_hub_download(VOICES, VOICE + ".json")).read_bytes())


def _utterances(config: Any, phonemes: list[str]) -> Feeds:
    """Return a padded batch for the voice, with its noise off so that the audio is repeatable."""
    ids = config["phoneme_id_map"]
    # Piper brackets an utterance with ^ and $, and puts _ between all symbols.
    rows = [[ids[symbol][0] for symbol in "_".join(f"^{text}$")] for text in phonemes]
    longest = max(map(len, rows))
    noise, length_scale, duration_noise = 0, 1, 0
    return {
        "input": np.array([row + ids["_"] * (longest - len(row)) for row in rows], np.int64),
        "input_lengths": np.array([len(row) for row in rows], np.int64),
        "scales": np.array([noise, length_scale, duration_noise], np.float32),
    }
