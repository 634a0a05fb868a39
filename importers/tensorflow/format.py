"""TensorFlow's and Keras's entry in the table of formats."""

from typing import Any

from importers.tensorflow.containers import container_of
from importers.tensorflow.spelling import SPELLING
from span.boundary.format import SHARED_OPTIONS, Format, Source, comes_from
from span.boundary.recording import Session
from span.module import Module


def _load(model: Any, **options: Any) -> Module:
    from importers.tensorflow.importer import from_tensorflow

    return from_tensorflow(model, **options)[0]


def _reference(source: Source) -> Session:
    from importers.tensorflow.reference import ReferenceRun

    return ReferenceRun(source)


FORMAT = Format(
    "tensorflow",
    lambda path, head: container_of(path, head) is not None,
    _load,
    options=SHARED_OPTIONS | {"outputs", "signature"},
    recognizes=lambda model: comes_from(model, "tensorflow", "keras", "tf_keras"),
    reference=_reference,
    channels_last=True,
    spelling=SPELLING,
)
