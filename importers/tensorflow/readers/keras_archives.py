"""What a .keras or a .h5 file says about its model, read without Keras."""

import json
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from span.errors import InvalidModelError
from span.support.extras import require

_LARGEST_CONFIG = 1 << 28


@dataclass(frozen=True)
class KerasFile:
    path: Path
    # ".keras" or ".h5": what the file is, whatever it is called.
    suffix: str
    config: Any
    keras_version: str
    backend: str = ""
    pickled_weights: bool = False

    @property
    def is_keras_2(self) -> bool:
        return self.keras_version.startswith(("1.", "2."))

    def objects(self) -> Iterator[dict[str, Any]]:
        """Each layer, initialiser, function and so on that the config names, at any depth."""
        pending = [self.config]
        while pending:
            item = pending.pop()
            if isinstance(item, dict):
                if "class_name" in item:
                    yield item
                pending += item.values()
            elif isinstance(item, list):
                pending += item

    def class_names(self) -> set[str]:
        return {str(item["class_name"]) for item in self.objects()}


def open_keras_file(path: Path, container: str) -> KerasFile:
    try:
        return _open_archive(path) if container == "keras" else _open_hdf5(path)
    except (OSError, EOFError, TypeError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise InvalidModelError(f"{path} is damaged or cut off: {error}. Download or save it again") from error
    except RuntimeError as error:
        # A password, an unknown compression, or nesting beyond Python's stack.
        raise InvalidModelError(f"cannot read {path}: {error}") from error


def _open_archive(path: Path) -> KerasFile:
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
        if "config.json" not in names:
            raise InvalidModelError(
                f"{path} is a zip archive of other files, not a .keras model. Unpack it, and give the model's own file"
            )
        metadata = _json_in(archive, "metadata.json") if "metadata.json" in names else None
        version = str(metadata.get("keras_version", "")) if isinstance(metadata, dict) else ""
        pickled = "model.weights.npz" in names and "model.weights.h5" not in names
        return KerasFile(path, ".keras", _json_in(archive, "config.json"), version, pickled_weights=pickled)


def _json_in(archive: zipfile.ZipFile, name: str) -> Any:
    if archive.getinfo(name).file_size > _LARGEST_CONFIG:
        raise InvalidModelError(f"the {name} of {archive.filename} is over our limit of {_LARGEST_CONFIG >> 20} MiB")
    return json.loads(archive.read(name))


def _open_hdf5(path: Path) -> KerasFile:
    with require("h5py", "Opening a .h5 file").File(path, "r") as file:
        config, version, backend = (file.attrs.get(name) for name in ("model_config", "keras_version", "backend"))
    if config is None:
        raise InvalidModelError(
            f"{path} is an HDF5 file with no model in it: data, or weights without a graph. "
            "Load the weights into the model and save all of it"
        )
    return KerasFile(path, ".h5", json.loads(config), _text(version), _text(backend))


def _text(attribute: object) -> str:
    return attribute.decode() if isinstance(attribute, bytes) else str(attribute or "")
