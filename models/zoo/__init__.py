"""Recipes that fetch or export models as ONNX test folders; see `python -m models.zoo --help`."""
