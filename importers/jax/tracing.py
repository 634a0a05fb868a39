"""Lowering a function for the shapes of its example inputs. It is traced once, and never compiled or run."""

import io
import re
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from importers.common.options import ImportOptions
from importers.jax.exports import read_exported
from importers.jax.model import Argument, Model, output_name
from importers.jax.weights import argument_names, leaves_by_name, open_callable, with_leaves
from span.errors import ConversionError, InputError, UsageError
from span.ir.dims import DimLike
from span.ir.dtypes import Array, as_dtype
from span.ir.spans import Frame, Origin, Span, is_library_file
from span.support.quoting import printable

_STATIC_HINT = (
    ". If an argument is static, or decides a shape or a branch of Python, bind it first, with functools.partial"
)


def trace(model: Callable[..., Any], example_inputs: Any, options: ImportOptions) -> Model:
    opened = open_callable(model)
    positional, keywords = _call_of(opened.function, example_inputs, options)
    examples = _inputs_among(positional | keywords)
    specs = _specs(examples, options)
    # A weight that shares an input's name would be taken for it.
    weight_names = [f"{name}.weight" if name in specs else name for name in opened.weights]
    output_names: list[str] = []
    written: list[int] = []

    def flat(*leaves: Any) -> list[Any]:
        inputs = dict(zip(specs, leaves, strict=False))
        weights = dict(zip(opened.weights, leaves[len(specs) :], strict=True))
        args = [with_leaves(tree, inputs, name) for name, tree in positional.items()]
        kwargs = {name: with_leaves(tree, inputs, name) for name, tree in keywords.items()}
        result, after = opened.call(weights, args, kwargs)
        outputs = jax.tree_util.tree_flatten_with_path(result)[0]
        output_names[:] = [output_name(jax.tree_util.keystr(path)) for path, _ in outputs]
        changed = {at: after[name] for at, (name, x) in enumerate(weights.items()) if after.get(name, x) is not x}
        written[:] = changed
        return [*(value for _, value in outputs), *changed.values()]

    name = flat.__name__ = flat.__qualname__ = _name_of(model)
    arguments = [Argument(key, _symbols(spec)) for key, spec in specs.items()]
    arguments += [Argument(key, data=_stored(x)) for key, x in zip(weight_names, opened.weights.values(), strict=True)]
    content = _lowered(flat, [*specs.values(), *opened.weights.values()])
    return Model(content, name, arguments, output_names=output_names, state=[weight_names[at] for at in written])


def example_arrays(example_inputs: Any) -> list[Array]:
    """The values of the module's inputs, in order. There are none if some example is only a shape."""
    trees = example_inputs.values() if isinstance(example_inputs, Mapping) else _as_list(example_inputs)
    leaves = _inputs_among({f"arg{at}": tree for at, tree in enumerate(trees)}).values()
    return [] if any(isinstance(x, jax.ShapeDtypeStruct) for x in leaves) else list(map(_stored, leaves))


