"""TensorFlow's and Keras's entry in the table of formats."""

from pathlib import Path
from typing import Any

from importers.tensorflow.containers import container_of
from span.formats import Format
from span.module import Module


def _load(path: Path, **options: Any) -> Module:
    from importers.tensorflow.importer import from_tensorflow

    return from_tensorflow(path, **options)[0]


FORMAT = Format("tensorflow", lambda path, head: container_of(path, head) is not None, _load)
