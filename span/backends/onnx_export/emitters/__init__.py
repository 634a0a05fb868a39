"""How each op is said in ONNX, a family a module."""
