"""MLIR text and bytecode, read by jaxlib's bindings. Nothing else of JAX is loaded, and nothing is compiled."""

import contextlib
import functools
import re
from collections.abc import Collection, Iterator
from types import ModuleType
from typing import Any

from span.errors import InvalidModelError, MissingDependencyError
from span.support.extras import require
from span.support.native_log import native_log_muted
from span.support.quoting import printable

_PURPOSE = "Reading StableHLO, which JAX writes,"
_PLACE_IN_TEXT = re.compile(r'^loc\("-":(\d+):\d+\): error: ')
_LONGEST_DIAGNOSTIC = 300


def bindings(name: str) -> ModuleType:
    """A module of `jaxlib.mlir`."""
    return require(f"jaxlib.mlir.{name}", _PURPOSE)


def read_module(content: bytes, title: str) -> Any:
    """A verified module in the present version of StableHLO, from a portable artifact or any other MLIR."""
    context = _new_context()
    with _diagnosed(f"{title} is damaged, or holds StableHLO that is newer than the installed jaxlib"):
        return bindings("dialects.stablehlo").deserialize_portable_artifact(context, content)


def legalize(module: Any, converted: Collection[str], title: str) -> None:
    """Have StableHLO's own passes spell out quantised types, and the operations of CHLO that are not `converted`."""
    ir, names = bindings("ir"), set()

    def note(op: Any) -> Any:
        names.add(op.name)
        return ir.WalkResult.ADVANCE

    module.operation.walk(note)
    is_quantized = not names.isdisjoint(["stablehlo.uniform_quantize", "stablehlo.uniform_dequantize"])
    if is_quantized or any(name.startswith("chlo.") and name not in converted for name in names):
        with _diagnosed(f"{title} holds an operation that StableHLO cannot spell out"):
            passes = "stablehlo-legalize-quant-to-math, " * is_quantized + "chlo-legalize-to-stablehlo"
            _run_passes(module, f"func.func({passes})")


def _run_passes(module: Any, passes: str) -> None:
    _register_passes()
    bindings("passmanager").PassManager.parse(f"builtin.module({passes})", module.context).run(module.operation)


@functools.cache
def _register_passes() -> None:
    bindings("dialects.stablehlo").register_stablehlo_passes()


def _new_context() -> Any:
    ir = bindings("ir")
    if not hasattr(ir, "FusedLoc"):
        raise MissingDependencyError(
            f'{_PURPOSE} needs a newer jaxlib. In the Modelspan checkout, run:\n  pip install ".[jax]"'
        )
    context, registry = ir.Context(), ir.DialectRegistry()
    context.enable_multithreading(False)
    bindings("_mlir_libs._jax_mlir_ext").register_dialects(registry)
    context.append_dialect_registry(registry)
    context.load_all_available_dialects()
    for dialect in ("chlo", "sdy", "stablehlo"):
        bindings(f"dialects.{dialect}").register_dialect(context)
    bindings("dialects.mhlo").register_mhlo_dialect(context)
    # An operation of another dialect is then reported by name, with its line.
    context.allow_unregistered_dialects = True
    # The bindings cannot load the dialect of quantised types, but a pass that depends on it does.
    _run_passes(ir.Module.parse("module {}", context), "vhlo-legalize-to-stablehlo")
    return context


@contextlib.contextmanager
def _diagnosed(problem: str) -> Iterator[None]:
    """MLIR's first diagnostic goes into the error.

    It is taken from the log: with a handler in Python, one that quotes a damaged name would end the process.
    """
    try:
        with native_log_muted():
            yield
    except (bindings("ir").MLIRError, RuntimeError, ValueError) as error:
        logged = getattr(error, "__notes__", [""])[0].partition("\n")[0]
        cause = _PLACE_IN_TEXT.sub(r"line \1: ", " ".join((logged or str(error)).split()))
        raise InvalidModelError(f"{problem}: {printable(cause[:_LONGEST_DIAGNOSTIC])}") from error
