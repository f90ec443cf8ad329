"""ONNX models as teachers."""
