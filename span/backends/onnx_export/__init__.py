"""Export to ONNX. Importing this package loads nothing: `metadata` is read without `onnx`."""
