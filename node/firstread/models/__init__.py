"""ONNX models: their cards, and running them on the CPU or CUDA."""
