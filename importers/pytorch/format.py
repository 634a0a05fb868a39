"""PyTorch's entry in the table of formats."""

from typing import Any

from importers.pytorch.file_kinds import file_kind
from importers.pytorch.spelling import SPELLING
from span.boundary.format import SHARED_OPTIONS, Format, Source, comes_from, flat_arrays
from span.boundary.live import LiveModel
from span.boundary.recording import Session
from span.errors import UsageError
from span.ir.dtypes import Array
from span.module import Module


def _load(model: Any, **options: Any) -> Module:
    from importers.pytorch.importer import from_pytorch

    if "outputs" in options:
        raise UsageError("a PyTorch model's outputs are what forward returns; take a part of it with span.extract")
    return from_pytorch(model, **options)[0]


def _reference(source: Source) -> Session:
    from importers.pytorch.reference import start

    return start(source)


def _live(source: Source) -> LiveModel | None:
    if not _needs_examples(source.model):
        return None
    from importers.pytorch.live import live_module

    return live_module(source)


def _flatten(examples: Any) -> list[Array]:
    if not _holds_more_than_arrays(examples):
        return flat_arrays(examples)
    from importers.pytorch.dtypes import to_array
    from importers.pytorch.eager.arguments import Arguments

    return [to_array(tensor, copy=False) for tensor in Arguments(examples).tensors]


def _holds_more_than_arrays(examples: Any) -> bool:
    """A .pt2 file needs no torch, and nor do its inputs."""
    if isinstance(examples, dict | list | tuple):
        return any(map(_holds_more_than_arrays, examples.values() if isinstance(examples, dict) else examples))
    return not comes_from(examples, "numpy")


def _needs_examples(model: object) -> bool:
    classes = {class_.__name__ for class_ in type(model).__mro__}
    return "Module" in classes and "ScriptModule" not in classes


FORMAT = Format(
    "pytorch",
    lambda path, head: file_kind(path, head) is not None,
    _load,
    options=SHARED_OPTIONS | {"input_infos", "example_inputs", "dynamic_shapes", "capture"},
    recognizes=lambda model: comes_from(model, "torch"),
    needs_examples=_needs_examples,
    reference=_reference,
    spelling=SPELLING,
    flatten=_flatten,
    live=_live,
)
