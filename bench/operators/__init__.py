"""One-node models at the sizes that real networks use, timed beside ONNX Runtime."""
