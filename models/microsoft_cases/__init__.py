"""Seeded cases of com.microsoft operators, with ONNX Runtime's results."""
