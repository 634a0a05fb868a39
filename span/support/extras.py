"""Optional dependencies, imported when first needed."""

import importlib
import importlib.util
from types import ModuleType

from span.errors import MissingDependencyError

_EXTRA_OF_PACKAGE = {
    "torch": "torch",
    "transformers": "huggingface",
    "huggingface_hub": "huggingface",
    "jax": "jax",
    "jaxlib": "jax",
    "tensorflow": "tensorflow",
    "keras": "tensorflow",
    "h5py": "tensorflow",
    "tf_keras": "keras2",
    "tensorflow_model_optimization": "keras2",
    "ethosu": "ethos-u",
    "openvino": "openvino",
    "PIL": "images",
    "onnxruntime": "onnxruntime",
    "ai_edge_litert": "litert",
    "tflite_micro": "micro",
}


def require(module: str, purpose: str) -> ModuleType:
    """Import `module`, or say which line installs it. `purpose` starts the message."""
    package = module.partition(".")[0]
    try:
        importlib.import_module(package)
        return importlib.import_module(module)
    except ImportError as error:
        absent = (error.name or package).partition(".")[0] == package
        state = "is not installed" if absent else f"fails to load ({error})"
        raise _missing(package, purpose, state) from error


def require_installed(package: str, purpose: str) -> None:
    """As `require`, for a package that only a child process imports."""
    if importlib.util.find_spec(package) is None:
        raise _missing(package, purpose, "is not installed")


def _missing(package: str, purpose: str, state: str) -> MissingDependencyError:
    return MissingDependencyError(
        f"{purpose} needs {package}, which {state}. In the Modelspan checkout, run:\n"
        f'  pip install ".[{_EXTRA_OF_PACKAGE[package]}]"'
    )
