"""Inputs and outputs that a trained model and its seeded form have in common."""

from models.zoo.export import BATCH, BATCH_SEQUENCE, Signature

IMAGE_CLASSIFIER = Signature({"pixels": BATCH}, {"logits": BATCH})
VIT = Signature({"pixel_values": BATCH}, {"logits": BATCH})
BERT = Signature(
    dict.fromkeys(["input_ids", "attention_mask", "token_type_ids"], BATCH_SEQUENCE),
    {"last_hidden_state": BATCH_SEQUENCE},
)
