"""Traced functions, with the variables and tensors that they capture."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from importers.common.options import ImportOptions, Shapes
from importers.tensorflow.model import Model, Signature, StoredVariable
from importers.tensorflow.readers.stacks import live_stacks
from importers.tensorflow.tensors import copied
from span.errors import InputError, SpanError
from span.ir.dtypes import Array, as_dtype, dtype_name
from span.module import unique_names


def read_concrete_function(function: Any, options: ImportOptions) -> Model:
    import tensorflow as tf

    graph = function.graph
    fed = len(function.inputs) - len(function.captured_inputs)
    by_handle = {id(variable.handle): variable for variable in function.variables}
    variables, captured = {}, {}
    for placeholder, value in zip(function.inputs[fed:], function.captured_inputs, strict=True):
        if id(value) in by_handle:
            variables[placeholder.op.name] = by_handle[id(value)]
        elif value.dtype not in (tf.resource, tf.variant) and hasattr(value, "numpy"):
            captured[placeholder.op.name] = copied(value.numpy())
    names = unique_names(variable.name.removesuffix(":0") for variable in variables.values())
    inputs = {tensor.name.removesuffix(":0"): tensor.name for tensor in function.inputs[:fed]}
    effects = sorted(op.name for op in graph.control_outputs)
    return Model(
        graph=graph.as_graph_def(add_shapes=options.unsupported == "opaque"),
        title=f"the function {graph.name}",
        signature=Signature(inputs, _output_names(function), effects=effects),
        variables={
            key: StoredVariable(name, partial(_value_of, variable))
            for name, (key, variable) in zip(names, variables.items(), strict=True)
        },
        captured=captured,
        stacks=live_stacks(graph, traced=True),
    )


def tensor_specs(shapes: Shapes, options: ImportOptions, dtypes: Mapping[str, str] | None = None) -> dict[str, Any]:
    """What to trace with. A symbol is an unknown size there."""
    import tensorflow as tf

    def spec(name: str, shape: Sequence[Any]) -> Any:
        dtype = dtype_name(as_dtype(options.dtype.get(name, (dtypes or {}).get(name, "float32"))))
        return tf.TensorSpec([dim if hasattr(dim, "__index__") and dim >= 0 else None for dim in shape], dtype, name)

    specs: dict[str, Any] = traced(lambda: {name: spec(name, shape) for name, shape in shapes.items()}, "the model")
    return specs


def traced(trace: Callable[[], Any], title: str) -> Any:
    """The result of `trace`, which runs the model's own Python."""
    try:
        return trace()
    except SpanError:
        raise
    except Exception as error:
        raise InputError(
            f"cannot trace {title} with these inputs; give each one's shape with shape=.\n{error}"
        ) from error


def _value_of(variable: Any) -> Array:
    return copied(variable.numpy())


def _output_names(function: Any) -> dict[str, str]:
    """A dict's keys, else the tensors' own names."""
    import tensorflow as tf

    tensors = [tensor.name for tensor in function.outputs]
    structure = function.structured_outputs
    keyed = isinstance(structure, Mapping) and all(isinstance(value, tf.Tensor) for value in structure.values())
    names = map(str, sorted(structure)) if keyed else (name.removesuffix(":0") for name in tensors)
    return dict(zip(unique_names(names), tensors, strict=False))
