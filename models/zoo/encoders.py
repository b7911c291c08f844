"""Text encoders of the BERT family."""

import shutil
from pathlib import Path

from huggingface_hub import hf_hub_download
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer

from models.zoo import signatures
from models.zoo.export import BATCH, BATCH_SEQUENCE, Exporter, Signature, Transformer, export
from models.zoo.folder import Cases, Feeds
from models.zoo.samples import PASSAGE, SENTENCES, tokens


def minilm(path: Path) -> Cases:
    """all-MiniLM-L6-v2, from the ONNX file as published."""
    repository = "Xenova/all-MiniLM-L6-v2"
    shutil.copyfile(hf_hub_download(repository, "onnx/model.onnx"), path)
    return Cases(_text_batches(repository))


def bert_base(path: Path, exporter: Exporter = "torchscript") -> Cases:
    """BERT-base, up to its last hidden state."""
    repository = "google-bert/bert-base-uncased"
    network = Transformer(AutoModel.from_pretrained(repository), signatures.BERT)
    return export(network, _text_batches(repository), path, exporter)


def bert_base_dynamo(path: Path) -> Cases:
    """BERT-base as the dynamo exporter writes it."""
    return bert_base(path, "dynamo")


def distilbert_sst2(path: Path) -> Cases:
    """DistilBERT with its sentiment head."""
    repository = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    model = AutoModelForSequenceClassification.from_pretrained(repository)
    signature = Signature(
        dict.fromkeys(["input_ids", "attention_mask"], BATCH_SEQUENCE), {"logits": BATCH}
    )
    feeds = [
        {name: batch[name] for name in signature.inputs} for batch in _text_batches(repository)
    ]
    return export(Transformer(model, signature), feeds, path, "dynamo")


def _text_batches(repository: str) -> list[Feeds]:
    tokenizer = AutoTokenizer.from_pretrained(repository)
    return [
        tokens(tokenizer, [PASSAGE], limit=128),
        tokens(tokenizer, SENTENCES[:3]),
        tokens(tokenizer, SENTENCES[3:4]),
        tokens(tokenizer, [*SENTENCES[1:], PASSAGE], limit=45),
    ]
