"""Importers from PyTorch, TensorFlow, TFLite, ONNX and JAX. Each is loaded when it is first asked for."""

import functools
import importlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from importers.jax.importer import from_jax
    from importers.onnx.importer import from_onnx
    from importers.pytorch.importer import from_pytorch
    from importers.tensorflow.importer import from_tensorflow
    from importers.tflite.importer import from_tflite

__all__ = ["from_jax", "from_onnx", "from_pytorch", "from_tensorflow", "from_tflite"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _taking_original(getattr(importlib.import_module(f"importers.{name.removeprefix('from_')}.importer"), name))


@functools.cache
def _taking_original(importer: Callable[..., Any]) -> Callable[..., Any]:
    """A source map needs both models imported and run, so it is made here, around the importer."""

    @functools.wraps(importer)
    def imported(*arguments: Any, original: Any = None, **options: Any) -> Any:
        mod, params = importer(*arguments, **options)
        if original is None:
            return mod, params
        from span.debug.sourcemap.originals import mapped_module

        return mapped_module(mod, original, {"trust": options.get("trust")}, params), params

    return imported


def __dir__() -> list[str]:
    return __all__
