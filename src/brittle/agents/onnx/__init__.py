"""ONNX models: converted to networks where that can be done exactly, and else run by onnxruntime as black boxes."""
