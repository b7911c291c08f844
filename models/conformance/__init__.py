"""Tools that hold Kiln to the onnx package: its test cases and its schemas."""
