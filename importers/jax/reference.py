"""Running a model on XLA's CPU, as `jax.jit` does, with the results of its operations exposed."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from importers.common.mlir.converters import CUSTOM_CALLS
from importers.common.mlir.exposing import expose
from importers.common.mlir.program import Program
from importers.common.mlir.reading import bindings
from importers.common.options import ImportOptions
from importers.jax.opening import open_model, with_leaf_constants
from span.analysis.nodes import exposable_nodes
from span.boundary.format import Source
from span.boundary.recording import Recording
from span.errors import NotRunnableError
from span.ir.dtypes import Array
from span.ir.types import TensorType
from span.ir.values import Value
from span.support.extras import require

_OUTSIDE = frozenset({"stablehlo.infeed", "stablehlo.outfeed", "stablehlo.recv", "stablehlo.send"})


class ReferenceRun:
    """It compiles once for each set of shapes, and carries the state of a Flax module from call to call."""

    def __init__(self, source: Source) -> None:
        self._jax = require("jax", "Running a model in JAX")
        own = ("example_inputs", "outputs", "signature")
        options = with_leaf_constants(ImportOptions.of(**{k: v for k, v in source.options.items() if k not in own}))
        examples, signature = source.options.get("example_inputs"), source.options.get("signature")
        self._opened = opened = open_model(source.model, examples, signature, options)
        self._mod = source.mod
        _check_runnable(opened.program, trusted=options.trust or callable(source.model))
        self._held = {argument.name: argument.data for argument in opened.arguments if argument.data is not None}
        self._held |= options.constants
        self._inner_names = expose(opened.program, exposable_nodes(source.mod) | set(source.mod.outputs))
        self._executables: dict[tuple[tuple[int, ...], ...], Any] = {}

    def __call__(self, inputs: Mapping[str, Value]) -> Recording:
        opened, given = self._opened, {**self._held, **inputs}
        used = (pair for pair in zip(opened.arguments, opened.types, strict=True) if pair[0].unused is None)
        results = self._run([_as_array(given.get(argument.name), type_) for argument, type_ in used])
        count = len(results) - len(self._inner_names)
        inner, last = list(zip(self._inner_names, results[count:], strict=True)), count - len(opened.state)
        self._held |= dict(zip(opened.state, results[last:count], strict=True))
        named = dict(inner) | dict(zip(opened.named_outputs(last), results[:last], strict=True))
        outputs = {name: named[name] for name in self._mod.outputs if name in named}
        return Recording(f"JAX {self._jax.__version__}", outputs, inner)

    def _run(self, arguments: list[Array]) -> list[Array]:
        jax, program = self._jax, self._opened.program
        device, shapes = jax.devices("cpu")[0], tuple(argument.shape for argument in arguments)
        if shapes not in self._executables:
            self._executables[shapes] = _compile(_specialized(program, shapes), device)
        # Otherwise JAX would narrow an argument of 64 bits.
        with jax.enable_x64():
            results = self._executables[shapes].execute([jax.device_put(x, device) for x in arguments])
        return [np.asarray(result) for result in results]


def _check_runnable(program: Program, *, trusted: bool) -> None:
    for node in program.operations():
        if node.op_type in _OUTSIDE or (node.is_custom_call and "callback" in node.op_type):
            raise NotRunnableError(f"JAX cannot run this model by itself: its node {node.name!r} talks to the host")
        if node.is_custom_call and node.op_type not in CUSTOM_CALLS and not trusted:
            reason = f"its node {node.name!r} is a custom call, which runs foreign code"
            raise NotRunnableError(f"JAX runs this model only with trust=True or --trust, because {reason}")


def _as_array(value: Any, type_: Any) -> Array:
    """A constant may be one number for a whole tensor, and an input that the chosen outputs do not need is absent."""
    if not isinstance(type_, TensorType):
        raise NotRunnableError("JAX cannot be given an input that is a tuple")
    array = np.asarray(0 if value is None else value, type_.dtype)
    if array.size == 1 and (array.ndim != len(type_.shape) or type_.static_shape is not None):
        return np.full([dim if isinstance(dim, int) else 1 for dim in type_.shape], array.reshape(()))
    return array


def _specialized(program: Program, shapes: Sequence[tuple[int, ...]]) -> bytes:
    """A module whose `main` takes just arrays of these shapes, and gives just arrays."""
    from jax.extend.mlir import refine_polymorphic_shapes

    ir = bindings("ir")
    name = program.function.attributes["sym_name"].value
    with program.module.context, ir.Location.unknown():
        copy = program.module.operation.clone(ip=False).operation
        symbols = ir.SymbolTable(copy)
        for old in {name, "main"}:
            if old in symbols:
                symbols[old].attributes["sym_name"] = ir.StringAttr.get(f"{old}.inner")
                symbols[old].attributes["sym_visibility"] = ir.StringAttr.get("private")
        _add_main(copy, program, f"{name}.inner", shapes)
        copy.write_bytecode(file := io.BytesIO())
    content: bytes = refine_polymorphic_shapes(
        file.getvalue(), enable_shape_assertions=True, validate_static_shapes=True, enable_shardy=False
    )
    return content


def _add_main(module: Any, program: Program, callee: str, shapes: Sequence[tuple[int, ...]]) -> None:
    ir, func, hlo = bindings("ir"), bindings("dialects.func"), bindings("dialects.stablehlo")
    declared = program.function.attributes["function_type"].value
    first = int(program.platform is not None)
    arrays = [type_ for type_ in declared.inputs[first:] if not program.is_token(type_)]
    static = [ir.RankedTensorType.get(shape, x.element_type) for shape, x in zip(shapes, arrays, strict=True)]
    main = func.FuncOp("main", (static, []), ip=ir.InsertionPoint(module.regions[0].blocks[0]))
    with ir.InsertionPoint(main.add_entry_block()):
        index = [hlo.constant(ir.DenseElementsAttr.get(np.array(program.platform, "int32")))] if first else []
        given = iter([*index, *main.arguments])
        arguments = [
            hlo.create_token() if program.is_token(x) else hlo.convert(x, next(given)) for x in declared.inputs
        ]
        results = _arrays(func.CallOp(list(declared.results), callee, arguments).results)
        func.ReturnOp(results)
    main.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(static, [x.type for x in results]))


def _arrays(values: Sequence[Any]) -> list[Any]:
    """Without tokens, and with tuples flattened."""
    ir, hlo, arrays = bindings("ir"), bindings("dialects.stablehlo"), []
    for value in values:
        if isinstance(value.type, ir.TupleType):
            arrays += _arrays([hlo.get_tuple_element(value, at) for at in range(value.type.num_types)])
        elif isinstance(value.type, ir.RankedTensorType):
            arrays.append(value)
    return arrays


def _compile(content: bytes, device: Any) -> Any:
    from jax.extend.backend import get_compile_options

    return device.client.compile_and_load(content, [device], get_compile_options(num_replicas=1, num_partitions=1))
