"""Keras's .keras and .h5 files. Keras rebuilds the model from the file's config, which is checked first."""

import importlib.util
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from importers.common.options import ImportOptions
from importers.tensorflow.model import Model
from importers.tensorflow.readers.keras_2 import keras_2_objects, optimization_objects, refuse_flipped_kernels
from importers.tensorflow.readers.keras_archives import KerasFile, open_keras_file
from importers.tensorflow.readers.keras_models import read_keras_model
from importers.tensorflow.readers.keras_trust import refuse_code
from span.errors import InvalidModelError
from span.support.extras import require


def read_keras_file(path: Path, container: str, options: ImportOptions) -> Model:
    file = open_keras_file(path, container)
    refuse_flipped_kernels(file)
    if not file.is_keras_2:
        model = _load(file, require("keras", "Opening a Keras file"), {}, options)
    elif file.suffix == ".h5" and importlib.util.find_spec("tf_keras") is None:
        model = _load_without_keras_2(file, options)
    else:
        model = _load(file, _keras_2(file), optimization_objects(file), options)
    return replace(read_keras_model(model, options), title=path.name)


def _keras_2(file: KerasFile) -> Any:
    return require("tf_keras", f"Opening {file.path}, a file of Keras {file.keras_version},")


def _load_without_keras_2(file: KerasFile, options: ImportOptions) -> Any:
    """Keras 3 rebuilds the plainer .h5 files of Keras 2. For the others, the remedy is to install Keras 2."""
    keras = require("keras", "Opening a Keras file")
    try:
        return _load(file, keras, keras_2_objects(file, keras), options)
    except InvalidModelError:
        _keras_2(file)
        raise


def _load(file: KerasFile, keras: Any, objects: dict[str, Any], options: ImportOptions) -> Any:
    if not options.trust:
        refuse_code(file, keras, objects)
    with tempfile.TemporaryDirectory() as folder:
        # Keras tells the two formats apart by their extension.
        named = file.path if file.path.suffix == file.suffix else Path(folder, f"model{file.suffix}")
        try:
            if named != file.path:
                named.symlink_to(file.path.absolute())
            return keras.saving.load_model(str(named.absolute()), objects, compile=False, safe_mode=not options.trust)
        except Exception as error:
            raise InvalidModelError(
                f"Keras {keras.__version__} cannot load {file.path}: {_first_cause(error)}\n"
                "If the model has layers of its own, load it in Python and pass the model to from_tensorflow"
            ) from error


def _first_cause(error: BaseException) -> str:
    """Keras wraps an error once for each enclosing layer, with that layer's whole config."""
    while (earlier := error.__cause__ or error.__context__) is not None and "could not be deserialized" in str(error):
        error = earlier
    return str(error).strip().split("Full object config")[0][:500]
