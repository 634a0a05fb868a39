"""JAX's entry in the table of formats."""

import functools
import sys
import types
from typing import Any

from importers.jax.file_kinds import file_kind
from span.boundary.format import SHARED_OPTIONS, Format, Source, Spelling, comes_from, flat_arrays
from span.boundary.recording import Session
from span.ir.dtypes import Array
from span.module import Module


def _load(model: Any, *, outputs: Any = None, **options: Any) -> Module:
    from importers.jax.importer import from_jax
    from span.passes.extraction import extract

    mod = from_jax(model, **options)[0]
    return extract(mod, outputs=outputs) if outputs else mod


def _reference(source: Source) -> Session:
    from importers.jax.reference import ReferenceRun

    return ReferenceRun(source)


def _flatten(example_inputs: Any) -> list[Array]:
    if "jax" not in sys.modules:
        return list(flat_arrays(example_inputs))
    from importers.jax.tracing import example_arrays

    return example_arrays(example_inputs)


def _is_function(model: object) -> bool:
    """Nothing marks a plain function as JAX's, except that JAX is in use."""
    is_plain = isinstance(model, types.FunctionType | types.MethodType | functools.partial) and "jax" in sys.modules
    return is_plain or (callable(model) and comes_from(model, "jax", "jaxlib", "flax", "equinox"))


def _recognizes(model: object) -> bool:
    if isinstance(model, bytes | bytearray):
        return file_kind(bytes(model[: 1 << 16])) is not None
    return _is_function(model) or (comes_from(model, "jax") and type(model).__name__ in ("Exported", "Lowered"))


FORMAT = Format(
    "jax",
    lambda path, head: file_kind(head) is not None,
    _load,
    options=SHARED_OPTIONS | {"example_inputs", "outputs", "signature"},
    recognizes=_recognizes,
    needs_examples=_is_function,
    flatten=_flatten,
    reference=_reference,
    channels_last=True,
    spelling=Spelling([r'op_name="(.+?)"', r'loc\("(jit\(.+?)"']),
)
