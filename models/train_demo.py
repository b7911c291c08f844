"""Train the demo model on scikit-learn's digits; write digits.onnx and digit.json beside this file.

PyTorch's exporters drop Dropout and fold BatchNormalization themselves. The demo is there to show
Kiln doing that, so the graph is written out below and only the weights come from PyTorch.
"""

import json
from collections import OrderedDict
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import torch
from numpy.typing import NDArray
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn

SEED = 0
EPOCHS = 30
BATCH = 64
BRIGHTEST = 16.0
DROPOUT = 0.25
SAMPLE_LABEL = 7

GRAPH = f"""
<ir_version: 8, opset_import: ["" : 17], producer_name: "models/train_demo.py">
digits (float[batch, 1, 8, 8] pixels) => (float[batch, 10] probabilities)
<
    float brightest = {{{BRIGHTEST}}}, float ratio = {{{DROPOUT}}},
    float half = {{0.5}}, float one = {{1.0}},
    float cubic = {{0.044715}}, float sqrt_2_over_pi = {{0.7978845608}}
>
{{
    [scale] scaled = Div (pixels, brightest)

    [conv1] c1 = Conv <pads = [1, 1, 1, 1]> (scaled, conv1_weight)
    [norm1] n1 = BatchNormalization (
        c1, norm1_weight, norm1_bias, norm1_running_mean, norm1_running_var)
    [relu1] r1 = Relu (n1)
    [conv2] c2 = Conv <pads = [1, 1, 1, 1]> (r1, conv2_weight)
    [norm2] n2 = BatchNormalization (
        c2, norm2_weight, norm2_bias, norm2_running_mean, norm2_running_var)
    [relu2] r2 = Relu (n2)
    [pool] pooled = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (r2)
    [drop1] d1 = Dropout (pooled, ratio)
    [flatten] features = Flatten (d1)

    [hidden] h = Gemm <transB = 1> (features, hidden_weight, hidden_bias)
    [gelu_square] square = Mul (h, h)
    [gelu_cube] cube = Mul (square, h)
    [gelu_cubic] term = Mul (cube, cubic)
    [gelu_sum] polynomial = Add (h, term)
    [gelu_scale] angle = Mul (polynomial, sqrt_2_over_pi)
    [gelu_tanh] curve = Tanh (angle)
    [gelu_shift] shifted = Add (curve, one)
    [gelu_half] gate = Mul (shifted, half)
    [gelu_gate] activated = Mul (h, gate)
    [drop2] d2 = Dropout (activated, ratio)

    [classify] logits = Gemm <transB = 1> (d2, classify_weight, classify_bias)
    [softmax] probabilities = Softmax (logits)
}}
"""


def train(images: NDArray[np.float32], labels: NDArray[np.int64]) -> nn.Module:
    """Return the network of GRAPH, from scaled pixels to logits, trained and in eval mode."""
    net = nn.Sequential(
        OrderedDict(
            conv1=nn.Conv2d(1, 16, 3, padding=1, bias=False),
            norm1=nn.BatchNorm2d(16),
            relu1=nn.ReLU(),
            conv2=nn.Conv2d(16, 32, 3, padding=1, bias=False),
            norm2=nn.BatchNorm2d(32),
            relu2=nn.ReLU(),
            pool=nn.MaxPool2d(2),
            drop1=nn.Dropout(DROPOUT),
            flatten=nn.Flatten(),
            hidden=nn.Linear(32 * 4 * 4, 48),
            gelu=nn.GELU(approximate="tanh"),
            drop2=nn.Dropout(DROPOUT),
            classify=nn.Linear(48, 10),
        )
    )
    x, y = torch.from_numpy(images / BRIGHTEST), torch.from_numpy(labels)
    optimizer = torch.optim.AdamW(net.parameters(), lr=3e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(x)).split(BATCH):
            optimizer.zero_grad()
            nn.functional.cross_entropy(net(x[batch]), y[batch]).backward()
            optimizer.step()
        schedule.step()
    return net.eval()


def to_onnx(net: nn.Module) -> onnx.ModelProto:
    """Return GRAPH with the weights of net."""
    model = onnx.parser.parse_model(GRAPH)
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(weight.numpy(), name.replace(".", "_"))
        for name, weight in net.state_dict().items()
        if weight.is_floating_point()
    )
    onnx.checker.check_model(model, full_check=True)
    return model


def main() -> None:
    """Train, check the ONNX graph against PyTorch on the held-out digits, and write the files."""
    torch.manual_seed(SEED)
    torch.set_num_threads(1)  # The order of summation must not depend on the number of cores.
    digits = load_digits()
    images = digits.images.astype(np.float32)[:, np.newaxis]
    train_images, test_images, train_labels, test_labels = train_test_split(
        images, digits.target, test_size=0.2, stratify=digits.target, random_state=SEED
    )
    net = train(train_images, train_labels)
    model = to_onnx(net).SerializeToString()

    (probabilities,) = onnxruntime.InferenceSession(model).run(None, {"pixels": test_images})
    with torch.no_grad():
        expected = net(torch.from_numpy(test_images / BRIGHTEST)).softmax(-1).numpy()
    np.testing.assert_allclose(probabilities, expected, rtol=1e-3, atol=1e-5)

    folder = Path(__file__).parent
    (folder / "digits.onnx").write_bytes(model)
    pixels = test_images[test_labels == SAMPLE_LABEL][0].astype(int).ravel().tolist()
    (folder / "digit.json").write_text(json.dumps({"label": SAMPLE_LABEL, "pixels": pixels}) + "\n")

    correct, total = int((probabilities.argmax(-1) == test_labels).sum()), len(test_labels)
    print(f"held-out accuracy: {correct / total:.1%} ({correct} of {total})")


if __name__ == "__main__":
    main()
