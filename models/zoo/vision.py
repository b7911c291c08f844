"""Image classifiers and a detector."""

import json
from pathlib import Path

import numpy as np

from models.zoo import samples, seeded, signatures
from models.zoo.export import BATCH, Exporter, Network, Signature, Transformer, export
from models.zoo.folder import Cases, Feeds


def resnet50(path: Path) -> Cases:
    """ResNet-50 from timm, with the ImageNet class names and a photograph to try it on."""
    import timm

    labels = timm.data.ImageNetInfo("imagenet-1k")
    names = [labels.index_to_description(index) for index in range(labels.num_classes())]
    path.with_name("labels.txt").write_text("\n".join(names) + "\n", encoding="utf-8")
    path.with_name("config.json").write_text(json.dumps({"id2label": dict(enumerate(names))}))
    recipe = {"size": {"shortest_edge": 235}, "do_center_crop": True, "crop_size": 224}
    recipe |= {
        "resample": 3,
        "image_mean": samples.IMAGENET_MEAN,
        "image_std": samples.IMAGENET_STD,
    }
    path.with_name("preprocessor_config.json").write_text(json.dumps(recipe))
    samples.photo("coffee").save(path.with_name("photo.jpg"), quality=95)

    model = timm.create_model("resnet50.a1_in1k", pretrained=True)
    feeds = [{"pixels": samples.pixels(batch)} for batch in samples.PHOTO_BATCHES]
    return export(Network(model, signatures.IMAGE_CLASSIFIER), feeds, path, "torchscript")


def mobilenetv2(path: Path) -> Cases:
    """MobileNetV2 from torchvision, with seeded weights."""
    return seeded.recipe("mobilenetv2", path)


def vit_base(path: Path, exporter: Exporter = "torchscript") -> Cases:
    """ViT-base on 224x224 images."""
    from transformers import ViTForImageClassification

    model = ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    half = (0.5, 0.5, 0.5)
    feeds = [
        {"pixel_values": samples.pixels(batch, mean=half, std=half)}
        for batch in samples.PHOTO_BATCHES
    ]
    return export(Transformer(model, signatures.VIT), feeds, path, exporter)


def vit_base_dynamo(path: Path) -> Cases:
    """ViT-base as the dynamo exporter writes it."""
    return vit_base(path, "dynamo")


def detr_resnet50(path: Path) -> Cases:
    """DETR, on images of any size, with a mask for those that are padded."""
    from transformers import DetrForObjectDetection

    model = DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    signature = Signature(
        {
            "pixel_values": BATCH | {2: "height", 3: "width"},
            "pixel_mask": BATCH | {1: "height", 2: "width"},
        },
        {"logits": BATCH, "pred_boxes": BATCH},
    )
    feeds = [
        _padded_photos({"chelsea": (224, 224)}),
        _padded_photos({"coffee": (360, 240), "astronaut": (288, 288)}),
        _padded_photos({"coffee": (601, 401)}),
    ]
    return export(Transformer(model, signature), feeds, path, "torchscript")


def _padded_photos(sizes: dict[str, tuple[int, int]]) -> Feeds:
    """Return photographs of the given (width, height) as one batch, with its mask."""
    widest, tallest = np.max(list(sizes.values()), axis=0)
    values = np.zeros((len(sizes), 3, tallest, widest), np.float32)
    mask = np.zeros((len(sizes), tallest, widest), np.int64)
    for row, (name, (width, height)) in enumerate(sizes.items()):
        values[row, :, :height, :width] = samples.pixels([name], (width, height))[0]
        mask[row, :height, :width] = 1
    return {"pixel_values": values, "pixel_mask": mask}
