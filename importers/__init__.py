"""Importers from PyTorch, TensorFlow, TFLite and ONNX. Each is loaded when it is first asked for."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from importers.onnx.importer import from_onnx
    from importers.pytorch.importer import from_pytorch
    from importers.tensorflow.importer import from_tensorflow
    from importers.tflite.importer import from_tflite

__all__ = ["from_onnx", "from_pytorch", "from_tensorflow", "from_tflite"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"importers.{name.removeprefix('from_')}.importer"), name)


def __dir__() -> list[str]:
    return __all__
