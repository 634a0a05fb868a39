"""Modelspan: one typed IR for PyTorch, TensorFlow, TFLite, ONNX and JAX models, in which every
expression knows the node, module and Python line that it came from."""

import importlib
from typing import TYPE_CHECKING, Any

from span import ops
from span.backends.executor import create_executor, run
from span.backends.exporters import register_exporter
from span.backends.targets import register_target
from span.boundary.format import Format, Source, Spelling
from span.boundary.recording import KernelTime, Recording
from span.errors import (
    ConversionError,
    ExecutionError,
    InputError,
    InvalidModelError,
    MissingDependencyError,
    MissingSpanError,
    SpanError,
    TargetError,
    TypeCheckError,
    UnsupportedOpError,
    UsageError,
)
from span.ir.expr import Apply, Call, Constant, Expr, Function, If, Tuple, TupleGetItem, Var, While, const, var
from span.ir.op import register_op
from span.ir.spans import Frame, Origin, Span
from span.ir.types import OptionalType, SequenceType, TensorType, TupleType
from span.ir.visit import ExprVisitor
from span.loading import load
from span.module import Module, Quantization, State, structural_equal, verify_span
from span.provenance.filler import SpanFiller, set_span
from span.provenance.mutator import ExprMutator
from span.runtimes.table import register_runtime
from span.support.version import __version__ as __version__

if TYPE_CHECKING:
    from span import passes
    from span.backends.c.export import to_c
    from span.backends.onnx_export.export import to_onnx
    from span.data.preprocessing import Preprocessing
    from span.debug.compare.comparison import compare
    from span.debug.diff.differ import diff
    from span.debug.numerics import check_numerics
    from span.debug.precision.choosing import choose_precision
    from span.debug.profile.profiling import profile
    from span.debug.reduce.reduction import reduce
    from span.debug.sourcemap.originals import map_sources
    from span.explorer.page import explore
    from span.partition.tensorrt import partition_for_tensorrt
    from span.passes.extraction import extract
    from span.passes.legalization import legalize
    from span.passes.pipeline import optimize
    from span.passes.weights import bind_params_by_name
    from span.storage.writer import save
    from span.text.parser import parse
    from span.text.tokens import ParseError

# Imported when first used, which keeps `import span` quick.
_LAZY = {
    "ParseError": "span.text.tokens",
    "Preprocessing": "span.data.preprocessing",
    "bind_params_by_name": "span.passes.weights",
    "check_numerics": "span.debug.numerics",
    "choose_precision": "span.debug.precision.choosing",
    "compare": "span.debug.compare.comparison",
    "diff": "span.debug.diff.differ",
    "explore": "span.explorer.page",
    "extract": "span.passes.extraction",
    "legalize": "span.passes.legalization",
    "map_sources": "span.debug.sourcemap.originals",
    "optimize": "span.passes.pipeline",
    "parse": "span.text.parser",
    "partition_for_tensorrt": "span.partition.tensorrt",
    "profile": "span.debug.profile.profiling",
    "reduce": "span.debug.reduce.reduction",
    "save": "span.storage.writer",
    "to_c": "span.backends.c.export",
    "to_onnx": "span.backends.onnx_export.export",
}

__all__ = [
    "Apply",
    "Call",
    "Constant",
    "ConversionError",
    "ExecutionError",
    "Expr",
    "ExprMutator",
    "ExprVisitor",
    "Format",
    "Frame",
    "Function",
    "If",
    "InputError",
    "InvalidModelError",
    "KernelTime",
    "MissingDependencyError",
    "MissingSpanError",
    "Module",
    "OptionalType",
    "Origin",
    "ParseError",
    "Preprocessing",
    "Quantization",
    "Recording",
    "SequenceType",
    "Source",
    "Span",
    "SpanError",
    "SpanFiller",
    "Spelling",
    "State",
    "TargetError",
    "TensorType",
    "Tuple",
    "TupleGetItem",
    "TupleType",
    "TypeCheckError",
    "UnsupportedOpError",
    "UsageError",
    "Var",
    "While",
    "bind_params_by_name",
    "check_numerics",
    "choose_precision",
    "compare",
    "const",
    "create_executor",
    "diff",
    "explore",
    "extract",
    "legalize",
    "load",
    "map_sources",
    "ops",
    "optimize",
    "parse",
    "partition_for_tensorrt",
    "passes",
    "profile",
    "reduce",
    "register_exporter",
    "register_op",
    "register_runtime",
    "register_target",
    "run",
    "save",
    "set_span",
    "structural_equal",
    "to_c",
    "to_onnx",
    "var",
    "verify_span",
]


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in ("partition", "passes"):
            return importlib.import_module(f"span.{name}")
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(_LAZY[name]), name)


def __dir__() -> list[str]:
    return __all__
