"""Hold the command's text, picture and sound to transformers, Pillow and soundfile.

It puts the zoo's exports in folders with their models' published files, in .cache/folders.
"""

import json
import subprocess
import tempfile
import unittest
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import soundfile
import torch
import transformers
from huggingface_hub import hf_hub_download, list_repo_files

from models.zoo import folder as zoo
from models.zoo import samples
from models.zoo.export import BATCH_SEQUENCE, Signature, Transformer, export

ROOT = Path(__file__).resolve().parents[2]
ZOO, FOLDERS = ROOT / ".cache" / "zoo", ROOT / ".cache" / "folders"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
WAV2VEC2 = "facebook/wav2vec2-base-960h"


def kiln(*args: object, stdin: str = "") -> str:
    """Return what the command prints."""
    command = [str(ROOT / "bin" / "kiln"), *map(str, args)]
    return subprocess.check_output(command, input=stdin, text=True)


def published(name: str, repository: str) -> Path:
    """Return a folder with a model of the zoo, if it has that name, and a repository's configs."""
    folder = FOLDERS / name
    if not folder.exists():
        for file in list_repo_files(repository):
            if file.endswith(".json"):
                hf_hub_download(repository, file, local_dir=folder)
        if (ZOO / name).exists():
            (folder / "model.onnx").symlink_to(ZOO / name / "model.onnx")
    return folder


def prepared(value: Path, shape: str, config: dict[str, Any] | None, *flags: object) -> zoo.Array:
    """Return the tensor that the command makes of a file."""
    with tempfile.TemporaryDirectory() as scratch:
        text = '<ir_version: 10, opset_import: ["": 21]> '
        text += f"g (float[{shape}] x) => (y) {{y = Identity(x)}}"
        onnx.save(onnx.parser.parse_model(text), f"{scratch}/model.onnx")
        if config:
            Path(scratch, "preprocessor_config.json").write_text(json.dumps(config))
        kiln("run", scratch, "-i", value, "-o", f"{scratch}/y.npz", *flags)
        return np.array(np.load(f"{scratch}/y.npz")["y"])


class Text(unittest.TestCase):
    """embed, generate, and run on text."""

    def test_embeddings(self) -> None:
        """Pooling and length follow sentence-transformers' files."""
        repository = "sentence-transformers/all-MiniLM-L6-v2"
        texts = [*samples.SENTENCES, "", "Crème brûlée 你好 🙂", samples.PASSAGE * 3]
        inputs = transformers.AutoTokenizer.from_pretrained(repository)(
            texts, padding=True, truncation=True, max_length=256, return_tensors="pt"
        )
        states = transformers.AutoModel.from_pretrained(repository)(**inputs)[0]
        want = torch.nn.functional.normalize((states * inputs["attention_mask"][..., None]).sum(1))
        printed = kiln("embed", published("minilm", repository), stdin="\r\n".join(texts))
        lines = list(map(json.loads, printed.splitlines()))
        np.testing.assert_allclose([line["embedding"] for line in lines], want, atol=1e-5)
        self.assertEqual([line.get("truncated") for line in lines], [None] * 7 + [True])

    def test_classes(self) -> None:
        """A text, and a pair, get the scores and labels of transformers."""
        tokenizer = transformers.AutoTokenizer.from_pretrained(SST2)
        model = transformers.AutoModelForSequenceClassification.from_pretrained(SST2)
        tokenizer.save_pretrained(folder := published("distilbert-sst2", SST2))
        for texts in (["I loved it"], ["Was it good?", "No. It was dull."]):
            logits = model(tokenizer(*texts, return_tensors="pt")["input_ids"]).logits[0]
            best = json.loads(kiln("run", folder, "--top=1", "--json", "-i", *texts))["logits"][0][
                0
            ]
            self.assertEqual(best["label"], model.config.id2label[int(logits.argmax())])
            self.assertAlmostEqual(best["score"], float(logits.max()), 3)

    def test_greedy_text(self) -> None:
        """Models with a cache, with two branches and with no cache go on as in transformers."""
        prompt = "It's  2 o'clock,   and the café\nis “closed” 🙂 so"
        for name in ("distilgpt2", "distilgpt2-merged", "gpt2"):
            repository = "openai-community/gpt2" if name == "gpt2" else "distilbert/distilgpt2"
            tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
            inputs = tokenizer(prompt, return_tensors="pt")
            model = transformers.AutoModelForCausalLM.from_pretrained(repository)
            want = tokenizer.decode(model.generate(**inputs, max_new_tokens=16)[0])
            got = kiln("generate", published(name, repository), prompt, "--max-tokens=16")
            self.assertEqual(prompt + got, want + "\n", name)

    def test_chat(self) -> None:
        """A chat gives the answers that transformers gives to the whole history."""
        tokenizer = transformers.AutoTokenizer.from_pretrained(SMOLLM2)
        model = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype="float32")
        questions, turns, want = (
            ["What is the capital of France?", "And why is the sky blue?"],
            [],
            "",
        )
        for question in questions:
            turns.append({"role": "user", "content": question})
            inputs = tokenizer.apply_chat_template(
                turns, add_generation_prompt=True, return_tensors="pt"
            )
            ids = model.generate(**inputs, max_new_tokens=32)[0, inputs["input_ids"].shape[1] :]
            turns.append(
                {"role": "assistant", "content": tokenizer.decode(ids, skip_special_tokens=True)}
            )
            want += turns[-1]["content"] + "\n"
        chat = "\n".join(questions)
        self.assertEqual(
            kiln("generate", published("smollm2", SMOLLM2), "--max-tokens=32", stdin=chat), want
        )
        self.assertIn(
            "Paris",
            kiln("generate", published("smollm2-q4", SMOLLM2), "--max-tokens=32", stdin=chat),
        )


