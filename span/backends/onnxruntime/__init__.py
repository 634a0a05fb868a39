"""The target that runs a module on onnxruntime, through its ONNX export."""
