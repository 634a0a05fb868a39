"""Keras's .keras and .h5 files. Keras rebuilds the model from the file's config, which is checked first."""

import inspect
import json
import re
import tempfile
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from importers.common.options import ImportOptions
from importers.tensorflow.model import Model
from importers.tensorflow.readers.keras_models import read_keras_model
from span.errors import InvalidModelError, UsageError
from span.support.extras import require

_LARGEST_CONFIG = 1 << 28
# Python bytecode, a function by name, a pickle, and a SavedModel from elsewhere on the disk.
_RUNS_CODE = ("__lambda__", "Lambda", "TorchModuleWrapper", "TFSMLayer")
_ONCE_WIDER = re.compile(r"(Depthwise|Separable)Conv[12]D|Conv[123]DTranspose|SpatialDropout[123]D|LSTM|GRU|SimpleRNN")
_OWN_PACKAGES = ("keras", "tf_keras", "tensorflow", "builtins")


def read_keras_file(path: Path, container: str, options: ImportOptions) -> Model:
    keras = require("keras", "Opening a Keras file")
    config = _config(path, container)
    if not options.trust:
        _refuse_code(config, path, keras)
    with tempfile.TemporaryDirectory() as folder:
        # Keras tells the two formats apart by their extension.
        suffix = ".keras" if container == "keras" else ".h5"
        named = path if path.suffix == suffix else Path(folder, f"model{suffix}")
        try:
            if named != path:
                named.symlink_to(path.absolute())
            model = keras.saving.load_model(
                named.absolute(), _older_layers(config, keras), compile=False, safe_mode=not options.trust
            )
        except Exception as error:
            raise InvalidModelError(
                f"Keras {keras.__version__} cannot load {path}: {_first_cause(error)}\n"
                "If the model has layers of its own, load it in Python and pass the model to from_tensorflow"
            ) from error
    return replace(read_keras_model(model, options), title=path.name)


def _config(path: Path, container: str) -> Any:
    try:
        if container == "keras":
            with zipfile.ZipFile(path) as archive, archive.open("config.json") as entry:
                text = entry.read(_LARGEST_CONFIG)
        else:
            with require("h5py", "Opening a .h5 file").File(path, "r") as file:
                text = file.attrs.get("model_config")
        if text is None:
            raise InvalidModelError(
                f"{path} holds weights without a graph. Load them into the model and save all of it"
            )
        return json.loads(text)
    except (OSError, KeyError, TypeError, ValueError, RecursionError, zipfile.BadZipFile) as error:
        raise InvalidModelError(f"{path} is damaged or cut off: {error}. Download or save it again") from error


def _refuse_code(config: Any, path: Path, keras: Any) -> None:
    for item in _dicts_in(config):
        class_name, module = item.get("class_name"), item.get("module")
        registered = keras.saving.get_registered_object(str(item.get("registered_name"))) is not None
        if class_name in _RUNS_CODE:
            held = f"a {str(class_name).strip('_')}, which runs code that the file chooses"
        elif (
            class_name and isinstance(module, str) and module.partition(".")[0] not in _OWN_PACKAGES and not registered
        ):
            held = f"an object from the Python module {module!r}, which loading it would import"
        else:
            continue
        raise UsageError(f"{path} holds {held}. If you trust the file, pass --trust or trust=True")


def _older_layers(config: Any, keras: Any) -> dict[str, type]:
    """Layers that accept what Keras 2 wrote into their configs, and that meant nothing for them."""

    def tolerant(layer: Any) -> type:
        taken = inspect.signature(layer).parameters

        def from_config(_: type, options: dict[str, Any]) -> Any:
            return layer.from_config(
                {name: value for name, value in options.items() if name in taken or not _is_idle(name, value)}
            )

        return type(layer.__name__, (layer,), {"from_config": classmethod(from_config)})

    names = {str(item.get("class_name")) for item in _dicts_in(config) if "module" not in item}
    return {name: tolerant(getattr(keras.layers, name)) for name in names if _ONCE_WIDER.fullmatch(name)}


def _is_idle(option: str, value: Any) -> bool:
    for_training = option in ("kernel_initializer", "kernel_regularizer", "kernel_constraint", "noise_shape")
    return for_training or (option, value) in (("groups", 1), ("time_major", False))


def _dicts_in(config: Any) -> Iterator[dict[str, Any]]:
    pending = [config]
    while pending:
        item = pending.pop()
        if isinstance(item, dict):
            yield item
            pending += item.values()
        elif isinstance(item, list):
            pending += item


def _first_cause(error: BaseException) -> str:
    """Keras wraps an error once for each enclosing layer, with that layer's whole config."""
    while (earlier := error.__cause__ or error.__context__) is not None and "could not be deserialized" in str(error):
        error = earlier
    return str(error).strip().split("Full object config")[0][:500]
