"""A sentence encoder on ONNX Runtime: text in, one unit vector out."""
