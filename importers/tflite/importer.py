"""`from_tflite`."""

from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any, Unpack, get_args

import numpy as np

from importers.common.builder import Builder
from importers.common.driver import Outputs, import_model
from importers.common.nodes import Unsupported
from importers.common.options import CustomConverter, DTypes, ImportOptions, Shapes, SharedKeywords
from importers.tflite.containers import open_model
from importers.tflite.converters import CONVERTERS
from importers.tflite.graphs import Conversion
from importers.tflite.history import History
from importers.tflite.model import Model, Scales, Signature, Tensor
from importers.tflite.nodes import Node
from importers.tflite.tensor_data import dtype_of
from span.errors import ConversionError, InputError, OptionError, UsageError
from span.ir.dtypes import Array
from span.ir.expr import Expr
from span.module import Module, Quantization, unique_names
from span.ops.quantized.encoding import Kernels
from span.support.collector import collector_paused


@collector_paused()
def from_tflite(
    model: Any,
    shape_dict: Shapes | None = None,
    dtype_dict: DTypes | None = None,
    *,
    signature: str | None = None,
    outputs: Sequence[str] | None = None,
    kernels: Kernels = "litert",
    custom_convert_map: Mapping[str, CustomConverter] | None = None,
    **options: Unpack[SharedKeywords],
) -> tuple[Module, dict[str, Array]]:
    """Import a `tflite.Model`, or a .tflite or .task file's bytes or path. Returns the module and its weights.

    `shape_dict` resizes inputs, by tensor name or signature key. `dtype_dict` may only repeat what the
    file says. `outputs` names the tensors to compute, which may be inner ones. `kernels` says whose
    integer arithmetic to follow to the bit: LiteRT's reference kernels', or TFLite Micro's.
    In a MediaPipe bundle, `signature` names the member.
    """
    if kernels not in get_args(Kernels):
        raise UsageError(f'kernels is "litert" or "micro", not {kernels!r}')
    settings = ImportOptions.of(shape=shape_dict, dtype=dtype_dict, custom_convert_map=custom_convert_map, **options)
    source, signature = open_model(model, signature, mapped=settings.mmap)
    parsed = Model(source)
    entry, title = choose_signature(parsed, signature), parsed.source.title
    results = entry.subgraph.outputs if not outputs else selected_tensors(entry, outputs)
    history = History(parsed, bytes(parsed.buffer(parsed.metadata.get("debug_metadata", 0))) if settings.spans else b"")
    tries: list[Conversion] = []

    def convert(builder: Builder) -> Outputs:
        tries.append(Conversion(parsed, history, builder, kernels))
        try:
            return _main(tries[-1], entry, results)
        except Unsupported as reason:
            raise ConversionError(f"{title} cannot be imported: {reason}") from None

    def nodes() -> Iterator[Node]:
        return tries[-1].nodes(entry.subgraph, results)

    return import_model(Node.framework, CONVERTERS, settings, convert, nodes=nodes, title=title, defer_origins=True)


def choose_signature(model: Model, key: str | None) -> Signature:
    signatures = model.signatures
    if key is not None:
        if key not in signatures:
            available = ", ".join(map(repr, signatures)) or "none"
            raise OptionError(f"{model.source.title} has no signature {key!r}; it has {available}", "signature")
        return signatures[key]
    if "serving_default" in signatures or len(signatures) == 1:
        return signatures.get("serving_default") or next(iter(signatures.values()))
    first = model.subgraph(0)
    return next((entry for entry in signatures.values() if entry.subgraph is first), Signature(first))


def selected_tensors(entry: Signature, names: Sequence[str]) -> list[Tensor]:
    graph = entry.subgraph
    by_name: dict[str, dict[Tensor, None]] = {}
    for tensor in (*graph.inputs, *(tensor for operator in graph.operators for tensor in operator.outputs)):
        by_name.setdefault(tensor.label, {})[tensor] = None
    for key, tensor in (*entry.outputs.items(), *((tensor.name, tensor) for tensor in graph.outputs)):
        by_name.setdefault(key, {tensor: None})
    selected: list[Tensor] = []
    for name in [names] if isinstance(names, str) else names:
        if name not in by_name:
            known = ", ".join(repr(tensor.name) for tensor in graph.outputs)
            problem = f"no tensor is named {name!r}; the outputs are {known}, and `span show` has the inner ones"
            raise OptionError(problem, "outputs", name)
        if len(by_name[name]) > 1:
            raise UsageError(f"{len(by_name[name])} tensors are named {name!r}")
        selected += by_name[name]
    return selected


def _main(graphs: Conversion, entry: Signature, results: Sequence[Tensor]) -> Outputs:
    graph, builder = entry.subgraph, graphs.builder
    inputs = dict(zip(unique_names(tensor.name for tensor in graph.inputs), graph.inputs, strict=True))
    values: dict[Tensor, Any] = {
        tensor: _input(builder, name, tensor, _keys(entry.inputs, tensor, inputs)) for name, tensor in inputs.items()
    }
    computed = [builder.tag(value, "outputs", "Output") for value in graphs.run(graph, values, results)]
    if not all(isinstance(value, Expr) for value in computed):
        raise Unsupported("one of its outputs is a resource")
    declared = results is graph.outputs
    outputs = dict(zip(unique_names(t.name if declared else t.label for t in results), results, strict=True))
    named = outputs | inputs
    return Outputs(
        list(zip(outputs, computed, strict=True)),
        {key: name for name, tensor in outputs.items() for key in _keys(entry.outputs, tensor, named)},
        {name: _described(t.quantization) for name, t in named.items() if isinstance(t.quantization, Scales)},
    )


def _keys(signature: Mapping[str, Tensor], tensor: Tensor, taken: Container[str]) -> list[str]:
    """The signature's names for a tensor, less those that are already a tensor's own."""
    return [key for key, meant in signature.items() if meant is tensor and key not in taken]


def _input(builder: Builder, name: str, tensor: Tensor, keys: Sequence[str]) -> Expr:
    # An input of unknown rank is written as a scalar.
    given_any_rank = not tensor.shape and not builder.options.shape.keys().isdisjoint([name, *keys])
    value = builder.input(name, None if given_any_rank else tensor.signature, dtype_of(tensor), keys)
    if value.dtype != dtype_of(tensor):
        raise InputError(f"input {name!r} is {tensor.type_name}, and a TFLite model's dtypes cannot be changed")
    return value


def _described(scales: Scales) -> Quantization:
    if len(scales.scale) == 1:
        return Quantization(float(scales.scale[0]), int(scales.zero_point[0]))
    zero_points = np.broadcast_to(scales.zero_point, scales.scale.shape)
    return Quantization(tuple(scales.scale.tolist()), tuple(zero_points.tolist()), scales.axis)
