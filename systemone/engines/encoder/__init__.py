"""An encoder on ONNX Runtime: a text or an image in, one unit vector out."""
