"""Rewrite ONNX graphs: adopt a classifier from elsewhere, and quantise a trunk. This needs no torch."""
