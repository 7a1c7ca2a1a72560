"""ONNX Runtime's interface, so that code written for it changes only its import."""