class Pictures(unittest.TestCase):
    """run on pictures."""

    def test_recipes(self) -> None:
        """Each family of processors gives Pillow's pixels, to within its rounding."""
        families = "ViT CLIP ConvNext Bit DeiT Beit MobileNetV2 MobileViT Siglip Segformer Detr"
        families += " Levit Yolos"
        processors = [getattr(transformers, f"{f}ImageProcessorPil")() for f in families.split()]
        with tempfile.TemporaryDirectory() as scratch:
            for photo in (
                samples.photo("chelsea"),
                samples.photo("coffee").rotate(90, expand=True),
            ):
                photo.save(path := Path(scratch, "photo.png"))
                for processor in processors:
                    with self.subTest(type(processor).__name__):
                        config = json.loads(processor.to_json_string())
                        want = processor(photo, return_tensors="np")["pixel_values"]
                        level = 1 / 255 / min(config.get("image_std") or [1])
                        error = np.abs(prepared(path, "n,3,h,w", config) - want) / level
                        self.assertLess(error.mean(), 0.5)
                        self.assertLess(np.quantile(error, 0.999), 1.5)

    def test_labels(self) -> None:
        """A classifier names a photograph, and a detector gets its mask."""
        photo = ZOO / "resnet50" / "photo.jpg"
        vit = published("vit-base", "google/vit-base-patch16-224")
        self.assertIn("espresso", kiln("run", vit, "-i", photo, "--top=1"))
        detr = published("detr-resnet-50", "facebook/detr-resnet-50")
        self.assertIn("pred_boxes", kiln("run", detr, "-i", photo))


class Sound(unittest.TestCase):
    """run on WAV files."""

    def setUp(self) -> None:
        """Have Piper speak."""
        self.scratch = Path(self.enterContext(tempfile.TemporaryDirectory()))
        voice, self.speech = ZOO / "piper-ljspeech", self.scratch / "speech.wav"
        inputs = sorted(voice.glob("test_data_set_0/input_*"))
        kiln("run", voice, "-o", self.speech, "--rate=22050", "-i", *inputs)
        (self.spoken,) = zoo.read_tensors(voice / "test_data_set_0", "output").values()

    def test_encodings(self) -> None:
        """Kiln and soundfile each read what the other writes."""
        sound, rate = soundfile.read(self.speech)
        np.testing.assert_allclose(sound, self.spoken.ravel(), atol=2e-4)
        for container in ("WAV", "WAVEX", "RF64"):
            for subtype in [
                "PCM_U8",
                "PCM_16",
                "PCM_24",
                "PCM_32",
                "FLOAT",
                "DOUBLE",
                "ULAW",
                "ALAW",
            ]:
                path = self.scratch / "other.wav"
                soundfile.write(path, np.c_[sound, sound[::-1]], rate, subtype, format=container)
                want = soundfile.read(path)[0].mean(1)
                np.testing.assert_allclose(
                    prepared(path, "n", None), want, atol=1e-7, err_msg=subtype
                )

    def test_spectrogram(self) -> None:
        """Whisper's features are those of transformers."""
        soundfile.write(self.speech, soundfile.read(self.speech)[0], 16000)
        extractor = transformers.WhisperFeatureExtractor()
        want = extractor(soundfile.read(self.speech)[0], sampling_rate=16000)["input_features"]
        got = prepared(self.speech, "n,80,3000", json.loads(extractor.to_json_string()))
        np.testing.assert_allclose(got, want, atol=1e-3)

    def test_transcript(self) -> None:
        """wav2vec 2.0 hears in the resampled file what it hears in transformers."""
        from scipy.signal import resample_poly

        folder = published("wav2vec2", WAV2VEC2)
        model = transformers.AutoModelForCTC.from_pretrained(WAV2VEC2)
        processor = transformers.AutoProcessor.from_pretrained(WAV2VEC2)
        sound = resample_poly(soundfile.read(self.speech)[0], 320, 441)
        values = processor(sound, sampling_rate=16000, return_tensors="pt")["input_values"]
        if not (folder / "model.onnx").exists():
            signature = Signature({"input_values": BATCH_SEQUENCE}, {"logits": BATCH_SEQUENCE})
            feeds = [{"input_values": values.numpy()}] * 2
            export(Transformer(model, signature), feeds, folder / "model.onnx", "torchscript")
        want = processor.decode(model(values).logits[0].argmax(-1))
        self.assertGreater(len(want), 10)
        self.assertIn(f"transcript: {want}\n", kiln("run", folder, "-i", self.speech))


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    unittest.main()