def _inputs_among(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The inputs among the leaves. A flag or a string is given to the function as it is."""
    leaves = {name: leaf for root, tree in arguments.items() for name, leaf in leaves_by_name(tree, root).items()}
    return {name: x for name, x in leaves.items() if hasattr(x, "shape") or type(x) in (int, float, complex)}


def module_bytes(lowered: Any) -> bytes:
    """The StableHLO of a `jax.stages.Lowered`, with its locations."""
    lowered.compiler_ir("stablehlo").operation.write_bytecode(file := io.BytesIO())
    return file.getvalue()


def _call_of(function: Callable[..., Any], given: Any, options: ImportOptions) -> tuple[dict[str, Any], dict[str, Any]]:
    """The positional arguments and the keywords, each by name."""
    if given is None and not options.shape:
        raise UsageError("a JAX function has no graph until it is traced; give example_inputs, as a tuple or a dict")
    if given is None:
        return {}, {name: jax.ShapeDtypeStruct((1,) * len(shape), "float32") for name, shape in options.shape.items()}
    if isinstance(given, Mapping):
        return {}, dict(given)
    args = _as_list(given)
    return dict(zip(argument_names(function, len(args)), args, strict=True)), {}


def _as_list(given: Any) -> list[Any]:
    """Any other pytree, even a named tuple, is one argument."""
    return list(given) if type(given) in (list, tuple) else [given]


def _specs(examples: Mapping[str, Any], options: ImportOptions) -> dict[str, Any]:
    """The examples, with the caller's `shape` and `dtype` in place of their own."""
    known = (size.scope for x in examples.values() for size in getattr(x, "shape", ()) if hasattr(size, "scope"))
    scope, specs = next(known, None) or jax.export.SymbolicScope(), dict(examples)
    for name, example in examples.items():
        if name in options.shape or name in options.dtype:
            given = options.shape.get(name)
            shape = np.shape(example) if given is None else _traced_shape(name, given, scope)
            dtype = as_dtype(options.dtype[name]) if name in options.dtype else jax.numpy.result_type(example)
            specs[name] = jax.ShapeDtypeStruct(shape, dtype)
    return specs


def _traced_shape(name: str, given: Sequence[DimLike], scope: Any) -> Any:
    if isinstance(given, str) or not isinstance(given, Sequence):
        raise InputError(f"a shape is a list of dimensions, such as (1, 3, 224, 224), not {given!r}")
    fresh = re.sub(r"^(?=\d)|\W", "_", name, flags=re.ASCII)
    sizes = [f"{fresh}_dim{axis}" if size in (None, -1, "?") else str(size) for axis, size in enumerate(given)]
    if bad := [size for size in sizes if not re.fullmatch(r"\d+|[A-Za-z_]\w*", size, re.ASCII)]:
        raise InputError(f"input {name!r}: for JAX a dimension is a size or a plain name, not {bad[0]!r}")
    return jax.export.symbolic_shape(", ".join(sizes), scope=scope)


def _symbols(spec: Any) -> list[str | None]:
    return [size if size.isidentifier() else None for size in map(str, getattr(spec, "shape", ()))]


def _stored(weight: Any) -> Array:
    """JAX's own arrays never change, so only others are copied."""
    if not isinstance(weight, jax.Array):
        return np.array(array := np.asarray(weight), jax.dtypes.canonicalize_dtype(array.dtype))
    is_key = jax.dtypes.issubdtype(weight.dtype, jax.dtypes.prng_key)
    return np.asarray(jax.random.key_data(weight) if is_key else weight)


def _name_of(model: Any) -> str:
    return str(getattr(getattr(model, "func", model), "__name__", type(model).__name__))


def _lowered(function: Callable[..., Any], arguments: Sequence[Any]) -> bytes:
    """Only an export takes symbolic sizes, but it refuses callbacks, which are better reported with their lines."""
    jitted = jax.jit(function, keep_unused=True)
    try:
        if all(isinstance(size, int) for x in arguments for size in getattr(x, "shape", ())):
            return module_bytes(jitted.trace(*arguments).lower(lowering_platforms=("cpu",)))
        unchecked = [jax.export.DisabledSafetyCheck.custom_call("ALL")]
        return read_exported(
            jax.export.export(jitted, platforms=["cpu"], disabled_checks=unchecked)(*arguments)
        ).content
    except Exception as error:
        reason = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0].rstrip('.')}"
        is_static = isinstance(error, jax.errors.ConcretizationTypeError) or "static argument" in reason
        hint = _STATIC_HINT if is_static else ""
        message = f"JAX cannot trace {function.__name__} with these inputs: {printable(reason)}{hint}"
        raise ConversionError(message, _where_raised(error, function.__name__)) from error


def _where_raised(error: Exception, name: str) -> Span | None:
    calls = traceback.extract_tb(error.__traceback__)
    frames = tuple(Frame(call.filename, call.lineno or 0, call.name) for call in calls)
    return (
        None
        if all(is_library_file(frame.file) for frame in frames)
        else Span(name, [Origin("jax", name, frames=frames)])
    )
